//! The processes of one job, side by side.
//!
//! Each summary is cut down to its peaks as it is added, and medians are found by selection, so the
//! work is linear in the number of processes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{FLOOR_BYTES, family_path, measured_spaces, widen};
use crate::base::units::format_bytes;
use crate::record::{OpenScope, Precision, Profile, SpaceSummary};

/// An outlier is further from the median than this many median deviations: about three standard
/// deviations of a normal spread.
const DEVIATIONS: u64 = 5;

#[derive(Debug, Serialize)]
pub(crate) struct Member {
    /// `rank 3`, or the file's name where the rank does not tell it from the others.
    pub name: String,
    pub file: String,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub peak_bytes: BTreeMap<String, u64>,
    /// That it did not finish, or ran out of memory, and where.
    pub troubles: Vec<String>,
}

/// Peaks by the index of their process, in rising order of index.
type Peaks = Vec<(usize, u64)>;

#[derive(Default)]
struct SpacePeaks {
    processes: Peaks,
    /// By family, each with the path to show.
    scopes: FxHashMap<Vec<String>, (Vec<String>, Peaks)>,
}

#[derive(Default)]
pub(crate) struct Merger {
    members: Vec<Member>,
    by_identity: FxHashMap<(u32, u32), usize>,
    /// Figures that were measured differently are never held against each other.
    spaces: BTreeMap<(String, Precision), SpacePeaks>,
    main_spaces: BTreeSet<String>,
    findings: BTreeMap<(String, String, Option<Vec<String>>), SharedFinding>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Job {
    pub processes: Vec<Member>,
    /// The main spaces first.
    pub spaces: Vec<JobSpace>,
    pub findings: Vec<SharedFinding>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct JobSpace {
    pub name: String,
    pub precision: Precision,
    pub is_main: bool,
    /// The peaks need not have come at one moment, so the job may never have held this much.
    pub sum_of_peaks_bytes: u64,
    pub peak: Spread,
    /// The furthest first.
    pub outliers: Vec<Outlier>,
    /// The highest first.
    pub scopes: Vec<JobScope>,
}

#[derive(Debug, Serialize)]
pub(crate) struct JobScope {
    pub path: Vec<String>,
    pub peak: Spread,
}

#[derive(Debug, Serialize)]
pub(crate) struct Spread {
    pub processes: usize,
    pub lowest_bytes: u64,
    pub median_bytes: u64,
    pub highest_bytes: u64,
    pub highest_in: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Outlier {
    pub name: String,
    pub rank: Option<u32>,
    pub peak_bytes: u64,
    /// For one above the median: the scope in which it is furthest above the others.
    pub path: Option<Vec<String>>,
}

/// A finding, in the words of the process where most is at stake.
#[derive(Debug, Default, Serialize)]
pub(crate) struct SharedFinding {
    pub kind: String,
    pub processes: usize,
    pub worst_in: String,
    pub message: String,
    pub bytes: u64,
    #[serde(skip)]
    worst: usize,
    #[serde(skip)]
    latest: Option<usize>,
}

impl Merger {
    pub fn add(&mut self, file: &str, profile: &Profile) -> Result<(), String> {
        let index = self.members.len();
        let (rank, pid) = (profile.process.as_ref())
            .map_or((None, None), |process| (process.rank, Some(process.pid)));
        let identity = rank.zip(pid);
        if let Some(earlier) = identity.and_then(|it| self.by_identity.insert(it, index)) {
            let earlier = &self.members[earlier].file;
            return Err(format!(
                "{earlier} and {file} are of the same process, which would count twice"
            ));
        }
        let (mut peak_bytes, names) = (BTreeMap::new(), shared_names(profile));
        for (space, name) in &names {
            let Some(peak) = space.peak_bytes.filter(|_| !peak_bytes.contains_key(name)) else {
                continue;
            };
            peak_bytes.insert(name.clone(), peak);
            if profile.peak_space.as_ref() == Some(&space.name) {
                self.main_spaces.insert(name.clone());
            }
            let peaks = self.spaces.entry((name.clone(), space.precision));
            let peaks = peaks.or_default();
            peaks.processes.push((index, peak));
            for row in &profile.scopes {
                let memory = row.memory_so_far(&space.name);
                if let Some(memory) = memory.filter(|memory| memory.precision <= space.precision) {
                    peaks.add_scope(index, &row.path, memory.peak_bytes);
                }
            }
        }
        for finding in &profile.findings {
            let named = names.iter().find(|(space, _)| space.name == finding.space);
            let space = named.map_or(&finding.space, |(_, name)| name);
            let path = finding.path.as_deref().map(family_path);
            let key = (finding.kind.clone(), space.clone(), path);
            let shared = self.findings.entry(key).or_default();
            if shared.processes == 0 || finding.bytes > shared.bytes {
                (shared.kind, shared.message) = (finding.kind.clone(), finding.message.clone());
                (shared.bytes, shared.worst) = (finding.bytes, index);
            }
            shared.processes += usize::from(shared.latest.replace(index) != Some(index));
        }
        self.members.push(Member {
            name: file.into(),
            file: file.into(),
            rank,
            pid,
            peak_bytes,
            troubles: troubles(profile),
        });
        Ok(())
    }

    pub fn finish(mut self) -> Job {
        let mut warnings = self.name_members();
        let (members, count) = (&self.members, self.members.len());
        let mut spaces = Vec::new();
        for ((name, precision), peaks) in self.spaces {
            let measured = peaks.processes.len();
            if measured < count {
                warnings.push(format!("{name} is {precision} in only {measured} of {count} processes, which are compared among themselves"));
            }
            let scope = |(path, peaks): &(Vec<String>, Peaks)| JobScope {
                path: path.clone(),
                peak: spread(peaks, members),
            };
            let mut scopes: Vec<_> = peaks.scopes.values().map(scope).collect();
            scopes.sort_by(|a, b| {
                (b.peak.highest_bytes, &a.path).cmp(&(a.peak.highest_bytes, &b.path))
            });
            spaces.push(JobSpace {
                is_main: self.main_spaces.contains(&name),
                name,
                precision,
                sum_of_peaks_bytes: sizes(&peaks.processes).fold(0, u64::saturating_add),
                peak: spread(&peaks.processes, members),
                outliers: peaks.outliers(members),
                scopes,
            });
        }
        spaces.sort_by_key(|space| !space.is_main);
        let mut findings: Vec<_> = self.findings.into_values().collect();
        for finding in &mut findings {
            finding.worst_in.clone_from(&members[finding.worst].name);
        }
        findings.sort_by_key(|finding| Reverse(finding.bytes));
        self.members.sort_by_key(|member| member.rank);
        Job {
            processes: self.members,
            spaces,
            findings,
            warnings,
        }
    }

    /// Returns what is odd about the ranks.
    fn name_members(&mut self) -> Vec<String> {
        let mut counts = BTreeMap::<u32, usize>::new();
        for rank in self.members.iter().filter_map(|member| member.rank) {
            *counts.entry(rank).or_default() += 1;
        }
        for member in &mut self.members {
            match member.rank {
                Some(rank) if counts[&rank] == 1 => member.name = format!("rank {rank}"),
                Some(rank) => member.name = format!("rank {rank} ({})", member.file),
                None => {}
            }
        }
        let mut warnings = Vec::new();
        let last = counts.keys().next_back().copied().unwrap_or(0);
        let missing = (0..last).filter(|rank| !counts.contains_key(rank));
        let missing: Vec<_> = missing.take(9).map(|rank| rank.to_string()).collect();
        if !missing.is_empty() {
            let more = if missing.len() > 8 { " and more" } else { "" };
            let ranks = missing[..missing.len().min(8)].join(", ");
            warnings.push(format!("there is no file for rank {ranks}{more}"));
        }
        if let Some((rank, _)) = counts.iter().find(|(_, count)| **count > 1) {
            warnings.push(format!(
                "several files are of rank {rank}: they may be of different jobs"
            ));
        }
        warnings
    }
}

/// Each rank has a GPU of its own number, so they are matched by how busy they are.
fn shared_names(profile: &Profile) -> Vec<(&SpaceSummary, String)> {
    let (mut gpus, others): (Vec<_>, Vec<_>) =
        measured_spaces(profile).partition(|space| space.is_gpu());
    gpus.sort_by_key(|gpu| Reverse(gpu.peak_bytes));
    let mut counts = BTreeMap::<&str, usize>::new();
    let gpus = gpus.into_iter().map(|gpu| {
        let api = gpu.name.split(':').next().unwrap_or_default();
        let place = counts.entry(api).or_default();
        *place += 1;
        match *place {
            1 => (gpu, api.into()),
            place => (gpu, format!("{api} (no. {place} by peak)")),
        }
    });
    gpus.chain(others.into_iter().map(|space| (space, space.name.clone())))
        .collect()
}

fn troubles(profile: &Profile) -> Vec<String> {
    let place = |scopes: &[OpenScope]| match scopes {
        [] => String::new(),
        _ => format!(" in {}", OpenScope::chain(scopes)),
    };
    let mut troubles = Vec::new();
    if let Some(failure) = profile.failures.first() {
        let size = format_bytes(failure.requested_bytes);
        let place = place(&failure.open_scopes);
        troubles.push(format!("was refused {size} of {}{place}", failure.space));
    }
    if let Some(process) = profile.process.as_ref().filter(|_| profile.is_unfinished()) {
        let open = process.open_scopes.iter().find(|scopes| !scopes.is_empty());
        let place = open.map_or_else(String::new, |open| place(open));
        troubles.push(format!("was killed or is still running{place}"));
    }
    troubles
}

fn sizes(peaks: &Peaks) -> impl Iterator<Item = u64> {
    peaks.iter().map(|(_, bytes)| *bytes)
}

/// The lower of the middle two, so that of two processes the larger stands out.
fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.collect();
    let middle = (values.len() - 1) / 2;
    *values.select_nth_unstable(middle).1
}

fn spread(peaks: &Peaks, members: &[Member]) -> Spread {
    let first_highest = peaks.iter().min_by_key(|(_, bytes)| Reverse(*bytes));
    let highest = first_highest.unwrap_or(&peaks[0]);
    Spread {
        processes: peaks.len(),
        lowest_bytes: sizes(peaks).fold(u64::MAX, u64::min),
        median_bytes: median(sizes(peaks)),
        highest_bytes: highest.1,
        highest_in: members[highest.0].name.clone(),
    }
}

impl SpacePeaks {
    fn add_scope(&mut self, index: usize, path: &[String], peak: u64) {
        let family = self.scopes.entry(family_path(path));
        let (shown, peaks) = family.or_insert_with(|| (path.to_vec(), Vec::new()));
        widen(shown, path);
        match peaks.last_mut() {
            Some((last, bytes)) if *last == index => *bytes = peak.max(*bytes),
            _ => peaks.push((index, peak)),
        }
    }

    fn outliers(&self, members: &[Member]) -> Vec<Outlier> {
        let middle = median(sizes(&self.processes));
        let usual = median(sizes(&self.processes).map(|bytes| bytes.abs_diff(middle)));
        let least = usual.saturating_mul(DEVIATIONS).max(middle / 10);
        let mut far = self.processes.clone();
        far.retain(|(_, bytes)| bytes.abs_diff(middle) > least.max(FLOOR_BYTES));
        far.sort_by_key(|(_, bytes)| Reverse(bytes.abs_diff(middle)));
        let excesses = self.excesses(&far.iter().map(|(index, _)| *index).collect());
        let cause = |index: usize, above: u64| {
            let excesses = || excesses.get(&index).into_iter().flatten();
            let most = excesses().map(|(_, bytes)| *bytes).max().unwrap_or(0);
            // A parent's excess includes its children's: the deepest that has most of it is the cause.
            let enough = (most - most / 5).max(above / 2);
            let causes = excesses().filter(|(_, bytes)| *bytes >= enough);
            let (path, _) = causes.max_by_key(|(path, bytes)| (path.len(), *bytes, *path))?;
            Some(path.to_vec())
        };
        let outlier = |(index, peak_bytes): (usize, u64)| Outlier {
            name: members[index].name.clone(),
            rank: members[index].rank,
            peak_bytes,
            path: peak_bytes
                .checked_sub(middle)
                .and_then(|above| cause(index, above)),
        };
        far.into_iter().map(outlier).collect()
    }

    /// How far these processes are above the median in each scope. One that has no figure for a
    /// scope counts as holding nothing there.
    fn excesses(&self, wanted: &BTreeSet<usize>) -> FxHashMap<usize, Vec<(&[String], u64)>> {
        let mut excesses = FxHashMap::<_, Vec<_>>::default();
        for (path, peaks) in self.scopes.values() {
            let absent = self.processes.len() - peaks.len();
            let middle = if absent >= peaks.len() {
                0
            } else {
                median(sizes(peaks).chain(std::iter::repeat_n(0, absent)))
            };
            for (index, bytes) in peaks.iter().filter(|(index, _)| wanted.contains(index)) {
                let excess = (&path[..], bytes.saturating_sub(middle));
                excesses.entry(*index).or_default().push(excess);
            }
        }
        excesses
    }
}

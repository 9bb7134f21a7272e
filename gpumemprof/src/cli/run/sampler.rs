//! Measuring a program from outside, for when nothing inside it writes a capture.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::gpus::{self, Listing};
use super::preload::{self, ANNOTATE, Obstacle};
use super::tree::Tree;
use crate::Summary;
use crate::record::timeline::{LevelPoint, Levels, Timeline};
use crate::record::{Class, Precision, Process, Profile, SpaceSummary};

const MOST_POINTS: usize = 2048;
const MAPPED_METHOD: &str =
    "the private writable mappings of the program's processes, touched or not, malloc's included";
const GPU_METHOD: &str =
    "what nvidia-smi shows for the program's processes on the GPU of that index";
const RSS_METHOD: &str =
    "the resident sets of the program's processes added up, so pages that they share count in each";
const WITHHELD: &str = "NVML does not give each process's memory here, as under WSL";

/// A level over time, thinned so that its peaks stay.
#[derive(Default)]
struct Series(Vec<LevelPoint>);

impl Series {
    fn add(&mut self, ns: u64, bytes: u64) {
        if self.0.last().is_none_or(|last| last.bytes != bytes) {
            self.0.push(LevelPoint {
                ns,
                bytes,
                ..LevelPoint::default()
            });
        }
        if self.0.len() > MOST_POINTS {
            // The closest points go first, so that the early part of a long run keeps its share.
            let step = ns / (MOST_POINTS as u64 / 2) + 1;
            let stretches = self.0.chunk_by(|a, b| a.ns / step == b.ns / step);
            self.0 = stretches
                .filter_map(|points| points.iter().max_by_key(|point| point.bytes).cloned())
                .collect();
        }
    }

    fn peak(&self) -> Option<u64> {
        self.0.iter().map(|point| point.bytes).max()
    }

    fn into_levels(self, space: &str) -> Option<Levels> {
        let (space, points) = (space.into(), self.0);
        (!points.is_empty()).then_some(Levels { space, points })
    }
}

pub(super) struct Sampler {
    pub tree: Tree,
    start: Instant,
    resident: Series,
    mapped: Series,
    /// The executable of the process with the largest resident set.
    largest: (u64, Option<PathBuf>),
    gpus: BTreeMap<u32, (SpaceSummary, Series)>,
    why_no_gpu: Option<String>,
    /// When NVML may next be asked, and how long it last took for each device, in nanoseconds.
    nvml_due: (u64, u64),
    has_built: bool,
    earlier_record: Option<u64>,
}

impl Sampler {
    pub fn new() -> Self {
        Self {
            tree: Tree::default(),
            start: Instant::now(),
            resident: Series::default(),
            mapped: Series::default(),
            largest: (0, None),
            gpus: BTreeMap::new(),
            why_no_gpu: None,
            nvml_due: (0, 0),
            has_built: false,
            earlier_record: record_of_children(),
        }
    }

    fn elapsed_ns(&self) -> u64 {
        u64::try_from(self.start.elapsed().as_nanos()).unwrap_or(u64::MAX)
    }

    pub fn sample(&mut self, root: u32) {
        let mut members = self.tree.refresh(root);
        self.has_built |= members.iter().any(|member| member.is_build);
        members.retain(|member| !member.is_build);
        // A process that is starting or ending reads as 0.
        if let resident @ 1.. = members.iter().map(|member| member.resident_bytes).sum() {
            self.resident.add(self.elapsed_ns(), resident);
        }
        if let mapped @ 1.. = members
            .iter()
            .filter_map(|member| mapped_bytes(member.pid))
            .sum()
        {
            self.mapped.add(self.elapsed_ns(), mapped);
        }
        for member in &members {
            if member.resident_bytes > self.largest.0 {
                self.largest = (member.resident_bytes, member.executable.clone());
            }
        }
        let pids: Vec<_> = members.iter().map(|member| member.pid).collect();
        let (started, (due, earlier_cost)) = (self.elapsed_ns(), self.nvml_due);
        if started < due {
            return;
        }
        match gpus::list() {
            Ok(devices) => {
                // The query holds a lock that the program's calls need, so it gets 1% of the time.
                let cost = (self.elapsed_ns() - started) / devices.len().max(1) as u64;
                self.nvml_due = (started + cost.min(earlier_cost) * 100, cost);
                self.add_gpus(devices, &pids);
            }
            Err(why) => self.why_no_gpu = Some(why),
        }
    }

    fn add_gpus(&mut self, devices: Vec<Listing>, pids: &[u32]) {
        let ns = self.elapsed_ns();
        for device in devices {
            let processes = device.processes.iter();
            let ours = processes.filter(|(pid, _)| pids.contains(pid));
            match ours.map(|(_, bytes)| *bytes).sum() {
                None => self.why_no_gpu = Some(WITHHELD.into()),
                Some(0) if !self.gpus.contains_key(&device.index) => {}
                Some(bytes) => {
                    let space = SpaceSummary {
                        device_name: device.name,
                        capacity_bytes: device.capacity_bytes,
                        ..sampled(&format!("gpu:{}", device.index), Class::Device, GPU_METHOD)
                    };
                    let entry = self.gpus.entry(device.index);
                    let (_, series) = entry.or_insert((space, Series::default()));
                    series.add(ns, bytes);
                }
            }
        }
    }

    /// The kernel's high-water mark of the largest process, which no spike escapes. It is passed
    /// over where it may be the compiler's, an earlier child's, or ours from before the `exec`.
    fn kernel_peak(&self) -> Option<u64> {
        let own =
            crate::source::rss::resident::read().map(|own| own.peak_bytes.unwrap_or(own.bytes));
        record_of_children()
            .filter(|&record| !self.has_built && Some(record) > own.max(self.earlier_record))
    }

    pub fn summary(self, program: &str, pid: u32, obstacle: Option<Obstacle>) -> Summary {
        let end_ns = self.elapsed_ns();
        let resident_peak = self.resident.peak().max(self.kernel_peak());
        let (mut profile, mut spaces, mut levels) = (Profile::default(), Vec::new(), Vec::new());
        let unavailable = SpaceSummary::unavailable;
        if self.gpus.is_empty() {
            let why = self.why_no_gpu.as_deref().unwrap_or("NVML listed none of the program's processes, as happens in a container without --pid=host, before driver 565");
            spaces.push(unavailable("cuda", Class::Device, why, ANNOTATE));
        }
        for (mut space, series) in self.gpus.into_values() {
            space.peak_bytes = series.peak();
            levels.extend(series.into_levels(&space.name));
            spaces.push(space);
        }
        let peak_of = |space: &SpaceSummary| Some((space.name.clone(), space.peak_bytes?));
        let busiest = spaces.iter().filter_map(peak_of).max_by_key(|peak| peak.1);
        profile.set_main_space(busiest.or(resident_peak.map(|bytes| ("rss".into(), bytes))));
        let programs = [Some(Path::new(program)), self.largest.1.as_deref()];
        let obstacle = obstacle.or_else(|| {
            programs
                .into_iter()
                .flatten()
                .find_map(preload::obstacle_in)
        });
        let (cause, remedy) = obstacle.unwrap_or((
            "it was ended early, or its environment was cleared".into(),
            ANNOTATE,
        ));
        let why = format!("the program wrote no capture: {cause}");
        spaces.push(unavailable("heap", Class::Host, &why, remedy));
        spaces.extend(self.mapped.peak().map(|peak| SpaceSummary {
            peak_bytes: Some(peak),
            ..sampled("mmap", Class::Mapped, MAPPED_METHOD)
        }));
        levels.extend(self.mapped.into_levels("mmap"));
        let why = "the program ended before it was sampled";
        spaces.push(match resident_peak {
            Some(_) => SpaceSummary {
                peak_bytes: resident_peak,
                ..sampled("rss", Class::Resident, RSS_METHOD)
            },
            None => unavailable("rss", Class::Resident, why, "lower --interval"),
        });
        levels.extend(self.resident.into_levels("rss"));
        profile.spaces = spaces;
        profile.timeline = Some(Timeline {
            end_ns,
            levels,
            ..Timeline::default()
        });
        let program = Path::new(program).file_name().unwrap_or_default();
        profile.process = Some(Process {
            program: program.to_string_lossy().into(),
            pid,
            rank: crate::summary::process::rank(),
            elapsed_ns: end_ns,
            ..Process::default()
        });
        Summary::copy_of(&profile)
    }
}

/// The kernel tells anyone this much, even of a setuid program.
fn mapped_bytes(pid: u32) -> Option<u64> {
    #[cfg(target_os = "linux")]
    return crate::base::disk::kibibytes(
        &crate::base::disk::read_proc(format!("/proc/{pid}/status"))?,
        "VmData:",
    );
    #[cfg(not(target_os = "linux"))]
    (pid == 0).then_some(0)
}

fn sampled(name: &str, class: Class, method: &str) -> SpaceSummary {
    SpaceSummary {
        name: name.into(),
        class,
        precision: Precision::Sampled,
        method: Some(method.into()),
        ..SpaceSummary::default()
    }
}

#[cfg(unix)]
fn record_of_children() -> Option<u64> {
    let unit = if cfg!(target_vendor = "apple") {
        1
    } else {
        1024
    };
    // SAFETY: all zeros is a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage) == 0).then_some(usage)
    };
    u64::try_from(usage?.ru_maxrss).ok()?.checked_mul(unit)
}

#[cfg(not(unix))]
fn record_of_children() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(index: u32, processes: &[(u32, Option<u64>)]) -> Listing {
        Listing {
            index,
            name: None,
            capacity_bytes: None,
            processes: processes.into(),
        }
    }

    #[test]
    fn only_the_trees_gpu_memory_counts() {
        let mut sampler = Sampler::new();
        for own in [100, 700, 200] {
            let strangers = device(0, &[(9, Some(5000))]);
            let shared = device(1, &[(9, Some(5000)), (1, Some(own)), (2, Some(30))]);
            sampler.add_gpus(vec![strangers, shared, device(2, &[(1, None)])], &[1, 2]);
        }
        let summary = sampler.summary("train", 1, None);
        let gpus = summary
            .spaces()
            .iter()
            .filter(|space| space.name.starts_with("gpu"));
        assert_eq!(
            gpus.map(|gpu| (&*gpu.name, gpu.peak_bytes))
                .collect::<Vec<_>>(),
            [("gpu:1", Some(730))]
        );
        assert_eq!(summary.peak_space(), Some("gpu:1"));
    }

    #[test]
    fn a_long_series_is_bounded_and_keeps_its_peak() {
        let mut series = Series::default();
        (0..100_000).for_each(|ns| series.add(ns, if ns == 777 { 99 } else { ns % 7 }));
        assert!(series.0.len() <= MOST_POINTS);
        assert_eq!(series.peak(), Some(99));
    }
}

//! What changed between two runs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::pairs::{Pair, pair};
use super::{FLOOR_BYTES, measured_spaces, path_name, why_unmeasured};
use crate::base::units::{format_bytes, parse_bytes};
use crate::record::{Class, Precision, Profile, ScopeSummary, SpaceSummary};
use crate::report::sites;

const SIDES: [&str; 2] = ["old", "new"];

/// How much a figure may rise.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Allowance {
    Percent(f64),
    Bytes(u64),
}

impl FromStr for Allowance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(number) = text.strip_suffix('%') {
            return match number.trim().parse() {
                Ok(percent @ 0.0..f64::INFINITY) => Ok(Self::Percent(percent)),
                _ => Err("expected a percentage such as `10%` or `2.5%`".into()),
            };
        }
        if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
            return Err(format!(
                "it needs `%` or a unit, as in `{text}%` or `{text}MB`"
            ));
        }
        let bytes = parse_bytes(text).map_err(|error| error.to_string())?;
        Ok(Self::Bytes(bytes))
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Bytes(bytes) => f.write_str(&format_bytes(*bytes)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Options {
    pub fail_above: Option<Allowance>,
    pub floor_bytes: Option<u64>,
    /// Empty for the usual choice.
    pub spaces: Vec<String>,
    pub process_only: bool,
}

impl Options {
    pub fn floor_bytes(&self) -> u64 {
        self.floor_bytes.unwrap_or(match self.fail_above {
            Some(Allowance::Bytes(bytes)) => bytes.min(FLOOR_BYTES),
            _ => FLOOR_BYTES,
        })
    }

    fn is_notable(&self, old: u64, new: u64) -> bool {
        old != new && old.abs_diff(new) >= self.floor_bytes()
    }

    fn judge(&self, old: u64, new: u64) -> Status {
        let rise = new.saturating_sub(old);
        let is_too_much = self.fail_above.is_some_and(|allowance| match allowance {
            Allowance::Percent(percent) => rise as f64 * 100.0 > old as f64 * percent,
            Allowance::Bytes(bytes) => rise > bytes,
        });
        match rise {
            _ if !self.is_notable(old, new) => Status::Same,
            0 => Status::Lower,
            _ if is_too_much => Status::Regression,
            _ => Status::Higher,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Regression,
    Higher,
    Added,
    Lower,
    Removed,
    Same,
}

#[derive(Debug, Serialize)]
pub(crate) struct Change {
    pub space: String,
    /// Empty for the whole process.
    pub path: Vec<String>,
    pub figure: &'static str,
    pub precision: Precision,
    pub old_bytes: Option<u64>,
    pub new_bytes: Option<u64>,
    pub status: Status,
}

#[derive(Debug, Serialize)]
pub(crate) struct SiteChange {
    pub space: String,
    pub site: String,
    pub old_bytes: u64,
    pub new_bytes: u64,
    pub error_bytes: u64,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Diff {
    /// Each space's process peak, and every figure of a scope that moved; the worst first.
    pub changes: Vec<Change>,
    /// The sites whose part of a peak moved by more than its error. They explain, and are not judged,
    /// since inlining renames them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<SiteChange>,
    /// How many figures were compared.
    pub compared: usize,
    /// What could not be compared, and why.
    pub incomparable: Vec<String>,
    pub notes: Vec<String>,
}

impl Diff {
    pub fn between(old: &Profile, new: &Profile, options: &Options) -> Self {
        let (mut diff, runs) = (Self::default(), [old, new]);
        for (side, run) in SIDES.iter().zip(runs) {
            if run.is_unfinished() {
                let why = "was killed or is still running, so its figures are partial";
                diff.refuse(format!("the {side} run {why}"));
            }
        }
        match runs.map(|run| run.failures.is_empty()) {
            [true, false] => diff.refuse(
                "an allocation failed in the new run, so its figures leave out what it wanted",
            ),
            [false, true] => diff.note("An allocation failed in the old run."),
            [false, false] => diff.note("An allocation failed in both runs."),
            [true, true] => {}
        }
        let pairs = if options.process_only {
            Vec::new()
        } else {
            pair(&old.scopes, &new.scopes)
        };
        if !pairs.is_empty() && new.scopes.is_empty() {
            diff.refuse("the old run has scopes and the new run has none");
        }
        for name in diff.choose_spaces(runs, options) {
            match comparable(runs, name) {
                Ok(spaces) => {
                    diff.add_space(spaces, &pairs, options);
                    diff.add_sites(runs, name, options);
                }
                Err(why) => diff.refuse(why),
            }
        }
        if diff.compared == 0 && diff.incomparable.is_empty() {
            diff.refuse("nothing was measured in both runs");
        }
        diff.changes.sort_by_key(|change| {
            let [old, new] = [change.old_bytes, change.new_bytes].map(Option::unwrap_or_default);
            let moved = old.abs_diff(new);
            (!change.path.is_empty(), change.status, Reverse(moved))
        });
        diff.sites
            .sort_by_key(|site| Reverse(site.old_bytes.abs_diff(site.new_bytes)));
        diff
    }

    fn add_sites(&mut self, runs: [&Profile; 2], space: &str, options: &Options) {
        let [old, new] = runs.map(|run| sites::at_peak_by_label(&run.sites.of(space)));
        if options.process_only || old.is_empty() || new.is_empty() {
            return;
        }
        for site in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let [old, new] = [&old, &new].map(|sites| sites.get(site).copied().unwrap_or_default());
            let error_bytes = old.plus(new).error_bytes;
            if options.is_notable(old.bytes, new.bytes)
                && old.bytes.abs_diff(new.bytes) > error_bytes
            {
                self.sites.push(SiteChange {
                    space: space.into(),
                    site: site.clone(),
                    old_bytes: old.bytes,
                    new_bytes: new.bytes,
                    error_bytes,
                });
            }
        }
    }

    fn refuse(&mut self, why: impl Into<String>) {
        self.incomparable.push(why.into());
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub fn regressions(&self) -> usize {
        let is_regression = |change: &&Change| change.status == Status::Regression;
        self.changes.iter().filter(is_regression).count()
    }

    /// Sampled host spaces vary from run to run, so they count only where they are the story.
    fn choose_spaces<'a>(
        &mut self,
        runs: [&'a Profile; 2],
        options: &'a Options,
    ) -> BTreeSet<&'a str> {
        if !options.spaces.is_empty() {
            return options.spaces.iter().map(String::as_str).collect();
        }
        let (mut chosen, mut all) = (BTreeSet::new(), BTreeSet::new());
        for run in runs {
            for space in measured_spaces(run) {
                all.insert(&*space.name);
                let is_noisy = space.precision == Precision::Sampled
                    && matches!(space.class, Class::Host | Class::Resident);
                // It appears with the first mapping, and older baselines never have it.
                let is_in = |run: &&Profile| measured_spaces(run).any(|it| it.name == space.name);
                if space.class == Class::Mapped
                    && !(space.precision == Precision::Exact && runs.iter().all(is_in))
                {
                    continue;
                }
                // Nor had the summaries from before there were sites any Vulkan.
                if space.name.starts_with("vulkan")
                    && runs[0].sites.0.is_empty()
                    && !is_in(&runs[0])
                {
                    continue;
                }
                if !is_noisy || run.peak_space.as_ref() == Some(&space.name) {
                    chosen.insert(&*space.name);
                }
            }
        }
        let left_out: Vec<&str> = all.difference(&chosen).copied().collect();
        if !left_out.is_empty() {
            let names = left_out.join(", ");
            self.note(format!(
                "Sampled, or in one run alone, and compared only with --space: {names}."
            ));
        }
        chosen
    }

    fn add_space(&mut self, [old, new]: [&SpaceSummary; 2], pairs: &[Pair], options: &Options) {
        let name = &new.name;
        match old.peak_bytes.zip(new.peak_bytes) {
            Some((old_bytes, new_bytes)) => {
                self.compared += 1;
                self.changes.push(Change {
                    space: name.clone(),
                    path: Vec::new(),
                    figure: "peak",
                    precision: new.precision,
                    old_bytes: Some(old_bytes),
                    new_bytes: Some(new_bytes),
                    status: options.judge(old_bytes, new_bytes),
                });
            }
            None if old.peak_bytes == new.peak_bytes => {}
            None => self.refuse(format!("{name} has a peak in only one of the runs")),
        }
        if new.precision == Precision::Sampled {
            self.note(format!(
                "The peaks in {name} are sampled, and so lower bounds in both runs."
            ));
        }
        for pair in pairs {
            if let Err(why) = self.add_scope(name, pair, options) {
                self.refuse(format!("{} in {name} {why}", path_name(&pair.path)));
            }
        }
    }

    fn add_scope(&mut self, space: &str, pair: &Pair, options: &Options) -> Result<(), String> {
        let [old, new] = pair.rows.each_ref().map(|row| {
            let memory = row.as_ref()?.memory_so_far(space);
            memory.filter(|memory| memory.precision != Precision::Unavailable)
        });
        let Some(known) = new.or(old) else {
            return Ok(());
        };
        let mut add = |figure, old_bytes, new_bytes, status| {
            if status != Status::Same {
                self.changes.push(Change {
                    space: space.into(),
                    path: pair.path.clone(),
                    figure,
                    precision: known.precision,
                    old_bytes,
                    new_bytes,
                    status,
                });
            }
        };
        let is_small = !options.is_notable(0, known.peak_bytes);
        match (&pair.rows, old, new) {
            ([None, _] | [_, None], ..) if is_small => {}
            ([None, _], ..) => add("peak", None, Some(known.peak_bytes), Status::Added),
            ([_, None], ..) => add("peak", Some(known.peak_bytes), None, Status::Removed),
            // Whatever it was before, it cannot have risen by the floor.
            (_, None, _) if is_small && known.precision != Precision::Sampled => {}
            (_, None, _) => return Err("was not measured in the old run".into()),
            (_, _, None) => return Err("was not measured in the new run".into()),
            ([Some(old_row), Some(new_row)], Some(old), Some(new)) => {
                same_precision(old.precision, new.precision)?;
                let (before, after) = (old.peak_bytes, new.peak_bytes);
                let status = options.judge(before, after);
                add("peak", Some(before), Some(after), status);
                let kept = [old, new].map(|memory| memory.net_bytes.max(0).unsigned_abs());
                let status = options.judge(expected_net(kept, [old_row, new_row]), kept[1]);
                add("net", Some(kept[0]), Some(kept[1]), status);
                self.compared += 2;
            }
        }
        Ok(())
    }
}

/// With another number of calls, a scope that has not changed keeps anything between the same in
/// all and the same per call. This is the value in that range that is nearest to the new one.
fn expected_net([old, new]: [u64; 2], rows: [&ScopeSummary; 2]) -> u64 {
    let [old_calls, new_calls] =
        rows.map(|row| u128::from(row.calls.saturating_add(row.open_calls).max(1)));
    let scaled = u64::try_from(u128::from(old) * new_calls / old_calls).unwrap_or(u64::MAX);
    new.clamp(old.min(scaled), old.max(scaled))
}

fn same_precision(old: Precision, new: Precision) -> Result<(), String> {
    if old != new {
        return Err(format!("is {old} in the old run and {new} in the new"));
    }
    Ok(())
}

fn comparable<'a>(runs: [&'a Profile; 2], name: &str) -> Result<[&'a SpaceSummary; 2], String> {
    let find = |at: usize| {
        let found = measured_spaces(runs[at]).find(|space| space.name == name);
        found.ok_or_else(|| {
            let (side, why) = (SIDES[at], why_unmeasured(runs[at], name));
            format!("{name} was not measured in the {side} run: {why}")
        })
    };
    let (old, new) = (find(0)?, find(1)?);
    same_precision(old.precision, new.precision).map_err(|why| format!("{name} {why}"))?;
    // Samples may be of different things: a pool or the whole context, a process or a tree of them.
    if old.precision == Precision::Sampled && old.method != new.method {
        let [old, new] = [old, new].map(|space| space.method.as_deref().unwrap_or("not stated"));
        return Err(format!(
            "{name} was sampled differently: \"{old}\" in the old run, \"{new}\" in the new"
        ));
    }
    Ok([old, new])
}

//! Works out each scope's figures from the simulated driver's ledger file.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use gpumemprof_tests::sim;

/// Marks in the ledger where `work` starts and ends.
pub fn marked<T>(name: &str, work: impl FnOnce() -> T) -> T {
    sim::mark(name);
    let value = work();
    sim::mark(END);
    value
}

const END: &str = "(end)";

/// What a scope did on the device, over all its calls.
#[derive(Debug, Default, PartialEq)]
pub struct Figures {
    pub calls: u64,
    pub peak: u64,
    pub net: i64,
    pub allocated: u64,
    pub freed: u64,
    pub allocations: u64,
}

/// One run on `cuda:0`.
#[derive(Default)]
pub struct Ledger {
    /// Bytes allocated (positive) and freed (negative), in order.
    pub changes: Vec<i64>,
    /// Every call that a profiler must not make, with the number of changes before it.
    pub restricted_calls: Vec<(usize, String)>,
    /// Each marked call's path, and its part of `changes`.
    calls: Vec<(String, Range<usize>)>,
}

impl Ledger {
    pub fn read(file: &Path) -> Self {
        let text = fs::read_to_string(file).unwrap();
        let mut ledger = Self::default();
        let (mut names, mut starts) = (Vec::new(), Vec::new());
        for line in text.lines() {
            let now = ledger.changes.len();
            match line.split('\t').collect::<Vec<_>>()[2..] {
                ["0", "alloc", "pool", bytes] => ledger.changes.push(bytes.parse().unwrap()),
                ["0", "free", "pool", bytes] => ledger.changes.push(-bytes.parse::<i64>().unwrap()),
                [_, "log", _, function] => ledger.restricted_calls.push((now, function.to_owned())),
                [_, "mark", END] => {
                    ledger
                        .calls
                        .push((names.join("/"), starts.pop().unwrap()..now));
                    names.pop();
                }
                [_, "mark", name] => {
                    names.push(name);
                    starts.push(now);
                }
                _ => panic!("unexpected in the ledger: {line}"),
            }
        }
        ledger
    }

    /// This run's figures, cut into scopes where `marked` has its marks.
    pub fn figures(&self, marked: &Self) -> BTreeMap<String, Figures> {
        let mut scopes = BTreeMap::<String, Figures>::new();
        for (path, range) in &marked.calls {
            let figures = scopes.entry(path.clone()).or_default();
            let mut level = 0;
            for &change in &self.changes[range.clone()] {
                level += change;
                figures.peak = figures.peak.max(level.try_into().unwrap_or(0));
                if change > 0 {
                    figures.allocated += change.unsigned_abs();
                    figures.allocations += 1;
                } else {
                    figures.freed += change.unsigned_abs();
                }
            }
            figures.calls += 1;
            figures.net += level;
        }
        scopes
    }
}

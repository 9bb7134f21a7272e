//! What findings need beyond a summary's figures: how they came about.

use std::collections::BTreeMap;

use super::Trace;
use super::life::Life;
use super::past::Past;
use super::stack::StackId;

pub(crate) struct Evidence {
    /// From the start of the program to now.
    pub milestones: Vec<Milestone>,
    /// The work clock when the profiler was made or last reset.
    pub since: u64,
    pub spaces: Vec<SpaceLives>,
    /// By their paths of patterns.
    pub families: BTreeMap<Vec<String>, Family>,
    pub terms: Vec<TermSeries>,
    /// Whether `main` has ended, so that memory which is gone may have gone only with it.
    pub is_final: bool,
    /// Whether what lies outside its scopes is this profiler's business too.
    pub is_global: bool,
    /// That of the thread which takes the summary.
    pub ledger: u8,
}

/// How far the program had come at one moment, by each measure.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Milestone {
    pub work: u64,
    /// Of any scope.
    pub calls: u64,
    pub ns: u64,
    pub cpu_ns: u64,
}

pub(crate) struct SpaceLives {
    pub space: String,
    pub rows: Vec<RowLife>,
    /// The level of the whole space, as each thread has found it.
    pub levels: Vec<Past>,
    /// Whether the rows stand for all of that.
    pub has_stacks: bool,
    /// The work clock at the first allocation that failed.
    pub failed_at: Option<u64>,
}

/// The blocks that some threads have made with one stack in one scope.
#[derive(Clone)]
pub(crate) struct RowLife {
    /// Of patterns.
    pub path: Vec<String>,
    pub trace: Option<Trace>,
    /// Its stack, or one that stands for the same line on other threads too.
    pub site: Option<StackId>,
    pub ledger: u8,
    /// How many blocks each of its own stands for.
    pub odds: f64,
    /// When its last fall began, if that was timed.
    pub fall_ns: Option<u64>,
    pub life: Life,
}

/// A scope, with those whose paths differ only in digits.
#[derive(Default)]
pub(crate) struct Family {
    /// With `#` only where they do differ.
    pub path: Vec<String>,
    /// Open ones included.
    pub calls: u64,
    pub open_calls: u64,
    /// Async calls that were dropped before they were done.
    pub cancelled_calls: u64,
    /// The work clock when the first began, and the latest.
    pub first_entry: u64,
    pub latest_entry: u64,
    /// Of the finished calls, by space.
    pub memory: BTreeMap<String, super::Memory>,
}

/// One term of a reconciliation: its level by time in nanoseconds.
pub(crate) struct TermSeries {
    pub space: String,
    pub key: String,
    pub label: String,
    pub points: Vec<(u64, i64)>,
}

//! What findings need beyond a summary's figures: how they came about over time.

use super::Memory;

pub(crate) struct Evidence {
    pub families: Vec<FamilySeries>,
    pub terms: Vec<TermSeries>,
    /// Whether `main` has ended, so that memory which is gone may have gone only with it.
    pub is_final: bool,
}

/// The finished calls of a scope, and of those whose paths differ only in digits, in one exact space.
pub(crate) struct FamilySeries {
    pub space: String,
    pub path: Vec<String>,
    pub calls: u64,
    pub memory: Memory,
    pub first_exit_ns: u64,
    pub last_exit_ns: u64,
    /// As in a [`Point`], when the summary was taken.
    pub held_now: i64,
    pub unheld_now: i64,
    pub unscoped_now: i64,
    pub points: Vec<Point>,
}

/// The state at the end of one call.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    /// The calls so far, and their net.
    pub calls: u64,
    pub net: i64,
    /// The large blocks that the scope allocated directly and that were still alive.
    pub held: i64,
    /// The process's memory in small blocks.
    pub unheld: i64,
    /// The process's large blocks that were allocated outside any scope.
    pub unscoped: i64,
}

/// One term of a reconciliation: its level by time in nanoseconds.
pub(crate) struct TermSeries {
    pub space: String,
    pub key: String,
    pub label: String,
    pub points: Vec<(u64, i64)>,
}

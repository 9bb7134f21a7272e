//! The tallies of all threads.

use std::collections::BTreeMap;

use super::{ByThreadName, Flow, Lock, OsThread, Tally, TallyKind, fork};

/// Tallies are recycled and never freed, so a reference to one stays valid however its thread ends.
struct Tallies {
    leased: Vec<(&'static Tally, OsThread)>,
    spare: Vec<&'static Tally>,
    ended: ByThreadName,
}

static TALLIES: [Lock<Tallies>; 2] = [const {
    Lock::new(Tallies {
        leased: Vec::new(),
        spare: Vec::new(),
        ended: ByThreadName(BTreeMap::new()),
    })
}; _];

pub(crate) fn lease(kind: TallyKind) -> &'static Tally {
    let thread = OsThread::current();
    let mut tallies = TALLIES[kind as usize].lock();
    let tally = tallies
        .spare
        .pop()
        .unwrap_or_else(|| Box::leak(Box::new(Tally::new())));
    tallies.leased.push((tally, thread));
    tally
}

/// `is_again` says that the thread has been counted as ended already.
pub(crate) fn retire(kind: TallyKind, tally: &'static Tally, is_again: bool) {
    let name = OsThread::current().name();
    let mut tallies = TALLIES[kind as usize].lock();
    if let Some(at) = tallies
        .leased
        .iter()
        .rposition(|(other, _)| std::ptr::eq(*other, tally))
    {
        tallies.leased.swap_remove(at);
    }
    let row = tallies.ended.add(name, &tally.totals(), true);
    row.ended -= u64::from(is_again && row.ended > 1);
    tally.clear();
    tallies.spare.push(tally);
}

/// The most that running threads have ever had counted and not yet added to the process's level.
pub fn most_unpublished_bytes(kind: TallyKind) -> u64 {
    let tallies = TALLIES[kind as usize].lock();
    // A tally is made only when all the others are in use.
    (tallies.leased.len() + tallies.spare.len()) as u64 * super::MAX_DRIFT_BYTES.unsigned_abs()
}

/// What all threads, ended ones too, have done. The peak is not kept, and reads 0.
pub fn totals(kind: TallyKind) -> Flow {
    let tallies = TALLIES[kind as usize].lock();
    let ended = tallies.ended.0.values().map(|threads| threads.flow);
    let mut sum = Flow::default();
    ended
        .chain(tallies.leased.iter().map(|(tally, _)| tally.totals()))
        .for_each(|flow| sum.extend(&flow));
    Flow { peak: 0, ..sum }
}

/// The same by thread name. Allocates.
pub fn by_name(kind: TallyKind) -> ByThreadName {
    let tallies = TALLIES[kind as usize].lock();
    let running: Vec<_> = tallies
        .leased
        .iter()
        .map(|(tally, thread)| (*thread, tally.totals()))
        .collect();
    let mut sums = tallies.ended.clone();
    // Reading names takes system calls, which starting threads should not wait for.
    drop(tallies);
    for (thread, flow) in &running {
        sums.add(thread.name(), flow, false);
    }
    sums
}

fork::keep!(Tallies, TALLIES[0], TALLIES[1]);

//! The work clock, which dates blocks by how much the program has done and not by how long that took.
//!
//! It runs with the bytes allocated, so it reads the same on a busy machine and stands still while a
//! server is idle. Milestones relate it to the scopes called and to the time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{Padded, clock};
use crate::record::evidence::Milestone;

/// One block counts for no more, or loading a model would be most of any run. It is prime, so that
/// no loop keeps step with the powers of two by which histories are cut.
pub(crate) const MOST_OF_A_BLOCK: u64 = 65_521;
/// Threads keep up to one part in so many of a count to themselves, and so seldom write it.
const PARTS: u64 = 4096;
/// There is a milestone for each of so many leading bits of the clock: one every 1.5 to 3%.
const LEADING_BITS: u32 = 5;

static WORK: Padded<AtomicU64> = Padded(AtomicU64::new(0));
static CALLS: Padded<AtomicU64> = Padded(AtomicU64::new(0));
static MILESTONES: [[AtomicU64; 4]; 64 << LEADING_BITS] =
    [const { [const { AtomicU64::new(0) }; 4] }; _];

static AT_LOAD: AtomicU64 = AtomicU64::new(0);

crate::base::at_load!(AT_LOAD.store(now(), Relaxed));

/// When the libraries that the program links had run their constructors. libtorch's make 200,000 blocks.
pub(crate) fn at_load() -> u64 {
    AT_LOAD.load(Relaxed)
}

#[inline(always)]
pub(crate) fn now() -> u64 {
    WORK.load(Relaxed)
}

/// A reading that is later than every birth so far, and no later than any to come.
pub(crate) fn mark() -> u64 {
    WORK.fetch_add(1, Relaxed) + 1
}

/// What one thread or ledger has not yet added to a count.
#[derive(Default)]
pub(crate) struct Pending(u64);

impl Pending {
    /// Counts work, and returns its date.
    #[inline(always)]
    pub fn add_work(&mut self, amount: u64) -> u64 {
        let now = now();
        self.0 += amount;
        if self.0 > now / PARTS {
            advance(std::mem::take(&mut self.0)) - 1
        } else {
            now
        }
    }

    #[inline(always)]
    pub fn add_call(&mut self) {
        self.0 += 1;
        if self.0 > CALLS.load(Relaxed) / PARTS {
            CALLS.fetch_add(std::mem::take(&mut self.0), Relaxed);
        }
    }
}

fn slot_of(work: u64) -> usize {
    let dropped_bits = (work | 1).ilog2().saturating_sub(LEADING_BITS);
    ((dropped_bits as usize) << LEADING_BITS) + (work >> dropped_bits) as usize
}

#[inline(never)]
fn advance(amount: u64) -> u64 {
    let before = WORK.fetch_add(amount, Relaxed);
    let after = before + amount;
    if slot_of(after) != slot_of(before) {
        let [work, calls, ticks, cpu_ns] = &MILESTONES[slot_of(after)];
        calls.store(CALLS.load(Relaxed), Relaxed);
        ticks.store(clock::now(), Relaxed);
        cpu_ns.store(clock::process_cpu_ns(), Relaxed);
        work.store(after, Relaxed);
    }
    after
}

/// In order, from the start of the program to now.
pub(crate) fn milestones() -> Vec<Milestone> {
    let to_ns = clock::to_ns();
    let passed = MILESTONES[..=slot_of(now())]
        .iter()
        .map(|words| words.each_ref().map(|word| word.load(Relaxed)))
        .filter(|[work, ..]| *work > 0);
    let mut all = vec![Milestone::default()];
    let latest = std::iter::once_with(|| {
        [
            now(),
            CALLS.load(Relaxed),
            clock::now(),
            clock::process_cpu_ns(),
        ]
    });
    for [work, calls, ticks, cpu_ns] in passed.chain(latest) {
        // Threads may have overtaken each other, and a forked child's CPU time starts again.
        let before = all[all.len() - 1];
        all.push(Milestone {
            work,
            calls: calls.max(before.calls),
            ns: to_ns(ticks).max(before.ns),
            cpu_ns: cpu_ns.max(before.cpu_ns),
        });
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_clock_closely_and_never_run_out() {
        let mut work = 1u64;
        while let Some(later) = work.checked_add(work / 32 + 1) {
            assert!(
                (1..=2).contains(&(slot_of(later) - slot_of(work))),
                "{work}"
            );
            work = later;
        }
        assert!(slot_of(u64::MAX) < MILESTONES.len());
    }
}

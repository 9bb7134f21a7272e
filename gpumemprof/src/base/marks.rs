//! The small blocks whose freeing needs more than a tally: sampled ones, and the reserve's.
//!
//! It is a counting filter over addresses. A free reads one byte of it, and neighbouring blocks
//! read the same cache line.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const SLOTS: usize = 1 << 18;

static COUNTS: [AtomicU8; SLOTS] = [const { AtomicU8::new(0) }; _];

#[inline(always)]
fn count_of(address: usize) -> &'static AtomicU8 {
    &COUNTS[(address >> 4) % SLOTS]
}

/// True for every marked block, and for a few others.
#[inline(always)]
pub(crate) fn may_have(address: usize) -> bool {
    count_of(address).load(Relaxed) != 0
}

pub(crate) fn add(address: usize) {
    let _ = count_of(address).fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
}

/// A count that has reached its limit stays there, since it no longer knows of how many it is.
pub(crate) fn remove(address: usize) {
    let lower = |count| (1..u8::MAX).contains(&count).then(|| count - 1);
    let _ = count_of(address).fetch_update(Relaxed, Relaxed, lower);
}

//! One word that tells whether any meter but the heap has changed, so that a scope need not ask each.
//!
//! No value is stored twice. So it needs no atomic addition, and equal readings had no store between.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Meter;
use super::meters::{HEAP_INDEX, MAX_METERS};
use crate::base::Padded;

/// A number, above the index of the meter that has counted it. The default is never current.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Revision(u64);

static CURRENT: Padded<AtomicU64> = Padded(AtomicU64::new(Revision::of(0, MAX_METERS).0));

impl Revision {
    const fn of(number: u64, meter: usize) -> Self {
        Self(number << 8 | meter as u64)
    }

    /// Read it before the meters.
    #[inline(always)]
    pub fn current() -> Self {
        Self(CURRENT.load(Acquire))
    }

    /// One that equals no other.
    pub fn unique() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        Self::of(COUNT.fetch_add(1, Relaxed), MAX_METERS)
    }
}

/// After a meter has been added, or has been turned on or off.
pub(super) fn renew() {
    CURRENT.store(Revision::unique().0, Release);
}

impl Meter {
    /// After the change with this sequence number.
    #[inline]
    pub(super) fn revise(&self, sequence: u64) {
        if self.index != HEAP_INDEX {
            CURRENT.store(Revision::of(sequence, self.index).0, Release);
        }
    }
}

//! What a stretch of execution did to memory.

/// The allocations and frees of one stretch of execution.
///
/// Stretches join end to end with [`Flow::extend`], which is all that nesting, polling and
/// attaching need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// Bytes allocated.
    pub allocated: u64,
    /// Bytes freed.
    pub freed: u64,
    /// Blocks allocated.
    pub allocations: u64,
    /// The most that was held above the level at the start; never negative.
    pub peak: i64,
}

impl Flow {
    /// One allocation.
    pub fn of_alloc(bytes: u64) -> Self {
        Self {
            allocated: bytes,
            freed: 0,
            allocations: 1,
            peak: bytes.cast_signed().max(0),
        }
    }

    /// One free.
    pub fn of_free(bytes: u64) -> Self {
        Self {
            freed: bytes,
            ..Self::default()
        }
    }

    /// A stretch of which only the levels are known.
    pub fn of_levels(net: i64, peak: i64) -> Self {
        Self {
            allocated: net.max(0).unsigned_abs(),
            freed: net.min(0).unsigned_abs(),
            allocations: 0,
            peak: peak.max(0),
        }
    }

    /// Allocated minus freed.
    #[inline]
    pub fn net(&self) -> i64 {
        self.allocated.wrapping_sub(self.freed).cast_signed()
    }

    /// Appends the stretch that came next.
    #[inline]
    pub fn extend(&mut self, next: &Self) {
        self.peak = self.peak.max(self.net().wrapping_add(next.peak));
        self.allocated = self.allocated.wrapping_add(next.allocated);
        self.freed = self.freed.wrapping_add(next.freed);
        self.allocations = self.allocations.wrapping_add(next.allocations);
    }

    /// Whether nothing happened.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.allocated | self.freed | self.allocations == 0
    }
}

//! The live blocks of an exact meter.

/// One live block. Whoever knows its address keeps this until it is freed.
#[derive(Debug)]
pub(crate) struct Entry {
    pub bytes: u64,
}

pub(crate) struct Ledger {
    pub allocated_bytes: u64,
    pub allocations: u64,
    pub failures: u64,
}

impl Ledger {
    pub const fn new() -> Self {
        Self {
            allocated_bytes: 0,
            allocations: 0,
            failures: 0,
        }
    }

    #[inline]
    pub fn open(&mut self, bytes: u64) -> Entry {
        self.allocated_bytes = self.allocated_bytes.wrapping_add(bytes);
        self.allocations += 1;
        Entry { bytes }
    }
}

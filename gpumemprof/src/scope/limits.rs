//! The limits that keep the profiler's memory bounded.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// The longest name, in bytes.
pub(super) const MAX_NAME_BYTES: usize = 200;
/// The most tags on a call, and the longest text of one.
pub(super) const MAX_TAGS: usize = 8;
pub(super) const MAX_TAG_BYTES: usize = 47;
/// The longest path.
pub(super) const MAX_DEPTH: u32 = 128;
/// The most frames on one thread. Recursion and other profilers make a stack deeper than a path.
pub(super) const MAX_FRAMES: usize = 512;
/// The most scopes on one thread that are open although their parents have closed.
pub(super) const MAX_ORPHANS: usize = 16;
/// The most children of one scope, a family counting as one.
pub(super) const MAX_KINDS_OF_CHILDREN: usize = 1024;
/// A row counts once more towards the next two limits for every so many bytes of names.
pub(super) const ROW_BYTES: usize = 512;
/// From this many rows on, big families fold early and scopes take fewer kinds of children.
pub(super) const CROWDED_ROWS: usize = 4096;
pub(super) const MAX_KINDS_OF_CHILDREN_WHEN_CROWDED: usize = 64;
/// The rows that a family must hold to be folded early.
pub(super) const BIG_FAMILY_ROWS: usize = 256;
/// From this many rows on, every new name is `(other)`.
pub(super) const MAX_ROWS: usize = 5120;
/// So many kinds of outermost scopes get rows whatever the count, or a late phase would have none.
pub(super) const SPARED_OUTERMOST_KINDS: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Limit {
    NameLength,
    Depth,
    Names,
    EarlyFold,
    Orphans,
    Tags,
}

/// The limits that a run has reached.
#[derive(Default)]
pub(super) struct Reached(AtomicU8);

impl Reached {
    pub const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    #[cold]
    pub fn note(&self, limit: Limit) {
        if !self.has(limit) {
            self.0.fetch_or(1 << limit as u8, Relaxed);
        }
    }

    fn has(&self, limit: Limit) -> bool {
        self.0.load(Relaxed) & 1 << limit as u8 != 0
    }

    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn describe(&self) -> Vec<String> {
        [
            (Limit::NameLength, format!("Names longer than {MAX_NAME_BYTES} bytes were cut.")),
            (Limit::Tags, format!("Calls had more than {MAX_TAGS} tags; the later ones were dropped.")),
            (Limit::Depth, format!("Scopes nested deeper than {MAX_DEPTH} have no rows; their memory is in the deepest row.")),
            (Limit::Names, "There were too many different names; the excess is in rows named (other).".into()),
            (Limit::EarlyFold, format!("There were over {CROWDED_ROWS} rows, so big families were folded early.")),
            (Limit::Orphans, format!("Over {MAX_ORPHANS} guards on a thread outlived their parents; the oldest were closed early.")),
        ]
        .into_iter()
        .filter_map(|(limit, text)| self.has(limit).then_some(text))
        .collect()
    }
}

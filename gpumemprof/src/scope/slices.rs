//! The calls on a timeline, thinned to a bounded number.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::meter::meters;

const MOST_SLICES: usize = 20_000;
const MOST_NAME_BYTES: usize = 512 << 10;
/// A thread hands its slices to the registry this many at a time.
pub(super) const BATCH: usize = 128;

/// The time that a frame spent on a stack.
#[derive(Clone)]
pub(crate) struct Slice {
    /// Its node's id.
    pub node: u32,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    pub real_name: Option<Box<str>>,
    pub is_open: bool,
    pub is_poll: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Slices {
    pub kept: Vec<Slice>,
    /// The length of their real names.
    name_bytes: usize,
    pub thread_names: FxHashMap<u32, String>,
    /// Slices shorter than this, in ticks, are no longer kept unless a peak falls in them.
    pub shortest: u64,
}

impl Slices {
    pub(super) fn add(
        &mut self,
        slices: impl IntoIterator<Item = Slice>,
        thread_name: impl FnOnce() -> String,
    ) {
        let before = self.kept.len();
        self.kept.extend(slices);
        self.name_bytes += name_bytes(&self.kept[before..]);
        if let Some(first) = self.kept.get(before) {
            self.thread_names
                .entry(first.thread)
                .or_insert_with(thread_name);
        }
    }

    /// Drops the shorter half when there are too many. A call is never shorter than those inside
    /// it, so what remains still nests.
    pub(super) fn thin(&mut self) {
        if self.kept.len() <= MOST_SLICES && self.name_bytes <= MOST_NAME_BYTES {
            return;
        }
        let mut lengths: Vec<u64> = self
            .kept
            .iter()
            .map(|slice| slice.end - slice.start)
            .collect();
        self.shortest = self
            .shortest
            .max(*lengths.select_nth_unstable(self.kept.len() / 2).1 + 1);
        let peaks: Vec<u64> = meters::all()
            .filter_map(|meter| meter.highest_logged_ticks())
            .collect();
        self.kept.retain(|slice| {
            slice.end - slice.start >= self.shortest
                || peaks
                    .iter()
                    .any(|peak| (slice.start..=slice.end).contains(peak))
        });
        self.name_bytes = name_bytes(&self.kept);
        let threads: FxHashSet<u32> = self.kept.iter().map(|slice| slice.thread).collect();
        self.thread_names
            .retain(|thread, _| threads.contains(thread));
    }
}

fn name_bytes(slices: &[Slice]) -> usize {
    let names = slices.iter().filter_map(|slice| slice.real_name.as_ref());
    names.map(|name| name.len()).sum()
}

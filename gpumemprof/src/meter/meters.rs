//! Every meter of the process, and the one table of their blocks.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use once_cell::race::OnceBox;

use super::blocks::BlockTable;
use super::{Meter, Spec};
use crate::base::{Lock, Once, TallyKind, fork};
use crate::record::{Class, Precision, Space};

pub(crate) const MAX_METERS: usize = 128;
/// A constant, which the meter's own field is not.
pub(crate) const HEAP_INDEX: usize = 0;
/// The heap and RSS, which every process has. They are statics, so a scope finds them at no cost.
pub(crate) const BUILT_IN: usize = 2;

pub(crate) static HEAP: Meter = Meter::new(
    HEAP_INDEX,
    Spec {
        tally: Some(TallyKind::Heap),
        ..Spec::new(
            Space::HEAP,
            Class::Host,
            Precision::Exact,
            "every Rust allocation, counted on its own thread",
        )
    },
);
pub(crate) static RSS: Meter = Meter::new(
    1,
    Spec {
        starts_empty: false,
        ..Spec::new(
            Space::RSS,
            Class::Resident,
            Precision::Sampled,
            "the resident set",
        )
    },
);
pub(crate) static BLOCKS: BlockTable<256> = BlockTable::new();

static ADDED: [OnceBox<Meter>; MAX_METERS - BUILT_IN] = [const { OnceBox::new() }; _];
static ADDED_COUNT: AtomicUsize = AtomicUsize::new(0);
static ADDING: Lock<()> = Lock::new(());
static REFUSED: AtomicBool = AtomicBool::new(false);

fork::keep!(Meters, |walk| {
    walk.keep(&ADDING);
    walk.keep(&super::segments::SORTED);
    all().for_each(|meter| meter.keep_for_fork(walk));
    BLOCKS.each_shard(|shard| _ = walk.keep(shard));
});

/// Gives back the room that blocks and holders took when there were more. Call it as internal work.
pub(crate) fn trim() {
    all().for_each(Meter::trim_ledgers);
    BLOCKS.trim();
}

/// Whether the global allocator counts. Call it as internal work.
pub(crate) fn heap_is_counted() -> bool {
    static INSTALLED: Once<bool> = Once::new();
    *INSTALLED.get_or_init(|| {
        // A preloaded library's global allocator is only its own.
        HEAP.set_active(
            crate::base::local::heap_is_counted() && !crate::base::role::is_preloaded(),
        );
        HEAP.is_active()
    })
}

/// The meters beyond the built-in ones, in the order of their indices.
#[inline]
pub(crate) fn added() -> impl Iterator<Item = &'static Meter> + Clone {
    ADDED
        .iter()
        .take(ADDED_COUNT.load(Ordering::Acquire))
        .filter_map(OnceBox::get)
}

#[inline]
pub(crate) fn added_count() -> usize {
    ADDED_COUNT.load(Ordering::Relaxed)
}

/// All meters, in the order of their indices.
pub(crate) fn all() -> impl Iterator<Item = &'static Meter> + Clone {
    [&HEAP, &RSS].into_iter().chain(added())
}

#[inline]
pub(crate) fn get(index: usize) -> Option<&'static Meter> {
    match index.checked_sub(BUILT_IN) {
        Some(added) => ADDED.get(added)?.get(),
        None => Some([&HEAP, &RSS][index]),
    }
}

/// The meter that follows this kind of tally.
#[inline]
pub(crate) fn of_tally(kind: TallyKind) -> Option<&'static Meter> {
    all().find(|meter| meter.spec.tally == Some(kind))
}

/// The allocator that caches the memory of this space, once it has been used.
pub(crate) fn cache_within(space: Space) -> Option<&'static Meter> {
    added().find(|meter| meter.spec.cache.is_some() && meter.spec.within == Some(space))
}

/// A new meter, unless there are too many.
pub(crate) fn add(spec: Spec) -> Option<&'static Meter> {
    let _one_at_a_time = ADDING.lock();
    let count = ADDED_COUNT.load(Ordering::Relaxed);
    let Some(slot) = ADDED.get(count) else {
        note_refused();
        return None;
    };
    let meter = slot.get_or_init(|| Box::new(Meter::new(BUILT_IN + count, spec)));
    ADDED_COUNT.store(count + 1, Ordering::Release);
    super::revision::renew();
    Some(meter)
}

pub(crate) fn note_refused() {
    REFUSED.store(true, Ordering::Relaxed);
}

pub(crate) fn any_refused() -> bool {
    REFUSED.load(Ordering::Relaxed)
}

/// The meters that were read at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fresh(u128);

impl Fresh {
    pub fn insert(&mut self, meter: &Meter) {
        self.0 |= 1 << meter.index;
    }

    #[inline]
    pub fn contains(self, meter: &Meter) -> bool {
        self.0 != 0 && self.0 >> meter.index & 1 == 1
    }
}

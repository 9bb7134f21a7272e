//! Every meter of the process.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use gpumemprof_cpu::{Lane, Lock};

use super::meter::Meter;
use crate::{Precision, Space};

const MAX_METERS: usize = 128;
/// A constant, which the meter's own field is not.
pub(crate) const HEAP_INDEX: usize = 0;
/// The heap and RSS.
pub(crate) const BUILT_IN: usize = 2;

pub(crate) static HEAP: Meter =
    Meter::new(HEAP_INDEX, Space::HEAP, Precision::Exact, true).following(Some(Lane::Heap));
pub(crate) static RSS: Meter = Meter::new(1, Space::RSS, Precision::Sampled, false);

static ADDED: [OnceLock<Meter>; MAX_METERS - BUILT_IN] = [const { OnceLock::new() }; _];
static ADDED_COUNT: AtomicUsize = AtomicUsize::new(0);
static ADDING: Lock<()> = Lock::new(());
static REFUSED: AtomicBool = AtomicBool::new(false);

/// The meters beyond the built-in ones, in the order of their indices.
#[inline]
pub(crate) fn added() -> impl Iterator<Item = &'static Meter> + Clone {
    ADDED
        .iter()
        .take(ADDED_COUNT.load(Ordering::Acquire))
        .filter_map(OnceLock::get)
}

#[inline]
pub(crate) fn added_count() -> usize {
    ADDED_COUNT.load(Ordering::Relaxed)
}

/// All meters, in the order of their indices.
pub(crate) fn all() -> impl Iterator<Item = &'static Meter> + Clone {
    [&HEAP, &RSS].into_iter().chain(added())
}

/// A new meter, unless there are too many.
pub(crate) fn add(
    space: Space,
    precision: Precision,
    starts_empty: bool,
) -> Option<&'static Meter> {
    let _one_at_a_time = ADDING.lock();
    let count = ADDED_COUNT.load(Ordering::Relaxed);
    let Some(slot) = ADDED.get(count) else {
        note_refused();
        return None;
    };
    let meter = slot.get_or_init(|| {
        Meter::new(BUILT_IN + count, space, precision, starts_empty)
            .following((space == Space::NATIVE).then_some(Lane::Native))
    });
    ADDED_COUNT.store(count + 1, Ordering::Release);
    Some(meter)
}

pub(crate) fn note_refused() {
    REFUSED.store(true, Ordering::Relaxed);
}

pub(crate) fn any_refused() -> bool {
    REFUSED.load(Ordering::Relaxed)
}

/// Keeps every meter still until the result is dropped.
pub(crate) fn freeze() -> impl Sized {
    (ADDING.lock(), all().map(Meter::update).collect::<Vec<_>>())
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

//! How this driver's pools round sizes and when they count a free, learnt from the first few calls.
//!
//! Until something is learnt the widest guess stands, which blunts the audit and never misleads it.
//! A driver that counts frees at once only on an idle stream could turn a device to `watermark`
//! needlessly; the hardware check tests for that.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

const FINEST_STEP: u64 = 512;
pub(super) const COARSEST_STEP: u64 = 2 << 20;
/// How many allocations of each size class may be watched, and how many frees must lower the pool
/// at once before all are taken to.
const CALLS_TO_WATCH: u8 = 8;
const FREES_LAG: u8 = u8::MAX;

/// The sizes from one power of two to the next.
struct SizeClass {
    /// They are rounded to no more than this.
    step: AtomicU64,
    watched: AtomicU8,
}

static CLASSES: [SizeClass; 64] = [const {
    SizeClass {
        step: AtomicU64::new(COARSEST_STEP),
        watched: AtomicU8::new(0),
    }
}; _];
static PROMPT_FREES: AtomicU8 = AtomicU8::new(0);

#[inline]
fn class_of(bytes: u64) -> &'static SizeClass {
    &CLASSES[bytes.max(1).ilog2() as usize]
}

/// `step` is a power of two.
#[inline]
pub(super) fn rounded(bytes: u64, step: u64) -> u64 {
    bytes.saturating_add(step - 1) & !(step - 1)
}

/// The most that a pool could count for a block.
#[inline]
pub(crate) fn allowance(bytes: u64) -> u64 {
    rounded(bytes, class_of(bytes).step.load(Relaxed))
}

/// Whether the pool's rise from this allocation could narrow its allowance.
#[inline]
pub(crate) fn wants_to_watch_alloc(bytes: u64) -> bool {
    allowance(bytes) != rounded(bytes, FINEST_STEP)
        && class_of(bytes).watched.load(Relaxed) < CALLS_TO_WATCH
}

pub(crate) fn learn_from_alloc(bytes: u64, rise: u64) {
    let class = class_of(bytes);
    // A rise is a multiple of the true step, so its lowest bit is no less than that.
    let step = (rise & rise.wrapping_neg()).max(FINEST_STEP);
    if (bytes..=rounded(bytes, step)).contains(&rise) {
        class.step.fetch_min(step, Relaxed);
    }
    class.watched.fetch_add(1, Relaxed);
}

#[inline]
pub(crate) fn wants_to_watch_free() -> bool {
    PROMPT_FREES.load(Relaxed) < CALLS_TO_WATCH
}

/// Returns whether this free lowered the pool at once. Once any has lagged, a fall may be another
/// block's, and proves nothing.
pub(crate) fn learn_from_free(bytes: u64, fall: u64) -> bool {
    if fall < bytes {
        PROMPT_FREES.store(FREES_LAG, Relaxed);
    }
    let count = |seen| (seen != FREES_LAG).then(|| CALLS_TO_WATCH.min(seen + 1));
    PROMPT_FREES.fetch_update(Relaxed, Relaxed, count).is_ok()
}

#[inline]
pub(crate) fn frees_are_prompt() -> bool {
    PROMPT_FREES.load(Relaxed) == CALLS_TO_WATCH
}

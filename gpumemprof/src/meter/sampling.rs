//! Which host blocks get a call stack.
//!
//! Samples fall at random among the bytes that a thread allocates, so a block's odds follow from its
//! size. Their mean distance grows while samples come too fast or too many are alive. Each sample is
//! weighted by the distance that it was drawn at, so sums are unbiased however that changes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::stacks::{self, Mode};
use crate::base::{LARGE_BLOCK_BYTES, Tally, TallyKind, clock, keepers, marks};
use crate::record::{Tier, Trace};

/// From this size, every block has its stack.
const ALWAYS_BYTES: u64 = 64 << 10;
/// The shortest and the longest mean distance, as powers of two.
const INTERVAL_BITS: [u8; 2] = [12, 24];
/// In the long run the process takes a sample in about this many ticks: 0.3 to 1 ms.
/// One takes a microsecond or two in a model, which leaves none of its tables in the caches.
const TICKS_PER_SAMPLE: u64 = 1 << 20;
/// The distance doubles for each so many samples that it is ahead of that pace.
const SAMPLES_PER_DOUBLING: u64 = 1024;
/// It also doubles for each so many samples in all, this often: a program that has allocated much
/// is worth a coarser profile, even if it has time to spare between requests.
const MOST_LASTING_DOUBLINGS: u64 = 5;
/// And for each so many small samples that are alive.
const ALIVE_PER_DOUBLING: u64 = 2048;

/// Up to so many small blocks are all recorded for a [`Census`].
const MOST_IN_A_CENSUS: u64 = 1 << 16;

static CENSUSES: AtomicU64 = AtomicU64::new(0);
/// When the samples so far would have been due.
static DUE: AtomicU64 = AtomicU64::new(0);
static TAKEN: AtomicU64 = AtomicU64::new(0);
static ALIVE: AtomicU64 = AtomicU64::new(0);

/// While there is one, every block is sampled: at once on its own thread and on new ones, and on
/// the others from their next sample on. Without stacks, nothing else is sampled.
pub(crate) struct Census(());

impl Census {
    /// Call it as internal work.
    pub fn start() -> Self {
        CENSUSES.fetch_add(1, Relaxed);
        let tallies = [TallyKind::Heap, TallyKind::Native].map(crate::base::tally);
        tallies.into_iter().flatten().for_each(start);
        Self(())
    }
}

impl Drop for Census {
    fn drop(&mut self) {
        CENSUSES.fetch_sub(1, Relaxed);
    }
}

/// It is 0 for every block.
fn wanted_interval_bits(now: u64) -> u8 {
    let is_census = CENSUSES.load(Relaxed) > 0 && ALIVE.load(Relaxed) < MOST_IN_A_CENSUS;
    if is_census || keepers::are_wanted() {
        return 0;
    }
    let ahead = DUE.load(Relaxed).saturating_sub(now) / TICKS_PER_SAMPLE;
    let doublings = (ahead / SAMPLES_PER_DOUBLING).max(ALIVE.load(Relaxed) / ALIVE_PER_DOUBLING);
    let lasting = (TAKEN.load(Relaxed) / SAMPLES_PER_DOUBLING).min(MOST_LASTING_DOUBLINGS);
    let [least, most] = INTERVAL_BITS;
    least + doublings.max(lasting).min((most - least).into()) as u8
}

/// Places the thread's next sample. It may be placed anew at any time, since the distances have no memory.
fn draw(tally: &Tally, interval_bits: u8) {
    let sampler = &tally.sampler;
    if interval_bits > 0 && stacks::mode() == Mode::Off {
        sampler.certain_bytes.store(u64::MAX, Relaxed);
        return tally.sample_after(u64::MAX);
    }
    let mut random = fastrand::Rng::with_seed(sampler.seed.load(Relaxed));
    let interval = 1u64 << interval_bits;
    let distance = -(1.0 - random.f64()).ln() * interval as f64;
    let certain_bytes = match stacks::mode() {
        Mode::Backtraces => interval.min(LARGE_BLOCK_BYTES as u64),
        _ => interval.min(ALWAYS_BYTES),
    };
    sampler.seed.store(random.get_seed(), Relaxed);
    sampler.interval_bits.store(interval_bits, Relaxed);
    sampler.certain_bytes.store(certain_bytes, Relaxed);
    tally.sample_after(if interval_bits == 0 {
        0
    } else {
        distance as u64
    });
}

/// Starts sampling on a tally that this thread has just been given.
pub(crate) fn start(tally: &Tally) {
    if stacks::mode() != Mode::Off || CENSUSES.load(Relaxed) > 0 {
        let now = clock::now();
        let unique = std::ptr::from_ref(tally).addr() as u64 ^ u64::from(std::process::id()) << 48;
        tally
            .sampler
            .seed
            .store(now ^ unique.rotate_left(20), Relaxed);
        draw(tally, wanted_interval_bits(now));
    }
}

/// Shortens the distance if a busy spell has ended. Call it when no block is waiting for [`trace`].
#[inline]
pub(crate) fn refresh(tally: &Tally) {
    let interval_bits = tally.sampler.interval_bits.load(Relaxed);
    if interval_bits > INTERVAL_BITS[0] {
        let wanted = wanted_interval_bits(clock::now());
        if wanted < interval_bits {
            draw(tally, wanted);
        }
    }
}

/// The stack of the block that the tally has just counted, if it is to have one. Call it as internal work.
#[inline(always)]
pub(crate) fn trace(tally: &Tally, bytes: u64) -> Option<Trace> {
    let is_certain = bytes >= tally.sampler.certain_bytes.load(Relaxed);
    (is_certain | tally.is_sample_due()).then(|| take(tally, bytes, is_certain))?
}

#[inline(never)]
fn take(tally: &Tally, bytes: u64, is_certain: bool) -> Option<Trace> {
    // One call, so that a site has one stack whatever the sizes of its blocks.
    let (tier, interval_bits) = odds(tally, bytes, is_certain);
    stacks::capture(tier, interval_bits)
}

/// Those by which the block was chosen. Places the next sample.
#[inline(always)]
fn odds(tally: &Tally, bytes: u64, is_certain: bool) -> (Tier, u8) {
    if bytes >= ALWAYS_BYTES {
        tally.postpone_sample(bytes);
        return (Tier::Large, 0);
    }
    let tier = if bytes < LARGE_BLOCK_BYTES as u64 {
        Tier::Small
    } else {
        Tier::Medium
    };
    if keepers::are_wanted() {
        return (tier, 0);
    }
    let _errno = crate::base::system::KeepErrno::new();
    let (now, drawn_at) = (clock::now(), tally.sampler.interval_bits.load(Relaxed));
    let doublings = u64::from(INTERVAL_BITS[1] - INTERVAL_BITS[0]) + 1;
    let latest = now + doublings * SAMPLES_PER_DOUBLING * TICKS_PER_SAMPLE;
    if drawn_at > 0 {
        // Threads that race lose a sample from the count, which does no harm.
        TAKEN.store(TAKEN.load(Relaxed) + 1, Relaxed);
        DUE.store(
            (DUE.load(Relaxed).max(now) + TICKS_PER_SAMPLE).min(latest),
            Relaxed,
        );
    }
    draw(tally, wanted_interval_bits(now));
    (tier, if is_certain { 0 } else { drawn_at })
}

/// Says that a small block is recorded, so that its freeing is too.
pub(crate) fn mark(address: usize) {
    marks::add(address);
    ALIVE.fetch_add(1, Relaxed);
}

pub(crate) fn unmark(address: usize) {
    marks::remove(address);
    ALIVE.fetch_sub(1, Relaxed);
}

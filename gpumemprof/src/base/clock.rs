//! A clock that is cheap to read. Ticks become nanoseconds only when a summary is taken.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::base::Once;

struct Origin {
    instant: Instant,
    /// The cycle counter at that instant, where it can be trusted.
    cycles: Option<u64>,
}

/// The origin's cycles once they are known and trusted, and until then 0.
static FIRST_CYCLES: AtomicU64 = AtomicU64::new(0);

fn origin() -> &'static Origin {
    static ORIGIN: Once<Origin> = Once::new();
    ORIGIN.get_or_init(|| {
        let trusted = cycles_are_steady();
        let (instant, cycles) = read_both();
        FIRST_CYCLES.store(if trusted { cycles } else { 0 }, Relaxed);
        Origin {
            instant,
            cycles: trusted.then_some(cycles),
        }
    })
}

/// The kernel keeps the counter as its own clock only while it is steady and alike on all cores.
fn cycles_are_steady() -> bool {
    let _own = crate::base::internal();
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    cfg!(all(target_arch = "x86_64", not(miri)))
        && std::fs::read(source).is_ok_and(|name| name == b"tsc\n")
}

#[inline]
fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(any(not(target_arch = "x86_64"), miri))]
    0
}

/// Both clocks at one moment: the tightest of a few tries, in case the thread is interrupted.
fn read_both() -> (Instant, u64) {
    let tries = [(); 3].map(|()| (cycles(), Instant::now(), cycles()));
    let (before, instant, after) = tries
        .into_iter()
        .min_by_key(|(before, _, after)| after.wrapping_sub(*before))
        .unwrap_or(tries[0]);
    (instant, before.midpoint(after))
}

/// Ticks since the first reading. A tick is about a nanosecond, or less.
#[inline]
pub(crate) fn now() -> u64 {
    match FIRST_CYCLES.load(Relaxed) {
        0 => now_by_origin(),
        start => cycles().saturating_sub(start),
    }
}

#[cold]
#[inline(never)]
fn now_by_origin() -> u64 {
    let origin = origin();
    match origin.cycles {
        Some(start) => cycles().saturating_sub(start),
        None => origin.instant.elapsed().as_nanos() as u64,
    }
}

/// How long the process has computed, which neither waiting nor a busy machine adds to. It is 0
/// where that is not known.
pub(crate) fn process_cpu_ns() -> u64 {
    #[cfg(all(unix, not(miri)))]
    return super::system::clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID);
    #[cfg(not(all(unix, not(miri))))]
    0
}

/// Turns ticks into nanoseconds, by the rate over the whole run.
pub(crate) fn to_ns() -> impl Fn(u64) -> u64 + Copy {
    let origin = origin();
    let ns_per_tick = origin.cycles.map_or(1.0, |start| {
        let (instant, cycles) = read_both();
        (instant - origin.instant).as_nanos() as f64 / cycles.saturating_sub(start).max(1) as f64
    });
    move |ticks| (ticks as f64 * ns_per_tick) as u64
}

//! Timers that include the GPU's queued work.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Adds the time of every call of a function to an [`AccumulatingTimer`].
///
/// ```
/// use gpumemprof::{AccumulatingTimer, timed};
///
/// #[timed]
/// fn step() {}
///
/// step();
/// assert_eq!(AccumulatingTimer::global().get_call_count("step"), 1);
/// ```
///
/// | Argument | Effect |
/// |---|---|
/// | `name = "..."` | Replaces the function's name |
/// | `timer = <expr>` | Records there instead of in the global timer; may use `self` and the arguments |
///
/// An `async fn` is refused, since names nest by thread. Use a [`Timer`] in it.
pub use gpumemprof_macros::timed;
use serde::{Deserialize, Serialize};

use super::{own_work, print_line};
use crate::base::{Lock, OFF, Once, fork, internal};
use crate::report::page::printable;
use crate::source::cuda::{Gpu, Stopwatch};

const MAX_NAMES: usize = 4096;
const MAX_PATH_BYTES: usize = 1024;
const OTHER: &str = "(other)";

/// Times one stretch, with CUDA events where the program has a context and else with the clock.
///
/// ```
/// let timer = gpumemprof::Timer::start();
/// let milliseconds: f64 = timer.stop();
/// ```
///
/// Starting and stopping wait for the current device's queued work, as
/// [`clear_cuda_cache`](crate::clear_cuda_cache) does. While a blocking stream is being captured, it
/// uses the clock.
#[must_use = "a timer measures until it is stopped or dropped"]
pub struct Timer {
    started: Instant,
    events: Option<Stopwatch>,
    /// What to print on drop.
    label: Option<String>,
}

impl Timer {
    /// Starts timing.
    pub fn start() -> Self {
        Self {
            events: Gpu::current().and_then(Gpu::start_stopwatch),
            started: Instant::now(),
            label: None,
        }
    }

    /// Starts a timer that prints `NAME: 1.234 ms` to standard output when it is dropped or stopped.
    pub fn guard(name: impl Into<String>) -> Self {
        let label = name.into();
        let gpu = (!OFF).then(Gpu::current).flatten();
        Self {
            events: gpu.and_then(Gpu::start_stopwatch),
            started: Instant::now(),
            label: Some(label).filter(|_| !OFF),
        }
    }

    /// Runs the closure, and gives its value and its time in milliseconds.
    pub fn time<R>(work: impl FnOnce() -> R) -> (R, f64) {
        let timer = Self::start();
        (work(), timer.stop())
    }

    /// Whether it started with a CUDA event.
    #[must_use]
    pub fn uses_cuda_events(&self) -> bool {
        self.events.is_some()
    }

    /// The milliseconds since the start.
    pub fn stop(mut self) -> f64 {
        self.finish()
    }

    fn finish(&mut self) -> f64 {
        let by_events = self.events.as_ref().and_then(Stopwatch::milliseconds);
        let milliseconds = by_events.unwrap_or_else(|| {
            // The timed code may have made the first context, and queued work in it.
            if let Some(gpu) = Gpu::current() {
                gpu.wait();
            }
            self.started.elapsed().as_secs_f64() * 1e3
        });
        if let Some(label) = self.label.take() {
            print_line(format_args!("{}: {milliseconds:.3} ms", printable(&label)));
        }
        milliseconds
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.label.is_some() {
            self.finish();
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer")
            .field("uses_cuda_events", &self.uses_cuda_events())
            .finish_non_exhaustive()
    }
}

/// Sums [`Timer`]s by name, from any number of threads. Clones share the sums.
///
/// ```
/// let timer = gpumemprof::AccumulatingTimer::new();
/// for _ in 0..3 {
///     let _step = timer.start("step");
///     timer.time("forward", || ());
/// }
/// assert_eq!(timer.get_call_count("step->forward"), 3);
/// println!("{}", timer.report());
/// ```
///
/// A name that starts while another is open on its thread reads `outer->inner`. Beyond 4,096 names,
/// or 1,024 bytes in one, calls go to `(other)`.
#[derive(Clone, Default)]
pub struct AccumulatingTimer(Arc<Lock<Sums>>);

/// Held around any timer's own lock, since `fork` cannot find every timer.
static ANY_TIMER: Lock<()> = Lock::new(());

fork::keep!(Lists, ANY_TIMER);

/// All that it holds is allocated as internal work.
#[derive(Default)]
struct Sums {
    /// Calls and milliseconds.
    finished: BTreeMap<String, (u64, f64)>,
    /// The path of each open call.
    open: BTreeMap<CallId, String>,
}

/// A thread, and a number that rises with each call.
type CallId = (u64, u64);

impl Drop for Sums {
    fn drop(&mut self) {
        let _own = internal();
        (self.finished, self.open) = Default::default();
    }
}

fn next_call_id() -> CallId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    thread_local!(static THREAD: u64 = NEXT.fetch_add(1, Relaxed));
    (THREAD.with(|&thread| thread), NEXT.fetch_add(1, Relaxed))
}

impl AccumulatingTimer {
    /// A timer with no sums.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// The timer that [`timed`] uses unless it is given another.
    #[must_use]
    pub fn global() -> &'static Self {
        static GLOBAL: Once<AccumulatingTimer> = Once::new();
        GLOBAL.get_or_init(|| own_work(Self::new))
    }

    /// Starts a call, which ends when the guard is stopped or dropped.
    pub fn start(&self, name: impl AsRef<str>) -> TimerGuard {
        let call = (!OFF).then(|| {
            let (name, id) = (name.as_ref(), next_call_id());
            self.with_sums(|Sums { open, .. }| {
                let path = match open.range((id.0, 0)..id).next_back() {
                    Some((_, outer)) if outer == OTHER => OTHER.into(),
                    Some((_, outer)) => format!("{outer}->{name}"),
                    None => name.into(),
                };
                let fits = path.len() <= MAX_PATH_BYTES;
                open.insert(id, if fits { path } else { OTHER.into() });
            });
            (self.clone(), id, Timer::start())
        });
        TimerGuard {
            call,
            _not_send: PhantomData,
        }
    }

    /// Runs the closure as one call.
    pub fn time<R>(&self, name: impl AsRef<str>, work: impl FnOnce() -> R) -> R {
        let _call = self.start(name);
        work()
    }

    fn with_sums<R: Clone>(&self, work: impl FnOnce(&mut Sums) -> R) -> R {
        own_work(|| {
            if fork::is_torn() {
                return work(&mut Sums::default());
            }
            let _turn = ANY_TIMER.lock();
            work(&mut self.0.lock())
        })
    }

    fn finish(&self, id: CallId, milliseconds: f64) {
        self.with_sums(|Sums { finished, open }| {
            let has_room =
                |path: &String| finished.len() < MAX_NAMES || finished.contains_key(path);
            let path = open.remove(&id).filter(has_room);
            let path = path.unwrap_or_else(|| OTHER.into());
            let (calls, total) = finished.entry(path).or_default();
            *calls += 1;
            *total += milliseconds;
        });
    }

    fn sums_of(&self, name: &str) -> Option<(u64, f64)> {
        self.with_sums(|sums| sums.finished.get(name).copied())
    }

    /// The finished calls of this name.
    #[must_use]
    pub fn get_call_count(&self, name: &str) -> u64 {
        self.sums_of(name).map_or(0, |(calls, _)| calls)
    }

    /// Their time in milliseconds; `None` if there were none.
    #[must_use]
    pub fn get_total_time(&self, name: &str) -> Option<f64> {
        self.sums_of(name).map(|(_, total)| total)
    }

    /// Every name's figures.
    #[must_use]
    pub fn report(&self) -> TimerReport {
        let row = |(name, &(calls, total_ms)): (&String, &(u64, f64))| TimerRow {
            name: name.clone(),
            calls,
            total_ms,
            mean_ms: total_ms / calls as f64,
        };
        let rows = self.with_sums(|sums| sums.finished.iter().map(row).collect());
        TimerReport { rows }
    }

    /// Forgets the finished calls. One that is open is recorded whole when it ends.
    pub fn reset(&self) {
        self.with_sums(|sums| sums.finished.clear());
    }
}

impl fmt::Debug for AccumulatingTimer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AccumulatingTimer")
            .field(&self.report().rows)
            .finish()
    }
}

/// One open call of an [`AccumulatingTimer`]. It is not `Send`, since names nest by thread.
#[derive(Debug)]
#[must_use = "the call ends when its guard is dropped"]
pub struct TimerGuard {
    call: Option<(AccumulatingTimer, CallId, Timer)>,
    _not_send: PhantomData<*const ()>,
}

impl TimerGuard {
    /// Ends the call and gives its milliseconds; `None` with the feature `off`.
    pub fn stop(mut self) -> Option<f64> {
        self.finish()
    }

    fn finish(&mut self) -> Option<f64> {
        let (sums, id, timer) = self.call.take()?;
        let milliseconds = timer.stop();
        sums.finish(id, milliseconds);
        Some(milliseconds)
    }
}

impl Drop for TimerGuard {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The figures of an [`AccumulatingTimer`]. It displays as a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TimerReport {
    /// In the order of their names.
    pub rows: Vec<TimerRow>,
}

/// The finished calls of one name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TimerRow {
    /// The name, after those that it was inside: `outer->inner`.
    pub name: String,
    /// How many.
    pub calls: u64,
    /// Their sum.
    pub total_ms: f64,
    /// Their mean.
    pub mean_ms: f64,
}

impl fmt::Display for TimerReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("     calls       total ms      mean ms  name")?;
        self.rows.iter().try_for_each(|row| {
            let (calls, total, mean) = (row.calls, row.total_ms, row.mean_ms);
            let name = printable(&row.name);
            write!(f, "\n{calls:>10} {total:>14.3} {mean:>12.3}  {name}")
        })
    }
}

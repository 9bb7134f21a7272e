//! A profiler's figures, sent to the recorder of the `metrics` crate.

mod series;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use self::series::Series;
use crate::Profiler;
use crate::base::internal;

const DEFAULT_MAX_SCOPES: usize = 100;
/// Each publication takes a summary, which briefly stops every thread that has scopes.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Publishes a profiler's figures through the [`metrics`] crate, to whichever exporter the program
/// has installed.
///
/// ```
/// let every = std::time::Duration::from_secs(10);
/// let _publishing = gpumemprof::Metrics::new(gpumemprof::global()).publish_every(every)?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Each publication takes a summary. Use one `Metrics` for a recorder: two would overwrite each
/// other's gauges.
///
/// | Name, after `gpumemprof_` | Labels | Meaning |
/// |---|---|---|
/// | `live_bytes`, `peak_bytes`, `reserved_bytes`, `capacity_bytes`, `failed_allocations_total` | `space` | The process's figures |
/// | `precision` | `space`, `precision` | 1 for the weakest precision among the space's figures |
/// | `scope_calls_total`, `scope_open_calls` | `scope` | Finished and open calls |
/// | `scope_peak_bytes`, `scope_process_rise_bytes`, `scope_net_bytes` | `scope`, `space` | As in [`Memory`](crate::Memory), since the last reset |
/// | `scope_allocated_bytes_total`, `scope_allocations_total` | `scope`, `space` | Of finished calls, in exact spaces |
/// | `scope_held_bytes` | `scope`, `space` | Live blocks that the scope allocated itself; on the heap, those from 4 KiB |
/// | `omitted_scopes` | | Scopes beyond [`max_scopes`](Self::max_scopes) |
///
/// `scope` is the path, joined by `/`, with `#` for every run of digits: `batch_#/step`. Outer scopes
/// get their labels first, and keep them. A scope has at most 2 series, and 6 more for each space.
/// Figures include children, so sum only `scope_held_bytes` over `scope`.
///
/// Names that end in `_total` are counters, and go on rising over a reset. Publish before one, or the
/// calls since the last publication are not counted. What was never measured has no series, and a
/// gauge that is no longer measured becomes NaN, since a recorder cannot drop a series.
#[must_use]
pub struct Metrics {
    profiler: Profiler,
    max_scopes: usize,
    series: Series,
}

impl Metrics {
    /// Metrics of `profiler`. Nothing is sent before [`publish`](Self::publish).
    pub fn new(profiler: &Profiler) -> Self {
        Self {
            profiler: profiler.clone(),
            max_scopes: DEFAULT_MAX_SCOPES,
            series: Series::default(),
        }
    }

    /// How many scopes get a label of their own; 100 by default. The rest share `(other)`.
    pub fn max_scopes(mut self, max_scopes: usize) -> Self {
        self.max_scopes = max_scopes;
        self
    }

    /// Sends the figures as they are now.
    pub fn publish(&mut self) {
        let (summary, resets) = loop {
            let resets = self.profiler.registry().resets();
            let summary = crate::summary::routine(self.profiler.registry());
            if resets == self.profiler.registry().resets() {
                break (summary, resets);
            }
        };
        let own = internal();
        self.series
            .update(summary.profile(), resets, self.max_scopes);
        drop(own);
        // The recorder is the program's, and so is the memory that it keeps.
        self.series.send();
    }

    /// Publishes from a thread: now, at each interval (100 ms at least), and when the result is
    /// dropped.
    ///
    /// # Errors
    /// If the thread cannot be started.
    pub fn publish_every(mut self, interval: Duration) -> io::Result<MetricsGuard> {
        let (stop, stopped) = mpsc::channel::<()>();
        let interval = interval.max(SHORTEST_INTERVAL);
        let run = move || {
            self.publish();
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                self.publish();
            }
            self.publish();
        };
        let builder = thread::Builder::new().name("gpumemprof-metrics".into());
        Ok(MetricsGuard {
            running: Some((stop, builder.spawn(run)?)),
            process: std::process::id(),
        })
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        let _own = internal();
        self.series = Series::default();
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics")
            .field("max_scopes", &self.max_scopes)
            .finish_non_exhaustive()
    }
}

/// Keeps [`Metrics::publish_every`] going until it is dropped.
#[derive(Debug)]
#[must_use = "publishing stops when the guard is dropped"]
pub struct MetricsGuard {
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    process: u32,
}

impl Drop for MetricsGuard {
    fn drop(&mut self) {
        match self.running.take() {
            Some((stop, thread)) if self.process == std::process::id() => {
                drop(stop);
                let _ = thread.join();
            }
            // A forked child does not have the thread.
            inherited => std::mem::forget(inherited),
        }
    }
}

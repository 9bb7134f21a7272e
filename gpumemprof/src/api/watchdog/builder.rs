//! A watchdog's options, and the thread that follows them.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::gauge::{Gauge, Look, Target, Use};
use super::{Alert, AlertLevel, Running, Watchdog};
use crate::{Error, Result, Space};

/// Use must fall below this share of the threshold before it can fire again.
const REARM_SHARE: f64 = 0.95;

type Callback = Box<dyn FnMut(&Alert) + Send>;

/// Asks for a look, and is answered when its callbacks have run.
pub(super) struct Request(pub Sender<()>);

/// The options of a [`Watchdog`].
///
/// Callbacks run one at a time on the watchdog's thread, with none of the profiler's locks held.
/// They may take a summary, and the watchdog outlives their panics.
/// It does not look while one runs. No CUDA context is current on that thread, so call cudarc's
/// `bind_to_thread` before dropping device memory there.
#[must_use = "call `start` to begin watching"]
pub struct WatchdogBuilder {
    target: Target,
    /// Warning, then critical.
    thresholds: [f64; 2],
    interval: Duration,
    on_warning: Callback,
    on_critical: Callback,
    cleans_up: bool,
}

impl WatchdogBuilder {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            thresholds: [0.80, 0.95],
            interval: Duration::from_millis(100),
            on_warning: Box::new(|alert| print(alert)),
            on_critical: Box::new(|alert| print(alert)),
            cleans_up: false,
        }
    }

    /// The shares of the limit at which to alert; 0.80 and 0.95 by default.
    ///
    /// Each fires once, and again only after use has fallen a twentieth below it.
    pub fn thresholds(mut self, warning: f64, critical: f64) -> Self {
        self.thresholds = [warning, critical];
        self
    }

    /// The time between looks; 100 ms by default.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// What to do at the warning threshold, instead of writing a line to stderr.
    pub fn on_warning(mut self, callback: impl FnMut(&Alert) + Send + 'static) -> Self {
        self.on_warning = Box::new(callback);
        self
    }

    /// What to do at the critical threshold, instead of writing a line to stderr.
    pub fn on_critical(mut self, callback: impl FnMut(&Alert) + Send + 'static) -> Self {
        self.on_critical = Box::new(callback);
        self
    }

    /// Whether [`ultra_memory_cleanup`](crate::ultra_memory_cleanup) follows each critical
    /// callback; false by default. It synchronises and trims, so the watchdog is then not passive.
    pub fn cleanup(mut self, cleanup: bool) -> Self {
        self.cleans_up = cleanup;
        self
    }

    /// Starts the thread. With feature `off` it starts none, and nothing ever fires.
    ///
    /// # Errors
    /// [`Error::Watchdog`] if an option makes no sense, or the use or the limit cannot be known.
    /// That is so for a space that can never be measured, and for a GPU that does not exist or shares
    /// the host's memory. If it turns out only after the start, it is said once on stderr.
    pub fn start(self) -> Result<Watchdog> {
        self.try_start()
            .map_err(|cause| Error::Watchdog(format!("the watchdog cannot start: {cause}")))
    }

    fn try_start(self) -> Result<Watchdog, String> {
        self.check_options()?;
        if crate::base::OFF {
            return Ok(Watchdog(None));
        }
        let gauge = Gauge::open(self.target)?;
        let (requests, received) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("gpumemprof-watchdog".into())
            .spawn(move || self.patrol(gauge, &received))
            .map_err(|error| format!("no thread can be made: {error}"))?;
        Ok(Watchdog(Some(Running {
            requests,
            thread,
            process: std::process::id(),
        })))
    }

    fn check_options(&self) -> Result<(), String> {
        let [warning, critical] = self.thresholds;
        for (name, share) in [("warning", warning), ("critical", critical)] {
            if !(share > 0.0 && share <= 1.0) {
                return Err(format!(
                    "the {name} threshold is {share}; it must be above 0 and at most 1, as in 0.8 for 80%"
                ));
            }
        }
        if warning > critical {
            return Err(format!(
                "the warning threshold ({warning}) is above the critical one ({critical})"
            ));
        }
        if self.interval.is_zero() {
            return Err("the interval is zero".into());
        }
        match self.target {
            Target::Space(space, 0) => Err(format!("the limit on {space} is zero")),
            _ => Ok(()),
        }
    }

    /// Looks at each interval and request, and once more when the handle is gone.
    fn patrol(mut self, mut gauge: Gauge, requests: &Receiver<Request>) {
        let mut armed = FxHashMap::default();
        let mut given_up = FxHashSet::default();
        loop {
            let request = requests.recv_timeout(self.interval);
            for &Look { space, seen } in gauge.look() {
                match seen {
                    Ok(seen) => self.react(space, &seen, armed.entry(space).or_insert([true; 2])),
                    Err(why) if given_up.insert(space) => {
                        let name = space.map_or("host memory".into(), |space| space.to_string());
                        print(format_args!("the watchdog cannot watch {name}: {why}"));
                    }
                    Err(_) => {}
                }
            }
            match request {
                Ok(Request(done)) => _ = done.send(()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn react(&mut self, space: Option<Space>, seen: &Use, armed: &mut [bool; 2]) {
        let [warning, critical] = self.thresholds;
        let alert = |level| Alert {
            level,
            space,
            peak_bytes: seen.peak,
            used_bytes: seen.now,
            limit_bytes: seen.limit,
            includes_other_processes: seen.includes_others,
        };
        if fires(seen, warning, &mut armed[0]) {
            survive(|| (self.on_warning)(&alert(AlertLevel::Warning)));
        }
        if fires(seen, critical, &mut armed[1]) {
            survive(|| (self.on_critical)(&alert(AlertLevel::Critical)));
            // After the callback, so that what it has freed is handed back too.
            if self.cleans_up {
                survive(|| drop(crate::ultra_memory_cleanup()));
            }
        }
    }
}

/// True once for each crossing of a threshold, which is a share of the limit.
fn fires(seen: &Use, threshold: f64, is_armed: &mut bool) -> bool {
    let share = |bytes: u64| bytes as f64 / seen.limit as f64;
    let fires = *is_armed && share(seen.peak) >= threshold;
    *is_armed = *is_armed && !fires || share(seen.now) < threshold * REARM_SHARE;
    fires
}

/// The panic hook has reported a panic by the time that it arrives here.
fn survive(work: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(work));
}

/// Writes one line in one piece, so that other threads' output does not split it.
fn print(text: impl Display) {
    crate::api::session::outputs::to_stderr(&format!("gpumemprof: {text}\n"));
}

impl fmt::Debug for WatchdogBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatchdogBuilder")
            .field("target", &self.target)
            .field("thresholds", &self.thresholds)
            .field("interval", &self.interval)
            .field("cleanup", &self.cleans_up)
            .finish_non_exhaustive()
    }
}

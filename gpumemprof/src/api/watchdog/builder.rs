//! A watchdog's options, and their checks.

use std::fmt;
use std::sync::mpsc;
use std::time::Duration;

use super::gauge::{Gauge, Target};
use super::patrol::{self, Patrol};
use super::{Alert, Running, Watchdog};
use crate::{Error, Result};

/// The options of a [`Watchdog`].
///
/// Callbacks run one at a time on the watchdog's thread, with none of the profiler's locks held.
/// They may take a summary, and the watchdog outlives their panics.
#[must_use = "call `start` to begin watching"]
pub struct WatchdogBuilder {
    target: Target,
    patrol: Patrol,
}

impl WatchdogBuilder {
    pub(super) fn new(target: Target) -> Self {
        let patrol = Patrol {
            thresholds: [0.80, 0.95],
            interval: Duration::from_millis(100),
            on_warning: Box::new(|alert| patrol::print(alert)),
            on_critical: Box::new(|alert| patrol::print(alert)),
            cleans_up: false,
        };
        Self { target, patrol }
    }

    /// The shares of the limit at which to alert; 0.80 and 0.95 by default.
    ///
    /// Each fires once, and again only after use has fallen a twentieth below it.
    pub fn thresholds(mut self, warning: f64, critical: f64) -> Self {
        self.patrol.thresholds = [warning, critical];
        self
    }

    /// The time between looks; 100 ms by default.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.patrol.interval = interval;
        self
    }

    /// What to do at the warning threshold, instead of writing a line to stderr.
    pub fn on_warning(mut self, callback: impl FnMut(&Alert) + Send + 'static) -> Self {
        self.patrol.on_warning = Box::new(callback);
        self
    }

    /// What to do at the critical threshold, instead of writing a line to stderr.
    pub fn on_critical(mut self, callback: impl FnMut(&Alert) + Send + 'static) -> Self {
        self.patrol.on_critical = Box::new(callback);
        self
    }

    /// Whether [`ultra_memory_cleanup`](crate::ultra_memory_cleanup) follows each critical
    /// callback; false by default. It synchronises and trims, so the watchdog is then not passive.
    pub fn cleanup(mut self, cleanup: bool) -> Self {
        self.patrol.cleans_up = cleanup;
        self
    }

    /// Starts the thread. With feature `off` it starts none, and nothing ever fires.
    ///
    /// # Errors
    /// [`Error::Watchdog`] if an option makes no sense, or the use or the limit cannot be known.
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
            .spawn(move || self.patrol.run(gauge, &received))
            .map_err(|error| format!("no thread can be made: {error}"))?;
        Ok(Watchdog(Some(Running {
            requests,
            thread,
            process: std::process::id(),
        })))
    }

    fn check_options(&self) -> Result<(), String> {
        let [warning, critical] = self.patrol.thresholds;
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
        if self.patrol.interval.is_zero() {
            return Err("the interval is zero".into());
        }
        match self.target {
            Target::Space(space, 0) => Err(format!("the limit on {space} is zero")),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for WatchdogBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatchdogBuilder")
            .field("target", &self.target)
            .field("thresholds", &self.patrol.thresholds)
            .field("interval", &self.patrol.interval)
            .field("cleanup", &self.patrol.cleans_up)
            .finish_non_exhaustive()
    }
}

//! The watchdog's thread.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::gauge::{Gauge, Look, Use};
use super::{Alert, AlertLevel};
use crate::Space;

/// Use must fall below this share of the threshold before it can fire again.
const REARM_SHARE: f64 = 0.95;

type Callback = Box<dyn FnMut(&Alert) + Send>;

/// Asks for a look, and is answered when its callbacks have run.
pub(super) struct Request(pub Sender<()>);

pub(super) struct Patrol {
    /// Warning, then critical.
    pub thresholds: [f64; 2],
    pub interval: Duration,
    pub on_warning: Callback,
    pub on_critical: Callback,
    pub cleans_up: bool,
}

impl Patrol {
    /// Looks at each interval and request, and once more when the handle is gone.
    pub fn run(mut self, mut gauge: Gauge, requests: &Receiver<Request>) {
        let mut armed = BTreeMap::new();
        let mut given_up = BTreeSet::new();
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
pub(super) fn print(text: impl Display) {
    crate::api::session::outputs::to_stderr(&format!("gpumemprof: {text}\n"));
}

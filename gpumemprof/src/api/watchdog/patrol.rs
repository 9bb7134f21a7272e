//! The watchdog's thread.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::gauge::{Gauge, Look, Use};
use super::trigger::Trigger;
use super::{Alert, AlertLevel};
use crate::Space;

pub(super) type Callback = Box<dyn FnMut(&Alert) + Send>;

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
        let mut triggers = BTreeMap::new();
        let mut given_up = BTreeSet::new();
        loop {
            let request = requests.recv_timeout(self.interval);
            for &Look { space, seen } in gauge.look() {
                match seen {
                    Ok(seen) => {
                        let armed = self.thresholds.map(Trigger::new);
                        self.react(space, &seen, triggers.entry(space).or_insert(armed));
                    }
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

    fn react(&mut self, space: Option<Space>, seen: &Use, [warning, critical]: &mut [Trigger; 2]) {
        let alert = |level| Alert {
            level,
            space,
            peak_bytes: seen.peak,
            used_bytes: seen.now,
            limit_bytes: seen.limit,
            includes_other_processes: seen.includes_others,
        };
        if warning.fires(seen) {
            survive(|| (self.on_warning)(&alert(AlertLevel::Warning)));
        }
        if critical.fires(seen) {
            survive(|| (self.on_critical)(&alert(AlertLevel::Critical)));
            // After the callback, so that what it has freed is handed back too.
            if self.cleans_up {
                survive(|| drop(crate::ultra_memory_cleanup()));
            }
        }
    }
}

/// The panic hook has reported a panic by the time that it arrives here.
fn survive(work: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(work));
}

/// Writes one line in one piece, so that other threads' output does not split it.
pub(super) fn print(text: impl Display) {
    crate::api::session::outputs::to_stderr(&format!("gpumemprof: {text}\n"));
}

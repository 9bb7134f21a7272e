//! Warning before memory runs out.

mod builder;
mod gauge;

use std::fmt;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

pub use builder::WatchdogBuilder;

use self::builder::Request;
use self::gauge::Target;
use crate::{Space, format_bytes};

/// A thread that watches memory against a limit, until this handle is dropped.
///
/// ```
/// use gpumemprof::{Space, Watchdog};
///
/// let cache = Space::custom("kv_cache");
/// let (alerts, received) = std::sync::mpsc::channel();
/// let _watchdog = Watchdog::on_space(cache, 1000)
///     .on_warning(move |alert| alerts.send(*alert).unwrap())
///     .start()?;
///
/// cache.record_alloc(1, 850);
/// assert_eq!(received.recv().unwrap().peak_bytes, 850);
/// # Ok::<(), gpumemprof::Error>(())
/// ```
///
/// A GPU or a custom space is picked up when the program starts to use it, and each GPU has
/// thresholds of its own. Use that passes both between two looks fires the warning and then the
/// critical one. A spike that has passed by the next look still fires, where the profiler knows of it:
///
/// | Target | Spikes that are known |
/// |---|---|
/// | An `exact` or `watermark` space | All; in the heap, within 64 KiB a thread |
/// | A `sampled` space | Those that a reading met |
/// | A GPU | This process's, as for its space, added to the lower of the others' use before and after |
/// | The host | This process's, as far as both its allocator and its RSS show them, added likewise |
///
/// Dropping it takes a last look and waits for the callbacks, so do not hold a lock then that they
/// need. A forked child has no watchdog until it starts one.
#[derive(Debug)]
#[must_use = "the watchdog stops when it is dropped"]
pub struct Watchdog(Option<Running>);

#[derive(Debug)]
struct Running {
    requests: Sender<Request>,
    thread: JoinHandle<()>,
    process: u32,
}

impl Running {
    /// The thread cannot wait for itself, and does not exist in a forked child.
    fn can_be_awaited(&self) -> bool {
        self.process == std::process::id() && self.thread.thread().id() != thread::current().id()
    }
}

impl Watchdog {
    /// Watches each GPU that the program uses, now or later: the use of all processes against the
    /// device's total. Without NVML, only this process's use is known. Under Vulkan it is this
    /// process's use against the driver's budget for it.
    pub fn on_devices() -> WatchdogBuilder {
        WatchdogBuilder::new(Target::Devices(None))
    }

    /// As [`on_devices`](Self::on_devices), for the GPU with this CUDA ordinal.
    pub fn on_device(ordinal: u32) -> WatchdogBuilder {
        WatchdogBuilder::new(Target::Devices(Some(ordinal)))
    }

    /// Watches the cgroup's use against its limit, or else the machine's against its memory,
    /// without the cache that the kernel can drop. It needs Linux.
    pub fn on_host() -> WatchdogBuilder {
        WatchdogBuilder::new(Target::Host)
    }

    /// Watches this process's level in one space against a limit of your own.
    pub fn on_space(space: Space, limit_bytes: u64) -> WatchdogBuilder {
        WatchdogBuilder::new(Target::Space(space, limit_bytes))
    }

    /// Takes a look now, and returns when its callbacks have run. In a callback it does nothing.
    pub fn check(&self) {
        if let Some(running) = self.0.as_ref().filter(|running| running.can_be_awaited()) {
            let (done, finished) = mpsc::channel();
            let _ = running.requests.send(Request(done));
            let _ = finished.recv();
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let Some(running) = self.0.take() else { return };
        if running.can_be_awaited() {
            drop(running.requests);
            let _ = running.thread.join();
        } else if running.process != std::process::id() {
            // The channel's lock may have been held at the fork.
            std::mem::forget(running);
        }
    }
}

/// Which threshold was crossed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AlertLevel {
    /// The lower one.
    Warning,
    /// The higher one.
    Critical,
}

/// One crossing of a [`Watchdog`](crate::Watchdog)'s threshold. It displays as one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alert {
    /// Which threshold was crossed.
    pub level: AlertLevel,
    /// The device or space; `None` for the host.
    pub space: Option<Space>,
    /// The highest known use since the previous look, which reached the threshold.
    pub peak_bytes: u64,
    /// The use at this look. After a spike it may be far lower.
    pub used_bytes: u64,
    /// The limit, of which the thresholds are shares.
    pub limit_bytes: u64,
    /// Whether the figures include other processes' memory.
    pub includes_other_processes: bool,
}

impl fmt::Display for AlertLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.space {
            Some(space) => write!(f, "{}: {space}", self.level)?,
            None => write!(f, "{}: host memory", self.level)?,
        }
        let percent = u128::from(self.peak_bytes) * 100 / u128::from(self.limit_bytes.max(1));
        let [peak, used, limit] =
            [self.peak_bytes, self.used_bytes, self.limit_bytes].map(format_bytes);
        let whose = if self.includes_other_processes {
            "all processes"
        } else {
            "this process"
        };
        write!(f, " reached {peak} of {limit} ({percent}%, {whose})")?;
        if used != peak {
            write!(f, " and is now at {used}")?;
        }
        Ok(())
    }
}

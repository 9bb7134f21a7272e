//! Keeping the profiler usable in a forked child, and `fork` from ever waiting on it for long.
//!
//! A lock that another thread holds at `fork` would stay held in the child for ever. Holding them
//! all across the call would put them into an order with the C library's and every other library's.
//! So the forking thread only marks each as kept. Others then wait for the call to end, or for
//! [`PATIENCE`], since it may be waiting for them. A child that finds one held all the same is
//! *torn*, and runs unprofiled.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use super::sync::back_off;
use super::{Lock, Registered};

const PATIENCE: Duration = Duration::from_millis(100);

/// The order in which locks nest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rank {
    Sources,
    Lists,
    Scopes,
    Holders,
    Meters,
    Tallies,
    Reserve,
}

#[derive(Clone, Copy)]
pub(crate) enum Duty {
    /// Shows a walk its locks.
    Keep(Rank, fn(&mut Walk)),
    InParent(fn()),
    InChild(fn()),
}

pub(crate) static DUTIES: Registered<Duty> = Registered::new();

static UNDER_WAY: AtomicU32 = AtomicU32::new(0);
/// Until when other threads wait, in the nanoseconds of `now`.
static WAIT_UNTIL: AtomicU64 = AtomicU64::new(0);
static FORKS: AtomicU64 = AtomicU64::new(0);
static IS_TORN: AtomicBool = AtomicBool::new(false);
static INITIALISING: AtomicU32 = AtomicU32::new(0);

thread_local!(static IS_FORKING: Cell<bool> = const { Cell::new(false) });

/// Has `fork` keep these locks free, or those that a function shows to its [`Walk`].
macro_rules! keep {
    ($rank:ident, |$walk:ident| $body:expr) => {
        $crate::base::register!($crate::base::fork::DUTIES, $crate::base::fork::Duty::Keep($crate::base::fork::Rank::$rank, |$walk| $body));
    };
    ($rank:ident, $($lock:expr),+) => {
        $crate::base::fork::keep!($rank, |walk| { $(walk.keep(&$lock);)+ });
    };
}

macro_rules! after {
    ($side:ident, $work:expr) => {
        $crate::base::register!(
            $crate::base::fork::DUTIES,
            $crate::base::fork::Duty::$side($work)
        );
    };
}

pub(crate) use after;
pub(crate) use keep;

fn now() -> u64 {
    #[cfg(unix)]
    return super::system::clock_ns(libc::CLOCK_MONOTONIC);
    #[cfg(not(unix))]
    0
}

pub(crate) fn must_wait() -> bool {
    UNDER_WAY.load(SeqCst) > 0 && !IS_FORKING.get() && now() < WAIT_UNTIL.load(Relaxed)
}

/// Whether this is a child in which the profiler must touch nothing.
#[inline]
pub(crate) fn is_torn() -> bool {
    IS_TORN.load(Relaxed)
}

/// How often this process has forked.
pub(crate) fn count() -> u64 {
    FORKS.load(Relaxed)
}

/// A pass over every lock: before `fork` to keep each, and in the child to see that each is free.
pub(crate) struct Walk {
    pub is_in_child: bool,
    deadline: u64,
    is_whole: bool,
}

impl Walk {
    /// Waits for `is_ready`, though not for ever. False means that the child is torn.
    pub fn until(&mut self, is_ready: impl Fn() -> bool) -> bool {
        let mut attempts = 0;
        while self.is_whole && !is_ready() {
            self.is_whole = !self.is_in_child && now() < self.deadline;
            back_off(attempts);
            attempts += 1;
        }
        self.is_whole
    }

    pub fn keep<T>(&mut self, lock: &Lock<T>) -> bool {
        self.until(|| lock.keep_for_fork())
    }
}

/// A value that is made at first use, and never while `fork` would leave it half made.
pub(crate) struct Once<T>(OnceLock<T>);

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.init(make))
    }

    #[cold]
    fn init(&self, make: impl FnOnce() -> T) -> &T {
        struct Counted;
        impl Drop for Counted {
            fn drop(&mut self) {
                INITIALISING.fetch_sub(1, SeqCst);
            }
        }
        thread_local!(static IS_NESTED: Cell<bool> = const { Cell::new(false) });
        let (_errno, was_nested) = (super::system::KeepErrno::new(), IS_NESTED.replace(true));
        let _counted = loop {
            INITIALISING.fetch_add(1, SeqCst);
            let counted = Counted;
            if was_nested || !must_wait() {
                break counted;
            }
            drop(counted);
            back_off(u32::MAX);
        };
        let value = self.0.get_or_init(make);
        IS_NESTED.set(was_nested);
        value
    }
}

/// Installs the handlers, once. The first call comes early, usually before there is a second thread.
pub(crate) fn guard() {
    #[cfg(all(unix, not(miri)))]
    handlers::install();
}

#[cfg(all(unix, not(miri)))]
mod handlers {
    use std::mem::ManuallyDrop;

    use super::*;
    use crate::base::system::KeepErrno;
    use crate::base::{Internal, barrier, internal};

    thread_local! {
        /// From one handler to the next: whether every lock was kept. Other libraries' handlers
        /// come between, and what they allocate must not need a lock.
        static KEPT: Cell<Option<(bool, ManuallyDrop<Internal>)>> = const { Cell::new(None) };
    }

    pub fn install() {
        static INSTALLED: AtomicBool = AtomicBool::new(false);
        if !INSTALLED.load(Relaxed) && !INSTALLED.swap(true, Relaxed) {
            let _errno = KeepErrno::new();
            barrier::prepare();
            // SAFETY: the handlers are plain functions that live as long as the program.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        }
    }

    /// Returns whether every lock was free.
    fn walk(is_in_child: bool) -> bool {
        use Rank::*;
        // Longer than others wait, so that one who waits with a lock held lets go in time.
        let deadline = now() + 3 * PATIENCE.as_nanos() as u64;
        let mut walk = Walk {
            is_in_child,
            deadline,
            is_whole: true,
        };
        walk.until(|| INITIALISING.load(SeqCst) == 0);
        for rank in [Sources, Lists, Scopes, Holders, Meters, Tallies, Reserve] {
            for duty in DUTIES.iter() {
                match duty {
                    Duty::Keep(of, show) if of == rank && walk.is_whole => show(&mut walk),
                    _ => {}
                }
            }
        }
        walk.is_whole
    }

    extern "C" fn before() {
        let own = internal();
        // Returns whether others were still waiting. Those who were not may have taken kept locks.
        let extend_wait = || WAIT_UNTIL.swap(now() + PATIENCE.as_nanos() as u64, SeqCst) > now();
        IS_FORKING.set(true);
        extend_wait();
        UNDER_WAY.fetch_add(1, SeqCst);
        // A signal handler that interrupted the profiler would wait for its own thread's locks.
        let mut is_whole = !own.is_nested() && !is_torn();
        for _ in 0..3 {
            is_whole = is_whole && walk(false);
            if extend_wait() {
                break;
            }
        }
        KEPT.set(Some((is_whole, ManuallyDrop::new(own))));
    }

    extern "C" fn in_parent() {
        let Some((is_whole, own)) = KEPT.take() else {
            return;
        };
        let (_own, _errno) = (ManuallyDrop::into_inner(own), KeepErrno::new());
        UNDER_WAY.fetch_sub(1, SeqCst);
        IS_FORKING.set(false);
        FORKS.fetch_add(1, Relaxed);
        for duty in DUTIES.iter().filter(|_| is_whole) {
            if let Duty::InParent(work) = duty {
                work();
            }
        }
    }

    extern "C" fn in_child() {
        let Some((is_whole, own)) = KEPT.take() else {
            return;
        };
        UNDER_WAY.store(0, SeqCst);
        IS_FORKING.set(false);
        FORKS.store(0, Relaxed);
        if !(is_whole && walk(true)) {
            // The thread stays in internal work for good, which makes every hook and scope pass it by.
            return IS_TORN.store(true, Relaxed);
        }
        let _own = ManuallyDrop::into_inner(own);
        for duty in DUTIES.iter() {
            if let Duty::InChild(work) = duty {
                work();
            }
        }
    }
}

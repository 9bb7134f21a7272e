//! Keeping the profiler usable in a forked child.
//!
//! A lock that another thread holds at `fork` would stay held in the child for ever, so the
//! forking thread takes them all first and both processes release them. Their owners register them.

use std::any::Any;

use super::Registered;

/// The order in which locks are taken, everywhere.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// No lock, but the first use of something that others would wait for.
    First,
    Sources,
    Lists,
    Scopes,
    Holders,
    Meters,
    Tallies,
}

#[derive(Clone, Copy)]
pub(crate) enum Duty {
    /// Takes locks, which stay held for as long as its result lives.
    Hold(Rank, fn() -> Box<dyn Any>),
    /// Runs in the child, once the locks are released.
    InChild(fn()),
}

pub(crate) static DUTIES: Registered<Duty> = Registered::new();

/// Has `fork` evaluate an expression that takes locks, and keep its value until it is done.
macro_rules! hold {
    ($rank:ident, $guards:expr) => {
        $crate::base::register!(
            $crate::base::fork::DUTIES,
            $crate::base::fork::Duty::Hold($crate::base::fork::Rank::$rank, || Box::new($guards))
        );
    };
}

macro_rules! in_child {
    ($work:expr) => {
        $crate::base::register!(
            $crate::base::fork::DUTIES,
            $crate::base::fork::Duty::InChild($work)
        );
    };
}

pub(crate) use hold;
pub(crate) use in_child;

/// Installs the handlers, once. The first call comes early, usually before there is a second thread.
pub(crate) fn guard() {
    #[cfg(all(unix, not(miri)))]
    handlers::install();
}

#[cfg(all(unix, not(miri)))]
mod handlers {
    use std::any::Any;
    use std::cell::Cell;
    use std::mem::ManuallyDrop;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use super::{DUTIES, Duty};
    use crate::base::{Internal, barrier, internal};

    /// Fields drop in order, and the guards must be freed as internal work.
    type Held = (Vec<Box<dyn Any>>, Internal);

    thread_local!(static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) });

    pub fn install() {
        static INSTALLED: AtomicBool = AtomicBool::new(false);
        if !INSTALLED.load(Relaxed) && !INSTALLED.swap(true, Relaxed) {
            barrier::prepare();
            // SAFETY: the handlers are plain functions that live as long as the program.
            unsafe { libc::pthread_atfork(Some(before), Some(release), Some(in_child)) };
        }
    }

    extern "C" fn before() {
        let own = internal();
        // A signal handler that interrupted the profiler would wait for its own thread's locks.
        if own.is_nested() {
            return;
        }
        let holds = DUTIES.iter().filter_map(|duty| match duty {
            Duty::Hold(rank, hold) => Some((rank, hold)),
            Duty::InChild(_) => None,
        });
        let mut holds: Vec<_> = holds.collect();
        holds.sort_by_key(|(rank, _)| *rank);
        let guards = holds.into_iter().map(|(_, hold)| hold()).collect();
        HELD.set(Some(ManuallyDrop::new((guards, own))));
    }

    extern "C" fn release() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }

    extern "C" fn in_child() {
        release();
        let _own = internal();
        for duty in DUTIES.iter() {
            if let Duty::InChild(work) = duty {
                work();
            }
        }
    }
}

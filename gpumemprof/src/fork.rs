//! Keeping the profiler usable in a forked child.
//!
//! A lock that another thread holds at `fork` would stay held in the child for ever, so the
//! forking thread takes them all first and both processes release them.

/// Installs the handlers, once. The first call comes early, usually before there is a second thread.
#[cfg(unix)]
pub(crate) fn guard() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.load(Relaxed) && !INSTALLED.swap(true, Relaxed) {
        gpumemprof_cpu::barrier::prepare();
        // SAFETY: the handlers are plain functions that live as long as the program.
        unsafe {
            libc::pthread_atfork(
                Some(handlers::before),
                Some(handlers::in_parent),
                Some(handlers::in_child),
            )
        };
    }
}

#[cfg(not(unix))]
pub(crate) fn guard() {}

#[cfg(unix)]
mod handlers {
    use std::any::Any;
    use std::cell::Cell;
    use std::mem::ManuallyDrop;

    use gpumemprof_cpu::{Untracked, untracked};

    use crate::probe::{backtrace, capacities, clock, cuda, custom, host, meters, sampler, trends};
    use crate::scope;

    /// Fields drop in order, and the locks must be freed untracked.
    struct Held {
        _locks: Box<dyn Any>,
        stacks: scope::Frozen,
        _own: Untracked,
    }

    thread_local!(static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) });

    pub extern "C" fn before() {
        let own = untracked();
        // A signal handler that interrupted the profiler would wait for its own thread's locks.
        if own.is_nested() {
            return;
        }
        // These wait for a first use on another thread to finish.
        let _ = clock::to_ns();
        host::heap_is_counted();

        let probes = (cuda::freeze(), host::freeze(), custom::freeze());
        let lists = (
            trends::freeze(),
            capacities::freeze(),
            backtrace::freeze(),
            scope::failures::lock(),
        );
        let stacks = scope::freeze();
        let locks = Box::new((
            probes,
            lists,
            meters::freeze(),
            gpumemprof_cpu::threads::freeze(),
        ));
        HELD.set(Some(ManuallyDrop::new(Held {
            _locks: locks,
            stacks,
            _own: own,
        })));
    }

    pub extern "C" fn in_parent() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }

    pub extern "C" fn in_child() {
        sampler::forget_after_fork();
        crate::probe::board::forget_after_fork();
        cuda::after_fork_in_child();
        if let Some(held) = HELD.take().map(ManuallyDrop::into_inner) {
            held.stacks.forget_other_threads();
        }
    }
}

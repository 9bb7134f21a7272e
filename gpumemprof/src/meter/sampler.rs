//! The background thread.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::base::{Once, apart, fork, internal, reserve, system};

pub(crate) const INTERVAL: Duration = Duration::from_millis(10);
const VARIABLE: &std::ffi::CStr = c"GPUMEMPROF_SAMPLER";

static HAS_TRIED: AtomicBool = AtomicBool::new(false);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static WORK: Once<fn()> = Once::new();
static MORE_WORK: Once<fn()> = Once::new();

thread_local!(static IS_THIS_THREAD: Cell<bool> = const { Cell::new(false) });

// Threads do not survive `fork`; the child starts another at its next scope.
fork::after!(InChild, || [&HAS_TRIED, &IS_RUNNING]
    .iter()
    .for_each(|flag| flag.store(false, Relaxed)));

/// Whether the caller is the background thread, for which no source may make the others wait.
pub(crate) fn is_this_thread() -> bool {
    IS_THIS_THREAD.get()
}

/// Starts the thread unless it runs. Where none can be started, sampling is left to scope edges.
pub(super) fn start(work: fn()) {
    static IS_WANTED: Once<bool> = Once::new();
    if HAS_TRIED.load(Relaxed) || HAS_TRIED.swap(true, Relaxed) {
        return;
    }
    fork::guard();
    if *IS_WANTED.get_or_init(|| system::switch(VARIABLE) != system::Switch::Off) {
        WORK.get_or_init(|| work);
        apart::start();
        IS_RUNNING.store(system::spawn(c"gpumemprof", 2 << 20, run), Relaxed);
    }
}

pub(crate) fn is_running() -> bool {
    IS_RUNNING.load(Relaxed)
}

pub(super) fn limit() -> Option<&'static str> {
    (HAS_TRIED.load(Relaxed) && !is_running()).then_some(
        "No background thread ran, because GPUMEMPROF_SAMPLER is off or none could start: sampled spaces were read only for summaries and at scope edges.",
    )
}

/// Has the thread run `work` too, as internal work, after each round of readings.
pub(crate) fn also_run(work: fn()) {
    MORE_WORK.get_or_init(|| work);
}

fn run() {
    let _own = internal();
    IS_THIS_THREAD.set(true);
    reserve::prefer(true);
    apart::serve_this_thread();
    loop {
        std::thread::sleep(INTERVAL);
        // A panic that left this thread would abort the program.
        let _ = WORK.get().map(std::panic::catch_unwind);
        MORE_WORK.get().inspect(|work| work());
    }
}

//! The session of a program that `gpumemprof run` has preloaded the profiler into.
//!
//! It writes only a capture, prints nothing and takes no signal. A script may start thousands of small
//! programs, and some need to have one thread, so the background threads wait until there is
//! something to watch.

use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::capture::{self, Capture, PRELOADED_EXTENSION};
use crate::base::role::{self, RUN_VARIABLE, Role};
use crate::base::system::{KeepErrno, with_variable};
use crate::base::{Once, apart, disk, fork, internal, register, reserve};
use crate::meter::{Meter, meters, probes, sampler};
use crate::source::{ON_FAILURE, malloc, rise};
use crate::summary;

const NOTABLE_BYTES: i64 = 2 << 20;
/// So many failures are written at once, since the program may be about to crash.
const PROMPT_FAILURES: u32 = 16;
/// A process that is still here so long after an `exec` has gone on without it.
const EXEC_TIME: Duration = Duration::from_secs(1);

/// What a process has to itself. A forked child leaves its parent's, whose lock may be held for ever.
struct Process {
    pid: u32,
    is_forked: bool,
    is_notable: AtomicBool,
    output: Mutex<Output>,
}

#[derive(Default)]
struct Output {
    capture: Option<Capture>,
    due: Option<Instant>,
    failures: u32,
    is_finished: bool,
}

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());
/// The folder for the captures, and the rank.
static PLACE: Once<(PathBuf, u32)> = Once::new();

register!(rise::ON_RISE, wake);
register!(ON_FAILURE, |_| write_failure());
fork::after!(InChild, || if role::is_preloaded() {
    begin(true);
});

impl Process {
    /// `None` in the child of `vfork`, which has its parent's memory.
    fn current() -> Option<&'static Self> {
        // SAFETY: it is null, or was leaked by `begin`.
        unsafe { PROCESS.load(Acquire).as_ref() }
            .filter(|process| process.pid == std::process::id())
    }

    fn path(&self) -> PathBuf {
        let path = |(folder, rank): &(PathBuf, u32)| {
            folder.join(format!("{rank}-{}.{PRELOADED_EXTENSION}", self.pid))
        };
        PLACE.get().map(path).unwrap_or_default()
    }

    fn output(&self) -> Option<MutexGuard<'_, Output>> {
        Some(self.output.lock().unwrap_or_else(PoisonError::into_inner))
            .filter(|it| !it.is_finished)
    }

    /// Asks no library for a reading, since the caller may be within one.
    fn write_now(&self) -> Option<()> {
        let (summary, mut output) = (summary::as_last_read(), self.output()?);
        match &mut output.capture {
            Some(capture) => drop(capture.update(&summary, false)),
            None => output.capture = Capture::create(&self.path(), &summary).ok(),
        }
        Some(())
    }
}

fn begin(is_forked: bool) {
    let process = Process {
        pid: std::process::id(),
        is_forked,
        is_notable: AtomicBool::new(false),
        output: Mutex::default(),
    };
    PROCESS.store(Box::leak(Box::new(process)), Release);
    // With any other allocator, starting a thread from within a call of it could deadlock.
    if malloc::is_glibc() {
        let taken: i64 = meters::all()
            .filter(|meter| meter.is_exact() && !is_forked)
            .map(Meter::level)
            .sum();
        rise::wait_for(NOTABLE_BYTES);
        rise::note(taken);
    } else if !is_forked {
        wake();
    }
}

/// Runs as the library is loaded.
pub(super) fn start() {
    let (_own, _errno) = (internal(), KeepErrno::new());
    if role::get() == Role::Bystander && role::compiles_for_cargo() {
        // SAFETY: the program has no second thread yet. This leaves out its linker and the like too.
        unsafe { libc::unsetenv(RUN_VARIABLE.as_ptr()) };
    }
    let value = with_variable(RUN_VARIABLE, |value| {
        String::from_utf8_lossy(value).into_owned()
    });
    let Some((parent, folder)) = value.split_once(':').filter(|_| role::is_preloaded()) else {
        return;
    };
    PLACE.get_or_init(|| (folder.into(), summary::process::rank().unwrap_or(0)));
    summary::process::describe();
    fork::guard();
    // It has no scopes, and this keeps it from saying anything when memory runs out.
    crate::global().stop();
    crate::global().registry().start_timeline();
    probes::discover();
    sampler::also_run(|| drop(std::panic::catch_unwind(in_background)));
    begin(false);
    if parent.parse() == Ok(std::os::unix::process::parent_id()) {
        Process::current().and_then(Process::write_now);
    }
    extern "C" fn at_exit() {
        finish(Ending::Exit);
    }
    // SAFETY: the handler is a plain function that lives as long as the program.
    unsafe { libc::atexit(at_exit) };
}

fn wake() {
    let _ = std::panic::catch_unwind(|| {
        let process =
            Process::current().filter(|process| !process.is_notable.swap(true, Relaxed))?;
        if process.is_forked {
            crate::api::profiler::forget_peaks();
        }
        process.write_now();
        probes::start_background();
        Some(())
    });
}

fn write_failure() {
    let _ = std::panic::catch_unwind(|| {
        let process = Process::current()?;
        let mut output = process.output()?;
        output.failures += 1;
        let is_prompt = output.failures <= PROMPT_FAILURES;
        drop(output);
        is_prompt.then(|| process.write_now())?
    });
}

fn in_background() -> Option<()> {
    let (process, started) = (Process::current()?, Instant::now());
    if process.output()?.due.is_some_and(|due| started < due) {
        return None;
    }
    if has_only_our_threads() {
        write_last(process, Ending::Exit);
        // SAFETY: it is what the C library does when the last thread ends.
        unsafe { libc::exit(0) };
    }
    let (summary, mut output) = (
        crate::summary::routine(crate::global().registry()),
        process.output()?,
    );
    match &mut output.capture {
        Some(capture) => drop(capture.update(&summary, false)),
        // An `exec` has failed.
        None => drop(apart::run(|| {
            capture::write_snapshot(&process.path(), &summary)
        })),
    }
    output.due = Some(capture::next_due(started));
    Some(())
}

/// Whether `main` has ended with `pthread_exit`, and every thread of the program's since.
fn has_only_our_threads() -> bool {
    let status = disk::read_proc("/proc/self/status").unwrap_or_default();
    let field = |key| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .map_or("", str::trim)
    };
    let ours = 1 + u32::from(apart::is_running());
    field("State:").starts_with('Z') && field("Threads:").parse() == Ok(1 + ours)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Exit,
    /// The next program has the same file, if it can be profiled.
    Exec,
}

/// May be called from a signal handler.
pub(crate) fn finish(ending: Ending) {
    // First, since the child of `vfork` must change nothing.
    let Some(process) = Process::current().filter(|_| !is_on_signal_stack()) else {
        return;
    };
    let (own, _errno) = (internal(), KeepErrno::new());
    if !own.is_nested() {
        if ending == Ending::Exit {
            reserve::avoid_allocator();
        }
        let _ = std::panic::catch_unwind(|| write_last(process, ending));
    }
}

/// Those are small.
fn is_on_signal_stack() -> bool {
    // SAFETY: all zeros is a valid record, and the call only writes to it.
    unsafe {
        let mut stack: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(std::ptr::null(), &raw mut stack) == 0
            && stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

fn write_last(process: &Process, ending: Ending) -> Option<()> {
    let has_capture = process.output()?.capture.is_some();
    // A subshell or a launcher has nothing to tell.
    if !has_capture && (ending == Ending::Exec || process.is_forked && malloc::is_glibc()) {
        return None;
    }
    let summary = match ending {
        Ending::Exit => summary::at_exit(),
        Ending::Exec => summary::as_last_read(),
    };
    let mut output = process.output()?;
    (output.capture, output.is_finished) = (None, ending == Ending::Exit);
    output.due = Some(Instant::now() + EXEC_TIME);
    capture::write_finished(&process.path(), &summary, false).ok()
}

pub(super) fn is_forked() -> bool {
    Process::current().is_some_and(|process| process.is_forked)
}

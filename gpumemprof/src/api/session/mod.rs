//! What `#[gpumemprof::main]` sets going: the report at the end, and what is written before then.

pub(crate) mod capture;
mod claims;
mod forked;
pub(crate) mod last_words;
pub(crate) mod outputs;
#[cfg(all(feature = "cli", can_preload))]
pub(crate) mod preloaded;
pub(crate) mod settings;
#[cfg(unix)]
mod signals;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use self::outputs::Outputs;
use self::settings::Settings;
use crate::Summary;
use crate::base::system::KeepErrno;
use crate::base::{internal, reserve};
use crate::meter::{probes, sampler};

const INHERITED_NOTE: &str = "This process was forked: its figures include what it inherited, which it shares with its parent until either writes to it.";

/// What a process has to itself. A forked child leaves its parent's, whose lock may be held for ever.
struct Session {
    pid: u32,
    /// What is still to be written.
    pending: Mutex<Option<Outputs>>,
    is_written: AtomicBool,
}

static SESSION: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());
/// Whether the session began before `main`, which is yet to take it over.
static IS_UNCLAIMED: AtomicBool = AtomicBool::new(false);

impl Session {
    /// Safe in a signal handler.
    fn own() -> Option<&'static Self> {
        // SAFETY: it is null, or was leaked by `begin`.
        unsafe { SESSION.load(Acquire).as_ref() }.filter(|it| it.pid == std::process::id())
    }

    /// Of two threads that begin it at once, one's is used. Call it as internal work.
    fn begin(outputs: Outputs) -> Option<&'static Self> {
        let inherited = SESSION.load(Acquire);
        if Self::own().is_none() {
            let session = Box::leak(Box::new(Self {
                pid: std::process::id(),
                pending: Mutex::new(Some(outputs)),
                is_written: AtomicBool::new(false),
            }));
            let _ = SESSION.compare_exchange(inherited, session, AcqRel, Acquire);
        }
        Self::own()
    }
}

fn pending() -> Option<MutexGuard<'static, Option<Outputs>>> {
    let session = Session::own().or_else(|| Session::begin(forked::outputs()?))?;
    Some(
        session
            .pending
            .lock()
            .unwrap_or_else(PoisonError::into_inner),
    )
}

/// Writes the report when `main` ends, whether it returns or panics.
#[derive(Debug)]
#[must_use]
pub struct ExitReport {
    /// A `main` that the program calls again leaves the report to the first.
    is_first: bool,
}

/// Reads `GPUMEMPROF` and arranges for the report.
#[inline]
pub fn report_at_exit() -> ExitReport {
    ExitReport {
        is_first: !crate::base::OFF && (IS_UNCLAIMED.swap(false, Relaxed) || arrange()),
    }
}

/// Under `gpumemprof run` there is a session whether or not `main` has the attribute.
#[cfg(can_preload)]
extern "C" fn start_under_run() {
    use crate::base::role::{self, Role};
    use crate::base::system::{base_of, executable_headers};

    let is_in_executable =
        || base_of(arrange as *const _) == base_of(executable_headers().as_ptr().cast());
    if role::get() != Role::Linked {
        #[cfg(feature = "cli")]
        preloaded::start();
    } else if role::is_under_run() && role::executable_has_profiler() && is_in_executable() {
        IS_UNCLAIMED.store(arrange(), Relaxed);
    }
}

// SAFETY: the section holds pointers to such functions. It comes after those of `at_load!`.
#[cfg(can_preload)]
#[used]
#[unsafe(link_section = ".init_array.00101")]
static START_UNDER_RUN: extern "C" fn() = start_under_run;

impl Drop for ExitReport {
    #[inline]
    fn drop(&mut self) {
        if !crate::base::OFF && self.is_first {
            write_report();
        }
    }
}

fn arrange() -> bool {
    let (_own, _errno) = (internal(), KeepErrno::new());
    static IS_ARRANGED: AtomicBool = AtomicBool::new(false);
    if IS_ARRANGED.swap(true, Relaxed) {
        return false;
    }
    #[cfg_attr(not(unix), expect(unused_mut))]
    let Some(mut settings) = Settings::from_environment() else {
        crate::global().stop();
        return false;
    };
    if settings.needs_timeline() {
        crate::global().registry().start_timeline();
    }
    probes::start();
    // With no background thread, nothing would act on a signal.
    #[cfg(unix)]
    if sampler::is_running() {
        settings
            .complaints
            .extend(signals::install(settings.signals));
    }
    forked::bequeath(&settings);
    Session::begin(Outputs::open(settings));
    sampler::also_run(in_background);

    // SAFETY: the handler is a plain function that lives as long as the program.
    #[cfg(any(unix, windows))]
    unsafe {
        libc::atexit(write_report_in_exit)
    };
    // Nothing unwinds then, and every panic ends the program.
    if cfg!(panic = "abort") {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            earlier(panic);
            write_report();
        }));
    }
    true
}

/// Safe in a signal handler.
#[cfg(unix)]
fn has_report_to_write() -> bool {
    // A child has no thread to write it until its first scope.
    sampler::is_running()
        && Session::own().map_or_else(forked::is_child, |own| !own.is_written.load(Relaxed))
}

/// Summaries are taken with no lock held, since they call the program's own functions.
fn in_background() {
    let write = || {
        #[cfg(unix)]
        match signals::take_request() {
            signals::Request::None => {}
            signals::Request::Last => return write_last(crate::get_summary),
            request => {
                let summary = match request {
                    signals::Request::Files => crate::get_summary(),
                    _ => crate::summary::on_signal(),
                };
                with_outputs(|outputs| match request {
                    signals::Request::Files => outputs.write_files(&summary),
                    _ => _ = outputs.write_all(&summary, false),
                });
            }
        }
        let started = Instant::now();
        if with_outputs(|outputs| outputs.is_anything_due()) == Some(true) {
            let summary = crate::summary::routine(crate::global().registry());
            with_outputs(|outputs| outputs.write_what_is_due(&summary, started));
        }
    };
    let _ = std::panic::catch_unwind(write);
}

fn with_outputs<R>(work: impl FnOnce(&mut Outputs) -> R) -> Option<R> {
    pending()?.as_mut().map(work)
}

fn write_last(summarise: fn() -> Summary) {
    if with_outputs(|_| ()).is_some() {
        let write = || {
            let summary = summarise();
            // The lock is kept, so that no other thread ends the process in the middle.
            let mut pending = pending()?;
            Some(pending.take()?.write_all(&summary, true))
        };
        if let Ok(Some(true)) = std::panic::catch_unwind(write) {
            last_words::cancel();
        } else if std::thread::panicking() {
            last_words::say();
        }
        Session::own().inspect(|own| own.is_written.store(true, Relaxed));
    }
    #[cfg(unix)]
    crate::base::halt::die();
}

/// `exit` may have been called from a signal handler that interrupted the allocator.
extern "C" fn write_report_in_exit() {
    reserve::avoid_allocator();
    write_report();
}

fn write_report() {
    let (own, _errno) = (internal(), KeepErrno::new());
    if !own.is_nested() {
        let before = reserve::prefer(true);
        // A child that has asked no source so far starts no such thing now: a source's locks, or
        // those of the program's own functions, may be held by a thread that is gone.
        write_last(match forked::is_child() && !sampler::is_running() {
            true => crate::summary::as_last_read,
            false => crate::summary::at_exit,
        });
        reserve::prefer(before);
    }
}

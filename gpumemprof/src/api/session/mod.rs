//! What `#[gpumemprof::main]` sets going: the report at the end, and what is written before then.

mod capture;
pub(crate) mod last_words;
pub(crate) mod outputs;
pub(crate) mod settings;
#[cfg(unix)]
mod signals;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::outputs::Outputs;
use self::settings::Settings;
use crate::base::internal;
use crate::meter::{probes, sampler};

/// What is still to be written.
static PENDING: Mutex<Option<Outputs>> = Mutex::new(None);
/// The process whose outputs they are.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// A forked child leaves its parent's outputs alone, and their lock, which may be held for ever.
fn pending() -> Option<MutexGuard<'static, Option<Outputs>>> {
    is_owner().then(|| PENDING.lock().unwrap_or_else(PoisonError::into_inner))
}

fn is_owner() -> bool {
    OWNER.load(Relaxed) == std::process::id()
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
        is_first: !crate::base::OFF && arrange(),
    }
}

impl Drop for ExitReport {
    #[inline]
    fn drop(&mut self) {
        if !crate::base::OFF && self.is_first {
            write_report();
        }
    }
}

fn arrange() -> bool {
    let _own = internal();
    if OWNER
        .compare_exchange(0, std::process::id(), Relaxed, Relaxed)
        .is_err()
    {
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
    let outputs = Outputs::open(settings);
    pending()
        .into_iter()
        .zip([outputs])
        .for_each(|(mut pending, outputs)| *pending = Some(outputs));
    sampler::also_run(in_background);

    // SAFETY: the handler is a plain function that lives as long as the program.
    #[cfg(any(unix, windows))]
    unsafe {
        libc::atexit(write_report)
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

fn in_background() {
    let Some(mut pending) = pending() else { return };
    #[cfg(unix)]
    let request = signals::take_request();
    if let Some(outputs) = &mut *pending {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            #[cfg(unix)]
            match request {
                signals::Request::None => {}
                signals::Request::Files => outputs.write_files(&crate::get_summary()),
                signals::Request::Everything => {
                    outputs.write_all(&crate::get_summary(), false);
                }
            }
            outputs.write_what_is_due();
        }));
    }
    #[cfg(unix)]
    if request == signals::Request::Everything {
        signals::die_if_told_to();
    }
}

pub(crate) extern "C" fn write_report() {
    let own = internal();
    let Some(mut pending) = (!own.is_nested()).then(pending).flatten() else {
        return;
    };
    if let Some(mut outputs) = pending.take() {
        let write =
            std::panic::AssertUnwindSafe(|| outputs.write_all(&crate::summary::at_exit(), true));
        if std::panic::catch_unwind(write).unwrap_or(false) {
            last_words::cancel();
        } else if std::thread::panicking() {
            last_words::say();
        }
    }
    #[cfg(unix)]
    signals::die_if_told_to();
}

//! The report at the end of `#[gpumemprof::main]`.

use std::sync::{Mutex, Once, PoisonError};

use gpumemprof_cpu::untracked;

use crate::report::outputs::Outputs;

/// What is still to be written, and by which process.
static PENDING: Mutex<Option<(u32, Outputs)>> = Mutex::new(None);

/// Writes the report when `main` ends, whether it returns or panics.
#[derive(Debug)]
#[must_use]
pub struct ExitReport(());

/// Reads `GPUMEMPROF` and arranges for the report.
#[inline]
pub fn report_at_exit() -> ExitReport {
    if !crate::OFF {
        arrange();
    }
    ExitReport(())
}

impl Drop for ExitReport {
    #[inline]
    fn drop(&mut self) {
        if !crate::OFF {
            write_report();
        }
    }
}

fn arrange() {
    let _own = untracked();
    let Some(outputs) = Outputs::from_environment() else {
        return crate::global().stop();
    };
    *PENDING.lock().unwrap_or_else(PoisonError::into_inner) = Some((std::process::id(), outputs));
    crate::probe::poll::start();

    static OTHER_ENDINGS: Once = Once::new();
    OTHER_ENDINGS.call_once(|| {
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
    });
}

pub(crate) extern "C" fn write_report() {
    let own = untracked();
    if own.is_nested() {
        return;
    }
    let pending = PENDING
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .take();
    // A forked child leaves the report to its parent.
    if let Some((_, outputs)) = pending.filter(|(process, _)| *process == std::process::id()) {
        let is_on_stderr =
            std::panic::catch_unwind(|| outputs.write(&crate::aggregate::summarise_at_exit()));
        if is_on_stderr.unwrap_or(false) {
            crate::last_words::cancel();
        } else if std::thread::panicking() {
            crate::last_words::say();
        }
    }
}

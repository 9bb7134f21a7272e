//! Printing the latest failed allocation when the program dies.
//!
//! The text is made when the allocation fails, without allocating, so that a signal handler has only to write it.

use std::fmt::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::outputs::to_stderr;
use crate::base::fixed_text::FixedText;
use crate::base::{Lock, family, internal, reserve, units};
use crate::record::{Profile, Stack};
use crate::report::diagnosis;
use crate::report::page::Page;
use crate::scope::failures::{Detail, Failure};
use crate::scope::{Inline, Node, Registry, failures};
use crate::summary::{holders, names};

/// Written under the lock of the failures, so `fork` finds it open.
static TEXT: Lock<FixedText<4096>> = Lock::new(FixedText::new());

fn prepare() {
    if !Registry::global_is_enabled() {
        return;
    }
    let failures = failures::lock();
    if let Some(failure) = failures.latest.as_ref().or(failures.first.as_ref()) {
        let mut text = TEXT.lock();
        *text = FixedText::new();
        let _ = describe(&mut *text, failure);
    }
    drop(failures);
    static ARMED: AtomicBool = AtomicBool::new(false);
    // Miri has neither signals nor `on_exit`.
    if !cfg!(miri) && !ARMED.swap(true, Relaxed) {
        arm();
    }
}

/// The report has said it.
pub(super) fn cancel() {
    let _failures = failures::lock();
    *TEXT.lock() = FixedText::new();
}

/// Writes the text, once, and then the sites. It may be called from a signal handler.
pub(crate) fn say() {
    let text = TEXT
        .try_lock()
        .filter(|text| failures::any() && !text.as_str().is_empty());
    if let Some(text) = text.map(|mut text| std::mem::replace(&mut *text, FixedText::new())) {
        to_stderr(text.as_str());
        say_sites();
    }
}

/// Naming takes memory and files, so it is left until the rest has been said.
fn say_sites() {
    let own = internal();
    // A thread that was interrupted in the profiler may hold its locks.
    if own.is_nested() {
        return;
    }
    let before = reserve::prefer(true);
    let _ = std::panic::catch_unwind(|| {
        let (failures, mut text) = (holders::failures(Registry::global()), String::new());
        let mut profile = Profile {
            failures,
            ..Profile::default()
        };
        Stack::name_later(profile.stacks_mut(), names::of_own);
        diagnosis::failure_sites(&mut Page::new(&mut text, false), profile.failures.last()?)
            .ok()?;
        to_stderr(&std::mem::take(&mut text));
        crate::summary::keepers::add(&mut profile, Registry::global());
        crate::report::keepers::write(&mut Page::new(&mut text, false), &profile).ok()?;
        to_stderr(&text);
        Some(())
    });
    reserve::prefer(before);
}

/// Only after a failure, so a healthy program's signals and exit are left alone.
fn arm() {
    #[cfg(unix)]
    {
        extern "C" fn on_abort(signal: libc::c_int) {
            say();
            // SAFETY: the default action is back, and takes the signal when this handler returns.
            unsafe { libc::raise(signal) };
        }
        super::signals::handle_if_default(libc::SIGABRT, on_abort, libc::SA_RESETHAND);
    }
    // A panic and an error from `main` both end in a status other than 0.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            safe fn on_exit(
                handler: extern "C" fn(libc::c_int, usize),
                argument: usize,
            ) -> libc::c_int;
        }
        extern "C" fn at_exit(status: libc::c_int, _: usize) {
            // `process::exit` runs this before the report, which may say it all.
            super::write_report_in_exit();
            if status != 0 {
                say();
            }
        }
        on_exit(at_exit, 0);
    }
}

fn describe(out: &mut impl Write, failure: &Failure) -> fmt::Result {
    let (requested, level) = (
        units::Size(failure.requested_bytes),
        units::Size(failure.level_bytes),
    );
    writeln!(
        out,
        "gpumemprof: out of memory: a request for {requested} failed with {level} in use in {}",
        failure.meter.spec.space
    )?;
    match &failure.scope {
        Some(scope) => open_scopes(out, scope, failure)?,
        None => writeln!(out, "  outside any scope")?,
    }
    if let Some(room) = failure.room {
        writeln!(out, "  {room}")?;
    }
    for holder in failure.holders.iter().flatten() {
        write!(out, "  {} held ", units::Size(holder.bytes))?;
        match holder.node.as_deref() {
            Some(node) => out
                .write_str("by ")
                .and_then(|()| path(out, node, holder.is_family))?,
            None => out.write_str("outside any scope")?,
        }
        writeln!(out)?;
    }
    Ok(())
}

fn open_scopes(out: &mut impl Write, scope: &Node, failure: &Failure) -> fmt::Result {
    for node in scope.lineage().take(24) {
        let details = failure
            .details
            .iter()
            .flatten()
            .filter(|(depth, _)| *depth == node.depth)
            .map(|(_, detail)| detail);
        let real_name = details.clone().find_map(|detail| {
            if let Detail::RealName(name) = detail {
                Some(name.as_str())
            } else {
                None
            }
        });
        write!(
            out,
            "  in {}",
            real_name.unwrap_or(&node.name).escape_debug()
        )?;
        for detail in details {
            match detail {
                Detail::Tag((key, Inline::Number(number))) => write!(out, ", {key} = {number}")?,
                Detail::Tag((key, Inline::Text(text))) => {
                    write!(out, ", {key} = {}", text.as_str().escape_debug())?
                }
                Detail::RealName(_) => {}
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

fn path(out: &mut impl Write, node: &Node, as_family: bool) -> fmt::Result {
    if let Some(parent) = node.parent.as_ref().filter(|parent| parent.depth > 0) {
        path(out, parent, as_family)?;
        out.write_str(" > ")?;
    }
    if as_family {
        family::pattern_chars(&node.name).try_for_each(|c| write!(out, "{}", c.escape_debug()))
    } else {
        write!(out, "{}", node.name.escape_debug())
    }
}

crate::base::register!(crate::source::ON_FAILURE, |_| prepare());

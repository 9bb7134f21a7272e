//! What every contestant is asked to do, and how it is asked.
//!
//! Work that needs no profiler's API is compiled here, once, so all run the same machine code.

pub mod cases;
mod common;
mod serve;

pub use common::{COMMON, poll};
pub use serve::{Work, serve};

use cases::Figures;

/// A heap profiler, behind its documented API. The defaults are for one that has no scopes.
pub trait Contestant {
    /// What it can be timed on beside [`COMMON`].
    const WORK: &[Work<'static>] = &[];
    /// Whether a scope tells its own thread from the others.
    const PER_THREAD: bool = false;

    /// Runs `body` in a scope.
    fn scope(_name: &'static str, body: &mut dyn FnMut()) -> Figures {
        body();
        Figures::default()
    }

    /// The figures that it gives only afterwards, for each scope's name.
    fn afterwards() -> Vec<(String, Figures)> {
        Vec::new()
    }

    /// Passes [`cases::hold`] of 8 and of 64 MB to [`cases::interleave`], as "small" and "large".
    fn tasks() {}

    /// Makes `count` scopes named `batch_{i}`.
    fn batches(_count: u32) {}
}

/// Runs the case that the argument names, or without one serves the driver.
pub fn run<C: Contestant>() {
    match std::env::args().nth(1) {
        Some(case) => cases::run::<C>(&case),
        None => serve(&[COMMON, C::WORK].concat(), |name, body| {
            C::scope(name, body);
        }),
    }
}

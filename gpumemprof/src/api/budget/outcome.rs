//! What a test may return.

use std::fmt::Debug;
use std::process::{ExitCode, Termination};

/// A test's result, which the runner must be able to make when the body ran in another process.
#[diagnostic::on_unimplemented(
    message = "a memory test cannot return `{Self}`",
    note = "return `()`, `Result<(), E>` or `ExitCode`"
)]
pub trait Outcome: Termination {
    fn success() -> Self;
    fn is_success(&self) -> bool;
}

impl Outcome for () {
    fn success() {}

    fn is_success(&self) -> bool {
        true
    }
}

impl Outcome for ExitCode {
    fn success() -> Self {
        Self::SUCCESS
    }

    fn is_success(&self) -> bool {
        *self == Self::SUCCESS
    }
}

impl<T: Outcome, E: Debug> Outcome for Result<T, E> {
    fn success() -> Self {
        Ok(T::success())
    }

    fn is_success(&self) -> bool {
        self.as_ref().is_ok_and(T::is_success)
    }
}

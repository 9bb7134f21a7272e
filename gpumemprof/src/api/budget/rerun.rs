//! Running one test alone in a subprocess, and hearing how it ended.

use std::fmt::Debug;
use std::io::Write;
use std::process::{Command, ExitCode, Stdio, Termination};

use serde::{Deserialize, Serialize};

/// Tells the subprocess which threads to count, and in which test.
const VARIABLE: &str = "GPUMEMPROF_RERUN";
/// Parts the harness's output from the test's.
const STARTED: &str = "\ngpumemprof: the test starts\n";
/// Comes before the [`Ending`], and so proves that the test ran.
const ENDED: &str = "\ngpumemprof: the test ended: ";

#[derive(Clone, Copy, Debug)]
pub(super) enum Threads {
    Own,
    All,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ending {
    pub body: Body,
    /// What is wrong with the test's memory.
    pub complaint: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    Passed,
    ReturnedError,
    Panicked(String),
}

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

fn request(test: &str, threads: Threads) -> String {
    format!("{threads:?} {test}")
}

/// The threads to count, if this process is the subprocess of `test`.
pub(super) fn requested(test: &str) -> Option<Threads> {
    let asked = std::env::var(VARIABLE).ok()?;
    let mut choices = [Threads::Own, Threads::All].into_iter();
    choices.find(|&threads| asked == request(test, threads))
}

/// Whether the harness gathers this test's output, which it does on the test's own heap.
pub(super) fn output_is_captured() -> bool {
    !std::env::args_os().any(|argument| argument == "--nocapture" || argument == "--no-capture")
        && std::env::var_os("RUST_TEST_NOCAPTURE").is_none_or(|value| value == "0")
}

pub(super) fn announce_start() {
    print!("{STARTED}");
}

/// Ends the subprocess.
pub(super) fn finish(ending: &Ending) -> ! {
    let ending = serde_json::to_string(ending).unwrap_or_default();
    println!("{ENDED}{ending}");
    let _ = std::io::stdout().flush();
    std::process::exit(0)
}

/// Runs the test, passes its output on, and gives its ending or why there is none.
pub(super) fn alone(test: &str, threads: Threads, should_panic: bool) -> Result<Ending, String> {
    let failed = |what: String| format!("memory budget cannot be checked: the subprocess {what}");
    let not_started = |error| failed(format!("did not start: {error}"));
    let mut command = Command::new(std::env::current_exe().map_err(not_started)?);
    command
        .args([test, "--exact", "--include-ignored"])
        .args(["--nocapture", "--test-threads=1"])
        .env(VARIABLE, request(test, threads))
        .stdin(Stdio::null());
    if should_panic {
        // Printing a backtrace loads megabytes of symbols, and keeps them.
        command.env("RUST_BACKTRACE", "0");
    }
    let output = command.output().map_err(not_started)?;
    let (status, stdout) = (output.status, String::from_utf8_lossy(&output.stdout));
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let Some((_, stdout)) = stdout.split_once(STARTED) else {
        print!("{stdout}");
        return Err(failed(format!("ran no test named `{test}` ({status})")));
    };
    let (printed, ending) = stdout.rsplit_once(ENDED).unwrap_or((stdout, ""));
    print!("{printed}");
    let ending = serde_json::from_str(ending.lines().next().unwrap_or_default());
    let ending = ending.ok().filter(|_| status.success());
    ending.ok_or_else(|| failed(format!("ended early ({status})")))
}

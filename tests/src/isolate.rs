//! Runs part of a test in a process of its own.
//!
//! The child runs the same `#[test]` again from its top, passes over the earlier uses of this
//! module, runs the chosen closure and exits. So code outside the closures runs in every child
//! too: it must take the same path each time, and a value that differs between runs (a temporary
//! directory, say) reaches the closure only through [`Child::env`]. Keep it behind [`is_child`] if
//! it checks what an earlier child left behind.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Names the file that holds the results of the uses before the one that the child is to run.
const HISTORY_VARIABLE: &str = "GPUMEMPROF_TEST_HISTORY";
/// Proves that the closure was reached, and parts its output from the test runner's.
const START_MARKER: &str = "\n--- isolated closure ---\n";
const HANG_TIMEOUT: Duration = Duration::from_secs(300);

/// The raw status, stdout and stderr of a use.
type Record = (i32, String, String);

thread_local! {
    /// The uses that this test has made so far.
    static HISTORY: RefCell<Vec<Record>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body` alone in a child process, and fails with the child's output if it fails.
#[track_caller]
pub fn isolated(body: impl FnOnce()) {
    Child::new().run(body);
}

/// Whether this process is a child that repeats the test on its way to a closure.
pub fn is_child() -> bool {
    std::env::var_os(HISTORY_VARIABLE).is_some()
}

/// How a child ended, and what it printed from the start of its closure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// Success if the closure returned, code 101 if it panicked.
    pub status: ExitStatus,
    /// Invalid UTF-8 is replaced.
    pub stdout: String,
    /// Invalid UTF-8 is replaced.
    pub stderr: String,
}

/// The settings of a child process.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Child {
    variables: Vec<(OsString, Option<OsString>)>,
    timeout: Option<Duration>,
}

impl Child {
    /// A child that inherits the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a variable in the child.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .push((name.as_ref().into(), Some(value.as_ref().into())));
        self
    }

    /// Removes a variable from the child.
    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), None));
        self
    }

    /// Sets the time after which the child counts as hung. The default is five minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Runs `body` in the child, and fails with the child's output if it fails.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        let Output {
            status,
            stdout,
            stderr,
        } = self.output(body);
        assert!(
            status.success(),
            "{}",
            self.failure(&format!("ended with {status}"), &stdout, &stderr)
        );
        if !is_child() {
            print!("{stdout}");
            eprint!("{stderr}");
        }
    }

    /// Runs `body` in the child and returns how that ended. Fails only if the child hangs or never
    /// reaches `body`.
    #[track_caller]
    pub fn output(&self, body: impl FnOnce()) -> Output {
        let record = match std::env::var_os(HISTORY_VARIABLE) {
            Some(history) => replay_or_run(history.as_ref(), body),
            None => self.spawn(),
        };
        HISTORY.with_borrow_mut(|history| history.push(record.clone()));
        let (status, stdout, stderr) = record;
        Output {
            status: raw_status::decode(status),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    fn spawn(&self) -> Record {
        let thread = std::thread::current();
        let test = thread.name().expect("isolate from the thread of a #[test]");
        let scratch = tempfile::tempdir().expect("a temporary directory");
        let [history, stdout, stderr] =
            ["history", "stdout", "stderr"].map(|name| scratch.path().join(name));
        let records = HISTORY
            .with_borrow(serde_json::to_vec)
            .expect("records are plain data");
        fs::write(&history, records).expect("the history is written");

        let mut command = Command::new(std::env::current_exe().expect("the test's executable"));
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // Files rather than pipes, which a grandchild could hold open for ever.
        let mut child = command
            .args([
                test,
                "--exact",
                "--nocapture",
                "--include-ignored",
                "--test-threads=1",
            ])
            .env(HISTORY_VARIABLE, &history)
            .stdin(Stdio::null())
            .stdout(File::create(&stdout).expect("a file for stdout"))
            .stderr(File::create(&stderr).expect("a file for stderr"))
            .spawn()
            .expect("the child starts");
        let status = wait(&mut child, self.timeout.unwrap_or(HANG_TIMEOUT));

        let [stdout, stderr] = [stdout, stderr]
            .map(|path| String::from_utf8_lossy(&fs::read(path).expect("the output")).into_owned());
        let problem = match (
            status,
            stdout.split_once(START_MARKER),
            stderr.split_once(START_MARKER),
        ) {
            (Some(status), Some((_, stdout)), Some((_, stderr))) => {
                return (raw_status::encode(status), stdout.into(), stderr.into());
            }
            (Some(status), ..) => format!("never reached the closure in test `{test}` ({status})"),
            (None, ..) => "hung and was killed".into(),
        };
        panic!("{}", self.failure(&problem, &stdout, &stderr));
    }

    fn failure(&self, problem: &str, stdout: &str, stderr: &str) -> String {
        let set = self.variables.iter().filter_map(|(name, value)| {
            Some(format!(
                "{}={}\n",
                name.display(),
                value.as_ref()?.display()
            ))
        });
        let variables: String = set.collect();
        format!(
            "the child {problem}\n--- variables\n{variables}--- stdout\n{stdout}\n--- stderr\n{stderr}"
        )
    }
}

/// In a child: repeats the result of an earlier use, or runs the chosen one and exits.
fn replay_or_run(history: &Path, body: impl FnOnce()) -> Record {
    static RUNNING: AtomicBool = AtomicBool::new(false);
    assert!(
        !RUNNING.load(Ordering::Relaxed),
        "isolated closures cannot be nested"
    );
    let history = fs::read(history).expect("the parent's history");
    let earlier: Vec<Record> = serde_json::from_slice(&history).expect("a valid history");
    if let Some(record) = earlier.into_iter().nth(HISTORY.with_borrow(Vec::len)) {
        return record;
    }
    RUNNING.store(true, Ordering::Relaxed);
    print!("{START_MARKER}");
    eprint!("{START_MARKER}");
    wait_for_the_harness();
    let outcome = catch_unwind(AssertUnwindSafe(body));
    // The closure may have closed stdout on purpose.
    let _ = std::io::stdout().flush();
    std::process::exit(if outcome.is_ok() { 0 } else { 101 })
}

/// The harness's main thread allocates a little after starting a test, which would show in figures
/// for the whole process. It has done so once it sleeps.
fn wait_for_the_harness() {
    let state = format!("/proc/self/task/{}/stat", std::process::id());
    let is_running = || {
        fs::read_to_string(&state).is_ok_and(|stat| {
            stat.rsplit(") ")
                .next()
                .is_some_and(|rest| !rest.starts_with('S'))
        })
    };
    let (start, mut asleep) = (Instant::now(), 0);
    // Twice, since it may also sleep for a moment on a lock.
    while asleep < 2
        && std::thread::current().name() != Some("main")
        && start.elapsed() < Duration::from_secs(2)
    {
        asleep = if is_running() { 0 } else { asleep + 1 };
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Kills the child and returns `None` if it outlasts `timeout`.
fn wait(child: &mut std::process::Child, timeout: Duration) -> Option<ExitStatus> {
    let start = Instant::now();
    while start.elapsed() < timeout {
        if let Some(status) = child.try_wait().expect("the child's status") {
            return Some(status);
        }
        std::thread::sleep(Duration::from_millis(3));
    }
    child
        .kill()
        .and_then(|()| child.wait())
        .expect("the child is killed");
    None
}

#[cfg(unix)]
mod raw_status {
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    pub fn encode(status: ExitStatus) -> i32 {
        status.into_raw()
    }

    pub fn decode(raw: i32) -> ExitStatus {
        ExitStatus::from_raw(raw)
    }
}

#[cfg(windows)]
mod raw_status {
    use std::os::windows::process::ExitStatusExt;
    use std::process::ExitStatus;

    pub fn encode(status: ExitStatus) -> i32 {
        status.code().expect("Windows always gives a code")
    }

    pub fn decode(raw: i32) -> ExitStatus {
        ExitStatus::from_raw(raw as u32)
    }
}

//! Memory that is in a child process, or that `malloc` keeps, in the report at the end.
#![cfg(target_os = "linux")]

use std::process::{Command, Stdio};

use gpumemprof::{Space, Summary};
use gpumemprof_tests::{MB, figures, rss_terms};

struct Run {
    pid: u32,
    stderr: String,
    folder: tempfile::TempDir,
}

impl Run {
    /// Returns once every process that has the program's stdout has ended.
    fn of(mode: &str, outputs: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_elsewhere"));
        command
            .arg(mode)
            .env("GPUMEMPROF", outputs)
            .current_dir(&folder);
        let child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (pid, output) = (child.id(), child.wait_with_output().unwrap());
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{stderr}");
        Self {
            pid,
            stderr,
            folder,
        }
    }

    fn own(&self, file: &str) -> Summary {
        let summary = Summary::load(self.folder.path().join(file)).unwrap();
        assert_eq!(summary.process().unwrap().pid, self.pid);
        summary
    }

    /// Those in the files that are named `run.PID.ENDING`.
    fn children(&self, ending: &str) -> Vec<Summary> {
        let read = |file: std::io::Result<std::fs::DirEntry>| {
            let file = file.unwrap();
            let name = file.file_name().into_string().unwrap();
            let pid = name
                .strip_prefix("run.")?
                .strip_suffix(ending)?
                .parse::<u32>()
                .ok()?;
            let summary = Summary::load(file.path()).unwrap();
            assert_eq!(summary.process().unwrap().pid, pid);
            Some(summary)
        };
        self.folder
            .path()
            .read_dir()
            .unwrap()
            .filter_map(read)
            .collect()
    }
}

fn requested_mb(summary: &Summary) -> i64 {
    figures(summary, &["request"], Space::HEAP).net_bytes >> 20
}

#[test]
fn each_worker_has_a_file_of_its_own() {
    let run = Run::of("spawn", "run.json");
    let workers: Vec<_> = run.children(".json").iter().map(requested_mb).collect();
    assert_eq!(workers, [100, 100]);
    let limits = run.own("run.json").limits().concat();
    assert!(limits.contains("run.PID.json"), "{limits}");
}

#[test]
fn a_daemon_has_files_of_its_own_however_it_ends() {
    for mode in ["daemon", "daemon that is ended"] {
        let run = Run::of(mode, "run.json,run.gmp");
        for ending in [".json", ".gmp"] {
            let daemons: Vec<_> = run.children(ending).iter().map(requested_mb).collect();
            assert_eq!(daemons, [100], "{mode}, {ending}");
            assert!(run.own(&format!("run{ending}")).scopes().is_empty());
        }
    }
    let daemon = &Run::of("daemon without scopes", "run.json").children(".json")[0];
    assert_eq!(daemon.peak_bytes(Space::HEAP).unwrap() / MB, 100);
    assert!(daemon.limits().concat().contains("was forked"));
}

#[test]
fn a_child_that_does_nothing_writes_nothing() {
    let run = Run::of("helper", "run.json,text");
    assert_eq!(run.children(".json").len(), 0);
    assert_eq!(run.stderr.matches("How it was measured").count(), 1);
}

#[test]
fn a_daemons_text_goes_to_stderr_and_never_into_a_file_that_has_its_number() {
    assert!(Run::of("daemon", "text").stderr.contains("+100.00 MB"));
    let run = Run::of("daemon with a file", "text");
    assert_eq!(
        std::fs::read(run.folder.path().join("own.txt")).unwrap(),
        b""
    );
}

#[cfg(target_env = "gnu")]
#[test]
fn slack_comes_first_and_is_laid_at_no_scope_and_no_library() {
    let summary = Run::of("slack", "run.json").own("run.json");
    let [slack] = summary.findings() else {
        panic!("{summary}")
    };
    assert_eq!((&*slack.kind, &*slack.space), ("slack", "rss"));
    assert!((140..=230).contains(&(slack.bytes / MB)), "{summary}");
    assert!(!summary.to_string().contains("process rose"), "{summary}");
}

#[cfg(target_env = "gnu")]
#[test]
fn rss_is_explained_by_what_raised_it_although_it_stays_up_after_the_frees() {
    let summary = Run::of("freed", "run.json").own("run.json");
    let terms = rss_terms(&summary);
    assert!(terms.bytes("live").unwrap() > 170 << 20, "{summary}");
    assert_eq!(terms.moment, "at its peak");
    let kinds: Vec<_> = summary.findings().iter().map(|it| &*it.kind).collect();
    assert_eq!(kinds, ["slack"], "{summary}");
}

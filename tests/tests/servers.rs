//! Programs that are stopped from outside: signals, intervals and the crash-safe capture.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use gpumemprof::{Holder, Space, Summary};
use gpumemprof_tests::{KB, MB, figures};

const SERVER: &str = env!("CARGO_BIN_EXE_server");

struct Server {
    child: Child,
    folder: tempfile::TempDir,
}

impl Server {
    fn start(mode: &str, variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(SERVER);
        command
            .arg(mode)
            .env_remove("GPUMEMPROF")
            .envs(variables.iter().copied())
            .current_dir(&folder);
        let stderr = std::fs::File::create(folder.path().join("stderr")).unwrap();
        // SAFETY: `signal` is async-signal-safe. A shell's background job inherits an ignored SIGINT.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        Self { child, folder }
    }

    fn send(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(self.child.id().cast_signed(), signal) };
    }

    fn end(&mut self, signal: i32) -> ExitStatus {
        self.send(signal);
        eventually(|| self.child.try_wait().unwrap())
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn stderr(&self) -> String {
        std::fs::read_to_string(self.path("stderr")).unwrap()
    }

    fn load(&self, file: &str) -> Summary {
        Summary::load(self.path(file)).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "it never happened"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn ticks(summary: &Summary) -> u64 {
    summary
        .scope(&["idle", "tick"])
        .map_or(0, |tick| tick.calls)
}

fn held(holders: &[Holder], space: &str, path: &[&str]) -> Option<u64> {
    holders
        .iter()
        .find(|holder| holder.space == space && holder.path.as_ref().is_some_and(|own| own == path))
        .map(|holder| holder.bytes)
}

#[test]
fn ctrl_c_and_sigterm_give_a_report_and_still_end_the_program() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut server = Server::start("idle", &[("GPUMEMPROF", "text,run.json")]);
        assert_eq!(server.end(signal).signal(), Some(signal));
        assert!(
            server.stderr().contains("idle (open)"),
            "{}",
            server.stderr()
        );
        assert_eq!(
            held(server.load("run.json").alive(), "heap", &["load"]),
            Some(40 * MB)
        );
    }
    let mut declined = Server::start("idle", &[("GPUMEMPROF_SIGNAL", "none")]);
    assert_eq!(
        (declined.end(libc::SIGTERM).signal(), declined.stderr()),
        (Some(libc::SIGTERM), String::new())
    );
}

#[test]
fn the_programs_own_graceful_shutdown_runs_to_its_end() {
    let mut server = Server::start("graceful", &[("GPUMEMPROF", "text,run.json")]);
    assert_eq!(server.end(libc::SIGTERM).code(), Some(0));
    assert_eq!(server.load("run.json").scope(&["drain"]).unwrap().calls, 1);
    assert_eq!(server.stderr().matches("How it was measured").count(), 1);
}

#[test]
fn a_chosen_signal_gives_a_report_each_time_and_the_program_goes_on() {
    let mut server = Server::start("idle", &[("GPUMEMPROF_SIGNAL", "SIGUSR1")]);
    for reports in 1..=2 {
        server.send(libc::SIGUSR1);
        eventually(|| {
            (server.stderr().matches("How it was measured").count() == reports).then_some(())
        });
    }
    assert_eq!(server.child.try_wait().unwrap(), None);
}

#[test]
fn a_signal_shows_what_was_made_since_the_previous_one() {
    let variables = [
        ("GPUMEMPROF_SIGNAL", "USR1"),
        ("GPUMEMPROF", "run.json,text"),
    ];
    let mut server = Server::start("asked", &variables);
    let mut since_signal = |bytes: u64| {
        writeln!(server.child.stdin.as_mut().unwrap(), "{bytes}").unwrap();
        let mut answers = BufReader::new(server.child.stdout.as_mut().unwrap());
        answers.read_line(&mut String::new()).unwrap();
        let reports = || server.stderr().matches("How it was measured").count();
        let (before, _) = (reports(), std::fs::remove_file(server.path("run.json")));
        server.send(libc::SIGUSR1);
        let text = eventually(|| std::fs::read(server.path("run.json")).ok());
        eventually(|| (reports() > before).then_some(()));
        let json: serde_json::Value = serde_json::from_slice(&text).unwrap();
        let sites = json["since_signal"].as_array()?.iter();
        let own = sites.filter(|site| site["path"][0] == "request");
        own.map(|site| site["alive_bytes"].as_u64())
            .sum::<Option<u64>>()
    };
    assert_eq!(
        [MB, 2 * MB, 4 * MB].map(&mut since_signal),
        [None, Some(2 * MB), Some(4 * MB)]
    );
    let text = server.stderr();
    assert_eq!(
        text.matches("Made since the previous signal").count(),
        2,
        "{text}"
    );
}

#[test]
fn files_and_captures_are_whole_whenever_they_are_read() {
    let server = Server::start(
        "idle",
        &[
            ("GPUMEMPROF", "run.json,run.gmp"),
            ("GPUMEMPROF_INTERVAL", "10ms"),
        ],
    );
    eventually(|| server.path("run.json").exists().then_some(()));
    for file in ["run.json", "run.gmp"] {
        let first = ticks(&server.load(file));
        eventually(|| (ticks(&server.load(file)) > first + 50).then_some(()));
    }
    assert_eq!(server.stderr(), "");
}

#[test]
fn bad_settings_are_said_at_the_start() {
    for (name, value) in [
        ("GPUMEMPROF_INTERVAL", "often"),
        ("GPUMEMPROF_INTERVAL", "-5s"),
        ("GPUMEMPROF_SIGNAL", "KILL"),
    ] {
        let stderr = Server::start("idle", &[(name, value)]).stderr();
        assert!(
            stderr.starts_with(&format!("gpumemprof: {name} is `{value}`; expected"))
                && stderr.lines().count() == 1,
            "{stderr}"
        );
    }
}

#[test]
fn each_rank_of_a_job_has_its_own_file() {
    let server = Server::start(
        "idle",
        &[
            ("GPUMEMPROF", "run.gmp"),
            ("RANK", "2"),
            ("WORLD_SIZE", "4"),
        ],
    );
    assert_eq!(
        server.load("run.rank2.gmp").process().unwrap().rank,
        Some(2)
    );
}

fn assert_tells_the_last_moment(summary: &Summary) {
    let open: Vec<String> = summary.process().unwrap().open_scopes[0]
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(
        open,
        ["batch_300, seq_len = 4096", "attention, dtype = f16"]
    );
    assert_eq!(
        summary.scope(&["batch_#", "attention"]).unwrap().open_calls,
        1
    );
    for holders in [summary.alive(), summary.at_peak()] {
        assert_eq!(
            held(holders, "heap", &["batch_#", "attention"]),
            Some(500 * MB)
        );
        assert_eq!(held(holders, "heap", &["batch_#"]), Some(300 * 64 * KB));
        assert_eq!(held(holders, "heap", &["load"]), Some(40 * MB));
        assert_eq!(held(holders, "arena", &["batch_#", "attention"]), Some(777));
    }
    assert!(
        summary
            .space(Space::HEAP)
            .unwrap()
            .live_bytes
            .unwrap()
            .abs_diff(540 * MB + 300 * 64 * KB)
            < 64 * KB
    );
    assert_eq!(summary.peak_memory_mb().unwrap() as u64, 558);
    assert!(
        summary
            .to_string()
            .contains("  in batch_300, seq_len = 4096 > attention, dtype = f16"),
        "{summary}"
    );
}

#[test]
fn a_capture_has_the_very_last_moment_before_sigkill() {
    let mut server = Server::start("killed", &[("GPUMEMPROF", "run.gmp")]);
    assert_eq!(server.child.wait().unwrap().signal(), Some(libc::SIGKILL));
    assert_tells_the_last_moment(&server.load("run.gmp"));
}

#[test]
fn in_a_killed_runs_table_no_child_exceeds_its_parent() {
    let mut server = Server::start("task", &[("GPUMEMPROF", "run.gmp")]);
    eventually(|| server.load("run.gmp").scope(&["request", "prefill"]));
    server.end(libc::SIGKILL);
    let report = server.load("run.gmp").to_string();
    let sizes = |name: &str| {
        let row = report.lines().find(|line| line.starts_with(name)).unwrap();
        row.matches("30.00 MB").count()
    };
    // Peak and holds; the child also has its churn, which the parent's task has not reported.
    assert_eq!((sizes("request"), sizes("└─ prefill")), (2, 3), "{report}");
    assert!(report.contains("≥30.00 MB"), "{report}");
}

const BOARD_BYTES: usize = 1_577_216;

/// Of the `killed` server, with two summaries in it.
fn sample_capture() -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/capture-v1.gmp")).unwrap()
}

fn load_bytes(folder: &Path, bytes: &[u8]) -> gpumemprof::Result<Summary> {
    std::fs::write(folder.join("file"), bytes).unwrap();
    Summary::load(folder.join("file"))
}

#[test]
fn version_1_still_opens() {
    assert_tells_the_last_moment(
        &load_bytes(tempfile::tempdir().unwrap().path(), &sample_capture()).unwrap(),
    );
}

#[test]
fn a_capture_killed_at_a_hundred_random_moments_opens_every_time() {
    let mut random = fastrand::Rng::with_seed(6);
    for moment in 0..100 {
        // Rewriting at the shortest interval makes it likely that a kill lands in a write.
        let mut server = Server::start(
            "busy",
            &[
                ("GPUMEMPROF", "run.gmp,run.txt"),
                ("GPUMEMPROF_INTERVAL", "1ms"),
            ],
        );
        std::thread::sleep(Duration::from_micros(random.u64(..150_000)));
        server.end(libc::SIGKILL);
        let summary = server.load("run.gmp");
        assert_eq!(
            held(summary.alive(), "heap", &["load"]),
            Some(40 * MB),
            "moment {moment}"
        );
        let open = &summary.process().unwrap().open_scopes;
        assert!(
            open.len() <= 2
                && open
                    .iter()
                    .all(|scopes| scopes[0].name.starts_with("request_")),
            "{open:?}"
        );
        assert!(
            (40 * MB..43 * MB).contains(&summary.space(Space::HEAP).unwrap().live_bytes.unwrap()),
            "{summary}"
        );
    }
}

#[test]
fn a_finished_capture_is_the_summary_at_exit() {
    let mut server = Server::start("graceful", &[("GPUMEMPROF", "run.gmp,run.json")]);
    server.end(libc::SIGTERM);
    assert_eq!(server.load("run.gmp"), server.load("run.json"));
    assert_eq!(
        figures(&server.load("run.gmp"), &["load"], Space::HEAP).peak_bytes,
        40 * MB
    );
}

#[test]
fn a_forked_child_leaves_its_parents_files_alone() {
    let mut server = Server::start("forked", &[("GPUMEMPROF", "run.gmp,run.json")]);
    assert_eq!(
        server.child.wait().unwrap().signal(),
        Some(libc::SIGKILL),
        "{}",
        server.stderr()
    );
    let summary = server.load("run.gmp");
    assert!(
        summary.scope(&["child"]).is_none() && summary.peak_bytes(Space::HEAP) < Some(41 * MB),
        "{summary}"
    );
    assert!(!server.path("run.json").exists());
}

#[test]
fn a_second_process_does_not_take_a_running_ones_capture() {
    let first = Server::start("idle", &[("GPUMEMPROF", "run.gmp")]);
    let second = Server::start(
        "idle",
        &[("GPUMEMPROF", first.path("run.gmp").to_str().unwrap())],
    );
    for (file, server) in [
        ("run.gmp".into(), &first),
        (format!("run.{}.gmp", second.child.id()), &second),
    ] {
        assert_eq!(first.load(&file).process().unwrap().pid, server.child.id());
    }
}

#[test]
fn no_room_for_a_capture_is_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "ulimit -f 100; GPUMEMPROF=run.gmp exec {}",
        env!("CARGO_BIN_EXE_ending")
    );
    let output = Command::new("sh")
        .args(["-c", &script])
        .current_dir(&folder)
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.success()
            && stderr.starts_with("gpumemprof: cannot write")
            && stderr.contains("+4.00 MB"),
        "{stderr}"
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_bad_capture_is_told_apart() {
    let (folder, good) = (tempfile::tempdir().unwrap(), sample_capture());
    let changed = |at: usize| [&good[..at], &[good[at] ^ 2], &good[at + 1..]].concat();
    for (bytes, cause) in [
        (&[][..], "empty"),
        (&good[..5], "cut off"),
        (&good[..100_000], "cut off"),
        (&good[..BOARD_BYTES + 100], "cut off"),
        (&changed(8), "version 3, newer"),
        (
            &[&good[..BOARD_BYTES], &vec![b' '; good.len()]].concat(),
            "checksum",
        ),
        (b"\x89PNG\r\n\x1a\n", "not a gpumemprof summary or capture"),
    ] {
        let error = load_bytes(folder.path(), bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let older = load_bytes(folder.path(), &good[..good.len() - 1]).unwrap();
    assert!(older.limits()[0].contains("cut off"), "{older}");
    assert!(
        Summary::load("/dev/zero")
            .unwrap_err()
            .to_string()
            .contains("over 256 MB")
    );
}

#[test]
fn a_mutated_capture_never_panics() {
    let (folder, good) = (tempfile::tempdir().unwrap(), sample_capture());
    let used: Vec<usize> = (0..good.len() / 8)
        .filter(|word| good[8 * word..][..8] != [0; 8])
        .collect();
    let mut opened = 0;
    for seed in 0..300 {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), good.clone());
        for _ in 0..random.usize(1..6) {
            // Mostly the header, meters and threads, whose few words decide the most.
            let among = if random.bool() { 40 } else { used.len() };
            let value = [
                0,
                1,
                2,
                u64::MAX,
                1 << 63,
                random.u64(..2000),
                random.u64(..2000) << 32 | 5,
                random.u64(..),
            ][random.usize(..8)];
            bytes[8 * used[random.usize(..among)]..][..8].copy_from_slice(&value.to_le_bytes());
        }
        if let Ok(summary) = load_bytes(folder.path(), &bytes) {
            opened += usize::from(summary.to_string().contains("How it was measured"));
        }
    }
    assert!(opened > 50, "{opened}");
}

#[test]
fn json_from_a_windows_shell_reads_the_same() {
    let (folder, text) = (
        tempfile::tempdir().unwrap(),
        include_str!("../fixtures/summary-v1.json").replace('\n', "\r\n"),
    );
    for mark in ["", "\u{feff}"] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = format!("{mark}{text}")
                .encode_utf16()
                .flat_map(order)
                .collect();
            assert_eq!(
                load_bytes(folder.path(), &bytes).unwrap(),
                Summary::from_json(&text).unwrap()
            );
        }
    }
}

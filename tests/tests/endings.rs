//! What `#[gpumemprof::main]` writes, however the program ends.

use std::path::Path;
use std::process::Command;

use gpumemprof::{Space, Summary};
use gpumemprof_tests::{MB, figures};

const PROGRAM: &str = env!("CARGO_BIN_EXE_ending");

struct Run {
    code: Option<i32>,
    stderr: String,
    folder: tempfile::TempDir,
}

impl Run {
    fn of(ending: &str, variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(PROGRAM);
        command
            .arg(ending)
            .env_remove("GPUMEMPROF")
            .envs(variables.iter().copied())
            .current_dir(&folder);
        let output = command.output().unwrap();
        Self {
            code: output.status.code(),
            stderr: String::from_utf8(output.stderr).unwrap(),
            folder,
        }
    }

    fn reports(&self) -> usize {
        self.stderr.matches("How it was measured").count()
    }

    fn files(&self) -> Vec<String> {
        let mut files: Vec<_> = self
            .folder
            .path()
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().file_name().into_string().unwrap())
            .collect();
        files.sort();
        files
    }

    fn read(&self, file: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap()
    }

    fn summary(&self) -> Summary {
        Summary::from_json(&self.read("run.json")).unwrap()
    }
}

#[test]
fn one_report_appears_however_main_ends_and_the_status_is_kept() {
    for (ending, code) in [
        ("return", 0),
        ("error", 1),
        ("panic", 101),
        ("exit", 7),
        ("fork", 0),
    ] {
        let run = Run::of(ending, &[]);
        assert_eq!(
            (run.code, run.reports()),
            (Some(code), 1),
            "{ending}: {}",
            run.stderr
        );
        assert!(
            run.stderr.contains("+4.00 MB") && !run.stderr.contains('\x1b'),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn a_scope_that_exit_leaves_open_is_shown_so() {
    let finish = Run::of("exit", &[("GPUMEMPROF", "run.json")])
        .summary()
        .scope(&["finish"])
        .unwrap();
    assert_eq!((finish.calls, finish.open_calls), (0, 1));
    assert_eq!(finish.open_memory(Space::HEAP).unwrap().peak_bytes, 2 * MB);
}

#[test]
fn files_go_where_they_were_named_at_the_start() {
    let run = Run::of(
        "move",
        &[
            ("GPUMEMPROF", "run.json, rank{rank}.TXT,z{pid}.json"),
            ("SLURM_PROCID", "3"),
        ],
    );
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""));
    let files = run.files();
    assert_eq!(files[..2], ["rank3.TXT", "run.json"]);
    assert!(
        files.len() == 3
            && files[2]
                .trim_start_matches('z')
                .trim_end_matches(".json")
                .parse::<u32>()
                .is_ok()
    );
    assert_eq!(run.read("rank3.TXT"), run.summary().to_string());
}

#[test]
fn off_writes_nothing() {
    let run = Run::of("return", &[("GPUMEMPROF", "off")]);
    assert_eq!(
        (run.code, run.stderr.as_str(), run.files().len()),
        (Some(0), "", 0)
    );
}

#[test]
fn a_bad_setting_costs_one_line_and_never_the_run() {
    for (value, complaint, files) in [
        ("yes", "GPUMEMPROF has `yes`; expected", 0),
        ("run.xml,run.json", "GPUMEMPROF has `run.xml`; expected", 1),
        ("missing/run.json", "run.json: ", 0),
    ] {
        let run = Run::of("return", &[("GPUMEMPROF", value)]);
        let (before, _) = run.stderr.split_once("\n\n").unwrap();
        assert!(
            before.starts_with("gpumemprof: ")
                && before.contains(complaint)
                && !before.contains('\n'),
            "{before}"
        );
        assert_eq!(
            (run.code, run.reports(), run.files().len()),
            (Some(0), 1, files)
        );
    }
}

#[test]
fn a_leak_is_found_although_main_frees_it_at_the_end() {
    let summary = Run::of("leak", &[("GPUMEMPROF", "run.json")]).summary();
    let finding = &summary.findings()[0];
    assert_eq!(
        (&*finding.kind, finding.path.as_ref().unwrap().join("/")),
        ("growth", "step".into())
    );
    assert_eq!(
        Run::of("return", &[("GPUMEMPROF", "run.json")])
            .summary()
            .findings(),
        []
    );
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    fn shell(script: &str) -> std::process::Output {
        let folder = tempfile::tempdir().unwrap();
        Command::new("sh")
            .args(["-c", script, PROGRAM])
            .env_remove("GPUMEMPROF")
            .current_dir(&folder)
            .output()
            .unwrap()
    }

    #[test]
    fn a_closed_full_or_broken_stderr_does_not_fail_the_program() {
        for script in ["$0 2>&-", "$0 2>/dev/full"] {
            let output = shell(script);
            assert_eq!(
                (output.status.code(), &output.stdout[..]),
                (Some(0), &b"done\n"[..]),
                "{script}"
            );
        }
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(
            Command::new(PROGRAM)
                .stderr(writer)
                .output()
                .unwrap()
                .status
                .success()
        );
    }

    #[test]
    fn a_full_file_falls_back_to_the_text_report() {
        let output = shell("ln -s /dev/full run.json && GPUMEMPROF=run.json $0");
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success()
                && stderr.contains("No space left")
                && stderr.contains("+4.00 MB"),
            "{stderr}"
        );
    }

    #[test]
    fn a_failed_allocation_is_printed_once_if_the_program_dies_and_else_only_recorded() {
        for (ending, code) in [
            ("abort", None),
            ("refused, then error", Some(1)),
            ("refused, then panic", Some(101)),
        ] {
            for output in ["run.json", "text"] {
                let run = Run::of(ending, &[("GPUMEMPROF", output)]);
                assert_eq!(
                    (
                        run.code,
                        run.stderr
                            .matches("out of memory: a request for 1.00 PB")
                            .count()
                    ),
                    (code, 1),
                    "{}",
                    run.stderr
                );
                assert!(
                    run.stderr.contains("request, tokens = 4096"),
                    "{}",
                    run.stderr
                );
                assert!(
                    run.stderr
                        .lines()
                        .any(|line| line.contains("held by load") && line.contains("4.00 MB")),
                    "{}",
                    run.stderr
                );
            }
        }
        let survived = Run::of("refused", &[("GPUMEMPROF", "run.json")]);
        assert_eq!((survived.code, survived.stderr.as_str()), (Some(0), ""));
        assert_eq!(survived.summary().failures()[0].requested_bytes, 1 << 50);
    }

    #[test]
    fn the_report_needs_no_memory_when_there_is_really_none() {
        for kibibytes in [200_000, 333_333] {
            let stderr = String::from_utf8(
                shell(&format!(
                    "ulimit -v {kibibytes}; RUST_BACKTRACE=0 exec $0 exhaust"
                ))
                .stderr,
            )
            .unwrap();
            assert!(
                stderr.contains("memory allocation of 5000 bytes failed"),
                "{stderr}"
            );
            assert!(
                stderr.contains("  in hoard\n") && stderr.contains("MB held by finish > hoard"),
                "{stderr}"
            );
        }
    }

    #[test]
    fn a_block_on_its_way_out_is_not_put_down_to_something_else() {
        for _ in 0..5 {
            let summary = Run::of("spikes", &[("GPUMEMPROF", "run.json")]).summary();
            let terms = gpumemprof_tests::rss_terms(&summary);
            assert!(
                terms.bytes("rest").unwrap() < terms.bytes("process").unwrap() / 5,
                "{summary}"
            );
        }
    }

    #[test]
    fn scopes_work_before_main() {
        let summary = Run::of(
            "return",
            &[("GPUMEMPROF", "run.json"), ("BEFORE_MAIN", "1")],
        )
        .summary();
        assert_eq!(
            figures(&summary, &["before_main"], Space::HEAP).peak_bytes,
            MB + 10
        );
    }

    #[test]
    fn a_terminal_gets_colour_unless_it_declines() {
        use std::io::Read;
        use std::os::fd::{FromRawFd, OwnedFd};
        use std::ptr::{null, null_mut};

        for (no_color, has_colour) in [("", true), ("1", false)] {
            let (mut screen, mut terminal) = (0, 0);
            // SAFETY: `openpty` gives two descriptors that nothing else owns.
            let (mut screen, terminal) = unsafe {
                assert_eq!(
                    libc::openpty(
                        &raw mut screen,
                        &raw mut terminal,
                        null_mut(),
                        null(),
                        null()
                    ),
                    0
                );
                (
                    std::fs::File::from_raw_fd(screen),
                    OwnedFd::from_raw_fd(terminal),
                )
            };
            Command::new(PROGRAM)
                .envs([
                    ("NO_COLOR", no_color),
                    ("TERM", "xterm"),
                    ("GPUMEMPROF", "text"),
                ])
                .stderr(terminal)
                .output()
                .unwrap();
            let mut shown = [0; 64];
            screen.read_exact(&mut shown).unwrap();
            assert_eq!(shown.contains(&0x1b), has_colour);
        }
    }
}

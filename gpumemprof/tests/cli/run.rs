use std::process::{Child, Command, Stdio};

use gpumemprof::{Precision, Space, Summary};

use crate::program::{playing, quoted, wait_until};
use crate::support::{COMMAND, Folder, MB, Ran};

fn start(command: &mut Command) -> Child {
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

/// The ids of the programs that are waiting for the test, once there are so many.
pub fn waiting(folder: &Folder, count: usize) -> Vec<u32> {
    let ids = || -> Vec<u32> {
        let names = std::fs::read_dir(folder.path(""))
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        names
            .filter_map(|name| name.to_str()?.strip_suffix(".ready")?.parse().ok())
            .collect()
    };
    wait_until("the program to start", || ids().len() == count);
    ids()
}

pub fn send(pid: u32, signal: i32) {
    // SAFETY: `kill` touches no memory, and the process is one that this test started.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

#[test]
fn the_status_and_the_output_are_the_programs() {
    let folder = Folder::new();
    let ran = folder.run(&["run", "--", "sh", "-c", "echo hello; exit 3"]);
    assert_eq!(
        ran.expect(3, &["sh exited with status 3", "How it was measured"])
            .out,
        "hello\n"
    );
    folder
        .run(&["run", "sh", "-c", "kill -SEGV $$"])
        .expect(139, &["ended by SIGSEGV"]);
    folder
        .run(&["run", "sh", "-c", "kill -KILL $$"])
        .expect(137, &["killed by SIGKILL", "out of memory"]);
    assert_eq!(
        folder.run(&["run", "--quiet", "true"]).expect(0, &[]).err,
        ""
    );
    folder
        .run(&["run", "./missing"])
        .expect(127, &["cannot run ./missing"]);
    folder
        .write("text", "")
        .run(&["run", "./text"])
        .expect(126, &["cannot run ./text"]);
    for (output, cause) in [("a.docx", "must end in"), ("no/a.json", "no such folder")] {
        assert_eq!(
            folder
                .run(&["run", "-o", output, "echo", "ran"])
                .expect(2, &[cause])
                .out,
            ""
        );
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let script = "trap '' HUP; exec \"$0\" run sh -c 'kill -HUP $$; echo alive'";
    finish(start(Command::new("sh").args(["-c", script, COMMAND]))).expect(0, &["alive"]);
}

#[test]
fn an_annotated_program_is_reported_through_a_wrapper() {
    let (script, folder) = (
        format!("cd /; {}; exit $?", quoted(&playing("exit"))),
        Folder::new(),
    );
    let own = format!("text,{}", folder.path("own.json").display());
    let ran = finish(start(
        folder
            .command(&["run", "-o", "run.json", "sh", "-c", &script])
            .env("GPUMEMPROF", own),
    ));
    assert_eq!(
        ran.expect(7, &["batch_# 10"])
            .err
            .matches("How it was measured")
            .count(),
        1
    );
    for file in ["run.json", "own.json"] {
        let forward = Summary::load(folder.path(file))
            .unwrap()
            .scope(&["batch_#", "forward"])
            .unwrap();
        assert_eq!(
            (
                forward.calls,
                forward.memory(Space::HEAP).unwrap().peak_bytes
            ),
            (10, 8 * MB)
        );
    }
}

#[test]
fn a_killed_program_is_reported() {
    let (script, folder) = (
        format!("{}; exit $?", quoted(&playing("wait"))),
        Folder::new(),
    );
    let child = start(&mut folder.command(&[
        "run", "--keep", "captures", "-o", "run.json", "sh", "-c", &script,
    ]));
    let pid = waiting(&folder, 1)[0];
    let capture = folder.path(&format!("captures/0-{pid}.gmp"));
    wait_until("the capture", || {
        Summary::load(&capture).is_ok_and(|summary| summary.scope(&["serve"]).is_some())
    });
    send(pid, libc::SIGKILL);
    finish(child).expect(137, &["killed by SIGKILL", "out of memory", "serve"]);
    let summary = Summary::load(folder.path("run.json")).unwrap();
    assert_eq!(summary.process().unwrap().open_scopes[0][0].name, "serve");

    folder
        .run(&["run", "--no-preload", "--keep", "captures", "true"])
        .expect(0, &["the program wrote no capture"]);
}

#[test]
fn sigterm_reaches_the_program_even_behind_a_script() {
    let program = quoted(&playing("wait"));
    for script in [format!("exec {program}"), format!("{program}; echo after")] {
        let folder = Folder::new();
        let child = start(&mut folder.command(&["run", "sh", "-c", &script]));
        let pid = waiting(&folder, 1)[0];
        send(child.id(), libc::SIGTERM);
        let ran = finish(child);
        ran.expect(143, &["ended by SIGTERM", "batch_# 10"]);
        assert!(!ran.out.contains("FAILED"), "{pid} was left to time out");
    }
}

#[test]
fn a_program_without_annotations_is_sampled_with_its_children() {
    let (program, folder) = (quoted(&playing("plain")), Folder::new());
    let peak = || {
        let summary = Summary::load(folder.path("run.json")).unwrap();
        assert_eq!(
            summary.space(Space::RSS).unwrap().precision,
            Precision::Sampled
        );
        assert_eq!(summary.peak_bytes(Space::HEAP), None);
        summary.peak_bytes(Space::RSS).unwrap() / MB
    };
    // Only the kernel's mark can see this one.
    folder
        .run(&[
            "run",
            "--no-preload",
            "--interval",
            "3600",
            "-o",
            "run.json",
            "sh",
            "-c",
            &program,
        ])
        .expect(0, &["peak at least"]);
    assert!((200..250).contains(&peak()), "{}", peak());

    // A signal makes it sample, and the script ends once it has had the signal.
    let script = format!("trap 'rm *.ready' USR1; {program} & {program} & wait; wait");
    let child = start(
        folder
            .command(&["run", "--no-preload", "-o", "run.json", "sh", "-c", &script])
            .env("MEET", "1"),
    );
    waiting(&folder, 2);
    send(child.id(), libc::SIGUSR1);
    finish(child).expect(0, &[]);
    assert!((400..500).contains(&peak()), "{}", peak());
}

#[test]
fn cargo_and_its_compiler_are_left_out() {
    let folder = Folder::new();
    let hold = |size| {
        format!(
            "fn main() {{ let _held = std::hint::black_box(vec![1u8; {size} << 20]); std::thread::sleep(std::time::Duration::from_secs(1)) }}"
        )
    };
    let manifest = "[package]\nname = 'small'\nedition = '2021'\n[[bin]]\nname = 'small'\npath = 'main.rs'\n[workspace]";
    folder
        .write("Cargo.toml", manifest)
        .write("build.rs", hold(200))
        .write("main.rs", hold(20));
    folder
        .run(&[
            "run",
            "-o",
            "run.json",
            env!("CARGO"),
            "run",
            "--offline",
            "--target-dir",
            "target",
        ])
        .expect(0, &[]);
    let peak = Summary::load(folder.path("run.json"))
        .unwrap()
        .peak_memory_mb()
        .unwrap();
    assert!((20.0..40.0).contains(&peak), "{peak}");
}

#[test]
fn the_processes_of_a_launcher_are_merged() {
    let (program, folder) = (quoted(&playing("job")), Folder::new());
    let script = format!("for rank in 0 1 2; do OMPI_COMM_WORLD_RANK=$rank {program} & done; wait");
    folder
        .run(&["run", "-o", "{rank}.json", "sh", "-c", &script])
        .expect(0, &["3 processes; rank 2 stands out in heap"]);
    folder
        .run(&["merge", "."])
        .expect(0, &["mostly in batch_# > forward"]);
}

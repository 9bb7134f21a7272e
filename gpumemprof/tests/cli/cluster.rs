//! With a real `mpirun` and a real terminal.

use std::process::Command;

use crate::program::{playing, quoted, wait_until};
use crate::run::{send, waiting};
use crate::support::{COMMAND, Folder, MB, Ran, words};

#[test]
#[ignore = "needs Open MPI: run `.ci/heavy cluster`"]
fn four_ranks_under_mpirun() {
    let (program, folder) = (playing("job"), Folder::new());
    let mpirun = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "-np",
        "4",
    ];
    let mut launch = Command::new("env");
    launch
        .arg("GPUMEMPROF=rank-{rank}.gmp")
        .args(mpirun)
        .args(&program)
        .current_dir(folder.path(""));
    Ran::from(launch.output().unwrap()).expect(0, &[]);
    let found = folder
        .run(&[
            "merge",
            "rank-0.gmp",
            "rank-1.gmp",
            "rank-2.gmp",
            "rank-3.gmp",
            "--json",
        ])
        .json();
    let heap = &found["spaces"][0];
    assert_eq!(
        (&heap["outliers"][0]["rank"], heap["outliers"].get(1)),
        (&2.into(), None)
    );
    let peak = &heap["scopes"][0]["peak"];
    assert_eq!(
        [
            &peak["processes"],
            &peak["median_bytes"],
            &peak["highest_bytes"]
        ],
        [4, 8 * MB, 40 * MB]
    );

    let output = folder
        .command(&["run", "--"])
        .args(mpirun)
        .args(&program)
        .output();
    Ran::from(output.unwrap()).expect(
        0,
        &[
            "4 processes; rank 2 stands out in heap",
            "mostly in batch_# > forward",
        ],
    );
}

/// A server of the test's own.
struct Tmux<'a>(&'a Folder);

impl Tmux<'_> {
    fn ask(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path("tmux"))
            .args(arguments)
            .current_dir(self.0.path(""));
        Ran::from(tmux.output().unwrap()).out
    }

    fn open(&self, script: &str) {
        self.ask(&[
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "30",
            "sh",
            "-c",
            &format!("{script}; echo status $?; sleep 600"),
        ]);
    }

    #[track_caller]
    fn shows(&self, phrase: &str) -> String {
        let mut screen = String::new();
        wait_until(phrase, || {
            let before = std::mem::replace(&mut screen, self.ask(&["capture-pane", "-p"]));
            if screen != before {
                println!("{screen}");
            }
            words(&screen).contains(phrase)
        });
        screen
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.ask(&["kill-server"]);
    }
}

#[test]
#[ignore = "needs tmux: run `.ci/heavy cluster`"]
fn top_follows_a_program_until_it_is_killed() {
    let (program, folder) = (playing("wait"), Folder::new());
    let tmux = Tmux(&folder);
    tmux.open(&quoted(&[COMMAND, "top", "run.gmp"].map(Into::into)));
    tmux.shows("Waiting");
    let mut child = Command::new("env")
        .arg("GPUMEMPROF=run.gmp")
        .args(program)
        .current_dir(folder.path(""))
        .spawn()
        .unwrap();
    let pid = waiting(&folder, 1)[0];
    tmux.shows(": running");
    tmux.shows("load 1 16.00 MB 16.00 MB +16.00 MB batch_# 10");
    tmux.shows("in serve");
    std::fs::remove_file(folder.path(&format!("{pid}.ready"))).unwrap();
    tmux.shows("grow 1 64.00 MB");
    tmux.ask(&["send-keys", "s"]);
    tmux.shows("by held");
    tmux.shows("serve > grow 1 64.00 MB 64.00 MB +64.00 MB load");
    tmux.ask(&["send-keys", "BTab"]);
    tmux.shows("> rss");
    send(pid, libc::SIGKILL);
    child.wait().unwrap();
    tmux.shows("killed or stopped");
    tmux.ask(&["send-keys", "q"]);
    assert_eq!(words(&tmux.shows("status")), "status 0");
}

#[test]
#[ignore = "needs tmux: run `.ci/heavy cluster`"]
fn ctrl_c_reaches_the_program_once() {
    let folder = Folder::new();
    let tmux = Tmux(&folder);
    let program = "trap 'n=$((n + 1))' INT; echo ready; sleep 600; sleep 1; exit $((40 + n))";
    tmux.open(&format!(
        "trap : INT; {}",
        quoted(&[COMMAND, "run", "-q", "sh", "-c", program].map(Into::into))
    ));
    tmux.shows("ready");
    tmux.ask(&["send-keys", "C-c"]);
    tmux.shows("exited with status 41");
}

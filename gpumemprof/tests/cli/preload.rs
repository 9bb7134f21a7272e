//! `gpumemprof run` on programs that were not built for it: optimised, with no frame pointers and
//! no debug information.

use std::path::{Path, PathBuf};
use std::process::Command;

use gpumemprof::{Precision, Space, Summary};
use gpumemprof_tests::sites::functions;
use gpumemprof_tests::{Sim, Sites};
use serde_json::Value;

use crate::program::{playing, quoted, wait_until};
use crate::support::{COMMAND, Folder, MB, Ran};

/// Compiles in `programs`, unless the result is there already.
pub fn built(name: &str, compiler: &str, arguments: &str) -> String {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/programs");
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let changed = |path: PathBuf| path.metadata().and_then(|it| it.modified()).ok();
    let newest = sources
        .read_dir()
        .unwrap()
        .map(|file| changed(file.unwrap().path()))
        .max();
    if Some(changed(built.clone())) < newest {
        let draft = tempfile::tempdir_in(built.parent().unwrap()).unwrap();
        let mut command = Command::new(compiler);
        command.args([
            "-O2",
            "-fomit-frame-pointer",
            "-fno-builtin",
            "-Wall",
            "-Werror",
            "-pthread",
            "-o",
        ]);
        command
            .arg(draft.path().join(name))
            .args(arguments.split(' '))
            .current_dir(sources);
        Ran::from(command.output().unwrap()).expect(0, &[]);
        std::fs::rename(draft.path().join(name), &built).unwrap();
    }
    built.to_str().unwrap().into()
}

pub fn guest() -> String {
    built("guest", "c++", "guest.cpp -ldl")
}

fn static_guest() -> String {
    built("guest-static", "c++", "guest.cpp -static -ldl")
}

fn plugins() -> [String; 2] {
    [("first", 6), ("other", 7)].map(|(name, size)| {
        built(
            &format!("{name}.so"),
            "cc",
            &format!("plugin.c -shared -fPIC -DNAME={name}_plugin -DMEGABYTES={size}"),
        )
    })
}

/// How it ended, and its summary. A deadlock fails it.
fn profile(command: &[&str]) -> (Ran, Summary) {
    let folder = Folder::new();
    let mut run = Command::new("timeout");
    run.args(["-sKILL", "120", COMMAND, "run", "-o", "run.json", "--"])
        .args(command);
    let ran = Ran::from(
        run.current_dir(folder.path(""))
            .env_remove("GPUMEMPROF")
            .output()
            .unwrap(),
    );
    let summary =
        Summary::load(folder.path("run.json")).unwrap_or_else(|error| panic!("{error}: {ran:?}"));
    (ran, summary)
}

#[test]
fn keepers_are_found_in_a_program_that_was_never_rebuilt() {
    let (folder, program) = (Folder::new(), built("keeper", "cc", "keeper.c"));
    let mut run = Command::new(COMMAND);
    run.args(["run", "--keepers", "-o", "run.json", "--", &program]);
    let ran = Ran::from(run.current_dir(folder.path("")).output().unwrap());
    ran.expect(0, &[]);
    let summary = Summary::load(folder.path("run.json")).unwrap();
    let keepers = gpumemprof_tests::Keepers::of(&summary, "native");
    keepers.assert_keeps("remember", 4 * MB, 4 * MB + 10_000);
    keepers.assert_says(&["in `remember` keep", "made in `make_body`", "from a static"]);
    assert_eq!(
        keepers.assert_keeps("lose", MB, MB + 10_000)["held_by"],
        "nothing"
    );
}

/// glibc maps a large block, with its header, in whole pages.
#[track_caller]
fn assert_holds(sites: &Sites, function: &str, megabytes: u64) {
    let bytes = sites.through(function).sum("at_peak_bytes");
    assert!(
        (megabytes * MB..megabytes * MB + 20_000).contains(&bytes),
        "{function}: {bytes} in {:#?}",
        sites.0
    );
}

#[track_caller]
fn assert_has_the_sizes(summary: &Summary) {
    let native = Sites::of(summary, "native");
    assert_holds(&native, "model::Cache<float>::grow", 8);
    native
        .through("keep_word")
        .assert_near("at_peak", 6_000_000);
    assert_eq!(
        Sites::of(summary, "mmap")
            .through("map_arena")
            .sum("at_peak_bytes"),
        16 * MB
    );
}

#[test]
fn malloc_new_and_mmap_are_counted_by_site() {
    let (ran, summary) = profile(&[&guest(), "sizes"]);
    ran.expect(
        0,
        &[
            "in native",
            "load_weights 32.00 MB",
            "Cache::grow 8.00 MB",
            "map_arena 16.00 MB",
        ],
    );
    assert_has_the_sizes(&summary);
    let site = Sites::of(&summary, "native")
        .through("load_weights")
        .only()
        .clone();
    assert_eq!(functions(&site), ["load_weights", "sizes", "main"]);
    assert_eq!(
        [&site["stack"][0]["file"], &site["stack"][0]["line"]],
        [&Value::Null; 2]
    );
    assert_eq!(summary.peak_bytes(Space::HEAP), None);
}

#[test]
fn an_executable_at_a_fixed_address_is_no_different() {
    let program = built("guest-fixed", "c++", "guest.cpp -fno-pic -no-pie -ldl");
    assert_has_the_sizes(&profile(&[&program, "sizes"]).1);
}

#[test]
fn debug_information_gives_lines_wherever_it_is_kept() {
    let (program, folder) = (
        built("guest-debug", "c++", "guest.cpp -g -gz -ldl"),
        Folder::new(),
    );
    let source = include_str!("programs/guest.cpp").lines();
    let line = source
        .take_while(|line| !line.contains("void grow("))
        .count()
        + 1;
    let split = "objcopy --only-keep-debug \"$0\" a.debug && objcopy -S --add-gnu-debuglink=a.debug \"$0\" a";
    assert!(
        Command::new("sh")
            .args(["-c", split, &program])
            .current_dir(folder.path(""))
            .status()
            .unwrap()
            .success()
    );
    for program in [&program, folder.path("a").to_str().unwrap()] {
        let site = Sites::of(&profile(&[program, "sizes"]).1, "native")
            .through("::grow")
            .only()
            .clone();
        // `std::vector` is inlined there, and left out.
        assert_eq!(
            (functions(&site)[0], site["stack"][0]["line"].as_u64()),
            ("model::Cache<float>::grow", Some(line as u64))
        );
    }
}

#[test]
fn a_stack_that_cannot_be_walked_is_cut_and_marked() {
    let (ran, summary) = profile(&[&guest(), "odd-stacks"]);
    ran.expect(0, &[]);
    let sites = Sites::of(&summary, "native");
    let stack = |name| functions(sites.through(name).only()).join(" ");
    assert_eq!(
        stack("from_generated_code"),
        "from_generated_code (stack cut)"
    );
    assert_eq!(
        stack("from_wrong_tables"),
        "from_wrong_tables lie (stack cut)"
    );
    assert_eq!(stack("realigned"), "realigned odd_stacks main");
    assert_holds(&sites, "on_coroutine", 4);
}

#[test]
fn a_library_that_takes_an_unloaded_ones_place_has_its_own_names() {
    let [first, other] = plugins();
    let sites = Sites::of(
        &profile(&[&guest(), "plugins", &first, &other, &first]).1,
        "native",
    );
    assert_holds(&sites, "first_plugin", 12);
    assert_holds(&sites, "other_plugin", 7);
}

#[test]
fn the_program_cannot_tell() {
    let ([first, other], program) = (plugins(), guest());
    for arguments in [
        &["look-around"][..],
        &["storm", &first, &other],
        &["pthread-exit"],
    ] {
        // Both under `timeout`, which resets signals that the tests inherited as ignored.
        let limited = [&["-sKILL", "120", &program], arguments].concat();
        let alone = Ran::from(Command::new("timeout").args(&limited).output().unwrap());
        let ran = Folder::new().run(&[&["run", "-q", "timeout"], &limited[..]].concat());
        assert_eq!((ran.code, &ran.out), (Some(0), &alone.out), "{ran:?}");
        assert!(
            ran.err
                .lines()
                .all(|line| line.contains("processes were captured")),
            "{ran:?}"
        );
    }
}

#[test]
fn each_child_has_its_own_file() {
    let folder = Folder::new();
    let ran = folder.run(&[
        "run",
        "--keep",
        ".",
        "-o",
        "{pid}.json",
        &guest(),
        "children",
    ]);
    ran.expect(0, &["3 processes were captured"]);
    for ending in ["json", "gmp"] {
        let files = folder
            .path("")
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().path());
        let weights = |file: PathBuf| {
            let summary = Summary::load(file).unwrap();
            assert_eq!(summary.process().unwrap().unfinished_at_unix_ns, None);
            Sites::of(&summary, "native")
                .through("load_weights")
                .sum("at_peak_bytes")
                / MB
        };
        let mut sizes: Vec<_> = files
            .filter(|file| file.extension().unwrap() == ending)
            .map(weights)
            .collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [10, 20, 32]);
    }
}

#[test]
fn a_large_launcher_is_not_taken_for_a_rank() {
    let (folder, guest) = (Folder::new(), guest());
    let launch = r#"RANK=0 "$0" hold 10; RANK=1 "$0" hold 20; exec "$0" hold 40"#;
    let ran = folder.run(&["run", "-o", "{rank}.json", "sh", "-c", launch, &guest]);
    ran.expect(0, &["2 processes were captured", "left out: 1 process"]);
    for (file, megabytes) in [("0.json", 10), ("1.json", 20)] {
        let sites = Sites::of(&Summary::load(folder.path(file)).unwrap(), "native");
        assert_holds(&sites, "load_weights", megabytes);
    }
}

#[test]
fn a_shell_around_the_program_is_left_out_of_the_report() {
    let (ran, summary) = profile(&["sh", "-c", "ls; \"$0\" sizes; exit 0", &guest()]);
    ran.expect(0, &["left out: 2 processes below 2 MB"]);
    assert_has_the_sizes(&summary);
}

#[test]
fn a_killed_program_is_named_later_from_its_own_file_and_from_no_other() {
    let (folder, program) = (Folder::new(), "./guest");
    let copy = |from: &str| {
        assert!(
            Command::new("cp")
                .arg(from)
                .arg(folder.path(program))
                .status()
                .unwrap()
                .success()
        )
    };
    copy(&guest());
    folder
        .run(&["run", "--keep", "kept", program, "killed"])
        .expect(
            137,
            &["unfinished", "load_weights 64.00 MB", "Cache::grow 8.00 MB"],
        );
    let capture = folder
        .path("kept")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let sites = Sites::of(&Summary::load(&capture).unwrap(), "native");
    assert_holds(&sites, "load_weights", 64);
    sites.through("keep_word").assert_near("alive", 6_000_000);

    copy(&static_guest());
    let ran = folder.run(&["report", capture.to_str().unwrap()]);
    assert!(
        !ran.expect(0, &["guest+0x", "guest has no symbols"])
            .out
            .contains("load_weights")
    );
}

#[test]
fn a_kept_capture_of_a_finished_run_needs_no_file_of_the_programs() {
    let folder = Folder::new();
    let script = "cp \"$0\" copy && exec ./copy sizes";
    folder
        .run(&["run", "--keep", "kept", "sh", "-c", script, &guest()])
        .expect(0, &[]);
    std::fs::remove_file(folder.path("copy")).unwrap();
    let captures = folder
        .path("kept")
        .read_dir()
        .unwrap()
        .map(|file| Summary::load(file.unwrap().path()).unwrap());
    assert_has_the_sizes(
        &captures
            .max_by_key(|it| it.peak_bytes(Space::NATIVE))
            .unwrap(),
    );
}

#[test]
fn a_program_that_crashes_on_a_refusal_says_where_it_asked() {
    let (ran, _) = profile(&[&guest(), "refused"]);
    ran.expect(
        139,
        &[
            "out of memory",
            "asked for by main › load_weights",
            "Cache::grow 8.00 MB",
        ],
    );
}

#[test]
fn what_nothing_can_be_preloaded_into_is_sampled_and_the_report_says_why() {
    let program = static_guest();
    let (direct, in_shell) = (
        [&*program, "hold", "100"],
        ["sh", "-c", "\"$0\" hold 100; exit", &program],
    );
    for command in [&direct[..], &in_shell] {
        let (ran, summary) = profile(command);
        ran.expect(0, &["guest-static is linked statically"]);
        for space in [Space::RSS, Space::MMAP] {
            assert_eq!(summary.space(space).unwrap().precision, Precision::Sampled);
            assert!((100..120).contains(&(summary.peak_bytes(space).unwrap() / MB)));
        }
    }
    let (ran, summary) = profile(&[&guest(), "exec", &program, "hold", "1"]);
    assert!(!ran.expect(0, &[]).err.contains("unfinished"));
    assert_has_the_sizes(&summary);
}

#[test]
fn a_program_with_its_own_malloc_shows_its_mappings() {
    let (ran, summary) = profile(&[
        &built("guest-own", "c++", "guest.cpp -x c own_malloc.c -ldl"),
        "hold",
        "50",
    ]);
    ran.expect(0, &["in mmap", "has a malloc of its own"]);
    assert_holds(&Sites::of(&summary, "mmap"), "load_weights", 50);
}

#[test]
fn a_sanitizer_keeps_working() {
    let (ran, _) = profile(&[
        "env",
        "LSAN_OPTIONS=detect_leaks=0",
        &built("guest-asan", "c++", "guest.cpp -fsanitize=address -ldl"),
        "hold",
        "50",
    ]);
    ran.expect(0, &["a sanitizer serves malloc"]);
}

#[test]
fn gpu_blocks_have_their_stacks_whatever_their_size() {
    let folder = Folder::new();
    let mut command = folder.command(&["run", "-o", "run.json", &guest(), "gpu"]);
    Ran::from(Sim::new().configure(&mut command).output().unwrap())
        .expect(0, &["in cuda:0", "make_tensor"]);
    let summary = Summary::load(folder.path("run.json")).unwrap();
    assert_eq!(
        summary.space(Space::cuda(0)).unwrap().precision,
        Precision::Exact
    );
    assert_eq!(
        Sites::of(&summary, "cuda:0")
            .through("make_tensor")
            .sum("at_peak_bytes"),
        48 * MB + 512
    );
}

#[test]
fn a_program_that_links_the_profiler_is_counted_once_with_or_without_its_attribute() {
    for (role, scope, megabytes) in [("exit", "batch_#", 8), ("plain", "hold", 200)] {
        let (ran, summary) = profile(&["sh", "-c", &format!("exec {}", quoted(&playing(role)))]);
        assert!(!ran.err.contains("were captured"), "{ran:?}");
        assert!(
            summary
                .scope(&[scope])
                .unwrap()
                .memory(Space::HEAP)
                .unwrap()
                .peak_bytes
                >= megabytes * MB
        );
        assert_eq!(summary.peak_bytes(Space::NATIVE), None);
    }
}

#[test]
fn a_linked_programs_gpu_blocks_are_counted_once() {
    let (script, folder) = (quoted(&playing("gpu")), Folder::new());
    let mut command = folder.command(&["run", "-o", "run.json", "sh", "-c", &script]);
    let ran = Ran::from(Sim::new().configure(&mut command).output().unwrap());
    assert!(
        !ran.expect(0, &["peak 48.00 MB in cuda:0"])
            .err
            .contains("were captured")
    );
    let sites = Sites::of(&Summary::load(folder.path("run.json")).unwrap(), "cuda:0");
    assert_eq!(sites.through("use_the_driver").only()["path"][0], "serve");
}

#[test]
fn a_setuid_program_is_named_as_one() {
    let folder = Folder::new();
    // The loader takes no notice of the bit for the file's owner, so this one is static too.
    let script = "cp \"$1\" guest && chmod u+s guest && \"$0\" run ./guest hold 10";
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, COMMAND, &static_guest()])
        .current_dir(folder.path(""));
    Ran::from(shell.output().unwrap()).expect(0, &["guest is setuid or setgid", "in rss"]);
}

#[test]
fn the_library_is_found_beside_the_command_wherever_that_is() {
    let folder = Folder::new();
    let script = "mkdir 'a b:c' && cp \"$0\" 'a b:c/' && 'a b:c/gpumemprof' run \"$1\" sizes";
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        Ran::from(
            shell
                .args(["-c", script, COMMAND, &guest()])
                .current_dir(folder.path(""))
                .output()
                .unwrap(),
        )
    };
    shell(script).expect(0, &["libgpumemprof is missing"]);
    let script = "cp \"${0%/*}/libgpumemprof\" 'a b:c/' && 'a b:c/gpumemprof' run \"$1\" sizes";
    shell(script).expect(0, &["load_weights 32.00 MB"]);
    shell("'a b:c/libgpumemprof'").expect(2, &["This is the library"]);
}

#[test]
fn diff_names_the_site_that_moved() {
    let folder = Folder::new();
    for (file, size) in [("old.json", "10"), ("new.json", "30")] {
        folder
            .run(&["run", "-o", file, &guest(), "hold", size])
            .expect(0, &[]);
    }
    let ran = folder.run(&["diff", "old.json", "new.json", "--fail-above", "10%"]);
    ran.expect(
        1,
        &[
            "1 regression",
            "main › load_weights native 10.00 MB 30.00 MB +20.00 MB",
        ],
    );
}

#[test]
fn a_killed_programs_cut_stacks_are_marked_too() {
    let sites = Sites::of(&profile(&[&guest(), "killed-cut"]).1, "native");
    let site = sites.through("from_generated_code");
    assert_eq!(
        functions(site.only()),
        ["from_generated_code", "(stack cut)"]
    );
}

#[test]
fn the_capture_goes_on_after_an_exec_that_failed() {
    let folder = Folder::new();
    let mut run = folder.command(&["run", "-q", "--keep", ".", &guest(), "failed-exec", "end"]);
    let mut child = run.stderr(std::process::Stdio::null()).spawn().unwrap();
    let waited = std::panic::catch_unwind(|| {
        wait_until("the later block", || {
            let files = folder.path("").read_dir().unwrap();
            let mut summaries = files.filter_map(|file| Summary::load(file.unwrap().path()).ok());
            summaries.any(|summary| summary.peak_bytes(Space::NATIVE) > Some(80 * MB))
        });
    });
    folder.write("end", "");
    assert_eq!(child.wait().unwrap().code(), Some(137));
    assert!(waited.is_ok());
}

#[test]
fn a_linked_profiler_that_is_not_recognised_keeps_its_capture() {
    let (folder, released) = (Folder::new(), crate::support::fixture("capture-v1.gmp"));
    let script = r#"sh -c 'cp "$1" kept/0-$$.gmp; exec "$0" hold 10' "$0" "$1"; exit"#;
    let run = [
        "run",
        "--keep",
        "kept",
        "-o",
        "run.json",
        "sh",
        "-c",
        script,
        &guest(),
        &released,
    ];
    folder.run(&run).expect(0, &[]);
    let [reported, released] =
        [folder.path("run.json"), released.into()].map(|it| Summary::load(it).unwrap());
    assert!(!released.scopes().is_empty() && reported.scopes() == released.scopes());
}

#[test]
fn merge_leaves_out_of_a_kept_folder_what_run_left_out() {
    let folder = Folder::new();
    let script = r#"ls; "$0" hold 10; "$0" hold 12; ls"#;
    folder
        .run(&["run", "--keep", "kept", "sh", "-c", script, &guest()])
        .expect(0, &["2 processes were captured"]);
    let merged = folder
        .run(&["merge", "kept", "--json"])
        .expect(0, &[])
        .json();
    assert_eq!(merged["processes"].as_array().unwrap().len(), 2);
}

#[test]
fn the_variables_files_are_written_for_a_program_with_no_profiler_of_its_own() {
    let folder = Folder::new();
    let mut run = folder.command(&["run", &guest(), "sizes"]);
    Ran::from(run.env("GPUMEMPROF", "mine.json").output().unwrap()).expect(0, &[]);
    assert_has_the_sizes(&Summary::load(folder.path("mine.json")).unwrap());
}

#[test]
fn nothing_is_preloaded_into_a_program_with_musls_loader() {
    let folder = Folder::new();
    // Only the name is musl's.
    std::os::unix::fs::symlink("/lib64/ld-linux-x86-64.so.2", folder.path("ld-musl.so")).unwrap();
    let program = built(
        "guest-musl",
        "c++",
        "guest.cpp -ldl -Wl,--dynamic-linker=./ld-musl.so",
    );
    folder
        .run(&["run", &program, "hold", "10"])
        .expect(0, &["is not a 64-bit program on glibc", "in rss"]);
}

//! A program that works without the profiler works with it. The programs are in `tests/hosts`.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use gpumemprof::{Space, Summary};
use gpumemprof_tests::MB;

const PLAIN: &str = env!("CARGO_BIN_EXE_host-plain");
const PROFILED: &str = env!("CARGO_BIN_EXE_host-profiled");
const NATIVE: &str = env!("CARGO_BIN_EXE_host-native");
const HANG: Duration = Duration::from_secs(60);

static LIBRARY: LazyLock<String> = LazyLock::new(|| build_library("library"));

fn build_library(name: &str) -> String {
    let library = format!("{}/lib{name}.so", env!("CARGO_TARGET_TMPDIR"));
    let source = format!("{}/hosts/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-pthread", &source, "-o", &library])
        .status();
    assert!(built.unwrap().success());
    library
}

struct Run {
    child: Child,
    folder: tempfile::TempDir,
}

struct Ended {
    status: ExitStatus,
    stdout: String,
    run: Run,
}

impl Run {
    fn start(program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let stderr = match arguments.contains(&"stderr full") {
            true => Stdio::piped(),
            false => std::fs::File::create(folder.path().join("stderr"))
                .unwrap()
                .into(),
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_remove("GPUMEMPROF")
            .envs(variables.iter().copied());
        let child = command
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
            .unwrap();
        Self { child, folder }
    }

    #[track_caller]
    fn end_within(mut self, limit: Duration) -> Ended {
        let started = Instant::now();
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            if started.elapsed() > limit {
                self.child.kill().unwrap();
                panic!("it ran for over {limit:?}");
            }
            std::thread::sleep(Duration::from_millis(1));
        };
        let mut stdout = String::new();
        self.child
            .stdout
            .take()
            .unwrap()
            .read_to_string(&mut stdout)
            .unwrap();
        Ended {
            status,
            stdout,
            run: self,
        }
    }
}

impl Ended {
    fn file(&self, name: &str) -> PathBuf {
        self.run.folder.path().join(name)
    }

    fn stderr(&self) -> String {
        std::fs::read_to_string(self.file("stderr")).unwrap_or_default()
    }

    fn numbers<const N: usize>(&self) -> [u64; N] {
        let numbers: Vec<_> = self
            .stdout
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect();
        numbers.try_into().unwrap()
    }
}

#[track_caller]
fn run(program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Ended {
    Run::start(program, arguments, variables).end_within(HANG)
}

#[track_caller]
fn succeed(program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Ended {
    let ended = run(program, arguments, variables);
    assert!(
        ended.status.success(),
        "{arguments:?} {variables:?}: {}\n{}",
        ended.status,
        ended.stderr()
    );
    ended
}

#[test]
fn a_library_with_a_profiler_can_be_unloaded() {
    // That of this test, so that the profiler is not built again.
    let profile = if cfg!(debug_assertions) {
        "test"
    } else {
        "release"
    };
    let built = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--workspace", "--example", "plugin"])
        .args(["--profile", profile])
        .status();
    assert!(built.unwrap().success());
    let plugin = Path::new(PLAIN).with_file_name("examples/libplugin.so");
    succeed(PLAIN, &["plugin", plugin.to_str().unwrap()], &[]);
}

#[test]
fn fork_has_no_lock_order_against_stdio() {
    succeed(NATIVE, &["fork"], &[]);
}

#[test]
fn fork_has_no_lock_order_against_a_librarys_handlers() {
    succeed(NATIVE, &["fork", &LIBRARY], &[("LD_PRELOAD", &LIBRARY)]);
}

#[test]
fn what_a_librarys_constructor_takes_is_named_so() {
    let library = build_library("constructor");
    let report = succeed(NATIVE, &["threads"], &[("LD_PRELOAD", &library)]).stderr();
    assert!(
        report.contains("(loading libraries) › fill_table"),
        "{report}"
    );
}

#[test]
fn a_forked_child_can_use_the_toolbox_and_spans() {
    succeed(PROFILED, &["fork beside tools"], &[]);
}

#[test]
fn a_child_is_profiled_though_the_parents_profiler_waits_for_a_file() {
    let library = build_library("slow_files");
    succeed(PROFILED, &["fork often"], &[("LD_PRELOAD", &library)]);
}

#[test]
fn a_child_that_finds_a_lock_held_runs_unprofiled_and_says_so() {
    for refused in ["0..0", "0.."] {
        succeed(
            PROFILED,
            &["fork beside a stall", "name"],
            &[("REFUSE", refused)],
        );
    }
    for requests in (0..12).step_by(2) {
        succeed(
            PROFILED,
            &["fork beside a stall", &requests.to_string()],
            &[],
        );
    }
}

#[test]
fn a_prediction_leaves_room_for_mapped_weights() {
    let [limit, available] = succeed(PROFILED, &["mapped"], &[]).numbers();
    assert!(limit.abs_diff(available) < 64 * MB, "{limit} {available}");
}

fn terminated_while(state: &str) {
    let mut run = Run::start(
        PROFILED,
        &["wait", state],
        &[("GPUMEMPROF", "text,run.gmp"), ("SLOW_TO_LOAD", "1")],
    );
    let mut line = String::new();
    BufReader::new(run.child.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert_eq!(line, "ready\n");
    std::thread::sleep(Duration::from_millis(100));
    // SAFETY: the call touches no memory, and the child has not been waited for.
    unsafe { libc::kill(run.child.id() as i32, libc::SIGTERM) };
    // The promise is two seconds. The rest is for a machine that runs the other tests too.
    let ended = run.end_within(Duration::from_secs(6));
    assert_eq!(
        (ended.status.signal(), &*ended.stdout),
        (Some(libc::SIGTERM), "")
    );
    let capture = Summary::load(ended.file("run.gmp")).unwrap();
    assert!(!capture.to_string().contains("unfinished"), "{capture}");
    assert_eq!(capture.scope(&["wait"]).unwrap().open_calls, 1);
}

#[test]
fn sigterm_ends_a_program_whose_threads_are_all_busy() {
    terminated_while("busy");
}

#[test]
fn sigterm_ends_a_program_whose_stderr_is_full() {
    terminated_while("stderr full");
}

#[test]
fn sigterm_ends_a_program_in_a_librarys_constructor() {
    terminated_while(&LIBRARY);
}

#[test]
fn sigterm_leaves_a_report_though_the_profiler_waits_for_the_allocator() {
    terminated_while("in the allocator");
}

#[test]
fn sigterm_does_not_fail_a_read_first() {
    terminated_while("reading");
}

#[test]
fn nothing_of_the_program_runs_after_a_fatal_signal() {
    for then in ["print", "exec", "other thread"] {
        let ended = run(PROFILED, &["kill self", then], &[]);
        assert_eq!(
            (ended.status.signal(), &*ended.stdout),
            (Some(libc::SIGTERM), ""),
            "{then}"
        );
    }
}

#[test]
fn exit_from_a_handler_that_interrupted_malloc_ends_the_program() {
    for outputs in ["text", "run.json,run.gmp"].repeat(8) {
        succeed(PROFILED, &["exit in handler"], &[("GPUMEMPROF", outputs)]);
    }
}

#[test]
fn a_capture_never_writes_to_a_descriptor_of_the_programs() {
    let ended = succeed(PROFILED, &["close all"], &[("GPUMEMPROF", "run.gmp")]);
    assert!(std::fs::read(ended.file("own.txt")).unwrap() == b"line\n".repeat(4));
    assert_eq!(
        Summary::load(ended.file("run.gmp"))
            .unwrap()
            .scope(&["work"])
            .unwrap()
            .calls,
        4
    );
}

#[test]
fn the_lowest_free_descriptor_is_left_to_the_program() {
    let outputs = [
        ("GPUMEMPROF", "run.gmp,run.json"),
        ("GPUMEMPROF_INTERVAL", "50ms"),
    ];
    succeed(PROFILED, &["lowest descriptor"], &outputs);
}

#[test]
fn errno_and_dlerror_are_the_programs() {
    let expected = succeed(PLAIN, &["errors"], &[]).stdout;
    assert_eq!(expected.matches("33 Some(\"libnot-there.so").count(), 8);
    for program in [PROFILED, NATIVE] {
        assert_eq!(succeed(program, &["errors"], &[]).stdout, expected);
    }
}

#[test]
fn a_program_that_must_have_one_thread_can_say_so() {
    let ended = succeed(PROFILED, &["threads"], &[("GPUMEMPROF_SAMPLER", "off")]);
    assert_eq!(ended.numbers(), [1]);
    assert!(ended.stderr().contains("No background thread ran"));
}

#[test]
fn the_profiler_takes_little_address_space() {
    // The same program, so that its code is the same size.
    let kilobytes = |sampler| {
        succeed(
            PROFILED,
            &["address space"],
            &[("GPUMEMPROF_SAMPLER", sampler)],
        )
        .numbers::<1>()[0]
    };
    let [plain] = succeed(PLAIN, &["address space"], &[]).numbers();
    let (without_threads, whole) = (kilobytes("off"), kilobytes(""));
    assert!(
        whole - without_threads < 4000 && whole - plain < 16_000,
        "{plain} {without_threads} {whole}"
    );
}

#[test]
fn a_program_that_handles_running_out_of_memory_survives() {
    for (program, outputs) in [(PLAIN, ""), (PROFILED, "text"), (NATIVE, "run.gmp,text")] {
        let ended = succeed(program, &["fill"], &[("GPUMEMPROF", outputs)]);
        assert_eq!(ended.stdout, "filling\nsurvived\n");
        assert_eq!(
            ended.stderr().contains("Memory ran short"),
            program != PLAIN
        );
    }
}

#[test]
fn a_space_whose_blocks_could_not_all_be_recorded_is_not_called_exact() {
    let ended = succeed(PROFILED, &["fill a pool"], &[("GPUMEMPROF", "run.json")]);
    let summary = Summary::load(ended.file("run.json")).unwrap();
    let pool = summary.space(Space::custom("pool")).unwrap();
    assert!(pool.live_bytes < Some(500_000), "{pool:?}");
    assert_eq!(pool.precision, gpumemprof::Precision::Sampled);
    assert!(pool.reason.as_ref().unwrap().contains("short of memory"));
}

#[test]
fn each_of_the_profilers_own_allocations_can_fail() {
    // Reading debug information at each of hundreds of exits would take minutes.
    let folder = tempfile::tempdir().unwrap();
    let stripped = folder.path().join("stripped").to_str().unwrap().to_owned();
    let strip = Command::new("strip")
        .args([PROFILED, "-o", &stripped])
        .status();
    assert!(strip.unwrap().success());
    let refusing = |range: String| {
        succeed(
            &stripped,
            &["everything"],
            &[("REFUSE", &range), ("GPUMEMPROF", "run.json")],
        )
    };
    assert_eq!(refusing("0..".into()).stdout, "79100 50000 true\n");
    for request in 0.. {
        let ended = refusing(format!("{request}..{}", request + 1));
        assert!(ended.stdout.starts_with("79100 50000 "), "{request}");
        let last = std::fs::read_to_string(ended.file("run.json")).unwrap();
        if !last.contains("Memory ran short") {
            return assert!(request > 100, "there were only {request}");
        }
    }
}

#[test]
fn a_summary_does_not_walk_a_fragmented_heap() {
    let [summary, walk] = succeed(PROFILED, &["fragment"], &[]).numbers();
    assert!(
        summary < walk / 4,
        "a summary took {summary} µs of processor time, and the walk {walk}"
    );
}

#[test]
#[ignore = "needs Debian's libjemalloc2, libtcmalloc-minimal4 and libmimalloc2.0"]
fn preloaded_allocators_tell_their_own_figures() {
    for library in [
        "libjemalloc.so.2",
        "libtcmalloc_minimal.so.4",
        "libmimalloc.so.2",
    ] {
        for program in [PROFILED, NATIVE] {
            let ended = succeed(program, &["slack"], &[("LD_PRELOAD", library)]);
            assert!(!ended.stderr().contains("cannot be preloaded"), "{library}");
            let path = ended.file("now.json");
            std::fs::write(&path, &ended.stdout).unwrap();
            let summary = Summary::load(path).unwrap();
            let rss = summary.space(Space::RSS).unwrap();
            let term = |key| rss.reconciliation.as_ref().unwrap().bytes(key);
            let terms = term("native").zip(term("allocator_slack"));
            if library.contains("mimalloc") && program == PROFILED {
                assert_eq!(terms, None, "nothing tells C's blocks from free ones");
                continue;
            }
            let (native, slack) = terms.unwrap();
            assert!(
                (50_000_000..60_000_000).contains(&native)
                    && (85_000_000..115_000_000).contains(&slack),
                "{library} {program}: {native} {slack}"
            );
            if program == NATIVE {
                let native = summary.space(Space::NATIVE).unwrap();
                assert_eq!(native.precision, gpumemprof::Precision::Sampled);
                assert!(native.reason.as_ref().unwrap().contains("`new`"));
                assert!(native.live_bytes.unwrap() >= 50_000_000);
            }
        }
    }
}

#[test]
#[ignore = "needs GCC's libasan"]
fn a_sanitizer_keeps_malloc_to_itself() {
    let found = Command::new("cc")
        .arg("-print-file-name=libasan.so")
        .output();
    let library = String::from_utf8(found.unwrap().stdout).unwrap();
    let variables = [
        ("LD_PRELOAD", library.trim()),
        ("ASAN_OPTIONS", "detect_leaks=0"),
    ];
    let report = succeed(NATIVE, &["threads"], &variables).stderr();
    assert!(report.contains("a sanitizer serves malloc"), "{report}");
}

#[test]
fn the_profiler_and_its_report_stay_small_whatever_the_names() {
    for (kind, most_rows) in [
        ("recursion", 1956),
        ("hexadecimal", 2),
        ("uuid", 1),
        ("words", u64::MAX),
        ("short words", u64::MAX),
        ("deep words", u64::MAX),
    ] {
        let [bytes, rows, lines] =
            succeed(PROFILED, &["names", kind], &[("GPUMEMPROF", "run.json")]).numbers();
        assert!(
            bytes < 16 * MB && rows <= most_rows && lines < 200,
            "{kind}: {bytes} bytes, {rows} rows, {lines} lines"
        );
    }
}

#[test]
fn a_peak_of_small_blocks_on_many_threads_is_within_its_stated_error() {
    let ended = succeed(
        PROFILED,
        &["small blocks"],
        &[("GPUMEMPROF", "text,run.json")],
    );
    let summary: serde_json::Value =
        serde_json::from_slice(&std::fs::read(ended.file("run.json")).unwrap()).unwrap();
    let heap = summary["spaces"]
        .as_array()
        .unwrap()
        .iter()
        .find(|space| space["name"] == Space::HEAP.to_string())
        .unwrap();
    let bound = heap["peak_bytes"].as_u64().unwrap() + heap["peak_error_bytes"].as_u64().unwrap();
    assert!((200 * 30_000..8 * MB).contains(&bound), "{bound}");
    assert!(
        ended.stderr().lines().nth(1).unwrap().contains("(up to 6."),
        "{}",
        ended.stderr()
    );
}

#[test]
fn the_report_says_that_a_child_did_the_work() {
    let report = succeed(PROFILED, &["child"], &[]).stderr();
    assert!(
        report.contains("limit: A child process reached 2"),
        "{report}"
    );
}

#[test]
fn processes_that_start_one_capture_together_each_get_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let capture = folder.path().join("run.gmp");
    for _ in 0..3 {
        let start = |_| {
            Run::start(
                PROFILED,
                &["wait", "reading"],
                &[("GPUMEMPROF", capture.to_str().unwrap())],
            )
        };
        let mut runs: Vec<_> = (0..6).map(start).collect();
        runs.iter_mut().for_each(|run| {
            run.child
                .stdout
                .as_mut()
                .unwrap()
                .read_exact(&mut [0])
                .unwrap()
        });
        let files: Vec<_> = std::fs::read_dir(&folder)
            .unwrap()
            .map(|file| file.unwrap().path())
            .collect();
        runs.iter_mut().for_each(|run| {
            run.child
                .kill()
                .and_then(|()| run.child.wait())
                .map(drop)
                .unwrap()
        });
        assert_eq!(files.len(), 6, "{files:?}");
        files
            .iter()
            .filter(|file| **file != capture)
            .for_each(|file| std::fs::remove_file(file).unwrap());
    }
}

/// `HOST_SEEDS` says how many programs to try.
#[test]
fn random_programs_print_and_end_as_their_unprofiled_twins_do() {
    for seed in 0..std::env::var("HOST_SEEDS").map_or(60, |seeds| seeds.parse().unwrap()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let outputs = *random.choice(&["text", "run.json", "run.gmp"]).unwrap();
        let first = random.u32(..400);
        let refused = format!(
            "{first}..{}",
            first + random.choice([0, 1, 1 << 30]).unwrap()
        );
        let program = if random.bool() { PROFILED } else { NATIVE };
        let arguments = ["mix", &seed.to_string(), &LIBRARY];
        let [plain, profiled] = [PLAIN, program].map(|program| {
            run(
                program,
                &arguments,
                &[("GPUMEMPROF", outputs), ("REFUSE", &refused)],
            )
        });
        assert_eq!(
            (profiled.status, &profiled.stdout),
            (plain.status, &plain.stdout),
            "seed {seed}: {}",
            profiled.stderr()
        );
    }
}

mod nested {
    macro_rules! chain {
        ($module:ident $(, $attribute:meta)?) => {
            pub mod $module {
                /// Where the stack has got to.
                $(#[$attribute])? async fn innermost() -> usize {
                    let buffer = [1u8; 32 << 10];
                    gpumemprof_tests::yield_once().await;
                    std::hint::black_box(&buffer);
                    std::ptr::from_ref(std::hint::black_box(&[buffer[0]])).addr()
                }
                $(#[$attribute])? async fn third() -> usize { innermost().await }
                $(#[$attribute])? async fn second() -> usize { third().await }
                $(#[$attribute])? pub async fn first() -> usize { second().await }
            }
        };
    }
    chain!(plain);
    chain!(profiled, gpumemprof::profile_function);
}

#[test]
fn an_annotated_async_fn_needs_about_the_stack_of_a_plain_one() {
    fn stack_bytes<F: Future<Output = usize>>(make: fn() -> F) -> usize {
        let (mut future, top) = (Box::pin(make()), 0u8);
        loop {
            // Inlined, its frames would be part of this one, on either side of `top`.
            let opaque: std::pin::Pin<&mut dyn Future<Output = usize>> = future.as_mut();
            if let std::task::Poll::Ready(bottom) =
                gpumemprof_tests::poll_once(std::hint::black_box(opaque))
            {
                return (&raw const top).addr() - bottom;
            }
        }
    }
    let measure = || {
        (
            stack_bytes(nested::plain::first),
            stack_bytes(nested::profiled::first),
        )
    };
    let (plain, profiled) = std::thread::Builder::new()
        .stack_size(16 << 20)
        .spawn(measure)
        .unwrap()
        .join()
        .unwrap();
    assert!(plain > 0 && plain < 16 << 20, "{plain} bytes");
    assert!(
        profiled < plain * 7 / 4 + 8192,
        "{profiled} bytes against {plain}"
    );
}

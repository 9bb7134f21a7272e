//! C's `malloc`, counted in a small library that is built and loaded at run time. The truth is
//! glibc's own `malloc_usable_size` and `mallinfo2`.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod mappings;

use std::ffi::{CStr, CString, c_int, c_void};
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumemprof::{Memory, Precision, Profiler, Space, Summary, profile_context};
use gpumemprof_tests::{Child, KB, MB, block, figures, isolated};

gpumemprof::install!(native);

const WAYS: c_int = 11;

struct Library {
    allocate: extern "C" fn(c_int, usize) -> *mut c_void,
    release: extern "C" fn(c_int, *mut c_void),
    on_own_thread: extern "C" fn() -> *mut c_void,
    take_from_constructor: extern "C" fn() -> *mut c_void,
}

/// The shared library of one of the C++ files here.
fn built(name: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/native/{name}.cpp"));
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("native-{name}.so"));
    if built.metadata().and_then(|built| built.modified()).ok()
        < source.metadata().unwrap().modified().ok()
    {
        let draft = tempfile::NamedTempFile::new_in(built.parent().unwrap())
            .unwrap()
            .into_temp_path();
        let mut compiler = Command::new("c++");
        assert!(
            compiler
                .args([
                    "-std=c++17",
                    "-shared",
                    "-fPIC",
                    "-fno-builtin",
                    "-Wall",
                    "-Werror",
                    "-pthread",
                    "-o"
                ])
                .arg(&draft)
                .arg(source)
                .status()
                .unwrap()
                .success()
        );
        draft.persist(&built).unwrap();
    }
    built
}

fn library() -> &'static Library {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        let path = CString::new(built("library").to_str().unwrap()).unwrap();
        // SAFETY: the library is the one above, and the fields have its functions' signatures.
        unsafe {
            unsafe fn function<F>(library: *mut c_void, name: &CStr) -> F {
                // SAFETY: the caller vouches for the type.
                unsafe {
                    std::mem::transmute_copy(
                        &std::ptr::NonNull::new(libc::dlsym(library, name.as_ptr())).unwrap(),
                    )
                }
            }
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null());
            Library {
                allocate: function(library, c"allocate"),
                release: function(library, c"release"),
                on_own_thread: function(library, c"on_own_thread"),
                take_from_constructor: function(library, c"take_from_constructor"),
            }
        }
    })
}

fn usable(block: *mut c_void) -> u64 {
    // SAFETY: the tests pass only live blocks.
    unsafe { libc::malloc_usable_size(block) as u64 }
}

#[track_caller]
fn native(summary: &Summary, path: &[&str]) -> Memory {
    figures(summary, path, Space::NATIVE)
}

/// So small a block changes only its thread's tally.
#[test]
fn a_small_block_among_idle_calls_is_counted_once() {
    isolated(|| {
        let (library, profiler) = (library(), Profiler::new());
        let blocks = [0, 0, 64, 0, 0, 64, 0].map(|bytes| {
            profile_context!(profiler, "outer", {
                profile_context!(profiler, "inner", {
                    (bytes > 0).then(|| (library.allocate)(0, bytes))
                })
            })
        });
        let bytes = blocks.into_iter().flatten().map(usable).sum();
        let summary = profiler.get_summary();
        for path in [&["outer"][..], &["outer", "inner"]] {
            let memory = native(&summary, path);
            assert_eq!(
                (memory.allocations, memory.allocated_bytes),
                (Some(2), Some(bytes))
            );
        }
    });
}

fn assert_every_way_counts_once() {
    let library = library();
    for (way, bytes) in (0..WAYS).flat_map(|way| [64, 100_032, 64 << 20].map(|bytes| (way, bytes)))
    {
        let profiler = Profiler::new();
        let held = profile_context!(profiler, "allocate", { (library.allocate)(way, bytes) });
        let (size, holders) = (usable(held), profiler.get_summary());
        profile_context!(profiler, "release", { (library.release)(way, held) });
        let summary = profiler.get_summary();
        let (allocate, release) = (
            native(&summary, &["allocate"]),
            native(&summary, &["release"]),
        );
        assert!(size >= bytes as u64 && allocate.precision == Precision::Exact);
        assert_eq!(
            (allocate.peak_bytes, allocate.allocations, release.net_bytes),
            (size, Some(1), -size.cast_signed()),
            "way {way}"
        );
        assert_eq!(
            figures(&summary, &["allocate"], Space::HEAP).allocations,
            Some(0)
        );
        let in_scope = |summary: &Summary| {
            summary
                .alive()
                .iter()
                .find(|holder| {
                    holder
                        .path
                        .as_ref()
                        .is_some_and(|path| path == &["allocate"])
                })
                .map(|holder| holder.bytes)
        };
        assert_eq!(
            (in_scope(&holders), in_scope(&summary)),
            ((size >= 4096).then_some(size), None),
            "way {way}"
        );
    }
}

#[test]
fn every_way_of_allocating_counts_once_at_its_usable_size() {
    assert_every_way_counts_once();
}

#[test]
fn a_preloaded_allocator_keeps_its_turn() {
    Child::new().env("LD_PRELOAD", built("allocator")).run(|| {
        assert_eq!(
            usable((library().allocate)(0, 100)),
            100,
            "the preloaded allocator is not in use"
        );
        assert_every_way_counts_once();
    });
}

#[test]
fn the_rust_heap_is_not_counted_again() {
    let profiler = Profiler::new();
    profile_context!(profiler, "rust", {
        let mut grown = black_box(vec![0u8; 100]);
        grown.reserve_exact((8 << 20) - 100);
    });
    let summary = profiler.get_summary();
    assert_eq!(figures(&summary, &["rust"], Space::HEAP).peak_bytes, 8 * MB);
    assert_eq!(
        (
            native(&summary, &["rust"]).allocations,
            native(&summary, &["rust"]).freed_bytes
        ),
        (Some(0), Some(0))
    );
}

#[test]
fn realloc_is_one_step_and_a_failure_counts_nothing() {
    isolated(|| {
        // SAFETY: the block is replaced only by a call that succeeds.
        let size = profile_context!("grow", unsafe {
            let mut held = black_box(libc::malloc(10));
            for bytes in [1000, 5000, 8 << 20] {
                held = black_box(libc::realloc(held, bytes));
            }
            assert!(
                black_box(libc::realloc(held, 1 << 60)).is_null()
                    && black_box(libc::calloc(1 << 40, 1 << 40)).is_null()
            );
            let size = usable(held);
            assert!(black_box(libc::realloc(held, 0)).is_null());
            size
        });
        let summary = gpumemprof::get_summary();
        let memory = native(&summary, &["grow"]);
        assert_eq!(
            (memory.peak_bytes, memory.net_bytes, memory.allocations),
            (size, 0, Some(4))
        );
        assert_eq!(
            (
                &*summary.failures()[0].space,
                summary.failures()[0].requested_bytes
            ),
            ("native", 1 << 60)
        );
    });
}

#[test]
fn a_block_from_before_main_is_known() {
    Child::new().env("LD_PRELOAD", built("library")).run(|| {
        let early = (library().take_from_constructor)();
        let live = || {
            gpumemprof::get_summary()
                .space(Space::NATIVE)
                .unwrap()
                .live_bytes
                .unwrap()
        };
        let (before, size) = (live(), usable(early));
        (library().release)(0, early);
        assert_eq!(before - live(), size);
    });
}

#[test]
fn a_librarys_own_threads_have_a_row_and_leave_nothing_behind() {
    isolated(|| {
        let library = library();
        let run = |threads| {
            let kept: u64 = profile_context!("wait", {
                (0..threads)
                    .map(|_| usable((library.on_own_thread)()))
                    .sum()
            });
            (kept, gpumemprof::get_summary())
        };
        // The first have by then used every ledger.
        let ((_, early), (kept, late)) = (run(200), run(3000));
        let live = |summary: &Summary| summary.space(Space::NATIVE).unwrap().live_bytes.unwrap();
        assert_eq!(live(&late) - live(&early), kept);
        assert!(late.profiler_bytes().unwrap() < early.profiler_bytes().unwrap() + 128 * KB);
        let row = late
            .threads()
            .iter()
            .find(|row| row.space == "native" && row.name == "c-worker")
            .unwrap();
        assert_eq!((row.running, row.ended, row.peak_bytes / MB), (0, 3200, 8));
        assert_eq!(native(&late, &["wait"]).process_rise_bytes / MB, 8);
    });
}

#[test]
fn a_leak_in_c_is_named_and_the_level_agrees_with_glibcs() {
    isolated(|| {
        let library = library();
        let both = || {
            let summary = gpumemprof::get_summary();
            let terms = gpumemprof_tests::rss_terms(&summary);
            (
                summary
                    .space(Space::NATIVE)
                    .unwrap()
                    .live_bytes
                    .unwrap()
                    .cast_signed(),
                terms.bytes("native").unwrap(),
            )
        };
        let before = both();
        for step in 0..2000 {
            profile_context!("step", {
                (library.release)(
                    0,
                    profile_context!("healthy", { (library.allocate)(0, 1 << 20) }),
                );
                profile_context!("leaky", { (library.allocate)(step % 7, 64 << 10) });
            });
        }
        let (after, summary) = (both(), gpumemprof::get_summary());
        assert!(
            (after.0 - before.0).abs_diff(after.1 - before.1) < 125 * MB / 100,
            "{before:?} {after:?}"
        );
        let growth = summary
            .findings()
            .iter()
            .find(|finding| finding.kind == "growth")
            .unwrap();
        assert_eq!(
            (&*growth.space, growth.path.as_ref().unwrap().join("/")),
            ("native", "step/leaky".into())
        );
        assert_eq!(summary.peak_space(), Some("native"));
    });
}

#[test]
fn a_child_forked_while_other_threads_allocate_can_profile() {
    isolated(|| {
        let library = library();
        std::thread::spawn(|| {
            loop {
                profile_context!("busy", {
                    (library.release)(0, (library.allocate)(0, block(10_000).capacity()))
                });
            }
        });
        for _ in 0..100 {
            // SAFETY: the child only profiles and leaves by `_exit`; an alarm ends it if it hangs.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(60);
                    let size = usable(profile_context!("child", {
                        (library.allocate)(0, 1 << 20)
                    }));
                    libc::_exit(i32::from(
                        native(&gpumemprof::get_summary(), &["child"]).peak_bytes != size,
                    ));
                }
                let mut status = -1;
                libc::waitpid(child, &raw mut status, 0);
                assert_eq!(status, 0);
            }
        }
    });
}

#[test]
fn small_blocks_reach_the_process_level_while_their_thread_runs() {
    let body = || {
        // Only the level that the threads have published is seen by a scope on another.
        let lag = || {
            let profiler = Profiler::new();
            profile_context!(profiler, "look", {});
            let summary = profiler.get_summary();
            let live = summary.space(Space::NATIVE).unwrap().live_bytes.unwrap();
            live.abs_diff(native(&summary, &["look"]).process_peak_bytes)
        };
        static TURN: std::sync::Barrier = std::sync::Barrier::new(2);
        const SIZES: [usize; 4] = [1000, 2000, 1000, 0];
        std::thread::spawn(|| {
            let mut blocks = [std::ptr::null_mut(); 1000];
            for bytes in SIZES {
                for block in &mut blocks {
                    // SAFETY: each block is null or live, and is not used once it is freed.
                    unsafe {
                        match bytes {
                            0 => libc::free(*block),
                            _ => *block = black_box(libc::realloc(*block, bytes)),
                        }
                    }
                }
                TURN.wait();
                TURN.wait();
            }
        });
        for bytes in SIZES {
            TURN.wait();
            assert!(lag() <= 64 * KB, "{} at {bytes}", lag());
            TURN.wait();
        }
    };
    isolated(body);
    Child::new().env("LD_PRELOAD", built("allocator")).run(body);
}

#[test]
fn a_refused_request_is_a_failure_and_leaves_the_old_block_with_its_holder() {
    isolated(|| {
        // SAFETY: no call that is given the block succeeds.
        let held = unsafe {
            let mut held = profile_context!("hold", { black_box(libc::malloc(1 << 20)) });
            assert!(black_box(libc::realloc(held, 1 << 60)).is_null());
            for (alignment, error) in [(64, libc::ENOMEM), (3, libc::EINVAL)] {
                let status = libc::posix_memalign(&raw mut held, black_box(alignment), 1 << 60);
                assert_eq!(black_box(status), error);
            }
            black_box(held)
        };
        let summary = gpumemprof::get_summary();
        let space = summary.space(Space::NATIVE).unwrap();
        assert_eq!(space.failed_allocations, Some(2));
        assert!(space.method.as_ref().unwrap().contains("usable size"));
        let in_scope = |summary: &Summary| {
            let mut holders = summary.alive().iter();
            holders
                .find(|holder| holder.path == Some(vec!["hold".into()]))
                .map(|holder| holder.bytes)
        };
        assert_eq!(in_scope(&summary), Some(usable(held)));
        // SAFETY: the block is live.
        unsafe { libc::free(held) };
        assert_eq!(in_scope(&gpumemprof::get_summary()), None);
    });
}

#[test]
fn an_open_call_has_its_small_blocks_so_far() {
    let profiler = Profiler::new();
    // SAFETY: any size may be asked for.
    let allocate = |bytes| usable(black_box(unsafe { libc::malloc(bytes) }));
    allocate(1);
    let _open = profiler.profile_context("open");
    let size = allocate(100);
    let row = profiler.get_summary().scope(&["open"]).unwrap();
    assert_eq!(row.open_memory(Space::NATIVE).unwrap().peak_bytes, size);
}

#[test]
fn blocks_from_a_threads_last_destructors_count_and_it_ends_once() {
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    static KEPT: AtomicU64 = AtomicU64::new(0);
    /// Asks to be called again, so that it runs in the C library's last round too.
    extern "C" fn destructor(_: *mut c_void) {
        // SAFETY: the key is live, and any size may be asked for.
        unsafe {
            KEPT.fetch_add(usable(black_box(libc::malloc(100))), Relaxed);
            libc::pthread_setspecific(*KEY.get().unwrap(), std::ptr::dangling());
        }
    }
    isolated(|| {
        let mut key = 0;
        // SAFETY: the destructor ignores its argument.
        let status = unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) };
        assert_eq!(status, 0);
        KEY.set(key).unwrap();
        let run = |lingers: bool| {
            let thread = std::thread::Builder::new().name("lingering".into());
            let work = move || lingers.then(|| destructor(std::ptr::null_mut()));
            thread.spawn(work).unwrap().join().unwrap();
            let summary = gpumemprof::get_summary();
            let live = summary.space(Space::NATIVE).unwrap().live_bytes.unwrap();
            let running: u64 = summary.threads().iter().map(|row| row.running).sum();
            ((live - KEPT.load(Relaxed), running), summary)
        };
        let [(early, _), _, (late, summary)] = [false, true, true].map(run);
        assert_eq!(early, late);
        let rows = summary
            .threads()
            .iter()
            .filter(|row| row.name == "lingering");
        let counts: Vec<_> = rows.map(|row| (row.running, row.ended)).collect();
        assert_eq!(counts, [(0, 3); 3], "one row each in heap, native and mmap");
    });
}

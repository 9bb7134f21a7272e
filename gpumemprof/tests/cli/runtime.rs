//! Libraries that reach the driver as the CUDA runtime does, linked and under `gpumemprof run`.

use std::ffi::{CString, c_int, c_void};

use gpumemprof::{Precision, Space, Summary, get_summary, profile_context};
use gpumemprof_tests::{Sim, Sites, figures, sim};

use crate::preload::built;
use crate::support::{Folder, MB, Ran};

fn library(name: &str, options: &str) -> String {
    let arguments = format!("runtime.c -shared -fPIC -ldl {options}");
    built(&format!("lib{name}.so"), "cc", arguments.trim())
}

fn by_name() -> String {
    let driver = Sim::new().library_dir().join("libcuda.so.1");
    library("by-name", &format!("-DBY_NAME {}", driver.display()))
}

fn program(name: &str, parts: &str) -> String {
    built(
        name,
        "cc",
        &format!("work.c {parts} -ldl -Wl,--allow-shlib-undefined"),
    )
}

fn work_in(library: &str, flags: c_int) -> c_int {
    let path = CString::new(library).unwrap();
    // SAFETY: the names are terminated, and each library's `work` has this signature.
    let work = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags);
        assert!(!library.is_null());
        let work = libc::dlsym(library, c"work".as_ptr());
        std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> c_int>>(work)
    };
    work.unwrap()()
}

fn under_run(program: &str) -> Summary {
    let folder = Folder::new();
    let mut command = folder.command(&["run", "-o", "run.json", program]);
    Ran::from(Sim::new().configure(&mut command).output().unwrap()).expect(0, &[]);
    Summary::load(folder.path("run.json")).unwrap()
}

#[track_caller]
fn assert_exact(summary: &Summary) {
    let space = summary.space(Space::cuda(0)).unwrap();
    assert_eq!(
        (space.precision, space.peak_bytes, space.live_bytes),
        (Precision::Exact, Some(68 * MB), Some(52 * MB)),
        "{space:?}"
    );
    let sites = Sites::of(summary, "cuda:0");
    let held = |function| sites.through(function).sum("at_peak_bytes") / MB;
    assert_eq!(
        ["load_weights", "grow_pool", "use_scratch"].map(held),
        [48, 4, 16]
    );
}

#[track_caller]
fn assert_doubted(summary: &Summary, reason: &str) {
    let space = summary.space(Space::cuda(0)).unwrap();
    assert_eq!(space.precision, Precision::Sampled, "{space:?}");
    assert!(space.reason.as_ref().unwrap().contains(reason), "{space:?}");
}

/// Allocates through the hooks, in the library's context.
fn allocate(function: &std::ffi::CStr) {
    type Allocate = extern "C" fn(&mut u64, u64) -> c_int;
    // SAFETY: the names are terminated, and the function has this signature.
    let function = unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        std::mem::transmute::<*mut c_void, Allocate>(libc::dlsym(driver, function.as_ptr()))
    };
    assert_eq!(function(&mut 0, MB), 0);
}

#[test]
fn a_linked_program_has_a_loaded_librarys_blocks_by_scope_and_stack() {
    let library = library("runtime", "");
    Sim::new().run(|| {
        profile_context!("model", { work_in(&library, 0) });
        let summary = get_summary();
        assert_exact(&summary);
        let memory = figures(&summary, &["model"], Space::cuda(0));
        assert_eq!(memory.peak_bytes, sim::ledger(0).peak_bytes);
    });
}

#[test]
fn under_run_a_shared_or_static_runtime_is_exact() {
    assert_exact(&under_run(&program("shared", &library("runtime", ""))));
    assert_exact(&under_run(&program("static", "runtime.c")));
    assert_exact(&under_run(&program("both-ways", &by_name())));
}

#[test]
fn a_runtime_that_has_the_c_librarys_dlsym_is_named() {
    let library = library("runtime", "");
    Sim::new().run(|| {
        work_in(&library, libc::RTLD_DEEPBIND);
        profile_context!("own", {
            allocate(c"cuMemAlloc_v2");
            allocate(c"cuMemAllocHost_v2");
        });
        let summary = get_summary();
        assert_doubted(&summary, "the CUDA runtime in libruntime.so");
        let row = figures(&summary, &["own"], Space::cuda(0));
        let pinned = summary.space(Space::PINNED).unwrap();
        assert_eq!([row.precision, pinned.precision], [Precision::Sampled; 2]);
    });
}

#[test]
fn a_library_that_binds_to_the_driver_past_a_linked_program_is_named() {
    let library = by_name();
    Sim::new().run(|| {
        work_in(&library, 0);
        assert_doubted(&get_summary(), "libby-name.so calls \"cuMemCreate\"");
    });
}

#[test]
fn a_runtime_that_starts_before_the_profiler_gets_the_hooks() {
    let options = "-DEARLY -DBY_NAME -Wl,--no-as-needed";
    let driver = Sim::new().library_dir().join("libcuda.so.1");
    let library = library("early", &format!("{options} {}", driver.display()));
    assert_exact(&under_run(&program("early", &library)));
}

#[test]
#[ignore = "needs NVIDIA's runtimes: `.ci/heavy cuda-runtime`"]
fn the_real_runtimes_get_the_hooks() {
    let folders = std::env::var("CUDA_RUNTIMES").unwrap();
    for (major, folder) in [12, 13].into_iter().zip(folders.split(':')) {
        let shared = format!("{folder}/libcudart.so.{major} -Wl,-rpath,{folder}");
        let archive = format!("{folder}/libcudart_static.a -lrt");
        for (kind, runtime) in [("shared", shared), ("static", archive)] {
            let (name, parts) = (
                format!("{kind}-{major}"),
                format!("cudart.c {runtime} -fPIC -ldl"),
            );
            let program = program(&name, &parts);
            // Without the profiler the check must fail.
            let bare = Sim::new().command(&program).output().unwrap();
            assert_eq!(bare.status.code(), Some(28), "{bare:?}");
            under_run(&program);

            let library = built(&format!("lib{name}.so"), "cc", &format!("{parts} -shared"));
            Sim::new().run(|| assert_eq!(work_in(&library, 0), 0));
            let stand_in = self::library("runtime", "");
            Sim::new().run(|| {
                work_in(&stand_in, 0);
                assert_exact(&get_summary());
                assert_ne!(work_in(&library, libc::RTLD_DEEPBIND), 0);
                assert_doubted(&get_summary(), "the CUDA runtime in lib");
            });
        }
    }
}

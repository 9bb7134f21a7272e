//! The rows that need no GPU.

use std::sync::{Arc, Mutex};

use gpumemprof::*;
use gpumemprof_tests::{Child, KB, MB, block, isolated};

#[test]
fn advice_starts_beyond_each_threshold() {
    let topics = |fragmentation, waste, utilization| {
        let mut info = FragmentationInfo::default();
        (
            info.fragmentation_ratio,
            info.waste_ratio,
            info.utilization_ratio,
        ) = (Some(fragmentation), Some(waste), Some(utilization));
        let advice = suggest_memory_optimization(&info);
        advice
            .iter()
            .map(|text| text.split(':').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert!(topics(0.3, 0.2, 0.9).is_empty() && topics(0.0, 0.0, 0.3).is_empty());
    assert_eq!(
        topics(0.31, 0.2, 0.91),
        ["High fragmentation", "High utilization"]
    );
    assert_eq!(topics(0.3, 0.21, 0.29), ["High waste", "Low utilization"]);
}

#[test]
fn without_a_gpu_a_context_measures_the_heap() {
    let output = Child::new().output(|| {
        let outer = MemoryContext::new("outer");
        drop(block(64 * MB));
        let inner = MemoryContext::new("inner");
        let _kept = (block(8 * MB), block(100));
        let (inner, outer) = (inner.finish(), outer.finish());
        assert_eq!((&*inner.space, inner.precision), ("heap", Precision::Exact));
        assert_eq!(inner.memory_diff, Some((8 << 20) + 100));
        assert!(inner.peak_memory_usage.unwrap().abs_diff(8 * MB) < 64 * KB);
        assert!(outer.peak_memory_usage.unwrap().abs_diff(64 * MB) < 64 * KB);

        let monitor = MemoryMonitor::new("load");
        drop((monitor, block(1024 * MB)));
    });
    assert!(output.status.success(), "{}", output.stderr);
    assert!(
        output
            .stdout
            .contains("load - Memory change: Allocated: +1.00GB, Reserved: – (heap)\n"),
        "{}",
        output.stdout
    );
}

#[test]
fn cleanups_run_in_order_past_a_panic_until_unregistered() {
    isolated(|| {
        let cache = Arc::new(Mutex::new(Vec::new()));
        let (first, last) = (cache.clone(), cache.clone());
        register_cleanup(move || first.lock().unwrap().push(block(MB)));
        let panics = register_cleanup(|| std::panic::resume_unwind(Box::new(())));
        register_cleanup(|| assert_eq!(ultra_memory_cleanup().cleanups_run, 0));
        register_cleanup(move || last.lock().unwrap().clear());

        cache.lock().unwrap().push(block(64 * MB));
        let cleanup = ultra_memory_cleanup();
        assert_eq!((cleanup.cleanups_run, cleanup.cleanups_panicked), (3, 1));
        assert_eq!(
            (cleanup.heap_freed_bytes, cleanup.gpu_released_bytes()),
            (Some(64 << 20), None)
        );
        panics.unregister();
        assert_eq!(ultra_memory_cleanup().cleanups_panicked, 0);
    });
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn a_cleanup_hands_the_allocators_free_pages_back() {
    isolated(|| {
        // Each survivor pins the pages below it, which `free` alone then cannot return.
        let mut blocks: Vec<_> = (0..1024).map(|_| vec![1u8; 64 << 10]).collect();
        let mut index = 0..;
        blocks.retain(|_| index.next().unwrap() % 64 == 63);
        assert!(ultra_memory_cleanup().rss_released_bytes > Some(48 << 20));
        std::hint::black_box(blocks);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn system_info_agrees_with_the_systems_own_tools() {
    use std::process::Command;

    let run = |program: &str, argument: &str| {
        let output = Command::new(program).arg(argument).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let number = |name| run("getconf", name).parse::<u64>().unwrap();
    let info = get_system_info();
    assert_eq!(
        (&*info.platform, info.architecture),
        ("linux", run("uname", "-m"))
    );
    assert!(run("rustc", "-V").starts_with(&format!("rustc {} ", info.rust_version.unwrap())));
    assert_eq!(
        info.cpu_count_logical,
        Some(number("_NPROCESSORS_ONLN") as usize)
    );
    assert!((Some(1)..=info.cpu_count_logical).contains(&info.cpu_count));
    let (total, available) = (info.memory_total.unwrap(), info.memory_available.unwrap());
    let listed = std::fs::read_to_string("/proc/meminfo").unwrap();
    assert_eq!(
        listed.split_whitespace().nth(1).unwrap().parse(),
        Ok(total / KB)
    );
    assert!(
        (info.memory_percent.unwrap() - 100.0 * (1.0 - available as f64 / total as f64)).abs()
            < 1e-9
    );
    assert!(info.container_memory_limit < Some(total));
    assert_eq!((info.mps_built, info.mps_available), (false, false));
}

#[cfg(target_os = "linux")]
#[test]
fn system_info_finds_rocm_and_cudnn() {
    use std::fs;
    use std::process::Command;

    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    if !gpumemprof_tests::is_child() {
        fs::create_dir(root.join(".info")).unwrap();
        fs::write(root.join(".info/version"), "6.2.1-112\n").unwrap();
        fs::write(
            root.join("cudnn.c"),
            "unsigned long cudnnGetVersion(void) { return 91002; }",
        )
        .unwrap();
        let arguments = ["-shared", "-fPIC", "-o", "libcudnn.so.9", "cudnn.c"];
        assert!(
            Command::new("cc")
                .args(arguments)
                .current_dir(root)
                .status()
                .unwrap()
                .success()
        );
    }
    Child::new()
        .env("ROCM_PATH", root)
        .env("LD_LIBRARY_PATH", root)
        .run(|| {
            let info = get_system_info();
            assert_eq!(
                [info.rocm_version, info.cudnn_version].map(Option::unwrap),
                ["6.2.1-112", "9.10.2"]
            );
        });
}

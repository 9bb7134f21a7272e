//! `MemoryContext` and `MemoryMonitor` on a device.

use gpumemprof::{ContextSummary, MemoryContext, MemoryMonitor, Precision, Space, get_summary};
use gpumemprof_tests::{MB, Sim, figures, sim};

use super::{GB, exact_and_watermark, gb, reasons, stream, tensor};

/// Start, end, peak, and peak above the start, in MB.
fn levels(summary: &ContextSummary) -> [u64; 4] {
    [
        summary.start_memory,
        summary.end_memory,
        summary.peak_memory,
        summary.peak_memory_usage,
    ]
    .map(|bytes| bytes.unwrap_or_else(|| panic!("{summary:?}")) / MB)
}

#[test]
fn contexts_nest() {
    let pool_only = Sim::new().env("GPUMEMPROF_CUDA", "no-hooks");
    for machine in [
        Sim::new(),
        Sim::new().deferred_free(true),
        pool_only.clone(),
        pool_only.mark_resets_to_current(false),
    ] {
        machine.run(|| {
            let stream = stream(0);
            let before = tensor(&stream, 100 * MB);
            let outer = MemoryContext::default();
            drop(tensor(&stream, 1000 * MB));
            let inner = MemoryContext::on_device("inner", 0).unwrap();
            let _kept = tensor(&stream, 10 * MB);
            drop(tensor(&stream, 6 * MB));
            let inner = inner.finish();
            drop(before);
            let outer = outer.finish();

            assert_eq!((&*outer.name, &*outer.space), ("memory_context", "cuda:0"));
            assert_eq!(levels(&inner), [100, 110, 116, 16]);
            assert_eq!(levels(&outer), [100, 10, 1100, 1000]);
            assert_eq!(outer.memory_diff, Some(-90 << 20));
            assert_eq!(
                [
                    outer.start_memory_formatted,
                    outer.end_memory_formatted,
                    outer.peak_memory_formatted,
                    outer.memory_diff_formatted,
                    outer.peak_memory_usage_formatted,
                ]
                .map(Option::unwrap),
                [
                    "100.00 MB",
                    "10.00 MB",
                    "1.07 GB",
                    "-90.00 MB",
                    "1000.00 MB"
                ]
            );
            let row = figures(&get_summary(), &["memory_context", "inner"], Space::cuda(0));
            assert_eq!((row.peak_bytes, row.precision), (16 * MB, inner.precision));
            assert_eq!(reasons(), []);
        });
    }
}

#[test]
fn a_context_that_is_older_than_the_driver_finds_the_device() {
    for machine in exact_and_watermark() {
        machine.run(|| {
            let context = MemoryContext::new("all");
            assert!(!sim::is_loaded());
            let stream = stream(1);
            let _weights = tensor(&stream, 64 * MB);
            let unused = MemoryContext::on_device("unused", 0).unwrap().finish();
            assert_eq!(
                (unused.peak_memory, unused.precision),
                (None, Precision::Unavailable)
            );
            let summary = context.finish();
            assert_eq!(
                (&*summary.space, levels(&summary)),
                ("cuda:1", [0, 64, 64, 64])
            );
            assert_eq!(reasons(), []);
        });
    }
}

#[test]
fn with_nvml_alone_a_context_says_what_it_measured() {
    Sim::new()
        .env("GPUMEMPROF_CUDA", "no-hooks")
        .pools(false)
        .run(|| {
            let stream = stream(0);
            let context = MemoryContext::new("load");
            let _weights = tensor(&stream, GB);
            let summary = context.finish();
            assert_eq!(
                (summary.precision, levels(&summary)),
                (Precision::Sampled, [300, 1324, 1324, 1024])
            );
            assert_eq!(summary.reserved_diff, None);
            assert!(summary.note.unwrap().contains("NVML"));
        });
}

#[test]
fn a_monitor_prints_the_change() {
    for machine in exact_and_watermark() {
        let output = machine.output(|| {
            let stream = stream(0);
            let monitor = MemoryMonitor::new("load");
            drop(tensor(&stream, gb(2.5)));
            let weights = tensor(&stream, gb(2.34));
            drop(monitor);
            let _monitor = MemoryMonitor::new("unload");
            drop(weights);
            stream.synchronize().unwrap();
        });
        let lines = "load - Memory change: Allocated: +2.34GB, Reserved: +2.50GB\n\
                     unload - Memory change: Allocated: -2.34GB, Reserved: -2.50GB\n";
        assert!(
            output.stdout.contains(lines),
            "{}{}",
            output.stdout,
            output.stderr
        );
    }
}

//! Questions about a device.

use gpumemprof::*;
use gpumemprof_tests::sim::Reason;
use gpumemprof_tests::{MB, Sim};
use serde_json::json;

use super::{GB, exact_and_watermark, gb, reasons, stream, tensor};

#[test]
fn a_query_initialises_the_driver_and_makes_no_context() {
    Sim::new().visible_devices("1,0").other_process(10 * GB).run(|| {
        let info = get_gpu_info(None).unwrap();
        assert_eq!(
            serde_json::to_value(&info).unwrap(),
            json!({
                "device_id": 0, "device_name": "Simulated GPU 1", "device_capability": [9, 0],
                "total_memory": 40 * GB, "multiprocessor_count": 132, "cuda_version": "13.2",
                "allocated_memory": null, "reserved_memory": null, "max_memory_allocated": null,
                "memory_stats": {
                    "allocated": null, "max_allocated": null, "reserved": null, "max_reserved": null,
                    "allocations": null, "failed_allocations": null, "precision": "unavailable",
                    "note": "the program has no context on cuda:0",
                },
                "frameworks": info.frameworks,
                "nvidia_smi_info": {
                    "temperature_c": 41, "gpu_utilization_percent": 26, "power_draw_w": 71.0,
                    "power_limit_w": 400.0, "memory_used": 10 * GB, "memory_free": 30 * GB,
                    "process_memory": null,
                },
            })
        );
        assert_eq!(get_used_gpu_mem_fraction(1), 0.25);
        assert!(memory_summary(1).unwrap().contains("Allocated: –"));
        let system = get_system_info();
        assert!(system.cuda_available);
        assert_eq!((&*system.detected_backend, system.cuda_device_count, system.current_device), ("cuda", 2, Some(0)));
        assert_eq!(system.cuda_version.unwrap(), "13.2");
        assert_eq!(reasons(), [Reason::Init]);
    });
}

#[test]
fn each_way_to_name_a_device() {
    Sim::new().run(|| {
        let _stream = stream(1);
        let id = |device: DeviceArg| get_gpu_info(device).map(|info| info.device_id);
        for device in [
            "cuda:0".into(),
            0.into(),
            Some(0).into(),
            Space::cuda(0).into(),
        ] {
            assert_eq!(id(device), Ok(0));
        }
        assert_eq!((id(None.into()), id("cuda".into())), (Ok(1), Ok(1)));
        assert_eq!(
            std::thread::spawn(move || id(None.into())).join().unwrap(),
            Ok(1)
        );
        for device in [
            "cpu".into(),
            "cuda:x".into(),
            "".into(),
            (-1).into(),
            Space::HEAP.into(),
        ] {
            let message = id(device).unwrap_err().to_string();
            assert!(message.contains("is not a CUDA device"), "{message}");
        }
        assert_eq!(
            id(2.into()).unwrap_err().to_string(),
            "there is no cuda:2; the last visible device is cuda:1"
        );
        assert!(get_used_gpu_mem_fraction(2).is_nan());
        assert_eq!(reasons(), []);
    });
}

#[test]
fn without_a_gpu_the_error_gives_the_cause() {
    for (machine, cause) in [
        (Sim::new().visible_devices(""), "CUDA_ERROR_NO_DEVICE"),
        (
            Sim::new().without_symbol("cuInit"),
            "the driver lacks cuInit",
        ),
        (
            Sim::new().env("GPUMEMPROF_CUDA", "off"),
            "GPUMEMPROF_CUDA is off",
        ),
    ] {
        let output = machine.output(|| {
            for error in [
                get_gpu_info(0).err(),
                check_memory_fragmentation(None).err(),
                memory_summary("cuda:0").err(),
                get_gpu_memory_info().err(),
                get_cuda_memory_stats(0).err(),
                report_memory("step", 0, None).err(),
                MemoryContext::on_device("step", 0).err(),
            ] {
                let message = error.unwrap().to_string();
                assert!(
                    message.starts_with("CUDA not available: ") && message.contains(cause),
                    "{message}"
                );
            }
            assert_eq!(get_used_gpu_mem_fraction(None), 0.0);
            let system = get_system_info();
            assert_eq!(
                (
                    system.cuda_available,
                    system.cuda_device_count,
                    system.current_device
                ),
                (false, 0, None)
            );
            print_gpu_memory();
        });
        assert!(output.status.success(), "{}", output.stderr);
        assert!(output.stdout.contains("GPU Memory - CUDA not available: "));
    }
}

#[test]
fn the_summary_of_a_40_gb_device() {
    for machine in exact_and_watermark() {
        machine.run(|| {
            let stream = stream(0);
            drop(tensor(&stream, 6 * GB));
            let _weights = tensor(&stream, gb(5.23));
            let (text, rule) = (memory_summary(0).unwrap(), "=".repeat(60));
            let expected = format!(
                "{rule}\nGPU MEMORY SUMMARY\n{rule}\nDevice: Simulated GPU 0 (cuda:0)\nTotal Memory: 40.00 GB\n\n\
                 Current Memory Usage:\n  Allocated: 5.23 GB\n  Reserved: 6.00 GB\n  Free: 34.00 GB\n\n\
                 Memory Ratios:\n  Utilization: 13.1%\n  Reservation: 15.0%\n  Fragmentation: 12.8%\n  Waste: 1.9%\n\n\
                 Optimization Suggestions:\n  1. Low utilization: 13.1%"
            );
            assert!(text.starts_with(&expected) && text.ends_with(&rule), "{text}");

            let info = serde_json::to_value(check_memory_fragmentation(0).unwrap()).unwrap();
            for (key, bytes, shown) in [
                ("total_memory", 40 * GB, "40.00 GB"),
                ("allocated_memory", gb(5.23), "5.23 GB"),
                ("reserved_memory", 6 * GB, "6.00 GB"),
                ("active_memory", gb(5.23), "5.23 GB"),
                ("inactive_memory", 6 * GB - gb(5.23), "788.48 MB"),
                ("free_memory", 34 * GB, "34.00 GB"),
            ] {
                assert_eq!((&info[key], &info[format!("{key}_formatted")]), (&json!(bytes), &json!(shown)));
            }
            let info = get_gpu_info(0).unwrap();
            assert_eq!(
                [info.allocated_memory, info.reserved_memory, info.max_memory_allocated],
                [gb(5.23), 6 * GB, 6 * GB].map(Some)
            );
            assert_eq!(get_used_gpu_mem_fraction(0), (6 * GB + 300 * MB) as f64 / (40 * GB) as f64);
            assert_eq!(reasons(), []);
        });
    }
}

#[test]
fn maxima_are_since_the_start_whatever_was_reset() {
    for machine in exact_and_watermark() {
        let output = machine.capacity(24 * GB).env("RANK", "3").output(|| {
            let stream = stream(0);
            profile_context!("spike", { drop(tensor(&stream, gb(5.1))) });
            stream.synchronize().unwrap();
            global().reset();
            let _weights = profile_context!("load", { tensor(&stream, gb(3.2)) });
            let stats = get_cuda_memory_stats(None).unwrap();
            assert_eq!(
                [
                    stats.allocated,
                    stats.max_allocated,
                    stats.reserved,
                    stats.max_reserved
                ],
                [gb(3.2), gb(5.1), 3296 * MB, 5248 * MB].map(Some)
            );
            let info = get_gpu_memory_info().unwrap();
            assert_eq!(
                [info.reserved_gb, info.max_reserved_gb, info.free_gb],
                [3.21875, 5.125, 20.78125].map(Some)
            );
            print_gpu_memory();
            report_memory("elsewhere", 0, 0).unwrap();
            report_memory("after load", 3, 0).unwrap();
        });
        assert!(output.status.success(), "{}", output.stderr);
        let lines = "GPU Memory - Allocated: 3.2GB, Free: 20.8GB, Max Used: 5.1GB\n\
                     [Rank 3] after load memory (MB) | allocated: 3276.8 | max allocated: 5222.4 | \
                     reserved: 3296.0 | max reserved: 5248.0\n";
        assert!(output.stdout.contains(lines), "{}", output.stdout);
    }
}

#[test]
fn where_only_nvml_sees_the_memory_nothing_reads_zero() {
    Sim::new()
        .env("GPUMEMPROF_CUDA", "no-hooks")
        .pools(false)
        .run(|| {
            let stream = stream(0);
            let _weights = tensor(&stream, 2 * GB);
            let info = get_gpu_info(0).unwrap();
            assert_eq!(
                [
                    info.allocated_memory,
                    info.reserved_memory,
                    info.max_memory_allocated
                ],
                [None; 3]
            );
            assert_eq!(
                info.nvidia_smi_info.unwrap().process_memory,
                Some(2 * GB + 300 * MB)
            );
            let fragmentation = check_memory_fragmentation(0).unwrap();
            assert_eq!(
                (fragmentation.utilization_ratio, fragmentation.free_memory),
                (None, None)
            );
            assert!(suggest_memory_optimization(&fragmentation).is_empty());
            for text in [
                fragmentation.to_string(),
                get_gpu_memory_info().unwrap().to_string(),
            ] {
                assert!(
                    text.contains("Allocated: –") && text.contains("only NVML sees"),
                    "{text}"
                );
            }
        });
}

#[test]
fn without_nvml_the_fraction_needs_a_context() {
    Sim::new().without_nvml().run(|| {
        assert!(get_used_gpu_mem_fraction(0).is_nan());
        assert_eq!(get_gpu_info(0).unwrap().nvidia_smi_info, None);
        assert_eq!(reasons(), [Reason::Init]);
        let stream = stream(0);
        let _weights = tensor(&stream, 20 * GB);
        assert_eq!(
            get_used_gpu_mem_fraction(0),
            (20 * GB + 300 * MB) as f64 / (40 * GB) as f64
        );
    });
}

#[test]
fn queries_leave_nothing_on_the_heap() {
    Sim::new().run(|| {
        let stream = stream(0);
        let _weights = tensor(&stream, MB);
        let ask = || {
            let context = MemoryContext::on_device("asking", "cuda:0");
            drop((
                get_gpu_info(0),
                get_gpu_info("cpu"),
                get_gpu_info(7),
                get_system_info(),
                memory_summary(0),
            ));
            drop((
                ultra_memory_cleanup(),
                AccumulatingTimer::new().start("a"),
                context.unwrap().finish(),
            ));
        };
        ask();
        let (_, again) = (profile_context!("again", { ask() }), get_summary());
        assert_eq!(
            gpumemprof_tests::figures(&again, &["again"], Space::HEAP).net_bytes,
            0
        );
    });
}

//! The real caching allocator, over a stand-in for the CUDA runtime and the simulated driver.

use std::ffi::CStr;
use std::thread;

use gpumemprof::prelude::*;
use gpumemprof::{Precision, Space, get_summary, profile_context};
use gpumemprof_tests::{MB, Sim, figures, sim};
use tch::{Device, Kind, Tensor};

use crate::{tensor, variable};

const GPU: Device = Device::Cuda(0);

fn machine() -> Sim {
    let stand_in = variable("TORCH_STAND_IN");
    let preload = format!("{stand_in} libcuda.so.1 libtorch_cuda.so");
    Sim::new().capacity(1024 * MB).env("LD_PRELOAD", preload)
}

fn torch(device: i8) -> Space {
    Space::custom(&format!("torch:{device}"))
}

/// `F` must be the type of that function in counters.cpp.
unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the name is terminated.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!address.is_null(), "no {name:?}");
    // SAFETY: the caller vouches for the type.
    unsafe { std::mem::transmute_copy(&address) }
}

#[derive(Debug, PartialEq)]
#[repr(C)]
struct Counters {
    allocated: u64,
    allocated_peak: u64,
    allocated_total: u64,
    allocations: u64,
    reserved: u64,
    reserved_peak: u64,
    failures: u64,
}

/// Holds the space against libtorch's counters, and those against the driver's ledger.
#[track_caller]
fn assert_agrees(device: i8) -> Counters {
    // SAFETY: that is its type.
    let truth = unsafe { function::<extern "C" fn(i8) -> Counters>(c"torch_counters") }(device);
    let summary = get_summary();
    let space = summary.space(torch(device)).expect("the space");
    let found = Counters {
        allocated: space.live_bytes.unwrap(),
        allocated_peak: space.peak_bytes.unwrap(),
        allocated_total: space.allocated_bytes.unwrap(),
        allocations: space.allocations.unwrap(),
        reserved: space.reserved_bytes.unwrap(),
        reserved_peak: space.reserved_peak_bytes.unwrap(),
        failures: space.failed_allocations.unwrap(),
    };
    assert_eq!(found, truth);
    assert_eq!(truth.reserved, sim::ledger(device as usize).live_bytes);
    assert_eq!(space.precision, Precision::Exact);
    assert_eq!(space.within, Some(format!("cuda:{device}")));
    let gpu = summary.space(Space::cuda(device as u32)).unwrap();
    assert_eq!(gpu.precision, Precision::Exact, "{gpu:?}");
    let segments = [truth.reserved, truth.reserved_peak].map(Some);
    assert_eq!([gpu.live_bytes, gpu.peak_bytes], segments);
    truth
}

#[test]
fn a_tensor_is_in_its_scope_and_on_its_device() {
    machine().run(|| {
        let kept = profile_context!("step", {
            profile_context!("scratch", { drop(tensor(64 * MB, GPU)) });
            profile_context!("second_gpu", { drop(tensor(1000, Device::Cuda(1))) });
            profile_context!("from_the_cache", { tensor(24 * MB, GPU) })
        });
        let summary = get_summary();
        let row = |name, device| figures(&summary, &["step", name], torch(device));
        let (scratch, cached) = (row("scratch", 0), row("from_the_cache", 0));
        assert_eq!((scratch.peak_bytes, scratch.net_bytes), (64 * MB, 0));
        assert_eq!(cached.net_bytes, 24 * MB as i64);
        assert_eq!(cached.reserved_peak_bytes, Some(64 * MB));
        assert_eq!(row("second_gpu", 1).peak_bytes, 1024);
        assert_eq!(kept.footprint().bytes_on("cuda:0"), 24 * MB);
        assert_agrees(0);
        assert_agrees(1);

        let device = summary.space(Space::cuda(0)).unwrap();
        let terms = device.reconciliation.as_ref().unwrap();
        let found =
            ["torch_live", "torch_cache", "outside_pool", "context"].map(|key| terms.bytes(key));
        let expected = [24 * MB, 40 * MB, 0, sim::ledger(0).context_bytes];
        assert_eq!(found, expected.map(|bytes| Some(bytes as i64)));

        let stats = gpumemprof::get_cuda_memory_stats(0).unwrap();
        let levels = [stats.allocated, stats.max_allocated, stats.reserved];
        assert_eq!(levels, [24 * MB, 64 * MB, 64 * MB].map(Some));
    });
}

#[test]
fn threads_that_share_the_cache_add_up_to_its_counters() {
    let work = |seed: u64| {
        let _scope = profile_context(format!("worker_{seed}"));
        let mut slots: [Option<Tensor>; 8] = Default::default();
        let mut state = seed;
        for _ in 0..5000 {
            state = state.wrapping_mul(6_364_136_223_846_793_005) + 1;
            let bytes = 1 + (state >> 40) % (1 << (8 + (state >> 20) % 16));
            slots[(state >> 61) as usize] = Some(tensor(bytes, GPU));
        }
        slots
    };
    machine().run(|| {
        let workers = [1, 2, 3, 4].map(|seed| thread::spawn(move || work(seed)));
        let kept = workers.map(|worker| worker.join().unwrap());
        assert_eq!(assert_agrees(0).allocations, 20_000);
        let row = figures(&get_summary(), &["worker_3"], torch(0));
        assert_eq!(row.allocations, Some(5000));
        drop(kept);
        assert_eq!(assert_agrees(0).allocated, 0);
    });
}

#[test]
fn clearing_gives_the_cache_back() {
    machine().run(|| {
        let _kept = tensor(32 * MB, GPU);
        drop(tensor(100 * MB, GPU));
        assert_eq!(assert_agrees(0).reserved, 132 * MB);
        let cleanup = gpumemprof::clear_cuda_cache();
        let [cache] = &cleanup.caches[..] else {
            panic!("{cleanup:?}")
        };
        assert_eq!((&*cache.space, &cache.skipped), ("torch:0", &None));
        assert_eq!(cache.released_bytes, Some(100 * MB as i64));
        assert_eq!(cleanup.gpu_released_bytes(), Some(100 * MB as i64));
        assert_eq!(assert_agrees(0).reserved, 32 * MB);
        assert_eq!(sim::ledger(1).context_bytes, 0);
    });
}

#[test]
fn running_out_is_recognised_and_placed() {
    // To word its error, libtorch would need more of NVML than is simulated.
    machine().without_nvml().run(|| {
        let _weights = tensor(400 * MB, GPU);
        drop(tensor(100 * MB, GPU));
        let result = profile_context!("attention", {
            Tensor::f_empty([600 * MB as i64], (Kind::Uint8, GPU))
        });
        let error = result.unwrap_err();
        assert!(gpumemprof::is_out_of_memory(&error), "{error}");
        // libtorch emptied its cache before it gave up.
        let counters = assert_agrees(0);
        assert_eq!((counters.failures, counters.reserved), (1, 400 * MB));
        let summary = get_summary();
        let [failure] = summary.failures() else {
            panic!("{summary}")
        };
        assert_eq!(failure.space, "torch:0");
        assert_eq!(failure.requested_bytes, 600 * MB);
        assert_eq!(failure.open_scopes[0].name, "attention");
    });
}

#[test]
fn a_refusal_that_libtorch_gets_over_is_no_failure() {
    machine().run(|| {
        drop(tensor(400 * MB, GPU));
        let _larger = tensor(500 * MB, GPU);
        assert_eq!(sim::ledger(0).failed_allocations, 1);
        assert_eq!(assert_agrees(0).failures, 0);
        assert_eq!(get_summary().failures(), []);
    });
}

#[test]
fn a_planted_leak_is_found() {
    for leaks in [true, false] {
        machine().run(|| {
            let mut kept = Vec::new();
            for _ in 0..40 {
                let _request = profile_context("request");
                drop(tensor(16 * MB, GPU));
                let cache = profile_context!("remember", { tensor(MB, GPU) });
                kept.extend(leaks.then_some(cache));
            }
            let summary = get_summary();
            let found = summary.findings().iter().filter(|it| it.kind == "growth");
            let found: Vec<_> = found
                .map(|it| (&*it.space, it.path.clone().unwrap(), it.bytes_per_call))
                .collect();
            let path = vec!["request".into(), "remember".into()];
            let expected = leaks.then_some(("torch:0", path, Some(MB)));
            assert_eq!(found, Vec::from_iter(expected), "{summary}");
            // The device, less its context and the 40 MB that are held.
            let left = format!("after {} more calls", 1024 - 300 - 40);
            let says_so = summary
                .findings()
                .iter()
                .any(|it| it.message.contains(&left));
            assert_eq!(says_so, leaks, "{summary}");
        });
    }
}

#[test]
fn pytorchs_profiler_still_hears_of_each_block() {
    extern "C" fn work() {
        drop(tensor(4 * MB, GPU));
    }
    machine().run(|| {
        // SAFETY: that is its type.
        let listen: extern "C" fn(extern "C" fn()) -> u64 =
            unsafe { function(c"bytes_reported_during") };
        assert_eq!(listen(work), 4 * MB);
        assert_eq!(assert_agrees(0).allocated_peak, 4 * MB);
    });
}

#[test]
fn a_program_that_stays_on_the_cpu_never_starts_cuda() {
    machine().run(|| {
        let kept = profile_context!("step", { tensor(MB, Device::Cpu) });
        assert_eq!(kept.footprint().bytes_on("cpu"), MB);
        assert_eq!(gpumemprof::ultra_memory_cleanup().caches, []);
        assert!(get_summary().space(torch(0)).is_none());
        assert_eq!(sim::forbidden_calls(), []);
        // The log does notice when libtorch starts it.
        drop(tensor(MB, GPU));
        assert_ne!(sim::forbidden_calls(), []);
    });
}

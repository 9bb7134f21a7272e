//! Trimming, and retrying when the device is full.

use std::sync::{Arc, Mutex};

use anyhow::Context as _;
use cudarc::driver::{CudaSlice, CudaStream};
use gpumemprof::*;
use gpumemprof_tests::sim::Reason;
use gpumemprof_tests::{MB, Sim, sim};

use super::{GB, during_capture, reasons, stream, tensor};

/// So that a synchronise hands nothing back, and only a trim does.
fn keep_freed_memory(stream: &CudaStream) {
    use cudarc::driver::sys;
    let (mut pool, mut threshold) = (std::ptr::null_mut(), u64::MAX);
    let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the pointers are to locals of the right types.
    unsafe {
        sys::cuDeviceGetMemPool(&raw mut pool, stream.context().cu_device())
            .result()
            .unwrap();
        sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast())
            .result()
            .unwrap();
    }
    sim::clear_log();
}

#[test]
fn clearing_trims_only_the_devices_in_use_from_any_thread() {
    for machine in [
        Sim::new(),
        Sim::new().deferred_free(true),
        Sim::new().env("GPUMEMPROF_CUDA", "no-hooks"),
    ] {
        machine.run(|| {
            assert_eq!(clear_cuda_cache().gpu_released_bytes(), None);
            assert!(!sim::is_loaded());
            let stream = stream(1);
            keep_freed_memory(&stream);
            let _kept = tensor(&stream, GB);
            drop(tensor(&stream, 3 * GB));
            let cleanup = std::thread::spawn(clear_cuda_cache).join().unwrap();
            assert_eq!(cleanup.gpu_released_bytes(), Some(3 << 30), "{cleanup:?}");
            assert_eq!(sim::ledger(1).pool_reserved_bytes, GB);
            assert!(
                sim::forbidden_calls()
                    .iter()
                    .all(|call| call.device == Some(1))
            );
            assert!(!reasons().contains(&Reason::NoContext));
            drop((_kept, stream));
            assert_eq!(sim::ledger(1).context_bytes, 0);
        });
    }
}

#[test]
fn maybe_clearing_looks_every_64th_call_and_respects_the_slack() {
    Sim::new().run(|| {
        let stream = stream(0);
        keep_freed_memory(&stream);
        let round = |slack: Option<u64>| {
            let before = sim::thread_calls();
            assert!((1..64).all(|_| maybe_clear_cuda_cache(slack).is_none()));
            assert_eq!(sim::thread_calls(), before);
            maybe_clear_cuda_cache(slack).and_then(|cleanup| cleanup.gpu_released_bytes())
        };
        drop(tensor(&stream, 4 * GB));
        assert_eq!(round(None), None);
        assert_eq!(reasons(), []);
        drop(tensor(&stream, 5 * GB));
        assert_eq!(round(Some(5 * GB)), None);
        assert_eq!(round(None), Some(5 << 30));
        drop(tensor(&stream, 64 * MB));
        assert_eq!(round(Some(MB)), Some(64 << 20));
    });
}

#[test]
fn clearing_spares_a_capture() {
    Sim::new().run(|| {
        let stream = stream(0);
        drop(tensor(&stream, GB));
        during_capture(true, || {
            let cleanup = ultra_memory_cleanup();
            assert_eq!(
                cleanup.devices[0].skipped.as_deref(),
                Some("a graph is being captured")
            );
            assert_eq!(cleanup.gpu_released_bytes(), Some(0));
        });
        assert!(!reasons().contains(&Reason::Trim) && !reasons().contains(&Reason::Synchronise));
        during_capture(false, || drop(ultra_memory_cleanup()));
    });
}

#[test]
fn a_driver_without_pools_is_reported() {
    Sim::new().pools(false).run(|| {
        let _stream = stream(0);
        let cleanup = clear_cuda_cache();
        assert!(
            cleanup.devices[0]
                .skipped
                .as_ref()
                .unwrap()
                .contains("NOT_SUPPORTED")
        );
    });
}

#[cleanup_on_oom]
fn allocate(stream: &Arc<CudaStream>, bytes: u64) -> anyhow::Result<CudaSlice<u8>> {
    stream
        .alloc_zeros(bytes as usize)
        .context("loading the weights")
}

#[test]
fn a_full_device_is_cleaned_up_and_tried_once_more() {
    let output = Sim::new().output(|| {
        let stream = stream(0);
        let cache = Arc::new(Mutex::new(vec![tensor(&stream, 30 * GB)]));
        let evictable = cache.clone();
        register_cleanup(move || evictable.lock().unwrap().clear());
        let weights = allocate(&stream, 20 * GB).unwrap();
        assert_eq!(
            (sim::ledger(0).live_bytes, sim::ledger(0).failed_allocations),
            (20 * GB, 1)
        );
        assert!(is_out_of_memory(&allocate(&stream, 20 * GB).unwrap_err()));
        assert_eq!(sim::ledger(0).failed_allocations, 3);

        cache.lock().unwrap().push(weights);
        let cleanup = ultra_memory_cleanup();
        assert_eq!(
            (cleanup.cleanups_run, cleanup.gpu_released_bytes()),
            (1, Some(20 << 30))
        );
    });
    assert!(output.status.success(), "{}", output.stderr);
    let warning = "gpumemprof: out of memory in allocate; cleaning up and trying once more: DriverError(CUDA_ERROR_OUT_OF_MEMORY";
    assert_eq!(
        output.stderr.matches(warning).count(),
        2,
        "{}",
        output.stderr
    );
}

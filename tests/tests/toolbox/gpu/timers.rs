//! Timers on a device.

use std::time::Instant;

use gpumemprof::{AccumulatingTimer, Timer, get_cuda_memory_stats};
use gpumemprof_tests::sim::Reason;
use gpumemprof_tests::{MB, Sim, sim};

use super::{during_capture, reasons, stream, tensor};

#[test]
fn events_are_used_once_there_is_a_context() {
    Sim::new().run(|| {
        assert!(!Timer::start().uses_cuda_events());
        assert!(!sim::is_loaded());
        gpumemprof::get_gpu_info(0).unwrap();
        Timer::start().stop();
        assert_eq!(reasons(), [Reason::Init]);

        let _stream = stream(0);
        let outer = Instant::now();
        let (inner, milliseconds) = Timer::time(|| {
            let inner = Instant::now();
            AccumulatingTimer::new().time("nested", std::thread::yield_now);
            inner.elapsed()
        });
        let bounds = inner.as_secs_f64() * 0.999e3..=outer.elapsed().as_secs_f64() * 1.001e3;
        assert!(
            bounds.contains(&milliseconds),
            "{milliseconds} in {bounds:?}"
        );
        let calls = ["cuEventCreate", "cuEventDestroy_v2", "cuEventSynchronize"].map(sim::calls_to);
        assert_eq!(calls, [4, 4, 2]);
    });
}

#[test]
fn a_timer_spares_a_capture() {
    Sim::new().run(|| {
        let _stream = stream(0);
        let earlier = Timer::start();
        during_capture(true, || {
            assert!(!Timer::start().uses_cuda_events());
            earlier.stop();
        });
        assert!(!reasons().contains(&Reason::Synchronise));
        during_capture(false, || assert!(Timer::start().stop() >= 0.0));
    });
}

#[test]
fn a_context_that_ends_under_a_timer_is_seen_to_end() {
    Sim::new().run(|| {
        let stream = stream(0);
        let timer = Timer::start();
        // SAFETY: the block is never used, and the end of its context frees it.
        unsafe { cudarc::driver::result::malloc_sync(MB as usize) }.unwrap();
        drop(stream);
        timer.stop();
        assert_eq!(sim::ledger(0).process_bytes, 0);
        assert_eq!(get_cuda_memory_stats(0).unwrap().allocated, Some(0));
        assert!(!reasons().contains(&Reason::NoContext));
    });
}

#[test]
fn a_timer_waits_for_non_blocking_streams_unless_one_is_being_captured() {
    Sim::new().deferred_free(true).run(|| {
        let own = stream(0).context().new_stream().unwrap();
        let _live = tensor(&own, MB);
        // A deferred free is the one kind of work that stays in a simulated stream.
        let left_after_timing = || {
            Timer::time(|| drop(tensor(&own, 8 * MB)));
            sim::ledger(0).pool_used_bytes - MB
        };
        assert_eq!(left_after_timing(), 0);
        during_capture(false, || assert!(Timer::start().stop() >= 0.0));
        assert_eq!(left_after_timing(), 0);
    });
}

#[test]
fn a_timer_does_not_read_nvml() {
    Sim::new().env("GPUMEMPROF_SAMPLER", "off").run(|| {
        let _live = tensor(&stream(0), MB);
        let readings = || sim::calls_to("nvmlDeviceGetComputeRunningProcesses_v3");
        let before = readings();
        (0..10).for_each(|_| assert!(Timer::start().uses_cuda_events()));
        assert_eq!(readings(), before);
    });
}

//! Timers on a device.

use std::time::Instant;

use gpumemprof::{AccumulatingTimer, Timer, get_cuda_memory_stats};
use gpumemprof_tests::sim::Reason;
use gpumemprof_tests::{MB, Sim, sim};

use super::{during_capture, reasons, stream};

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

//! An older candle's CUDA back end, on cudarc 0.16 and the simulated driver.

mod common;

use candle_core::{DType, Device, Tensor};
use gpumemprof::{Precision, Space, get_summary};
use gpumemprof_older_candle::serve;
use gpumemprof_tests::{MB, Sim, figures, sim};

gpumemprof::install!();

#[test]
fn the_hooks_equal_the_drivers_ledger() {
    for machine in Sim::each_unknown() {
        machine.run(|| {
            let device = Device::new_cuda(0).unwrap();
            gpumemprof::profile_context!("all", { serve(&device, drop).unwrap() });
            let (summary, ledger) = (get_summary(), sim::ledger(0));

            let all = figures(&summary, &["all"], Space::cuda(0));
            assert_eq!(all.precision, Precision::Exact);
            assert_eq!(all.peak_bytes, ledger.peak_bytes);
            assert_eq!(all.allocated_bytes, Some(ledger.allocated_bytes));
            assert_eq!(all.freed_bytes, Some(ledger.freed_bytes));

            let path = ["all", "step_#", "gate_forward"];
            let forward = figures(&summary, &path, Space::cuda(0));
            assert_eq!(forward.peak_bytes, 2 * MB);
            assert_eq!(forward.net_bytes as u64, 32 * MB);
        });
    }
}

#[test]
fn a_planted_leak_is_found_and_no_other() {
    for is_leaky in [true, false] {
        Sim::new().run(|| {
            let device = Device::new_cuda(0).unwrap();
            common::assert_only_a_leak_is_growth(&device, Space::cuda(0), is_leaky);
        });
    }
}

#[test]
fn its_out_of_memory_error_is_recognised() {
    Sim::new().run(|| {
        let device = Device::new_cuda(0).unwrap();
        let error = Tensor::zeros(1 << 40, DType::U8, &device).unwrap_err();
        assert!(gpumemprof::is_out_of_memory(&error), "{error}");
        assert_eq!(get_summary().failures()[0].requested_bytes, 1 << 40);
    });
}

//! An older candle's tensors on the heap.

mod common;

use candle_core::{DType, Device, Tensor};
use gpumemprof::{Space, get_summary, profile_context};
use gpumemprof_older_candle::serve;
use gpumemprof_tests::{MB, figures, isolated};

gpumemprof::install!();

/// What a matrix holds beside its elements: its storage's and its own `Arc`, shape and strides.
fn handle_bytes() -> i64 {
    let (_empty, scope) = gpumemprof::measure(|| Tensor::zeros((0, 0), DType::F32, &Device::Cpu));
    scope.memory(Space::HEAP).unwrap().net_bytes
}

#[test]
fn a_tensor_takes_its_elements_and_a_handle() {
    isolated(|| {
        let handle = handle_bytes();
        assert!((1..512).contains(&handle), "{handle}");
        for (dtype, size) in [(DType::U8, 1), (DType::BF16, 2), (DType::F64, 8)] {
            let name = dtype.as_str();
            let _kept = profile_context!(name, { Tensor::ones((999, 77), dtype, &Device::Cpu) });
            let net = figures(&get_summary(), &[name], Space::HEAP).net_bytes;
            assert_eq!(net, 999 * 77 * size + handle, "{name}");
        }
    });
}

#[test]
fn a_forward_pass_is_a_scope() {
    isolated(|| {
        let tensor = MB as i64 + handle_bytes();
        serve(&Device::Cpu, drop).unwrap();
        let summary = get_summary();
        let forward = figures(&summary, &["step_#", "gate_forward"], Space::HEAP);
        assert_eq!(forward.net_bytes, 32 * tensor);
        assert_eq!(forward.peak_bytes as i64, 2 * tensor);
        let step = figures(&summary, &["step_#"], Space::HEAP);
        assert_eq!((step.peak_bytes as i64, step.net_bytes), (3 * tensor, 0));
    });
}

#[test]
fn a_planted_leak_is_found_and_no_other() {
    for is_leaky in [true, false] {
        isolated(|| common::assert_only_a_leak_is_growth(&Device::Cpu, Space::HEAP, is_leaky));
    }
}

//! `Profiled` around tch's modules.

use gpumemprof::prelude::*;
use gpumemprof::{Profiled, Profiler, Space};
use gpumemprof_tests::{KB, MB, figures};
use tch::nn::{self, Module, ModuleT};
use tch::{Device, Kind, Tensor};

#[test]
fn a_module_gives_the_same_result_and_a_row() {
    let (profiler, variables) = (Profiler::new(), nn::VarStore::new(Device::Cpu));
    let layer = nn::embedding(variables.root(), 10, 1024, Default::default());
    let tokens = Tensor::zeros([1024], (Kind::Int64, Device::Cpu));
    let expected = layer.forward(&tokens);
    let layer = Profiled::new(layer, "embedding").with_profiler(&profiler);

    assert_eq!(layer.forward(&tokens), expected);
    assert_eq!(tokens.apply(&layer), expected);
    assert_eq!(layer.forward_t(&tokens, true), expected);
    let summary = profiler.get_summary();
    assert_eq!(summary.scope(&["embedding_forward"]).unwrap().calls, 3);
    let peak = figures(&summary, &["embedding_forward"], Space::NATIVE).peak_bytes;
    assert!((4 * MB..4 * MB + 32 * KB).contains(&peak), "{peak}");
    assert_eq!(layer.footprint().parameters(), 10 * 1024);
}

#[test]
fn a_module_with_a_training_mode_is_told_of_it() {
    let profiler = Profiler::new();
    let wrap = |name| {
        let layer = nn::func_t(|xs, train| xs + i64::from(train));
        Profiled::new(layer, name).with_profiler(&profiler)
    };
    let zero = Tensor::from(0);
    assert_eq!(wrap("alone").forward_t(&zero, true).int64_value(&[]), 1);
    assert_eq!(wrap("alone").forward_t(&zero, false).int64_value(&[]), 0);
    let both = nn::seq_t()
        .add(wrap("first").into_module_t())
        .add(wrap("second").into_module_t());
    assert_eq!(both.forward_t(&zero, true).int64_value(&[]), 2);

    let summary = profiler.get_summary();
    let calls = |name| summary.scope(&[name]).unwrap().calls;
    let names = ["alone_forward", "first_forward", "second_forward"];
    assert_eq!(names.map(calls), [2, 1, 1]);
}

//! Footprints, against what the heap or the pools gain.

use burn::module::Param;
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PositionalEncodingConfig};
use burn::prelude::{Device, Int, Module, Tensor};
use burn::tensor::quantization::{QuantScheme, QuantValue};
use gpumemprof::prelude::*;
use gpumemprof::{
    FootprintTree, NoteKind, Profiled, Profiler, Space, burn_footprint, profile_context,
};

use crate::{MB, assert_near, figures, flex, tensor, turn, wgpu};

fn has(footprint: &FootprintTree, kind: NoteKind) -> bool {
    footprint.notes().iter().any(|note| note.kind == kind)
}

#[derive(Module, Profiled, Debug)]
struct Tied {
    embedding: Linear,
    head: Linear,
    other: Param<Tensor<1>>,
    norms: Vec<BatchNorm>,
    unused: Option<Linear>,
}

fn tied_weights((device, space): (Device, Space), name: &str) {
    let profiler = Profiler::new();
    let model = profile_context!(profiler, "load", {
        let weight = Param::from_tensor(tensor(4 * MB, &device).reshape([1024, 1024]));
        let embedding = Linear { weight, bias: None };
        let model = Tied {
            head: embedding.clone(),
            embedding,
            other: Param::from_tensor(tensor(MB, &device)),
            norms: Vec::new(),
            unused: None,
        };
        device.sync().unwrap();
        model
    });
    for footprint in [model.footprint(), burn_footprint(&model)] {
        assert_eq!(footprint.name, "tied");
        assert_eq!(footprint.bytes_on(name), 5 * MB, "{footprint}");
        assert_eq!(footprint.parameters(), 5 * MB / 4);
        assert!(footprint.unmeasured().is_empty(), "{footprint}");
        assert!(has(footprint.get("head.weight").unwrap(), NoteKind::Shared));
        assert_near(
            figures(&profiler, &["load"], space).net_bytes,
            footprint.measured_bytes(),
        );
    }
}

#[test]
fn tied_weights_on_flex_count_once() {
    let _turn = turn();
    tied_weights(flex(), "cpu");
}

#[test]
fn tied_weights_on_wgpu_count_once() {
    let _turn = turn();
    tied_weights(wgpu(), "wgpu");
}

#[test]
fn a_view_on_flex_weighs_its_whole_buffer() {
    let _turn = turn();
    let whole = tensor(MB, &Device::flex()).reshape([512, 512]);
    let rows = whole.clone().narrow(0, 0, 2);
    let footprint = rows.footprint();
    assert_eq!(
        (footprint.measured_bytes(), footprint.parameters()),
        (MB, 1024)
    );
    assert!(has(&footprint, NoteKind::View));

    let views = vec![rows, whole.clone().flip([0, 1]), whole.transpose()].footprint();
    assert_eq!((views.measured_bytes(), views.parameters()), (MB, MB / 4));
    assert!(!has(&views, NoteKind::View));
}

#[test]
fn a_view_on_wgpu_weighs_its_buffer_or_says_that_it_cannot() {
    let _turn = turn();
    let (device, _) = wgpu();
    let half = tensor(MB, &device)
        .narrow(0, 0, MB as usize / 8)
        .footprint();
    let has_fusion = cfg!(feature = "fusion");
    assert_eq!(half.measured_bytes(), if has_fusion { MB / 2 } else { MB });
    assert_eq!(has(&half, NoteKind::LowerBound), has_fusion);

    let clones = vec![tensor(MB, &device); 2];
    assert_eq!(clones.footprint().measured_bytes(), MB);
    let from_afar = std::thread::scope(|threads| threads.spawn(|| clones.footprint()).join());
    assert_eq!(has(&from_afar.unwrap(), NoteKind::Unmeasured), has_fusion);
}

#[test]
fn weighing_initialises_no_parameter() {
    let _turn = turn();
    let layer = LinearConfig::new(64, 32).init(&Device::flex());
    let lazy = burn_footprint(&layer);
    assert!(!layer.weight.is_initialized());
    assert_eq!((lazy.measured_bytes(), lazy.unmeasured().len()), (0, 2));

    layer.forward(Tensor::<2>::ones([1, 64], &Device::flex()));
    let used = burn_footprint(&layer);
    assert_eq!(used.parameters(), layer.num_params() as u64);
    assert_eq!(used.measured_bytes(), 4 * (64 * 32 + 32));
}

#[test]
fn running_statistics_count_and_hidden_constants_are_noted() {
    let _turn = turn();
    let device = Device::flex();
    let norm = BatchNormConfig::new(256).init(&device);
    norm.forward(Tensor::<3>::ones([1, 256, 2], &device));
    assert_eq!(burn_footprint(&norm).measured_bytes(), 4 * 256 * 4);
    assert_eq!(norm.running_mean.footprint().measured_bytes(), 256 * 4);

    let table = PositionalEncodingConfig::new(8)
        .with_max_sequence_size(4)
        .init(&device);
    assert!(has(&burn_footprint(&table), NoteKind::Unmeasured));
    assert_eq!(table.sinusoids.footprint().measured_bytes(), 4 * 8 * 4);
}

#[test]
fn graphs_are_noted_and_integers_are_no_parameters() {
    let _turn = turn();
    let device = Device::flex().autodiff();
    let leaf = tensor(1024, &device).require_grad();
    let result = leaf.clone() * 2.0;
    assert_eq!(result.footprint().measured_bytes(), 1024);
    assert!(has(&result.footprint(), NoteKind::Graph));
    assert!(!has(&leaf.footprint(), NoteKind::Graph));
    assert!(!has(&result.detach().footprint(), NoteKind::Graph));

    let indices = Tensor::<1, Int>::zeros([100], &device);
    let footprint = indices.footprint();
    assert_eq!(
        footprint.measured_bytes(),
        100 * indices.dtype().size() as u64
    );
    assert_eq!(footprint.parameters(), 0);
}

#[test]
fn a_quantised_tensor_weighs_a_byte_a_value() {
    let _turn = turn();
    let scheme = QuantScheme::default().with_value(QuantValue::Q8S);
    let quantised = tensor(4096, &Device::flex())
        .quantize_dynamic(&scheme)
        .footprint();
    assert_eq!(
        (quantised.measured_bytes(), quantised.parameters()),
        (1024, 1024)
    );
    assert!(has(&quantised, NoteKind::LowerBound));
}

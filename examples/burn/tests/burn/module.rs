//! `Profiled` is a burn module like any other.

use burn::nn::{Linear, LinearConfig};
use burn::optim::{GradientsParams, SgdConfig};
use burn::prelude::{Device, Module, Tensor};
use gpumemprof::prelude::*;
use gpumemprof::{Profiled, Profiler};

use crate::turn;

#[derive(Module, Debug)]
struct Plain {
    layers: Vec<Linear>,
}

#[derive(Module, Profiled, Debug)]
struct Wrapped {
    layers: Vec<Profiled<Linear>>,
}

fn twins(device: &Device) -> (Plain, Wrapped) {
    let layers = [(4, 8), (8, 2)].map(|(from, to)| LinearConfig::new(from, to).init(device));
    let wrapped = Wrapped {
        layers: layers.iter().cloned().map(Into::into).collect(),
    };
    let layers = layers.into();
    (Plain { layers }, wrapped)
}

impl Plain {
    fn forward(&self, device: &Device) -> Tensor<2> {
        let input = Tensor::ones([3, 4], device);
        self.layers.iter().fold(input, |x, layer| layer.forward(x))
    }
}

impl Wrapped {
    fn forward(&self, device: &Device) -> Tensor<2> {
        let input = Tensor::ones([3, 4], device);
        let step = |x, layer: &Profiled<Linear>| layer.call(|layer| layer.forward(x));
        self.layers.iter().fold(input, step)
    }
}

fn train<M: Module>(mut model: M, forward: impl Fn(&M) -> Tensor<2>) -> M {
    let mut optimiser = SgdConfig::new().init();
    for _ in 0..5 {
        let loss = forward(&model).powi_scalar(2).mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimiser.step(0.05, model, gradients);
    }
    model
}

#[test]
fn it_trains_as_the_plain_model_does_and_keeps_its_names() {
    let _turn = turn();
    let (cpu, profiler) = (Device::flex(), Profiler::new());
    let device = cpu.clone().autodiff();
    let (plain, wrapped) = twins(&device);
    let untrained = plain.forward(&device).into_data();
    let wrapped = wrapped.profiled().with_profiler(&profiler);

    let plain = train(plain, |model| model.forward(&device)).valid();
    let wrapped = train(wrapped, |model| model.call(|model| model.forward(&device))).valid();
    let trained = wrapped.call(|model| model.forward(&cpu)).into_data();
    assert_eq!(trained, plain.forward(&cpu).into_data());
    assert_ne!(trained, untrained);

    let wrapped = wrapped.train().fork(&device).to_device(&device);
    assert_eq!(wrapped.devices(), std::slice::from_ref(&device));
    assert!(wrapped.call(|model| model.forward(&device)).is_tracked());
    let summary = profiler.get_summary();
    for layer in ["layers.0", "layers.1"] {
        assert_eq!(summary.scope(&["wrapped_forward", layer]).unwrap().calls, 7);
    }
}

#[test]
fn its_files_and_display_are_the_plain_models() {
    let _turn = turn();
    let (device, folder) = (Device::flex(), tempfile::tempdir().unwrap());
    let (first, second) = (folder.path().join("1.bpk"), folder.path().join("2.bpk"));
    let (plain, _) = twins(&device);
    let expected = plain.forward(&device).into_data();
    plain.save_file(&first).unwrap();

    let (other, wrapped) = twins(&device);
    assert_ne!(other.forward(&device).into_data(), expected);
    let wrapped = wrapped.profiled().load_file(&first);
    assert_eq!(wrapped.inner().forward(&device).into_data(), expected);
    assert_eq!(
        wrapped
            .to_string()
            .replace("Wrapped", "Plain")
            .lines()
            .skip(2)
            .collect::<Vec<_>>(),
        other.to_string().lines().skip(2).collect::<Vec<_>>()
    );
    wrapped.save_file(&second).unwrap();
    assert_eq!(
        other.load_file(&second).forward(&device).into_data(),
        expected
    );
}

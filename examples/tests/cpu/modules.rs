//! `Profiled` as a candle module, with both crates' traits in scope.

use candle_core::{DType, Device, Module, ModuleT, Result, Tensor};
use candle_nn::{Dropout, Linear};
use gpumemprof::prelude::*;
use gpumemprof::{Profiled, Profiler, Space};

fn ones(shape: (usize, usize)) -> Tensor {
    Tensor::ones(shape, DType::F32, &Device::Cpu).unwrap()
}

#[derive(Profiled)]
struct Mlp {
    layers: Vec<Profiled<Linear>>,
}

impl Module for Mlp {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let hidden = self.layers[0].forward(xs)?;
        self.layers[1].inner().forward(&hidden)?;
        hidden.apply(&self.layers[1])
    }
}

#[test]
fn a_module_and_its_layers_are_scopes() -> Result<()> {
    let profiler = Profiler::new();
    let layers = [(8, 4), (2048, 8)].map(|shape| Linear::new(ones(shape), None).into());
    let mlp = Mlp {
        layers: layers.into(),
    }
    .profiled()
    .with_profiler(&profiler);
    let output = mlp.forward(&ones((1, 4)))?;
    assert_eq!(output.to_vec2::<f32>()?, [[32.0; 2048]]);
    mlp.forward_t(&ones((1, 4)), true)?;
    ModuleT::forward_t(&mlp, &ones((1, 4)), true)?;
    assert!(mlp.forward(&ones((1, 5))).is_err());

    let summary = profiler.get_summary();
    let row = |path: &[&str]| summary.scope(path).unwrap();
    assert_eq!(row(&["mlp_forward"]).calls, 4);
    assert_eq!(row(&["mlp_forward", "layers.0"]).calls, 4);
    let last = row(&["mlp_forward", "layers.1"]);
    assert_eq!(last.calls, 3);
    assert!(last.memory(Space::HEAP).unwrap().peak_bytes >= 2048 * 4);
    Ok(())
}

#[test]
fn a_training_module_gets_its_flag() -> Result<()> {
    let profiler = Profiler::new();
    let dropout = Profiled::new(Dropout::new(0.5), "dropout").with_profiler(&profiler);
    let lowest = |xs: Tensor| xs.min_all()?.to_scalar::<f32>();
    let xs = ones((1, 1000));
    assert_eq!(lowest(dropout.forward_t(&xs, false)?)?, 1.0);
    assert_eq!(lowest(xs.apply_t(&dropout.as_module_t(), true)?)?, 0.0);
    assert_eq!(
        profiler
            .get_summary()
            .scope(&["dropout_forward"])
            .unwrap()
            .calls,
        2
    );
    Ok(())
}

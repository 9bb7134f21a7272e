//! Fits a small network to the surface `sin(3x) cos(3y)`.

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{Activation, AdamW, Optimizer, Sequential, VarBuilder, VarMap, linear, loss, seq};
use gpumemprof::profile_function;

/// How often `train` goes through its data.
pub const EPOCHS: usize = 3;

const BATCHES: usize = 20;
const BATCH_SIZE: usize = 128;
const WIDTH: usize = 128;
const LEARNING_RATE: f64 = 0.005;

/// Points in the plane, and the surface's height at each.
pub struct Batch {
    points: Tensor,
    heights: Tensor,
}

/// Samples the surface at random.
#[profile_function]
pub fn make_data(device: &Device) -> Result<Vec<Batch>> {
    let batch = |_| {
        let points = Tensor::rand(-1f32, 1f32, (BATCH_SIZE, 2), device)?;
        let angles = points.affine(3.0, 0.0)?;
        let heights = (angles.narrow(1, 0, 1)?.sin()? * angles.narrow(1, 1, 1)?.cos()?)?;
        Ok(Batch { points, heights })
    };
    (0..BATCHES).map(batch).collect()
}

/// A network and its optimiser.
pub struct Trainer {
    network: Sequential,
    optimiser: AdamW,
}

// On an impl block, the attribute makes a scope of every method: `Trainer::new` and so on.
#[profile_function]
impl Trainer {
    /// Random weights, and AdamW's two moments for each: three times the parameters in all.
    pub fn new(device: &Device) -> Result<Self> {
        let parameters = VarMap::new();
        let weights = VarBuilder::from_varmap(&parameters, DType::F32, device);
        let network = seq()
            .add(linear(2, WIDTH, weights.pp("input"))?)
            .add(Activation::Relu)
            .add(linear(WIDTH, WIDTH, weights.pp("hidden"))?)
            .add(Activation::Relu)
            .add(linear(WIDTH, 1, weights.pp("output"))?);
        let optimiser = AdamW::new_lr(parameters.all_vars(), LEARNING_RATE)?;
        Ok(Self { network, optimiser })
    }

    /// Learns from one batch and returns its loss. A net near zero shows that nothing leaks.
    pub fn step(&mut self, batch: &Batch) -> Result<f32> {
        let loss = self.forward(batch)?;
        let gradients = Self::backward(&loss)?;
        self.update(&gradients)?;
        loss.to_scalar()
    }

    /// The loss. It keeps the activations alive for the backward pass, and they are this scope's net.
    pub fn forward(&self, batch: &Batch) -> Result<Tensor> {
        loss::mse(&batch.points.apply(&self.network)?, &batch.heights)
    }

    /// The gradients of `loss`.
    pub fn backward(loss: &Tensor) -> Result<GradStore> {
        loss.backward()
    }

    /// Moves the weights against `gradients`.
    pub fn update(&mut self, gradients: &GradStore) -> Result<()> {
        self.optimiser.step(gradients)
    }
}

//! A small model and a loop over it, in which every tensor's size is known.

use candle_core::{DType, Device, Result, Tensor};
use gpumemprof::{Profiled, profile_context, profile_function};

/// The rows of a batch.
pub const ROWS: usize = 1024;
/// The columns of a batch, which takes 1 MB.
pub const WIDTH: usize = 256;

/// Two element-wise layers.
pub struct Gate {
    scale: Tensor,
}

impl Gate {
    /// A model of 1 KB.
    #[profile_function]
    pub fn load(device: &Device) -> Result<Self> {
        let scale = Tensor::ones(WIDTH, DType::F32, device)?;
        Ok(Self { scale })
    }

    /// Holds two tensors of the input's size, and returns one.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.broadcast_mul(&self.scale)?.relu()
    }
}

/// Runs 32 batches, and hands each output to `keep`.
pub fn serve(device: &Device, mut keep: impl FnMut(Tensor)) -> Result<()> {
    let model = Profiled::new(Gate::load(device)?, "gate");
    for step in 0..32 {
        profile_context!("step_{step}", {
            let input = profile_context!("input", {
                Tensor::zeros((ROWS, WIDTH), DType::F32, device)?
            });
            keep(model.call(|gate| gate.forward(&input))?);
        });
    }
    Ok(())
}

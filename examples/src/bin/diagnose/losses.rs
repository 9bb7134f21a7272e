//! A training loop that keeps each loss, and with it the activations that it was computed from.

use anyhow::Result;
use candle_core::{Device, Tensor};
use gpumemprof::profile_context;
use gpumemprof_examples::trainer::{Trainer, make_data};

const STEPS: usize = 60;

pub fn run(device: &Device, fixed: bool) -> Result<()> {
    let batches = make_data(device)?;
    let mut trainer = Trainer::new(device)?;
    let mut losses = Vec::new();
    for batch in batches.iter().cycle().take(STEPS) {
        profile_context!("step", {
            let loss = trainer.forward(batch)?;
            trainer.update(&Trainer::backward(&loss)?)?;
            losses.push(if fixed { loss.detach() } else { loss });
        });
    }
    let mean: f32 = Tensor::stack(&losses, 0)?.mean_all()?.to_scalar()?;
    println!("mean loss {mean:.4}");
    Ok(())
}

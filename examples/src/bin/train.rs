//! Profiles a training loop. It needs no download.

use anyhow::{Result, ensure};
use candle_core::Device;
use gpumemprof::profile_context;
use gpumemprof_examples::trainer::{EPOCHS, Trainer, make_data};

// Installs the counting allocator, and prints the report when `main` ends.
#[gpumemprof::main]
fn main() -> Result<()> {
    ensure!(std::env::args_os().len() == 1, "train takes no arguments");
    let device = Device::cuda_if_available(0)?;
    let batches = make_data(&device)?;
    let mut trainer = Trainer::new(&device)?;

    for epoch in 1..=EPOCHS {
        // A literal name is a format string, and the block keeps its value.
        let total_loss = profile_context!("epoch_{epoch}", {
            let mut total = 0.0;
            for batch in &batches {
                total += trainer.step(batch)?;
            }
            total
        });
        println!(
            "epoch {epoch}: loss {:.4}",
            total_loss / batches.len() as f32
        );
    }
    Ok(())
}

//! Classifies a few batches with ResNet-18 on TensorFlow, and prints where the memory went.

use anyhow::{Error, Result};
use gpumemprof::{Footprint, profile_context};
use gpumemprof_tensorflow::resnet::{self, CLASSES, ResNet};

#[gpumemprof::main(native)]
fn main() -> Result<()> {
    gpumemprof::global().enable_tensor_tracking(true);
    let checkpoint = resnet::download()?;
    profile_context!("load_library", { tensorflow::library::load() }).map_err(Error::msg)?;

    let weights = resnet::read_weights(&checkpoint)?;
    let weight = gpumemprof::format_bytes(weights.footprint().measured_bytes());
    println!("The weights take {weight}.");
    let model = ResNet::new(weights)?;

    // The first run optimises the graph and makes its kernels.
    profile_context!("warm_up", { model.classify(&resnet::chequerboards(1))? });

    for size in [2, 4, 8] {
        let logits = profile_context!("batch_of_{size}", {
            model.classify(&resnet::chequerboards(size))?
        });
        let best = |logits: &[f32]| (0..CLASSES).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        let classes: Vec<_> = logits.chunks(CLASSES).filter_map(best).collect();
        println!("ImageNet classes: {classes:?}");
    }
    Ok(())
}

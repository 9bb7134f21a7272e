//! A loader that reads the whole checkpoint into memory, and then copies each tensor out of it.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::{Linear, VarBuilder, linear_no_bias};
use gpumemprof::{profile_context, profile_function};

const LAYERS: usize = 24;
const WIDTH: usize = 512;

pub fn run(device: &Device, fixed: bool) -> Result<()> {
    let checkpoint = tempfile::NamedTempFile::new()?;
    save(checkpoint.path())?;
    let layers = load(checkpoint.path(), device, fixed)?;
    let input = Tensor::ones((1, WIDTH), DType::F32, device)?;
    let output = profile_context!("forward", {
        layers.iter().try_fold(input, |x, layer| x.apply(layer))?
    });
    println!("{LAYERS} layers gave {:?}", output.shape());
    Ok(())
}

#[profile_function]
fn load(path: &Path, device: &Device, fixed: bool) -> Result<Vec<Linear>> {
    let weights = if fixed {
        // SAFETY: nothing changes the file while it is mapped.
        unsafe { VarBuilder::from_mmaped_safetensors(&[path], DType::F32, device)? }
    } else {
        let file = profile_context!("read", { std::fs::read(path)? });
        VarBuilder::from_buffered_safetensors(file, DType::F32, device)?
    };
    let layer = |i| {
        profile_context!("layer_{i}", {
            Ok(linear_no_bias(WIDTH, WIDTH, weights.pp(i))?)
        })
    };
    (0..LAYERS).map(layer).collect()
}

/// Stands in for a download.
fn save(path: &Path) -> Result<()> {
    let weight = Tensor::zeros((WIDTH, WIDTH), DType::F32, &Device::Cpu)?;
    let tensors: HashMap<_, _> = (0..LAYERS)
        .map(|i| (format!("{i}.weight"), weight.clone()))
        .collect();
    Ok(candle_core::safetensors::save(&tensors, path)?)
}

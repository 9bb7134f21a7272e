//! A KV cache of fixed length, which still holds every earlier cache through its autograd graph.

use anyhow::Result;
use candle_core::{Device, Tensor, Var};

const TOKENS: usize = 200;
const WINDOW: usize = 64;
const WIDTH: usize = 128;

pub fn run(device: &Device, fixed: bool) -> Result<()> {
    // Whatever is computed from a `Var` remembers its inputs, in case gradients are wanted.
    let weights = Var::rand(-1f32, 1f32, (WIDTH, WIDTH), device)?;
    let mut cache = Tensor::rand(-1f32, 1f32, (WINDOW, WIDTH), device)?;
    for _ in 0..TOKENS {
        let key = Tensor::rand(-1f32, 1f32, (1, WIDTH), device)?.matmul(&weights)?;
        cache = slide(&cache, &if fixed { key.detach() } else { key })?;
    }
    println!("{} tokens in the cache", cache.dim(0)?);
    Ok(())
}

fn slide(cache: &Tensor, key: &Tensor) -> Result<Tensor> {
    Ok(Tensor::cat(&[&cache.narrow(0, 1, WINDOW - 1)?, key], 0)?)
}

//! Attention that builds the whole matrix of scores.

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_nn::ops::softmax_last_dim;
use gpumemprof::{Space, profile_context};

pub const LENGTHS: [usize; 6] = [48, 64, 80, 96, 112, 128];

const HEADS: usize = 8;
const HEAD_WIDTH: usize = 8;
const QUERIES_AT_ONCE: usize = 16;

pub fn run(device: &Device, lengths: &[usize], fixed: bool) -> Result<()> {
    // The report says what length fits in this. A GPU's limit is its own memory.
    Space::HEAP.with_capacity(512 << 20);
    for &length in lengths {
        let tokens = Tensor::rand(-1f32, 1f32, (HEADS, length, HEAD_WIDTH), device)?;
        let output = profile_context!("attention", seq_len = length, {
            if fixed {
                let chunks = tokens.chunk(length.div_ceil(QUERIES_AT_ONCE), 1)?;
                let outputs = chunks.iter().map(|queries| attend(queries, &tokens));
                Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 1)?
            } else {
                attend(&tokens, &tokens)?
            }
        });
        println!("attended to {:?}", output.shape());
    }
    Ok(())
}

fn attend(queries: &Tensor, tokens: &Tensor) -> Result<Tensor> {
    let scores = (queries.contiguous()?.matmul(&tokens.t()?)? / (HEAD_WIDTH as f64).sqrt())?;
    Ok(softmax_last_dim(&scores)?.matmul(tokens)?)
}

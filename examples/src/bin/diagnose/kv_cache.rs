//! A server that carries one request's keys and values into the next.

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_nn::kv_cache::ConcatKvCache;
use candle_nn::ops::softmax_last_dim;
use gpumemprof::profile_context;

const REQUESTS: usize = 16;
const PROMPT_TOKENS: usize = 60;
const NEW_TOKENS: usize = 4;
const WIDTH: usize = 128;

pub fn run(device: &Device, fixed: bool) -> Result<()> {
    let mut cache = ConcatKvCache::new(0);
    for _ in 0..REQUESTS {
        profile_context!("request", {
            if fixed {
                cache.reset();
            }
            let prompt = Tensor::rand(-1f32, 1f32, (PROMPT_TOKENS, WIDTH), device)?;
            let mut token = profile_context!("prefill", { attend(&prompt, &mut cache)? });
            for _ in 0..NEW_TOKENS {
                token = profile_context!("decode", { attend(&token, &mut cache)? });
            }
        });
    }
    println!("{} tokens in the cache", cache.current_seq_len());
    Ok(())
}

/// Adds `tokens` to the cache, and lets the last of them attend to all of it.
fn attend(tokens: &Tensor, cache: &mut ConcatKvCache) -> Result<Tensor> {
    let (keys, values) = cache.append(&tokens.sin()?, &tokens.cos()?)?;
    let query = tokens.narrow(0, tokens.dim(0)? - 1, 1)?;
    Ok(softmax_last_dim(&query.matmul(&keys.t()?)?)?.matmul(&values)?)
}

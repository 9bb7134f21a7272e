//! Sentences in, unit vectors out: a tokenizer, a BERT and mean pooling.

use std::fs;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use candle_core::{Device, Tensor};
use candle_nn::VarBuilder;
use gpumemprof::prelude::*;
use gpumemprof::{Profiled, profile_function};
use tokenizers::{Encoding, PaddingParams, Tokenizer, TruncationParams};

use crate::bert::{Bert, Config, DTYPE, Tokens};

/// The model that `embed` downloads.
pub const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// What a model's folder must hold.
pub const FILES: [&str; 3] = [CONFIG, TOKENIZER, WEIGHTS];

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

/// The sentences that `embed` compares, in batches.
pub const BATCHES: [[&str; 2]; 3] = [
    ["The weather is lovely today.", "He drove to the stadium."],
    ["It's so sunny outside!", "The GPU ran out of memory."],
    ["He took his car to the match.", "My graphics card is full."],
];

/// A pretrained sentence encoder.
pub struct SentenceEncoder {
    /// The network.
    pub bert: Profiled<Bert>,
    tokenizer: Tokenizer,
    device: Device,
}

impl SentenceEncoder {
    /// Reads the model in `folder`, and names its layers.
    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let (tokenizer, bert) = load_parts(folder, device)?;
        Ok(Self {
            bert: bert.profiled(),
            tokenizer,
            device: device.clone(),
        })
    }

    /// One unit vector for each sentence: `[sentence, hidden]`.
    pub fn embed(&self, sentences: &[&str]) -> Result<Tensor> {
        let tokens = self.tokenise(sentences)?;
        let hidden = self.bert.call(|bert| bert.forward(&tokens))?;
        Ok(pool(&hidden, &tokens)?)
    }

    /// Splits sentences into tokens on the model's device.
    #[profile_function]
    pub fn tokenise(&self, sentences: &[&str]) -> Result<Tokens> {
        // `encode_batch` would allocate on rayon's threads and leave this one to free the result,
        // which reads as a negative net.
        let mut encodings = sentences
            .iter()
            .map(|&sentence| self.tokenizer.encode_fast(sentence, true))
            .collect::<Result<Vec<_>, _>>()
            .map_err(Error::from_boxed)?;
        let longest = encodings
            .iter()
            .map(Encoding::len)
            .max()
            .context("the batch is empty")?;
        let padding = PaddingParams::default();
        for encoding in &mut encodings {
            encoding.pad(
                longest,
                padding.pad_id,
                0,
                &padding.pad_token,
                padding.direction,
            );
        }
        let stack = |row: fn(&Encoding) -> &[u32]| {
            Tensor::new(encodings.iter().map(row).collect::<Vec<_>>(), &self.device)
        };
        Ok(Tokens {
            ids: stack(Encoding::get_ids)?,
            mask: stack(Encoding::get_attention_mask)?.to_dtype(DTYPE)?,
        })
    }
}

/// Reads the files in `folder`. The scope's net is what the loaded model weighs.
#[profile_function(name = "load")]
pub fn load_parts(folder: &Path, device: &Device) -> Result<(Tokenizer, Bert)> {
    for file in FILES.map(|name| folder.join(name)) {
        let needed = FILES.join(", ");
        ensure!(
            file.is_file(),
            "{} is missing; a model's folder holds {needed}",
            file.display()
        );
    }
    let config = read(&folder.join(CONFIG), |bytes| {
        Ok(serde_json::from_slice(&bytes)?)
    })?;
    Ok((
        load_tokenizer(folder, &config)?,
        load_weights(folder, &config, device)?,
    ))
}

/// The direction of the mean of each sentence's token vectors, padding left out.
#[profile_function]
pub fn pool(hidden: &Tensor, tokens: &Tokens) -> candle_core::Result<Tensor> {
    let sum = hidden.broadcast_mul(&tokens.mask.unsqueeze(2)?)?.sum(1)?;
    sum.broadcast_div(&sum.sqr()?.sum_keepdim(1)?.sqrt()?)
}

/// The cosine similarity of every pair of sentences in `batches`.
#[profile_function]
pub fn compare(batches: &[Tensor]) -> candle_core::Result<Vec<Vec<f32>>> {
    let vectors = Tensor::cat(batches, 0)?;
    vectors.matmul(&vectors.t()?)?.to_vec2()
}

#[profile_function(name = "tokenizer")]
fn load_tokenizer(folder: &Path, config: &Config) -> Result<Tokenizer> {
    read(&folder.join(TOKENIZER), |bytes| {
        let mut tokenizer = Tokenizer::from_bytes(bytes).map_err(Error::from_boxed)?;
        let truncation = TruncationParams {
            max_length: config.max_position_embeddings,
            ..TruncationParams::default()
        };
        // The file asks for 128 tokens a sentence, however short.
        tokenizer.with_padding(None);
        tokenizer
            .with_truncation(Some(truncation))
            .map_err(Error::from_boxed)?;
        Ok(tokenizer)
    })
}

/// The file is held while its tensors are copied out, so on the CPU the peak is twice the net.
#[profile_function(name = "weights")]
fn load_weights(folder: &Path, config: &Config, device: &Device) -> Result<Bert> {
    read(&folder.join(WEIGHTS), |bytes| {
        let weights = VarBuilder::from_buffered_safetensors(bytes, DTYPE, device)?;
        Ok(Bert::new(config, &weights)?)
    })
}

fn read<T>(file: &Path, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    fs::read(file)
        .map_err(Error::from)
        .and_then(parse)
        .with_context(|| format!("cannot load {}", file.display()))
}

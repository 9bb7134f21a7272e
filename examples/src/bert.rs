//! A BERT encoder whose parts are `Profiled`, so that the report has a row for each.

use std::num::NonZeroUsize;

use candle_core::{D, DType, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::{Embedding, LayerNorm, Linear, Module, VarBuilder, embedding, layer_norm, linear};
use gpumemprof::Profiled;
use serde::Deserialize;

/// The part of `config.json` that shapes the model.
#[derive(Deserialize)]
pub struct Config {
    /// The most tokens that one sentence may have.
    pub max_position_embeddings: usize,
    vocab_size: usize,
    type_vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    hidden_act: candle_nn::Activation,
    layer_norm_eps: f64,
}

impl Config {
    fn norm(&self, weights: &VarBuilder) -> Result<LayerNorm> {
        layer_norm(
            self.hidden_size,
            self.layer_norm_eps,
            weights.pp("LayerNorm"),
        )
    }
}

/// A batch of sentences, padded to one length. Both tensors are `[sentence, token]`.
pub struct Tokens {
    /// Indices into the vocabulary.
    pub ids: Tensor,
    /// 1 for a token and 0 for padding, as `f32`.
    pub mask: Tensor,
}

/// The whole network.
#[derive(Profiled)]
pub struct Bert {
    /// Turns tokens into vectors.
    pub embeddings: Profiled<Embeddings>,
    /// Refine those vectors, in order.
    pub layers: Vec<Layer>,
}

/// One step of refinement. `profiled` names each part by its path: `layers.3.attention`.
#[derive(Profiled)]
pub struct Layer {
    /// Runs first.
    pub attention: Profiled<Attention>,
    /// Runs second.
    pub feed_forward: Profiled<FeedForward>,
}

impl Bert {
    /// Copies the weights that `config` calls for to their device.
    pub fn new(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let layer = |index| {
            let weights = weights.pp(format!("encoder.layer.{index}"));
            Ok(Layer {
                attention: Attention::new(config, &weights.pp("attention"))?.into(),
                feed_forward: FeedForward::new(config, &weights)?.into(),
            })
        };
        Ok(Self {
            embeddings: Embeddings::new(config, &weights.pp("embeddings"))?.into(),
            layers: (0..config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
        })
    }

    /// One vector for each token: `[sentence, token, hidden]`.
    pub fn forward(&self, tokens: &Tokens) -> Result<Tensor> {
        let mut hidden = self.embeddings.call(|part| part.forward(tokens))?;
        for layer in &self.layers {
            // `call` records any method; a candle `Module` is recorded as it is.
            hidden = layer.attention.call(|part| part.forward(&hidden, tokens))?;
            hidden = layer.feed_forward.forward(&hidden)?;
        }
        Ok(hidden)
    }
}

/// The tables of words, positions and segments.
#[derive(Profiled)]
pub struct Embeddings {
    words: Embedding,
    positions: Embedding,
    segments: Embedding,
    norm: LayerNorm,
}

impl Embeddings {
    fn new(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let table = |rows, name| embedding(rows, config.hidden_size, weights.pp(name));
        Ok(Self {
            words: table(config.vocab_size, "word_embeddings")?,
            positions: table(config.max_position_embeddings, "position_embeddings")?,
            segments: table(config.type_vocab_size, "token_type_embeddings")?,
            norm: config.norm(weights)?,
        })
    }

    /// Looks up each token and its position.
    pub fn forward(&self, tokens: &Tokens) -> Result<Tensor> {
        let length = tokens.ids.dim(1)?;
        let positions = self.positions.embeddings().narrow(0, 0, length)?;
        let first_segment = self.segments.embeddings().get(0)?;
        self.words
            .forward(&tokens.ids)?
            .broadcast_add(&positions)?
            .broadcast_add(&first_segment)?
            .apply(&self.norm)
    }
}

/// Multi-head self-attention with its residual connection.
#[derive(Profiled)]
pub struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    norm: LayerNorm,
    heads: usize,
}

impl Attention {
    fn new(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let square = |name| linear(config.hidden_size, config.hidden_size, weights.pp(name));
        Ok(Self {
            query: square("self.query")?,
            key: square("self.key")?,
            value: square("self.value")?,
            output: square("output.dense")?,
            norm: config.norm(&weights.pp("output"))?,
            heads: config.num_attention_heads.get(),
        })
    }

    /// Mixes each token's vector with those of its sentence.
    pub fn forward(&self, hidden: &Tensor, tokens: &Tokens) -> Result<Tensor> {
        let (sentences, length, width) = hidden.dims3()?;
        let head_width = width / self.heads;
        let by_head = |projection: &Linear| {
            projection
                .forward(hidden)?
                .reshape((sentences, length, self.heads, head_width))?
                .transpose(1, 2)?
                .contiguous()
        };
        // 0 for a token, and low enough for padding that softmax gives it no weight.
        let padding = tokens
            .mask
            .affine(1e9, -1e9)?
            .reshape((sentences, 1, 1, length))?;
        let scores = by_head(&self.query)?.matmul(&by_head(&self.key)?.t()?)?;
        let scores = (scores / (head_width as f64).sqrt())?.broadcast_add(&padding)?;
        let mixed = softmax_last_dim(&scores)?.matmul(&by_head(&self.value)?)?;
        let mixed = mixed.transpose(1, 2)?.flatten_from(D::Minus2)?;
        (self.output.forward(&mixed)? + hidden)?.apply(&self.norm)
    }
}

/// The two dense layers that follow attention, with their residual connection.
#[derive(Profiled)]
pub struct FeedForward {
    widen: Linear,
    activation: candle_nn::Activation,
    narrow: Linear,
    norm: LayerNorm,
}

impl FeedForward {
    fn new(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let (hidden, wide) = (config.hidden_size, config.intermediate_size);
        Ok(Self {
            widen: linear(hidden, wide, weights.pp("intermediate.dense"))?,
            activation: config.hidden_act,
            narrow: linear(wide, hidden, weights.pp("output.dense"))?,
            norm: config.norm(&weights.pp("output"))?,
        })
    }
}

impl Module for FeedForward {
    /// Transforms each token's vector on its own.
    fn forward(&self, hidden: &Tensor) -> Result<Tensor> {
        let wide = hidden.apply(&self.widen)?.apply(&self.activation)?;
        (wide.apply(&self.narrow)? + hidden)?.apply(&self.norm)
    }
}

/// The type of every weight and activation.
pub const DTYPE: DType = DType::F32;

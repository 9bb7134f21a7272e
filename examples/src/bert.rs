//! A BERT encoder whose parts are scopes, so that the report tells attention from feed-forward.

use candle_core::{D, DType, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::{Embedding, LayerNorm, Linear, Module, VarBuilder, embedding, layer_norm, linear};
use gpumemprof::profile_function;
use serde::Deserialize;
use std::num::NonZeroUsize;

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
pub struct Bert {
    /// Turns tokens into vectors.
    pub embeddings: Embeddings,
    /// Refine those vectors, in order.
    pub layers: Vec<(Attention, FeedForward)>,
}

impl Bert {
    /// Copies the weights that `config` calls for to their device.
    pub fn new(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let layer = |index| {
            let weights = weights.pp(format!("encoder.layer.{index}"));
            Ok((
                Attention::new(config, &weights.pp("attention"))?,
                FeedForward::new(config, &weights)?,
            ))
        };
        Ok(Self {
            embeddings: Embeddings::new(config, &weights.pp("embeddings"))?,
            layers: (0..config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
        })
    }

    /// One vector for each token: `[sentence, token, hidden]`.
    #[profile_function]
    pub fn forward(&self, tokens: &Tokens) -> Result<Tensor> {
        let mut hidden = self.embeddings.forward(tokens)?;
        for (attention, feed_forward) in &self.layers {
            hidden = attention.forward(&hidden, tokens)?;
            hidden = feed_forward.forward(&hidden)?;
        }
        Ok(hidden)
    }
}

/// The tables of words, positions and segments.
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
    #[profile_function(name = "embeddings")]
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

    /// Mixes each token's vector with those of its sentence. All layers share one row.
    #[profile_function(name = "attention")]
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

    /// Transforms each token's vector on its own.
    #[profile_function(name = "feed_forward")]
    pub fn forward(&self, hidden: &Tensor) -> Result<Tensor> {
        let wide = hidden.apply(&self.widen)?.apply(&self.activation)?;
        (wide.apply(&self.narrow)? + hidden)?.apply(&self.norm)
    }
}

/// The type of every weight and activation.
pub const DTYPE: DType = DType::F32;

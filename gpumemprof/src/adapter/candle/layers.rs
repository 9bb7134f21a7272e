//! What `candle_nn`'s layers, caches and variables weigh.

use candle_nn as nn;
use candle_nn::{kv_cache, rnn};

use crate::api::model::standard::{footprints, weightless};
use crate::{Footprint, Scale};

weightless! {
    nn::Activation, nn::Dropout, nn::ops::Identity, nn::Init, nn::BatchNormConfig,
    nn::LayerNormConfig, nn::Conv1dConfig, nn::Conv2dConfig, nn::ConvTranspose1dConfig,
    nn::ConvTranspose2dConfig, nn::ParamsAdamW,
}

footprints! {
    nn::Linear, nn::LayerNorm, nn::Conv1d, nn::Conv2d, nn::ConvTranspose1d,
    nn::ConvTranspose2d => |layer, scale| {
        scale.field("weight", layer.weight());
        scale.optional("bias", layer.bias());
    };
    nn::RmsNorm, nn::PReLU => |layer, scale| scale.field("weight", layer.weight());
    nn::Embedding => |layer, scale| scale.field("weight", layer.embeddings());
    nn::BatchNorm => |layer, scale| {
        let (weight, bias) = layer.weight_and_bias().unzip();
        scale.optional("weight", weight);
        scale.optional("bias", bias);
        scale.state(|scale| {
            scale.field("running_mean", layer.running_mean());
            scale.field("running_var", layer.running_var());
        });
    };
    nn::VarMap => |variables, scale| variables.data().weigh(scale);

    // The whole buffer, not only the part that is filled.
    kv_cache::Cache, kv_cache::RotatingCache => |cache, scale| {
        scale.state(|scale| cache.all_data().weigh(scale));
    };
    kv_cache::KvCache, kv_cache::RotatingKvCache => |cache, scale| {
        scale.field("k", cache.k_cache());
        scale.field("v", cache.v_cache());
    };
    kv_cache::ConcatKvCache => |cache, scale| scale.state(|scale| {
        scale.optional("k", cache.k());
        scale.optional("v", cache.v());
    });
    kv_cache::ScatteredKvCache => |cache, scale| scale.state(|scale| {
        scale.field("k", cache.k());
        scale.field("v", cache.v());
    });
    rnn::LSTMState => |state, scale| scale.state(|scale| {
        scale.field("h", state.h());
        scale.field("c", state.c());
    });
    rnn::GRUState => |state, scale| scale.state(|scale| scale.field("h", state.h()));

    // With an impl, these leave the rest of a tuple or container measurable.
    nn::GroupNorm, nn::LSTM, nn::GRU, nn::Sequential, nn::Func<'_>, nn::FuncT<'_>, nn::SGD,
    nn::AdamW => |layer, scale| {
        let name = std::any::type_name_of_val(layer);
        scale.unmeasured(&format!("`{name}` keeps its tensors private"));
    };
}

//! What `tch::nn`'s layers weigh.

use tch::{Tensor, nn};

use crate::api::model::standard::{footprints, weightless};
use crate::{Footprint, Scale};

weightless! {
    nn::Id, nn::Init, nn::LinearConfig, nn::ConvConfig, nn::ConvTransposeConfig,
    nn::BatchNormConfig, nn::LayerNormConfig, nn::GroupNormConfig, nn::EmbeddingConfig,
    nn::RNNConfig,
}

/// Under the names that a `VarStore` gives them.
fn weight_and_bias(scale: &mut Scale, weight: Option<&Tensor>, bias: Option<&Tensor>) {
    scale.optional("weight", weight);
    scale.optional("bias", bias);
}

impl<ND> Footprint for nn::Conv<ND> {
    fn weigh(&self, scale: &mut Scale) {
        weight_and_bias(scale, Some(&self.ws), self.bs.as_ref());
    }
}

impl<ND> Footprint for nn::ConvTransposeND<ND> {
    fn weigh(&self, scale: &mut Scale) {
        weight_and_bias(scale, Some(&self.ws), self.bs.as_ref());
    }
}

footprints! {
    nn::Linear => |layer, scale| weight_and_bias(scale, Some(&layer.ws), layer.bs.as_ref());
    nn::Embedding => |layer, scale| scale.field("weight", &layer.ws);
    nn::LayerNorm, nn::GroupNorm => |layer, scale| {
        weight_and_bias(scale, layer.ws.as_ref(), layer.bs.as_ref());
    };
    nn::BatchNorm => |layer, scale| {
        weight_and_bias(scale, layer.ws.as_ref(), layer.bs.as_ref());
        scale.state(|scale| {
            scale.field("running_mean", &layer.running_mean);
            scale.field("running_var", &layer.running_var);
        });
    };
    nn::LSTMState => |state, scale| scale.state(|scale| {
        let (h, c) = &state.0;
        scale.field("h", h);
        scale.field("c", c);
    });
    nn::GRUState => |state, scale| scale.state(|scale| scale.field("h", &state.0));

    // With an impl, these leave the rest of a tuple or container measurable.
    nn::LSTM, nn::GRU, nn::Sequential, nn::SequentialT, nn::Func<'_>, nn::FuncT<'_>,
    nn::Optimizer, tch::TrainableCModule => |layer, scale| {
        let name = std::any::type_name_of_val(layer);
        scale.unmeasured(&format!("`{name}` keeps its tensors private"));
    };
}

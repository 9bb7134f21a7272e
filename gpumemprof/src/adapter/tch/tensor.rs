//! What a tch tensor weighs.

use tch::{Device, Kind, Tensor};

use super::storage::Storage;
use crate::api::model::scale::Buffer;
use crate::api::model::standard::weightless;
use crate::{Footprint, NoteKind, Scale};

weightless!(Device, Kind);

impl Footprint for Tensor {
    fn weigh(&self, scale: &mut Scale) {
        if !self.defined() {
            return;
        }
        weigh_data(self, scale);
        let is_leaf = self.f_is_leaf().unwrap_or(false);
        if !is_leaf {
            let message = "what autograd saved to compute its gradient is not counted; \
                           `detach()` it unless it needs one";
            scale.note(NoteKind::Graph, message);
        }
        // libtorch prints a warning if any other tensor is asked for its gradient.
        if (is_leaf || self.f_retains_grad().unwrap_or(false))
            && let Ok(gradient) = self.f_grad()
            && gradient.defined()
        {
            scale.state(|scale| scale.field("grad", &gradient));
        }
    }
}

fn weigh_data(tensor: &Tensor, scale: &mut Scale) {
    if tensor.is_sparse()
        && let (Ok(indices), Ok(values)) = (tensor.f_internal_indices(), tensor.f_internal_values())
    {
        scale.state(|scale| scale.group("indices", |scale| weigh_data(&indices, scale)));
        return scale.group("values", |scale| weigh_data(&values, scale));
    }
    let Some(storage) = Storage::of(tensor) else {
        return scale.unmeasured("libtorch gives no storage for this layout or device");
    };
    if storage.bytes == 0 {
        return;
    }
    let buffer = Buffer {
        address: storage.address,
        device: &storage.device,
        dtype: &dtype_name(tensor),
        bytes: storage.bytes as u64,
        elements: storage.bytes / storage.element_bytes,
    };
    let axes = std::iter::zip(tensor.stride(), tensor.size());
    let axes = axes.map(|(stride, length)| (stride as usize, length as usize));
    let axes: Vec<_> = axes.collect();
    scale.view(&buffer, |viewed| viewed.insert_view(storage.offset, &axes));
}

/// Named as for other frameworks, so that one model's totals add up.
fn dtype_name(tensor: &Tensor) -> String {
    let name = match tensor.f_kind() {
        Ok(Kind::Uint8) => "u8",
        Ok(Kind::Int8) => "i8",
        Ok(Kind::Int16) => "i16",
        Ok(Kind::Int) => "i32",
        Ok(Kind::Int64) => "i64",
        Ok(Kind::Half) => "f16",
        Ok(Kind::BFloat16) => "bf16",
        Ok(Kind::Float) => "f32",
        Ok(Kind::Double) => "f64",
        Ok(kind) => return format!("{kind:?}").to_lowercase().replace("float8", "f8"),
        Err(_) => "other",
    };
    name.into()
}

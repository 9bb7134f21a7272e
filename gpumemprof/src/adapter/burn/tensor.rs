//! What burn's tensors and parameters weigh.

use burn_core::backend::{DispatchTensor, TensorMetadata};
use burn_core::module::{Param, Parameter, RunningState};
use burn_core::tensor::kind::Autodiff;
use burn_core::tensor::{DType, Device, Tensor};

use super::backends::{self, Storage};
use super::visitor;
use crate::api::model::scale::Buffer;
use crate::api::model::standard::weightless;
use crate::{Footprint, NoteKind, Scale};

weightless!(Device);

/// A tensor of any rank and kind.
pub(super) struct AnyTensor {
    tensor: DispatchTensor,
    device: String,
    is_parameter: bool,
    /// Fusion gives each clone that another thread makes an identity of its own.
    is_from_afar: bool,
}

impl AnyTensor {
    pub fn of<const D: usize, K: Autodiff>(tensor: &Tensor<D, K>, is_parameter: bool) -> Self {
        let copy = || tensor.clone().without_autodiff().into_dispatch();
        let key = |tensor: &DispatchTensor| match backends::storage(tensor)? {
            Storage::Fused(key) => Some(key),
            Storage::Buffer(_) => None,
        };
        let first = copy();
        Self {
            is_from_afar: key(&first).is_some_and(|first| key(&copy()) != Some(first)),
            tensor: first,
            device: backends::device_name(&tensor.device()),
            is_parameter,
        }
    }

    pub fn weigh(&self, scale: &mut Scale) {
        let dtype = self.tensor.dtype();
        // As in burn's own count.
        if dtype.is_float() || matches!(dtype, DType::QFloat(_)) {
            self.weigh_storage(scale);
        } else {
            scale.state(|scale| self.weigh_storage(scale));
        }
    }

    fn weigh_storage(&self, scale: &mut Scale) {
        let (dtype, elements) = (self.tensor.dtype(), self.tensor.shape().num_elements());
        let by_shape = match dtype {
            DType::QFloat(scheme) => {
                scale.note(NoteKind::LowerBound, "its scales may be kept apart");
                (elements * scheme.size_bits_value()).div_ceil(8) as u64
            }
            _ => (elements * dtype.size()) as u64,
        };
        let buffer = |address, bytes, elements| Buffer {
            address,
            device: &self.device,
            dtype: dtype.name(),
            bytes,
            elements,
        };
        match backends::storage(&self.tensor) {
            // Its strides count packed words, not elements.
            Some(Storage::Buffer(view)) if matches!(dtype, DType::QFloat(_)) => {
                let buffer = buffer(view.key, view.buffer_bytes, 0);
                scale.view(&buffer, |viewed| _ = viewed.insert(0, elements));
            }
            Some(Storage::Buffer(view)) => {
                let buffer = buffer(view.key, view.buffer_bytes, view.data_bytes / dtype.size());
                let start = view.start_bytes / dtype.size();
                scale.view(&buffer, |viewed| viewed.insert_view(start, &view.axes));
            }
            Some(Storage::Fused(key)) => {
                let buffer = buffer(key, by_shape, 0);
                scale.view(&buffer, |viewed| _ = viewed.insert(0, elements));
                if self.is_from_afar {
                    let message = "whether it is shared: with fusion, only its own thread can tell";
                    scale.unmeasured(message);
                }
                // A parameter is seldom a view.
                if !self.is_parameter {
                    let message = "fusion hides its buffer, so it is weighed by its shape";
                    scale.note(NoteKind::LowerBound, message);
                }
            }
            None => {
                scale.tensor(&self.device, dtype.name(), by_shape, elements as u64);
                let message = "its back end hides its buffer, so it is weighed by its shape";
                scale.note(NoteKind::LowerBound, message);
            }
        }
    }
}

impl<const D: usize, K: Autodiff> Footprint for Tensor<D, K> {
    fn weigh(&self, scale: &mut Scale) {
        AnyTensor::of(self, false).weigh(scale);
        if backends::has_graph(self) {
            let message = "the tensors that it was computed from are not counted; \
                           `detach()` it unless it needs a gradient";
            scale.note(NoteKind::Graph, message);
        }
    }
}

impl<T: Parameter> Footprint for Param<T>
where
    Self: burn_core::module::Module,
{
    fn weigh(&self, scale: &mut Scale) {
        visitor::Parameters::of(self).weigh(scale);
    }
}

impl<const D: usize> Footprint for RunningState<Tensor<D>> {
    fn weigh(&self, scale: &mut Scale) {
        visitor::Parameters::of(self).weigh(scale);
    }
}

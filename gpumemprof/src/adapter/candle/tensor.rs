//! What `candle_core`'s types weigh.

use candle_core::backprop::GradStore;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, DeviceLocation, StreamTensor, Tensor, Var};
use half::{bf16, f16};

use super::storage;
use crate::api::model::scale::{Buffer, HOST, address};
use crate::api::model::standard::{scalars, weightless};
use crate::{Footprint, NoteKind, Scale};

scalars!(are_parameters = true: f16 bf16);
weightless!(DType, GgmlDType, Device, DeviceLocation);

fn device_name(device: &Device) -> String {
    match device.location() {
        DeviceLocation::Cpu => HOST.to_owned(),
        DeviceLocation::Cuda { gpu_id } => format!("cuda:{gpu_id}"),
        DeviceLocation::Metal { gpu_id } => format!("metal:{gpu_id}"),
    }
}

impl Footprint for Tensor {
    fn weigh(&self, scale: &mut Scale) {
        let (storage, layout) = self.storage_and_layout();
        let size = storage::size(&storage).unwrap_or_else(|| {
            let message = "candle does not give its storage's size, so only the view is counted";
            scale.note(NoteKind::LowerBound, message);
            storage::Size {
                bytes: storage::extent(layout) * self.dtype().size_in_bytes(),
                elements: 0,
            }
        });
        let buffer = Buffer {
            // Views share the one `Storage` behind an `Arc`.
            address: address(&*storage),
            device: &device_name(self.device()),
            dtype: self.dtype().as_str(),
            bytes: size.bytes as u64,
            elements: size.elements,
        };
        let (start, axes) = (layout.start_offset(), storage::axes(layout));
        scale.view(&buffer, |viewed| viewed.insert_view(start, &axes));
        // `sorted_nodes` would miss the operands that need no gradient, and recurses without limit.
        if self.track_op() && !self.is_variable() {
            let message = "the tensors that it was computed from are not counted; \
                           `detach()` it unless it needs a gradient";
            scale.note(NoteKind::Graph, message);
        }
    }
}

impl Footprint for Var {
    fn weigh(&self, scale: &mut Scale) {
        self.as_tensor().weigh(scale);
    }
}

impl Footprint for StreamTensor {
    fn weigh(&self, scale: &mut Scale) {
        let tensor = self.as_option().into_iter();
        scale.state(|scale| tensor.for_each(|tensor| tensor.weigh(scale)));
    }
}

impl Footprint for GradStore {
    fn weigh(&self, scale: &mut Scale) {
        let gradients = self.get_ids().filter_map(|id| self.get_id(*id));
        scale.state(|scale| gradients.for_each(|gradient| gradient.weigh(scale)));
    }
}

impl Footprint for QTensor {
    fn weigh(&self, scale: &mut Scale) {
        scale.own_once(self, |scale| {
            let (device, dtype) = (self.device(), format!("{:?}", self.dtype()).to_lowercase());
            let (bytes, elements) = (self.storage_size_in_bytes(), self.shape().elem_count());
            scale.tensor(&device_name(&device), &dtype, bytes as u64, elements as u64);
            let message = match device {
                Device::Cpu => "a product may make candle keep a repacked copy, which is private",
                _ => "candle may pad it on the device",
            };
            scale.note(NoteKind::LowerBound, message);
        });
    }
}

impl Footprint for QMatMul {
    fn weigh(&self, scale: &mut Scale) {
        match self {
            Self::QTensor(quantised) => quantised.weigh(scale),
            Self::Tensor(tensor) | Self::TensorF16(tensor) => tensor.weigh(scale),
        }
    }
}

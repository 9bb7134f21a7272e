//! What `candle_core`'s types weigh.

use candle_core::backprop::GradStore;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{
    CpuStorage, CudaStorage, DType, Device, DeviceLocation, Layout, Storage, StreamTensor, Tensor,
    Var,
};
use half::{bf16, f16};

use crate::api::model::scale::{Buffer, HOST, address};
use crate::api::model::standard::{footprints, scalars, weightless};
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
        let (start, axes) = (layout.start_offset(), axes(layout));
        let (bytes, elements) = size(&storage).unwrap_or_else(|| {
            let message = "candle does not give its storage's size, so only the view is counted";
            scale.note(NoteKind::LowerBound, message);
            (extent(start, &axes) * self.dtype().size_in_bytes(), 0)
        });
        let buffer = Buffer {
            // Views share the one `Storage` behind an `Arc`.
            address: address(&*storage),
            device: &device_name(self.device()),
            dtype: self.dtype().as_str(),
            bytes: bytes as u64,
            elements,
        };
        scale.view(&buffer, |viewed| viewed.insert_view(start, &axes));
        // `sorted_nodes` would miss the operands that need no gradient, and recurses without limit.
        if self.track_op() && !self.is_variable() {
            let message = "the tensors that it was computed from are not counted; \
                           `detach()` it unless it needs a gradient";
            scale.note(NoteKind::Graph, message);
        }
    }
}

footprints! {
    Var => |variable, scale| variable.as_tensor().weigh(scale);
    StreamTensor => |stream, scale| {
        let tensor = stream.as_option().into_iter();
        scale.state(|scale| tensor.for_each(|tensor| tensor.weigh(scale)));
    };
    GradStore => |store, scale| {
        let gradients = store.get_ids().filter_map(|id| store.get_id(*id));
        scale.state(|scale| gradients.for_each(|gradient| gradient.weigh(scale)));
    };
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

/// Bytes, and elements, which are 0 where several share a byte. `None` where candle does not say.
fn size(storage: &Storage) -> Option<(usize, usize)> {
    match storage {
        Storage::Cpu(storage) => Some(on_cpu(storage)),
        Storage::Cuda(cuda) => {
            let elements = cuda_elements(cuda, storage.dtype())?;
            Some((elements * storage.dtype().size_in_bytes(), elements))
        }
        Storage::Metal(_) => None,
    }
}

fn on_cpu(storage: &CpuStorage) -> (usize, usize) {
    fn of<T>(data: &Vec<T>) -> (usize, usize) {
        (data.capacity() * size_of::<T>(), data.len())
    }
    match storage {
        CpuStorage::U8(data) | CpuStorage::F8E8M0(data) => of(data),
        CpuStorage::U32(data) => of(data),
        CpuStorage::I16(data) => of(data),
        CpuStorage::I32(data) => of(data),
        CpuStorage::I64(data) => of(data),
        CpuStorage::BF16(data) => of(data),
        CpuStorage::F16(data) => of(data),
        CpuStorage::F32(data) => of(data),
        CpuStorage::F64(data) => of(data),
        CpuStorage::F8E4M3(data) => of(data),
        CpuStorage::F6E2M3(data) | CpuStorage::F6E3M2(data) | CpuStorage::F4(data) => {
            (data.capacity(), 0)
        }
    }
}

/// Stands in for the method that `CudaStorage` has only when candle is built with `cuda`. An
/// inherent method wins over a trait's, so this crate need not know how candle was built.
#[allow(dead_code)]
trait WithoutCuda {
    fn as_cuda_slice<T>(&self) -> Result<&[T], ()> {
        Err(())
    }
}

impl WithoutCuda for CudaStorage {}

/// Reads the length that the host keeps; the device is not asked.
fn cuda_elements(storage: &CudaStorage, dtype: DType) -> Option<usize> {
    Some(match dtype {
        DType::U8 => storage.as_cuda_slice::<u8>().ok()?.len(),
        DType::U32 => storage.as_cuda_slice::<u32>().ok()?.len(),
        DType::I16 => storage.as_cuda_slice::<i16>().ok()?.len(),
        DType::I32 => storage.as_cuda_slice::<i32>().ok()?.len(),
        DType::I64 => storage.as_cuda_slice::<i64>().ok()?.len(),
        DType::BF16 => storage.as_cuda_slice::<half::bf16>().ok()?.len(),
        DType::F16 => storage.as_cuda_slice::<half::f16>().ok()?.len(),
        DType::F32 => storage.as_cuda_slice::<f32>().ok()?.len(),
        DType::F64 => storage.as_cuda_slice::<f64>().ok()?.len(),
        DType::F8E4M3 => storage.as_cuda_slice::<float8::F8E4M3>().ok()?.len(),
        _ => return None,
    })
}

/// Each axis's stride and length.
fn axes(layout: &Layout) -> Vec<(usize, usize)> {
    let strides = layout.stride().iter().copied();
    strides.zip(layout.dims().iter().copied()).collect()
}

/// How many elements the storage must have for this view to fit.
fn extent(start: usize, axes: &[(usize, usize)]) -> usize {
    let reach = |&(stride, length): &(usize, usize)| Some(stride * length.checked_sub(1)?);
    let reach: Option<usize> = axes.iter().map(reach).sum();
    reach.map_or(0, |reach| start + reach + 1)
}

//! The size of a tensor's storage, and the elements of it that a view reaches.

use candle_core::{CpuStorage, CudaStorage, DType, Layout, Storage};

pub(super) struct Size {
    pub bytes: usize,
    /// 0 where several share a byte.
    pub elements: usize,
}

/// `None` where candle does not say.
pub(super) fn size(storage: &Storage) -> Option<Size> {
    match storage {
        Storage::Cpu(storage) => Some(on_cpu(storage)),
        Storage::Cuda(cuda) => {
            let elements = cuda_elements(cuda, storage.dtype())?;
            let bytes = elements * storage.dtype().size_in_bytes();
            Some(Size { bytes, elements })
        }
        Storage::Metal(_) => None,
    }
}

fn on_cpu(storage: &CpuStorage) -> Size {
    fn of<T>(data: &Vec<T>) -> Size {
        Size {
            bytes: data.capacity() * size_of::<T>(),
            elements: data.len(),
        }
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
        CpuStorage::F6E2M3(data) | CpuStorage::F6E3M2(data) | CpuStorage::F4(data) => Size {
            elements: 0,
            ..of(data)
        },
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
pub(super) fn axes(layout: &Layout) -> Vec<(usize, usize)> {
    let strides = layout.stride().iter().copied();
    strides.zip(layout.dims().iter().copied()).collect()
}

/// How many elements the storage must have for this view to fit.
pub(super) fn extent(layout: &Layout) -> usize {
    let reach = |&(stride, length): &(usize, usize)| Some(stride * length.checked_sub(1)?);
    let reach: Option<usize> = axes(layout).iter().map(reach).sum();
    reach.map_or(0, |reach| layout.start_offset() + reach + 1)
}

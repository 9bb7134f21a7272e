//! What a tch tensor weighs. tch hides its storage, which is read by libtorch's stable C interface.

use std::ffi::c_void;

use tch::{Device, Kind, Tensor};
use torch_sys::C_tensor;

use crate::api::model::scale::{Buffer, HOST};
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

/// tch's handle and that interface's are both a pointer to an `at::Tensor`. 0 is success.
type Getter<T> = unsafe extern "C" fn(*const C_tensor, *mut T) -> i32;

unsafe extern "C" {
    fn torch_has_storage(tensor: *const C_tensor, has: *mut bool) -> i32;
    // Unlike `data_ptr`, this does not make a lazy clone take its copy.
    fn torch_get_const_data_ptr(tensor: *const C_tensor, data: *mut *const c_void) -> i32;
    fn aoti_torch_get_storage_size(tensor: *const C_tensor, bytes: *mut i64) -> i32;
    fn aoti_torch_get_storage_offset(tensor: *const C_tensor, elements: *mut i64) -> i32;
    fn aoti_torch_get_sizes(tensor: *const C_tensor, sizes: *mut *const i64) -> i32;
    fn aoti_torch_get_device_type(tensor: *const C_tensor, kind: *mut i32) -> i32;
    fn aoti_torch_get_device_index(tensor: *const C_tensor, index: *mut i32) -> i32;
    fn aoti_torch_get_dtype(tensor: *const C_tensor, dtype: *mut i32) -> i32;
    fn aoti_torch_get_layout(tensor: *const C_tensor, layout: *mut i32) -> i32;
    fn aoti_torch_dtype_element_size(dtype: i32) -> usize;
    safe fn aoti_torch_layout_strided() -> i32;
    safe fn aoti_torch_device_type_cpu() -> i32;
    safe fn aoti_torch_device_type_cuda() -> i32;
    safe fn aoti_torch_device_type_mps() -> i32;
}

fn get<T: Default>(tensor: &Tensor, getter: Getter<T>) -> Option<T> {
    let mut value = T::default();
    // SAFETY: the handle is alive. Each getter only writes its one result, and catches exceptions.
    (unsafe { getter(tensor.as_ptr(), &mut value) } == 0).then_some(value)
}

pub(super) struct Storage {
    /// Where it starts, which is the same for all its views.
    pub address: usize,
    bytes: usize,
    element_bytes: usize,
    /// The view's first element.
    pub offset: usize,
    device: String,
}

impl Storage {
    /// `None` unless the tensor is a strided view of one storage, on a device that is known here.
    pub fn of(tensor: &Tensor) -> Option<Self> {
        let is_strided = get(tensor, torch_has_storage)?
            && get(tensor, aoti_torch_get_layout)? == aoti_torch_layout_strided();
        let device = device_name(tensor).filter(|_| is_strided)?;
        // A nested tensor calls itself strided, but has no sizes, and tch panics for want of them.
        get(tensor, aoti_torch_get_sizes)?;
        let dtype = get(tensor, aoti_torch_get_dtype)?;
        // SAFETY: the dtype is one that libtorch gave.
        let element_bytes = unsafe { aoti_torch_dtype_element_size(dtype) };
        let bytes = get(tensor, aoti_torch_get_storage_size)?.try_into().ok()?;
        let offset = usize::try_from(get(tensor, aoti_torch_get_storage_offset)?).ok()?;
        let address = match get(tensor, torch_get_const_data_ptr)?.addr() {
            0 if bytes == 0 => 0,
            // An empty view has no data, though it keeps the storage alive.
            0 => {
                let first = tensor.f_detach().ok()?.f_as_strided([1], [1], 0).ok()?;
                get(&first, torch_get_const_data_ptr)?.addr()
            }
            data => data.checked_sub(offset * element_bytes)?,
        };
        Some(Self {
            address,
            bytes,
            element_bytes,
            offset,
            device,
        })
    }
}

/// `Tensor::device` panics on a device that tch does not know.
fn device_name(tensor: &Tensor) -> Option<String> {
    let index = get(tensor, aoti_torch_get_device_index)?;
    match get(tensor, aoti_torch_get_device_type)? {
        kind if kind == aoti_torch_device_type_cpu() => Some(HOST.into()),
        kind if kind == aoti_torch_device_type_cuda() => Some(format!("cuda:{index}")),
        kind if kind == aoti_torch_device_type_mps() => Some(format!("metal:{index}")),
        _ => None,
    }
}

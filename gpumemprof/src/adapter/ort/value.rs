//! What ort's values weigh.

use std::ffi::CStr;
use std::ptr;

use ort::AsPointer;
use ort::session::{SessionInputValue, SessionOutputs};
use ort::sys::OrtValue;
use ort::value::{TensorElementType, Value, ValueRef, ValueRefMut, ValueType, ValueTypeMarker};

use super::ffi::check;
use crate::api::model::scale::HOST;
use crate::{Footprint, NoteKind, Scale};

impl<T: ValueTypeMarker + ?Sized> Footprint for Value<T> {
    fn weigh(&self, scale: &mut Scale) {
        // SAFETY: the pointer is never null, and its value lives as long as `self`.
        let value = unsafe { &*self.ptr() };
        scale.once(value, |scale| match self.dtype() {
            ValueType::Tensor { ty, shape, .. } => {
                if let Err(why) = weigh_tensor(scale, value, *ty, shape.num_elements()) {
                    scale.unmeasured(&why);
                }
            }
            _ => scale.unmeasured("ONNX Runtime gives only copies of a sequence's or map's items"),
        });
    }
}

fn weigh_tensor(
    scale: &mut Scale,
    tensor: &OrtValue,
    element: TensorElementType,
    count: usize,
) -> Result<(), String> {
    let (api, mut bytes, mut data) = (ort::api(), 0, ptr::null());
    if element == TensorElementType::String {
        // SAFETY: the tensor is alive.
        unsafe { check((api.GetStringTensorDataLength)(tensor, &raw mut bytes)) }?;
        scale.tensor(HOST, "string", bytes as u64, 0);
        scale.note(NoteKind::LowerBound, "only the text is counted");
        return Ok(());
    }
    // SAFETY: the tensor is alive. Its data's address is taken, and never read.
    unsafe {
        check((api.GetTensorSizeInBytes)(tensor, &raw mut bytes))?;
        check((api.GetTensorData)(tensor, &raw mut data))?;
    }
    let (name, ordinal) = device_of(tensor)?;
    let (device, dtype) = (format!("{name}:{ordinal}"), element.to_string());
    let span = (data.addr(), bytes);
    // A tensor may borrow a slice that is weighed too. CUDA's addresses are never the host's; other
    // devices' may be mere handles.
    match name.as_str() {
        "cpu" | "cudapinned" => scale.span(HOST, &dtype, span, count),
        "cuda" => scale.span(&device, &dtype, span, count),
        _ => scale.tensor(&device, &dtype, bytes as u64, count as u64),
    }
    Ok(())
}

fn device_of(tensor: &OrtValue) -> Result<(String, i32), String> {
    let (api, mut info, mut name, mut ordinal) = (ort::api(), ptr::null(), ptr::null(), 0);
    // SAFETY: the description and its name belong to the tensor, which is alive.
    unsafe {
        check((api.GetTensorMemoryInfo)(tensor, &raw mut info))?;
        check((api.MemoryInfoGetName)(info, &raw mut name))?;
        check((api.MemoryInfoGetId)(info, &raw mut ordinal))?;
        let name = CStr::from_ptr(name).to_string_lossy();
        Ok((name.to_lowercase(), ordinal))
    }
}

impl<T: ValueTypeMarker + ?Sized> Footprint for ValueRef<'_, T> {
    fn weigh(&self, scale: &mut Scale) {
        (**self).weigh(scale);
    }
}

impl<T: ValueTypeMarker + ?Sized> Footprint for ValueRefMut<'_, T> {
    fn weigh(&self, scale: &mut Scale) {
        (**self).weigh(scale);
    }
}

impl Footprint for SessionInputValue<'_> {
    fn weigh(&self, scale: &mut Scale) {
        (**self).weigh(scale);
    }
}

impl Footprint for SessionOutputs<'_> {
    fn weigh(&self, scale: &mut Scale) {
        self.iter()
            .for_each(|(name, value)| scale.field(name, &value));
    }
}

//! What only a back end knows, read without knowing which back ends burn was built with.
//!
//! Turning one on from here would lengthen the user's build, and could change their default device.
//! So each name below has a stand-in, which the real one beats where it exists: a glob import in a
//! block beats an outer name, and an inherent method beats a trait's.

#![allow(
    dead_code,
    unused_imports,
    reason = "which is used depends on burn's features"
)]

use std::any::TypeId;
use std::iter::zip;
use std::marker::PhantomData;
use std::sync::Arc;

use burn_core::backend::{Backend, BackendTensor, DispatchKindConversion, DispatchTensor};
use burn_core::tensor::kind::Autodiff;
use burn_core::tensor::{Bytes, Device, Tensor};

use crate::api::model::name::snake_case;
use crate::api::model::scale::HOST;

/// What is known of the buffer behind a tensor.
pub(super) enum Storage {
    Buffer(View),
    /// Fusion gives a tensor its buffer later, on another thread. Clones share this key.
    Fused(usize),
}

pub(super) struct View {
    /// The same for all views of a buffer.
    pub key: usize,
    pub buffer_bytes: u64,
    /// The buffer's size without spare room; 0 where padding cannot be told from data.
    pub data_bytes: usize,
    /// The offset of the lowest element that is viewed.
    pub start_bytes: usize,
    /// Each axis's stride and length, in elements.
    pub axes: Vec<(usize, usize)>,
}

/// `None` on the other back ends. The tensor must be free of autodiff.
pub(super) fn storage(tensor: &DispatchTensor) -> Option<Storage> {
    on_flex(tensor).or_else(|| on_cubecl(tensor))
}

fn on_flex(tensor: &DispatchTensor) -> Option<Storage> {
    use burn_core::backend::*;

    let tensor = match On::<Flex>(PhantomData).primitive(tensor)? {
        Primitive::Plain(tensor) => tensor,
        Primitive::Quantised(quantised) => quantised.tensor().clone(),
    };
    let (data, layout) = (tensor.data_arc(), tensor.layout());
    let axes = zip(layout.strides(), layout.shape().iter());
    // A flipped axis runs down from the first element.
    let flipped = axes.clone().filter(|(stride, _)| **stride < 0);
    let reach = flipped.map(|(stride, length)| stride.unsigned_abs() * length.saturating_sub(1));
    let axes = axes.map(|(stride, length)| (stride.unsigned_abs(), *length));
    Some(Storage::Buffer(View {
        key: Arc::as_ptr(&data).addr(),
        buffer_bytes: data.capacity() as u64,
        data_bytes: data.len(),
        start_bytes: layout.start_offset().saturating_sub(reach.sum()) * tensor.dtype().size(),
        axes: axes.collect(),
    }))
}

fn on_cubecl(tensor: &DispatchTensor) -> Option<Storage> {
    use burn_core::backend::*;

    // Odd, so that it is no buffer's address.
    let key = |id: usize| id << 1 | 1;
    let (Primitive::Plain(tensor) | Primitive::Quantised(tensor)) =
        On::<Cube>(PhantomData).primitive(tensor)?;
    if let Some(fused) = real(tensor.to_ir_out()) {
        return Some(Storage::Fused(key(fused.id.value() as usize)));
    }
    let binding = real(tensor.binding())?;
    let axes = zip(binding.strides.iter(), binding.shape.iter());
    Some(Storage::Buffer(View {
        key: key(binding.handle.claim_key().0.value),
        buffer_bytes: binding.handle.size(),
        data_bytes: 0,
        start_bytes: binding.handle.range().start as usize,
        axes: axes.map(|(stride, length)| (*stride, *length)).collect(),
    }))
}

/// `cpu`, `cuda:0`, `wgpu`, `wgpu:discrete_gpu:1` and so on. It does not start the device.
pub(super) fn device_name(device: &Device) -> String {
    // The variants of a device exist only with their back ends, so they cannot be matched here.
    let debugged = format!("{:?}", device.clone().without_autodiff());
    let words = debugged.split(|c: char| !c.is_alphanumeric());
    let is_telling = |word: &&str| {
        let is_default = ["DefaultDevice", "Auto"].contains(word);
        let is_frame = ["", "Cube", "LibTorch", "kind", "backend", "index"].contains(word);
        !(is_default || is_frame || word.ends_with("Device"))
    };
    let mut words: Vec<String> = words.filter(is_telling).map(snake_case).collect();
    words.dedup();
    match words.first().map(String::as_str) {
        Some("flex" | "nd_array" | "cpu") => HOST.to_owned(),
        _ => words.join(":"),
    }
}

/// The model of a CubeCL device that has been started.
pub(super) fn model(device: &Device) -> Option<String> {
    Some(device.identity()?.name)
}

/// Whether the tensor is the result of operations that autodiff has recorded.
pub(super) fn has_graph<const D: usize, K: Autodiff>(tensor: &Tensor<D, K>) -> bool {
    if !(tensor.is_autodiff() && tensor.dtype().is_float()) {
        return false;
    }
    let float = Tensor::<D>::from_dispatch(tensor.clone().into_dispatch());
    float.is_tracked() && !float.is_require_grad()
}

enum Primitive<P, Q> {
    Plain(P),
    Quantised(Q),
}

struct On<B>(PhantomData<B>);

impl<B, P> On<B>
where
    B: Backend<FloatTensorPrimitive = P, IntTensorPrimitive = P, BoolTensorPrimitive = P>,
    DispatchTensor: DispatchKindConversion<B>,
{
    fn primitive(
        &self,
        tensor: &DispatchTensor,
    ) -> Option<Primitive<P, B::QuantizedTensorPrimitive>> {
        match DispatchTensor::try_into_backend(tensor.clone()).ok()? {
            BackendTensor::Float(plain)
            | BackendTensor::Int(plain)
            | BackendTensor::Bool(plain) => Some(Primitive::Plain(plain)),
            BackendTensor::Quantized(quantised) => Some(Primitive::Quantised(quantised)),
            #[allow(unreachable_patterns, reason = "autodiff adds a variant")]
            _ => None,
        }
    }
}

use stand_ins::{Cube, Flex, Lacking as _, real};

mod stand_ins {
    use std::ops::Range;

    use burn_core::tensor::{DType, Shape};

    use super::{Arc, Bytes, DispatchTensor, Primitive, TypeId};

    pub struct Flex;
    pub struct Cube;

    pub trait Lacking: Sized {
        fn primitive(&self, _: &DispatchTensor) -> Option<Primitive<NoTensor, NoTensor>> {
            None
        }

        fn identity(&self) -> Option<Absent> {
            None
        }

        fn is_tracked(&self) -> bool {
            false
        }

        fn to_ir_out(&self) -> Absent {
            Absent::default()
        }

        fn binding(self) -> Absent {
            Absent::default()
        }
    }

    impl<T> Lacking for T {}

    pub fn real<T: 'static>(answer: T) -> Option<T> {
        (TypeId::of::<T>() != TypeId::of::<Absent>()).then_some(answer)
    }

    /// Has the fields of every answer above, none of which is read.
    #[derive(Default)]
    pub struct Absent {
        pub name: String,
        pub id: NoHandle,
        pub handle: NoHandle,
        pub strides: Vec<usize>,
        pub shape: Vec<usize>,
    }

    #[derive(Clone, Copy, Default)]
    pub struct NoHandle {
        pub value: usize,
    }

    impl NoHandle {
        pub fn value(self) -> u64 {
            0
        }

        pub fn size(self) -> u64 {
            0
        }

        pub fn range(self) -> Range<u64> {
            0..0
        }

        pub fn claim_key(self) -> (Self,) {
            (self,)
        }
    }

    /// It has no values. The private field keeps its users from seeming unreachable.
    #[derive(Clone)]
    pub struct NoTensor(std::convert::Infallible);

    macro_rules! never {
        ($($method:ident -> $answer:ty,)*) => {
            impl NoTensor {
                $(pub fn $method(&self) -> $answer { match self.0 {} })*
            }
        };
    }

    never! {
        tensor -> &Self,
        layout -> &Self,
        data_arc -> Arc<Bytes>,
        dtype -> DType,
        shape -> &Shape,
        strides -> &[isize],
        start_offset -> usize,
    }
}

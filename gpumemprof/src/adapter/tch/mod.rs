//! tch: its modules as scopes, what its tensors weigh, and libtorch's CUDA caching allocator.

pub(crate) mod cache;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub mod hooks;
mod layers;
mod tensor;
mod variables;

use tch::Tensor;
use tch::nn::{self, Module, ModuleT};

use crate::Profiled;
use crate::api::model::forward::ForwardT;

impl<M: Module> Module for Profiled<M> {
    fn forward(&self, xs: &Tensor) -> Tensor {
        self.call(|model| model.forward(xs))
    }
}

pub struct Tch;

impl<M: ModuleT> ForwardT<Tch> for M {
    type Input = Tensor;
    type Output = Tensor;

    fn pass(&self, xs: &Tensor, train: bool) -> Tensor {
        self.forward_t(xs, train)
    }
}

impl<M: ModuleT> Profiled<M> {
    /// For where tch's `ModuleT` itself is needed: `nn::seq_t().add(layer.into_module_t())`.
    pub fn into_module_t<'a>(self) -> nn::FuncT<'a>
    where
        M: 'a,
    {
        nn::func_t(move |xs, train| self.call(|model| model.forward_t(xs, train)))
    }
}

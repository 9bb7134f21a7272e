//! candle: its modules as scopes, and what its tensors and layers weigh.

mod layers;
mod tensor;

use candle_core::{Module, ModuleT, Result, Tensor};

use crate::Profiled;
use crate::api::model::forward::ForwardT;

impl<M: Module> Module for Profiled<M> {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        self.call(|model| model.forward(xs))
    }
}

pub struct Candle;

impl<M: ModuleT> ForwardT<Candle> for M {
    type Input = Tensor;
    type Output = Result<Tensor>;

    fn pass(&self, xs: &Tensor, train: bool) -> Result<Tensor> {
        self.forward_t(xs, train)
    }
}

impl<M: ModuleT> Profiled<M> {
    /// For where the trait itself is needed: `xs.apply_t(&model.as_module_t(), true)`.
    pub fn as_module_t(&self) -> impl ModuleT {
        Training(self)
    }
}

struct Training<'a, M>(&'a Profiled<M>);

impl<M: ModuleT> ModuleT for Training<'_, M> {
    fn forward_t(&self, xs: &Tensor, train: bool) -> Result<Tensor> {
        self.0.call(|model| model.forward_t(xs, train))
    }
}

//! `Profiled` as a candle module.

use candle_core::{Module, ModuleT, Result, Tensor};

use crate::Profiled;

impl<M: Module> Module for Profiled<M> {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        self.call(|model| model.forward(xs))
    }
}

// candle implements `ModuleT` for every `Module`, which rules out a second impl for the wrapper.
impl<M: ModuleT> Profiled<M> {
    /// Records `ModuleT::forward_t` as one forward pass.
    ///
    /// # Errors
    ///
    /// The model's.
    pub fn forward_t(&self, xs: &Tensor, train: bool) -> Result<Tensor> {
        self.call(|model| model.forward_t(xs, train))
    }

    /// For where the trait itself is needed: `xs.apply_t(&model.as_module_t(), true)`.
    pub fn as_module_t(&self) -> impl ModuleT {
        Training(self)
    }
}

struct Training<'a, M>(&'a Profiled<M>);

impl<M: ModuleT> ModuleT for Training<'_, M> {
    fn forward_t(&self, xs: &Tensor, train: bool) -> Result<Tensor> {
        Profiled::forward_t(self.0, xs, train)
    }
}

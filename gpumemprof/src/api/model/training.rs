//! `forward_t`, for candle and tch alike.
//!
//! Both implement their `ModuleT` for every `Module`, which rules out a second impl for the
//! wrapper. So it has an inherent method, and there can be only one of that name.

use super::Profiled;

/// A framework's `ModuleT`. `Framework` only keeps the impls apart, and is always inferred.
#[diagnostic::on_unimplemented(message = "`{Self}` does not implement `ModuleT`")]
pub trait ForwardT<Framework> {
    type Input;
    type Output;

    fn pass(&self, xs: &Self::Input, train: bool) -> Self::Output;
}

impl<M> Profiled<M> {
    /// Records `ModuleT::forward_t`, candle's or tch's, as one forward pass.
    pub fn forward_t<Framework>(&self, xs: &M::Input, train: bool) -> M::Output
    where
        M: ForwardT<Framework>,
    {
        self.call(|model| model.pass(xs, train))
    }
}

//! The forward pass, for models of no framework and for those with a training mode.

use super::Profiled;

/// A model's forward pass. Several inputs go in a tuple.
///
/// A [`Profiled`](struct@crate::Profiled) model implements it too, and records each pass.
pub trait Forward<Input> {
    /// What the pass gives.
    type Output;

    /// Runs the model.
    fn forward(&self, input: Input) -> Self::Output;
}

/// A forward pass that changes the model, as one with a cache does.
pub trait ForwardMut<Input> {
    /// What the pass gives.
    type Output;

    /// Runs the model.
    fn forward_mut(&mut self, input: Input) -> Self::Output;
}

impl<M: Forward<Input> + ?Sized, Input> Forward<Input> for Box<M> {
    type Output = M::Output;

    fn forward(&self, input: Input) -> Self::Output {
        M::forward(self, input)
    }
}

impl<M: ForwardMut<Input> + ?Sized, Input> ForwardMut<Input> for Box<M> {
    type Output = M::Output;

    fn forward_mut(&mut self, input: Input) -> Self::Output {
        M::forward_mut(self, input)
    }
}

/// A framework's `ModuleT`. `Framework` only keeps the impls apart, and is always inferred.
///
/// candle and tch both implement their `ModuleT` for every `Module`, which rules out a second impl
/// for the wrapper. So it has an inherent method, and there can be only one of that name.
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

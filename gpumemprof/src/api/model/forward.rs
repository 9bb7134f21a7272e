//! The forward pass, for models of no framework.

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

//! What stands in for the scope of a future under feature `off`: the future and nothing more.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Task;

pin_project_lite::pin_project! {
    /// The future of [`FutureExt::in_scope`](crate::FutureExt::in_scope).
    #[must_use = "futures do nothing unless polled"]
    pub struct InScope<F> {
        #[pin]
        future: F,
    }
}

impl<F> InScope<F> {
    #[inline(always)]
    pub(super) fn end(self) -> F {
        self.future
    }

    #[inline(always)]
    pub(super) fn new(_: Task, future: F) -> Self {
        Self { future }
    }
}

impl<F: Future> Future for InScope<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        self.project().future.poll(context)
    }
}

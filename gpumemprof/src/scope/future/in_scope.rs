//! The future that makes each poll a stretch of one call.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{State, Task, poll_and_drop};

pin_project_lite::pin_project! {
    /// The future of [`FutureExt::in_scope`](crate::FutureExt::in_scope).
    #[must_use = "futures do nothing unless polled"]
    pub struct InScope<F> {
        task: Task,
        #[pin]
        future: Option<F>,
    }

    impl<F> PinnedDrop for InScope<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            // A future that was never polled made no call.
            let _scope = this.task.cancel();
            this.future.set(None);
        }
    }
}

impl<F> InScope<F> {
    /// Ends the call, and gives back what was never polled.
    #[inline]
    pub(super) fn end(mut self) -> F {
        drop(self.task.enter());
        self.task.set(State::Idle);
        self.future.take().expect("only a poll takes it")
    }

    #[inline]
    pub(super) fn new(task: Task, future: F) -> Self {
        Self {
            task,
            future: Some(future),
        }
    }
}

impl<F: Future> Future for InScope<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.task.poll(|| poll_and_drop(this.future, context))
    }
}

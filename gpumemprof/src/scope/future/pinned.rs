//! The scope of an `async fn`, whose body stays where it is pinned.
//!
//! An unoptimised build copies a future at every move, each time to more stack.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{Task, not_started};
use crate::scope::{Registry, ScopeGuard};

/// One call. It must be declared before the body, so that it is dropped after.
pub struct AsyncCall {
    task: Task,
    /// The frame in which a cancelled body is being dropped.
    last_frame: Option<u64>,
}

/// The polls of the body.
pub struct Polls<'a, F>(&'a mut AsyncCall, Pin<&'a mut F>);

impl AsyncCall {
    #[inline]
    pub(crate) fn new(registry: Option<&Arc<Registry>>, name: &'static str) -> Self {
        Self {
            task: not_started(registry, || name.into()),
            last_frame: None,
        }
    }

    /// Makes each poll of `body` a stretch of the call.
    #[inline]
    pub fn around<'a, F: Future>(&'a mut self, body: Pin<&'a mut F>) -> Polls<'a, F> {
        Polls(self, body)
    }
}

impl<F: Future> Future for Polls<'_, F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Self(call, body) = self.get_mut();
        call.task.poll(|| body.as_mut().poll(context))
    }
}

impl<F> Drop for Polls<'_, F> {
    #[inline]
    fn drop(&mut self) {
        if let Some(scope) = self.0.task.cancel() {
            self.0.last_frame = scope.into_frame();
        }
    }
}

impl Drop for AsyncCall {
    #[inline]
    fn drop(&mut self) {
        drop(ScopeGuard::of(self.last_frame));
    }
}

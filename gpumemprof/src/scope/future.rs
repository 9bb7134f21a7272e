//! Scopes around futures.

pub(crate) mod returned;
#[cfg(feature = "tracing")]
pub(super) mod stepped;

use std::borrow::Cow;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use gpumemprof_cpu::untracked;

use super::call::Call;
use super::guard::{ScopeGuard, at_edge, enter};
use super::names::Node;
use super::registry::Registry;

/// Puts a future in a scope.
pub trait FutureExt: Future + Sized {
    /// Measures the future while it is polled or dropped, on whichever thread that is.
    ///
    /// Its parent is the scope that is open at its first poll, and its time is wall time.
    ///
    /// ```
    /// use gpumemprof::prelude::*;
    ///
    /// async fn answer(id: u32) -> Vec<u8> {
    ///     async { vec![0; 1024] }.in_scope(format!("request_{id}")).await
    /// }
    /// ```
    fn in_scope(self, name: impl AsRef<str>) -> InScope<Self> {
        let name = name.as_ref();
        let _own = untracked();
        InScope::new(
            None,
            if crate::OFF {
                "".into()
            } else {
                name.to_owned().into()
            },
            self,
        )
    }
}

impl<F: Future> FutureExt for F {}

#[inline]
pub(crate) fn scoped<F>(
    registry: Option<&Arc<Registry>>,
    name: &'static str,
    future: F,
) -> InScope<F> {
    InScope::new(
        registry.filter(|_| !crate::OFF).cloned(),
        name.into(),
        future,
    )
}

/// As `scoped`, for a name that is made at run time.
#[cfg(feature = "ort")]
pub(crate) fn scoped_as<F>(registry: Option<&Arc<Registry>>, name: &str, future: F) -> InScope<F> {
    if crate::OFF {
        return scoped(None, "", future);
    }
    let _own = untracked();
    InScope::new(registry.cloned(), name.to_owned().into(), future)
}

/// An async call between two polls.
struct Suspended {
    registry: Arc<Registry>,
    node: Arc<Node>,
    call: Call,
}

impl Drop for Suspended {
    fn drop(&mut self) {
        self.node.open_tasks.fetch_sub(1, Relaxed);
    }
}

enum State {
    NotStarted(Option<Arc<Registry>>, Cow<'static, str>),
    Started(Box<Suspended>),
    /// Finished, or not recorded.
    Idle,
}

/// The scope of one future. Everything in it is the profiler's own memory.
struct Task(State);

impl Task {
    fn set(&mut self, state: State) {
        let _own = untracked();
        self.0 = state;
    }

    /// Puts the call on this thread's stack. Dropping the guard ends the call.
    #[inline]
    fn enter(&mut self) -> ScopeGuard {
        match &mut self.0 {
            _ if crate::OFF => ScopeGuard::of(None),
            State::NotStarted(registry, name) => {
                let guard = enter(registry.as_ref(), name);
                self.set(State::Idle);
                guard
            }
            State::Started(task) => ScopeGuard::of(at_edge(|stack, edge| {
                let place = stack.books.place_of(&task.registry, &task.node);
                task.move_to(stack.books.node(place));
                Some(stack.resume(place, &mut task.call, edge))
            })),
            State::Idle => ScopeGuard::of(None),
        }
    }

    /// Takes the call off the stack, still open.
    fn suspend(&mut self, guard: ScopeGuard) {
        let Some(id) = guard.into_frame() else { return };
        let suspended = at_edge(|stack, edge| {
            let at = stack.take(id, edge)?;
            let frame = &mut stack.frames[at];
            frame.call.suspend(edge);
            let node = stack.books.node(frame.place);
            if let State::Started(task) = &mut self.0 {
                task.move_to(node);
                std::mem::swap(&mut task.call, &mut frame.call);
            } else {
                node.open_tasks.fetch_add(1, Relaxed);
                let registry = stack.books.registry(frame.place).clone();
                self.0 = State::Started(Box::new(Suspended {
                    registry,
                    node: node.clone(),
                    call: std::mem::take(&mut frame.call),
                }));
            }
            Some(())
        });
        if suspended.is_none() {
            self.set(State::Idle);
        }
    }
}

impl Suspended {
    /// Follows the call's row to its successor after a reset.
    fn move_to(&mut self, node: &Arc<Node>) {
        if !Arc::ptr_eq(&self.node, node) {
            node.open_tasks.fetch_add(1, Relaxed);
            self.node = node.clone();
        }
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        if !crate::OFF && !matches!(self.0, State::Idle) {
            self.set(State::Idle);
        }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`FutureExt::in_scope`].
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
            let _scope = matches!(this.task.0, State::Started(_)).then(|| this.task.enter());
            this.future.set(None);
        }
    }
}

impl<F> InScope<F> {
    #[inline]
    fn new(registry: Option<Arc<Registry>>, name: Cow<'static, str>, future: F) -> Self {
        Self {
            task: Task(State::NotStarted(registry, name)),
            future: Some(future),
        }
    }
}

impl<F: Future> Future for InScope<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        /// Ends the task with its call, on a panic too.
        struct Ending<'a>(&'a mut Task);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.set(State::Idle);
            }
        }

        let this = self.project();
        if crate::OFF {
            return poll_and_drop(this.future, context);
        }
        let ending = Ending(this.task);
        let scope = ending.0.enter();
        let poll = poll_and_drop(this.future, context);
        if poll.is_pending() {
            ending.0.suspend(scope);
            std::mem::forget(ending);
        }
        poll
    }
}

/// Polls a future, and drops it as soon as it is ready, while its scope is still open.
#[inline]
pub(super) fn poll_and_drop<F: Future>(
    mut future: Pin<&mut Option<F>>,
    context: &mut Context<'_>,
) -> Poll<F::Output> {
    let poll = future
        .as_mut()
        .as_pin_mut()
        .expect("future polled after completion")
        .poll(context);
    if poll.is_ready() {
        future.set(None);
    }
    poll
}

impl<F> fmt::Debug for InScope<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InScope").finish_non_exhaustive()
    }
}

//! Charging other threads' work to a scope.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::guard::{ScopeGuard, at_edge};
use super::shared::SharedCall;
use super::threads;
use crate::base::internal;

/// An open scope, to which other threads can attach. [`current`] gives one.
#[derive(Clone)]
pub struct Parent(Option<Arc<SharedCall>>);

/// The innermost open scope, for other threads to attach to.
///
/// Outside any scope the result attaches to nothing.
///
/// ```
/// let _scope = gpumemprof::profile_context("decode");
/// let parent = gpumemprof::current();
/// std::thread::spawn(parent.wrap(|| vec![0u8; 1 << 20].len())).join().unwrap();
/// ```
#[inline]
#[must_use]
pub fn current() -> Parent {
    if crate::base::OFF || !threads::has_open_scopes() {
        return Parent(None);
    }
    let own = internal();
    Parent(if own.is_nested() {
        None
    } else {
        threads::with_stack(super::stack::Stack::share)
    })
}

impl Parent {
    /// Charges this thread's memory to the scope, and makes its new scopes children of it, until
    /// the guard is dropped. Scopes that were open on this thread see none of that work.
    #[inline]
    pub fn attach(&self) -> AttachGuard {
        let shared = self.0.as_ref().filter(|_| !crate::base::OFF);
        AttachGuard {
            _frame: ScopeGuard::of(
                shared.and_then(|shared| at_edge(|stack, edge| stack.attach(shared, edge))),
            ),
        }
    }

    /// A closure that runs `work` attached, for `spawn` and `spawn_blocking`.
    pub fn wrap<R, F: FnOnce() -> R>(&self, work: F) -> impl FnOnce() -> R + use<R, F> {
        let parent = self.clone();
        move || {
            let _attached = parent.attach();
            work()
        }
    }

    /// A future that is attached whenever it is polled or dropped, for spawning as a task.
    pub fn wrap_future<F: Future>(&self, future: F) -> Attached<F> {
        Attached {
            parent: self.clone(),
            future: Some(future),
        }
    }
}

impl Drop for Parent {
    #[inline]
    fn drop(&mut self) {
        if let Some(shared) = self.0.take() {
            let _own = internal();
            drop(shared);
        }
    }
}

impl fmt::Debug for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Parent")
            .field(&self.0.as_ref().map(|shared| &shared.node.name))
            .finish()
    }
}

/// Keeps a thread attached to a [`Parent`] until it is dropped.
#[derive(Debug)]
#[must_use = "the thread is detached when the guard is dropped"]
pub struct AttachGuard {
    _frame: ScopeGuard,
}

pin_project_lite::pin_project! {
    /// The future of [`Parent::wrap_future`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Attached<F> {
        parent: Parent,
        #[pin]
        future: Option<F>,
    }

    impl<F> PinnedDrop for Attached<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let _attached = this.future.is_some().then(|| this.parent.attach());
            this.future.set(None);
        }
    }
}

impl<F: Future> Future for Attached<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _attached = this.parent.attach();
        super::future::poll_and_drop(this.future, context)
    }
}

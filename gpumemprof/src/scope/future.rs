//! Scopes around futures.

#[cfg_attr(feature = "off", path = "future/transparent.rs")]
mod in_scope;
pub(crate) mod pinned;
pub(crate) mod returned;
pub(super) mod stepped;
#[cfg_attr(feature = "off", allow(dead_code))]
mod task;

use std::borrow::Cow;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

pub use self::in_scope::InScope;
use self::task::{State, Task};
use super::registry::Registry;
use crate::base::internal;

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
    #[inline]
    fn in_scope(self, name: impl AsRef<str>) -> InScope<Self> {
        scoped_as(None, name.as_ref(), self)
    }
}

impl<F: Future> FutureExt for F {}

#[inline]
pub(crate) fn scoped<F>(
    registry: Option<&Arc<Registry>>,
    name: &'static str,
    future: F,
) -> InScope<F> {
    InScope::new(not_started(registry, || name.into()), future)
}

/// As `scoped`, for a name that is made at run time.
#[inline]
pub(crate) fn scoped_as<F>(registry: Option<&Arc<Registry>>, name: &str, future: F) -> InScope<F> {
    let copy = || {
        let _own = internal();
        name.to_owned().into()
    };
    InScope::new(not_started(registry, copy), future)
}

#[inline(always)]
fn not_started(registry: Option<&Arc<Registry>>, name: impl FnOnce() -> Cow<'static, str>) -> Task {
    Task(if crate::base::OFF {
        State::Idle
    } else {
        State::NotStarted(registry.cloned(), name())
    })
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

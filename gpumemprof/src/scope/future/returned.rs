//! Scopes of functions that return a future: one call covers the body and the polls.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;

use super::{InScope, State, Task};
use crate::scope::{Registry, enter};

/// Runs `make` in a new call of the scope, which the polls of its result continue.
#[inline]
pub(crate) fn scoped_from<F>(
    registry: Option<&Arc<Registry>>,
    name: &'static str,
    make: impl FnOnce() -> F,
) -> InScope<F> {
    let mut task = Task(State::Idle);
    let scope = enter(registry, name);
    let future = make();
    task.suspend(scope);
    InScope::new(task, future)
}

/// Turns the result of `scoped_from` back into the function's return type.
///
/// A macro cannot see through an alias, so method resolution decides: boxed futures have a
/// `finish` here, and every other type reaches that of `Unboxed` through `Deref`.
pub struct MaybeBoxed<F>(Unboxed<F>);

/// A return value that cannot carry its scope along.
pub struct Unboxed<F>(Option<InScope<F>>);

impl<F> MaybeBoxed<F> {
    /// Takes the result of `scoped_from`.
    #[inline]
    pub fn new(scoped: InScope<F>) -> Self {
        Self(Unboxed(Some(scoped)))
    }
}

impl<F> Deref for MaybeBoxed<F> {
    type Target = Unboxed<F>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<F> DerefMut for MaybeBoxed<F> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<F> Unboxed<F> {
    /// Ends the call with the body.
    #[inline]
    pub fn finish(&mut self) -> F {
        self.take().end()
    }

    #[inline]
    fn take(&mut self) -> InScope<F> {
        self.0.take().expect("finished only once")
    }
}

macro_rules! rebox {
    ($([$($marker:ident)*])*) => {$(
        impl<'a, T> MaybeBoxed<Pin<Box<dyn Future<Output = T> $(+ $marker)* + 'a>>> {
            /// Boxes the future again, with its call.
            #[inline]
            pub fn finish(mut self) -> Pin<Box<dyn Future<Output = T> $(+ $marker)* + 'a>> {
                if crate::base::OFF {
                    return self.0.finish();
                }
                let boxed: Pin<Box<dyn Future<Output = T> $(+ $marker)* + '_>> = Box::pin(self.0.take());
                // SAFETY: only the object's lifetime bound changes. The object holds the profiler's
                // own `'static` data and a future that is valid for `'a`. The compiler would also
                // ask for `T: 'a`, which the function need not promise, but no `T` is stored.
                unsafe { mem::transmute(boxed) }
            }
        }
    )*};
}

rebox!([] [Send] [Sync] [Send Sync] [Unpin] [Send Unpin] [Sync Unpin] [Send Sync Unpin]);

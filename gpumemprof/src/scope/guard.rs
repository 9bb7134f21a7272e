//! Scopes that last as long as a guard.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::limits::{Limit, MAX_NAME_BYTES};
use super::registry::Registry;
use super::stack::Stack;
use super::threads;
use crate::base::fixed_text::FixedText;
use crate::base::{internal, reserve};
use crate::meter::probes;
use crate::meter::probes::Edge;

/// Keeps a scope open until it is dropped.
///
/// It is not `Send`: a scope ends on the thread where it began. To measure a future, use
/// [`in_scope`](crate::FutureExt::in_scope).
#[derive(Debug)]
#[must_use = "the scope ends when its guard is dropped"]
pub struct ScopeGuard {
    frame: Option<NonZeroU64>,
    _not_send: PhantomData<*const ()>,
}

impl ScopeGuard {
    pub(crate) const NONE: Self = Self {
        frame: None,
        _not_send: PhantomData,
    };

    #[inline]
    pub(super) fn of(frame: Option<u64>) -> Self {
        Self {
            frame: frame.and_then(NonZeroU64::new),
            _not_send: PhantomData,
        }
    }

    #[inline]
    pub(super) fn frame(&self) -> Option<u64> {
        self.frame.map(NonZeroU64::get)
    }

    /// Gives up the guard and leaves the frame open.
    pub(super) fn into_frame(mut self) -> Option<u64> {
        self.frame.take().map(NonZeroU64::get)
    }
}

impl Drop for ScopeGuard {
    #[inline(always)]
    fn drop(&mut self) {
        if !crate::base::OFF
            && let Some(frame) = self.frame
        {
            close(frame.get());
        }
    }
}

#[inline(never)]
fn close(frame: u64) {
    at_edge(|stack, edge| {
        stack.close(frame, edge);
        Some(())
    });
}

/// Reads the probes and runs `work` on this thread's stack. Code that the profiler itself calls,
/// such as a custom space's function, gets no scopes.
#[inline]
pub(super) fn at_edge<R>(work: impl FnOnce(&mut Stack, &Edge) -> Option<R>) -> Option<R> {
    let own = internal();
    if own.is_nested() {
        return None;
    }
    let edge = probes::at_edge();
    threads::with_stack(|stack| work(stack, &edge))
}

/// False when the scope would certainly not be recorded.
#[inline]
fn may_record(registry: Option<&Arc<Registry>>) -> bool {
    !crate::base::OFF
        && registry.map_or_else(
            || Registry::global_is_enabled() || threads::has_open_scopes(),
            |registry| registry.is_enabled(),
        )
}

/// Opens a scope in the profiler of the innermost open scope, or else in the global one.
///
/// ```
/// let _scope = gpumemprof::profile_context("load");
/// ```
#[inline(always)]
pub fn profile_context(name: impl AsRef<str>) -> ScopeGuard {
    if crate::base::OFF {
        return ScopeGuard::NONE;
    }
    enter(None, name.as_ref())
}

#[inline]
pub(crate) fn enter(registry: Option<&Arc<Registry>>, name: &str) -> ScopeGuard {
    ScopeGuard::of(if may_record(registry) {
        open(registry, name)
    } else {
        None
    })
}

#[inline]
pub(crate) fn enter_fmt(registry: Option<&Arc<Registry>>, name: fmt::Arguments<'_>) -> ScopeGuard {
    match name.as_str() {
        Some(name) => enter(registry, name),
        None => ScopeGuard::of(if may_record(registry) {
            open_formatted(registry, name)
        } else {
            None
        }),
    }
}

#[inline(never)]
fn open(registry: Option<&Arc<Registry>>, name: &str) -> Option<u64> {
    if name.len() > MAX_NAME_BYTES || reserve::is_low() {
        return open_unusual(registry, name);
    }
    at_edge(|stack, edge| stack.open(registry, name, edge))
}

#[cold]
#[inline(never)]
fn open_unusual(registry: Option<&Arc<Registry>>, name: &str) -> Option<u64> {
    (!reserve::is_low()).then(|| open_formatted(registry, format_args!("{name}")))?
}

/// Formats before any lock is taken, since a `Display` may be profiled too.
#[inline(never)]
fn open_formatted(registry: Option<&Arc<Registry>>, name: fmt::Arguments<'_>) -> Option<u64> {
    let mut buffer = FixedText::<MAX_NAME_BYTES>::new();
    let _ = fmt::write(&mut buffer, name);
    let frame = open(registry, buffer.as_str())?;
    if buffer.is_cut {
        at_edge(|stack, _| {
            let place = stack.top()?.place;
            stack.tables.registry(place).reached.note(Limit::NameLength);
            Some(())
        });
    }
    Some(frame)
}

//! Calls that another library enters and leaves by callbacks, where no guard can be kept.

use std::sync::Arc;

use super::{Registry, State, Task};
use crate::ScopeGuard;
use crate::base::{family, internal};
use crate::scope::threads;

/// A call that is on no thread's stack: not yet begun, or between two stretches.
pub(crate) struct Waiting(Task);

/// A call on a thread's stack. Only that thread may use it: to any other, its id means another frame.
pub(crate) struct Running {
    task: Task,
    frame: u64,
}

impl Waiting {
    pub fn new(
        registry: Option<&Arc<Registry>>,
        name: &'static str,
        position: Option<u16>,
    ) -> Self {
        let _own = internal();
        let name = position.map_or(name.into(), |at| family::with_position(name, at).into());
        Self(Task(State::NotStarted(registry.cloned(), name)))
    }

    /// The call that one begun now would be within: a number that tells it from the thread's
    /// others, and what `read` makes of its name.
    pub fn parent<T>(read: impl FnOnce(&str) -> T) -> Option<(u64, T)> {
        let own = internal();
        if own.is_nested() || !threads::has_open_scopes() {
            return None;
        }
        threads::with_stack(|stack| {
            let top = stack.open_frames().last()?;
            Some((top.id, read(&stack.tables.node(top.place).name)))
        })
    }

    /// `None` if the call is not recorded.
    pub fn enter(mut self) -> Option<Running> {
        let frame = self.0.enter().into_frame()?;
        Some(Running {
            task: self.0,
            frame,
        })
    }
}

impl Running {
    pub fn tag(&self, tags: impl Iterator<Item = (&'static str, f64)>) {
        let guard = ScopeGuard::of(Some(self.frame));
        tags.fold(guard, |guard, (key, value)| guard.tag(key, value))
            .into_frame();
    }

    /// `None` if the frame is gone.
    pub fn suspend(mut self) -> Option<Waiting> {
        self.task.suspend(ScopeGuard::of(Some(self.frame)));
        matches!(self.task.0, State::Started(_)).then_some(Waiting(self.task))
    }

    pub fn end(self) {
        drop(ScopeGuard::of(Some(self.frame)));
    }
}

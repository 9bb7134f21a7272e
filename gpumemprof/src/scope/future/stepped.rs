//! Calls that another library enters and leaves by callbacks, where no guard can be kept.

use std::sync::Arc;

use super::{Registry, State, Task};
use crate::ScopeGuard;
use crate::base::internal;

/// A call that is on no thread's stack: not yet begun, or between two stretches.
pub(crate) struct Waiting(Task);

/// A call on a thread's stack. Only that thread may use it: to any other, its id means another frame.
pub(crate) struct Running {
    task: Task,
    frame: u64,
}

impl Waiting {
    pub fn new(registry: Option<&Arc<Registry>>, name: &'static str) -> Self {
        let _own = internal();
        Self(Task(State::NotStarted(registry.cloned(), name.into())))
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

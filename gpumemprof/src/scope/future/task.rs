//! A call that leaves the stack and comes back.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use crate::base::internal;
use crate::scope::call::Call;
use crate::scope::guard::{ScopeGuard, at_edge, enter};
use crate::scope::names::Node;
use crate::scope::registry::Registry;
use crate::scope::rows::Place;

/// An async call between two polls.
pub(super) struct Suspended {
    registry: Arc<Registry>,
    node: Arc<Node>,
    call: Box<Call>,
    /// Where its row was on the thread that polled it last.
    place: Place,
}

impl Drop for Suspended {
    fn drop(&mut self) {
        self.node.open_tasks.fetch_sub(1, Relaxed);
    }
}

pub(super) enum State {
    NotStarted(Option<Arc<Registry>>, Cow<'static, str>),
    Started(Box<Suspended>),
    /// Finished, or not recorded.
    Idle,
}

/// The scope of one future. Everything in it is the profiler's own memory.
pub(super) struct Task(pub State);

impl Task {
    pub fn set(&mut self, state: State) {
        let _own = internal();
        self.0 = state;
    }

    /// Puts the call on this thread's stack. Dropping the guard ends the call.
    #[inline]
    pub fn enter(&mut self) -> ScopeGuard {
        match &mut self.0 {
            _ if crate::base::OFF => ScopeGuard::of(None),
            State::NotStarted(registry, name) => {
                let guard = enter(registry.as_ref(), name);
                self.set(State::Idle);
                guard
            }
            State::Started(task) => ScopeGuard::of(at_edge(|stack, edge| {
                if !stack.tables.has_at(task.place, &task.node) {
                    task.place = stack.tables.place_of(&task.registry, &task.node);
                    task.move_to(stack.tables.node(task.place));
                }
                Some(stack.resume(task.place, &mut task.call, edge))
            })),
            State::Idle => ScopeGuard::of(None),
        }
    }

    /// Puts a suspended call on the stack, for its future to be dropped in.
    #[inline]
    pub fn cancel(&mut self) -> Option<ScopeGuard> {
        let State::Started(task) = &self.0 else {
            return None;
        };
        task.node.cancelled_tasks.fetch_add(1, Relaxed);
        Some(self.enter())
    }

    /// Makes one poll a stretch of the call.
    #[inline]
    pub fn poll<T>(&mut self, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        /// Ends the task with its call, on a panic too.
        struct Ending<'a>(&'a mut Task);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.set(State::Idle);
            }
        }

        let ending = Ending(self);
        let scope = ending.0.enter();
        let poll = poll();
        if poll.is_pending() {
            ending.0.suspend(scope);
            std::mem::forget(ending);
        }
        poll
    }

    /// Takes the call off the stack, still open.
    pub fn suspend(&mut self, guard: ScopeGuard) {
        let Some(id) = guard.into_frame() else { return };
        let suspended = at_edge(|stack, edge| {
            // The timeline gets its slice as it is taken off, and must know it for a poll.
            if let Some(top) = stack.frames[..stack.depth]
                .last_mut()
                .filter(|it| it.id == id)
            {
                top.call.has_past = true;
            }
            let at = stack.take(id, edge)?;
            let (lull, frame) = (stack.lull(edge), &mut stack.frames[at]);
            frame.call.suspend(edge, lull);
            let node = stack.tables.node(frame.place);
            if let State::Started(task) = &mut self.0 {
                task.move_to(node);
                std::mem::swap(&mut task.call, &mut frame.call);
            } else {
                node.open_tasks.fetch_add(1, Relaxed);
                let registry = stack.tables.registry(frame.place).clone();
                self.0 = State::Started(Box::new(Suspended {
                    registry,
                    node: node.clone(),
                    call: std::mem::take(&mut frame.call),
                    place: frame.place,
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
        if !crate::base::OFF && !matches!(self.0, State::Idle) {
            self.set(State::Idle);
        }
    }
}

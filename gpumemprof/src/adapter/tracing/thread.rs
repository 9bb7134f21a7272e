//! A thread that enters spans. Only it can end the calls on its stack.

use std::sync::Arc;

use crate::base::{Lock, internal};
use crate::scope::Running;

/// It holds the thread's orphans: calls whose spans were exited on another thread.
#[derive(Clone)]
pub struct Thread(Option<Arc<Lock<Vec<Running>>>>);

thread_local! {
    static CURRENT: Thread = Thread(Some(Arc::default()));
}

impl Thread {
    /// `None` while the thread's locals are being destroyed.
    pub fn current() -> Option<Self> {
        if crate::base::OFF {
            return None;
        }
        let _own = internal();
        CURRENT.try_with(Self::clone).ok()
    }

    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn add_orphan(&self, call: Running) {
        let _own = internal();
        if let Some(orphans) = &self.0 {
            orphans.lock().push(call);
        }
    }

    /// Only for the current thread.
    pub fn end_orphans(&self) {
        while let Some(call) = self.0.as_ref().and_then(|orphans| orphans.lock().pop()) {
            call.end();
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let _own = internal();
        self.0 = None;
    }
}

//! What the driver keeps per thread. It has no destructor, so calls work while a thread exits.

use std::cell::Cell;

use crate::capture::Mode;
use crate::error::{OUT_OF_MEMORY, Result};
use crate::state::Handle;

pub const MAX_FUNCTIONS: usize = 256;
const MAX_CONTEXT_DEPTH: usize = 32;

thread_local! {
    static ID: Cell<i32> = const { Cell::new(0) };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static CONTEXTS: [Cell<Handle>; MAX_CONTEXT_DEPTH] =
        const { [const { Cell::new(0) }; MAX_CONTEXT_DEPTH] };
    pub static CAPTURE_MODE: Cell<Mode> = const { Cell::new(Mode::Global) };
    pub static CALLS: [Cell<u64>; MAX_FUNCTIONS] =
        const { [const { Cell::new(0) }; MAX_FUNCTIONS] };
}

/// The kernel's id of the calling thread.
pub fn id() -> i32 {
    if ID.get() == 0 {
        // SAFETY: `gettid` has no preconditions.
        ID.set(unsafe { libc::gettid() });
    }
    ID.get()
}

pub fn current_context() -> Option<Handle> {
    let top = DEPTH.get().checked_sub(1)?;
    Some(CONTEXTS.with(|stack| stack[top].get()))
}

pub fn push_context(context: Handle) -> Result {
    CONTEXTS.with(|stack| {
        stack.get(DEPTH.get()).ok_or(OUT_OF_MEMORY)?.set(context);
        DEPTH.set(DEPTH.get() + 1);
        Ok(())
    })
}

pub fn pop_context() -> Option<Handle> {
    let top = current_context()?;
    DEPTH.set(DEPTH.get() - 1);
    Some(top)
}

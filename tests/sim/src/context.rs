//! Primary and explicit contexts.

use crate::abi::Reason;
use crate::error::{CONTEXT_IS_DESTROYED, INVALID_CONTEXT, Result, require};
use crate::state::{Handle, State};
use crate::thread;

const CONTEXT_BYTES: u64 = 300 << 20;

#[derive(Clone, Copy)]
pub struct Context {
    pub handle: Handle,
    pub gpu: usize,
    pub live: bool,
}

impl State {
    /// A context that is not yet live.
    pub fn new_context(&mut self, gpu: usize) -> Handle {
        let (handle, live) = (self.new_handle(), false);
        self.contexts.insert(handle, Context { handle, gpu, live });
        handle
    }

    pub fn context(&self, handle: Handle) -> Result<Context> {
        let context = *self.contexts.get(&handle).ok_or(INVALID_CONTEXT)?;
        require(context.live, CONTEXT_IS_DESTROYED).map(|()| context)
    }

    pub fn current_context(&self) -> Result<Context> {
        self.context(thread::current_context().ok_or(INVALID_CONTEXT)?)
    }

    /// The GPU of the current context, even of a destroyed one.
    pub fn current_gpu(&self) -> Option<usize> {
        Some(self.contexts.get(&thread::current_context()?)?.gpu)
    }

    /// The current context, for a memory call; its absence is logged.
    pub fn memory_context(&mut self) -> Result<Context> {
        self.current_context()
            .inspect_err(|_| self.log(Reason::NoContext, self.current_gpu()))
    }

    /// Notes a pool or memory call that names its device.
    pub fn touch(&mut self, gpu: usize) {
        if !self.gpus[gpu].has_context() {
            self.log(Reason::NoContext, Some(gpu));
        }
    }

    pub fn retain_primary(&mut self, gpu: usize) -> Result<Handle> {
        let handle = self.gpus[gpu].primary_context;
        self.activate(handle)?;
        self.gpus[gpu].primary_users += 1;
        Ok(handle)
    }

    pub fn release_primary(&mut self, gpu: usize) -> Result {
        self.log(Reason::ContextDestruction, Some(gpu));
        let users = &mut self.gpus[gpu].primary_users;
        *users = users.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if *users == 0 {
            self.deactivate(self.gpus[gpu].primary_context);
        }
        Ok(())
    }

    /// A reset does not release the context: its users still have to.
    pub fn reset_primary(&mut self, gpu: usize) -> Result {
        self.log(Reason::ContextDestruction, Some(gpu));
        self.deactivate(self.gpus[gpu].primary_context);
        Ok(())
    }

    pub fn create_context(&mut self, ordinal: i32) -> Result<Handle> {
        let handle = self.new_context(self.gpu(ordinal)?);
        self.activate(handle)?;
        thread::push_context(handle).map(|()| handle)
    }

    pub fn destroy_context(&mut self, handle: Handle) -> Result {
        let gpu = self.context(handle)?.gpu;
        self.log(Reason::ContextDestruction, Some(gpu));
        require(handle != self.gpus[gpu].primary_context, INVALID_CONTEXT)?;
        self.deactivate(handle);
        if thread::current_context() == Some(handle) {
            thread::pop_context();
        }
        Ok(())
    }

    fn activate(&mut self, handle: Handle) -> Result {
        let Context { gpu, live, .. } = self.contexts[&handle];
        self.log(Reason::ContextCreation, Some(gpu));
        if !live {
            self.make_room(gpu, |_| CONTEXT_BYTES)?;
            self.gpus[gpu].ledger.context_bytes += CONTEXT_BYTES;
            self.contexts.entry(handle).and_modify(|it| it.live = true);
        }
        Ok(())
    }

    /// Pooled and virtual memory belong to the device and outlive the context.
    fn deactivate(&mut self, handle: Handle) {
        let Ok(Context { gpu, .. }) = self.context(handle) else {
            return;
        };
        self.free_blocks_of(handle);
        self.complete_frees(gpu, |queue| queue.context == handle);
        self.shrink_pools(gpu, |pool| pool.release_threshold);
        self.streams.retain(|_, stream| stream.context != handle);
        self.captures.retain(|it| it.queue.context != handle);
        self.gpus[gpu].ledger.context_bytes -= CONTEXT_BYTES;
        self.contexts.entry(handle).and_modify(|it| it.live = false);
    }
}

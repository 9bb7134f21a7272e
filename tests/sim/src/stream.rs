//! Streams, events and synchronisation. Work takes no time; only deferred frees wait in a stream.

use std::time::Instant;

use crate::abi::Reason;
use crate::error::{INVALID_HANDLE, Result};
use crate::state::{Handle, State};
use crate::thread;

const STREAM_LEGACY: Handle = 1;
const STREAM_PER_THREAD: Handle = 2;
const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

pub struct Stream {
    pub context: Handle,
    blocking: bool,
}

/// The stream that a handle means to the calling thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub context: Handle,
    pub gpu: usize,
    pub lane: Lane,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Legacy,
    PerThread(i32),
    Created { handle: Handle, blocking: bool },
}

pub struct Event {
    timed: bool,
    recorded: Option<(Queue, Instant)>,
}

impl State {
    pub fn queue(&self, handle: Handle) -> Result<Queue> {
        let per_thread = || Lane::PerThread(thread::id());
        let (context, lane) = match handle {
            0 if self.journal.function.to_bytes().ends_with(b"_ptsz") => {
                (self.current_context()?, per_thread())
            }
            0 | STREAM_LEGACY => (self.current_context()?, Lane::Legacy),
            STREAM_PER_THREAD => (self.current_context()?, per_thread()),
            _ => {
                let &Stream { context, blocking } =
                    self.streams.get(&handle).ok_or(INVALID_HANDLE)?;
                (self.context(context)?, Lane::Created { handle, blocking })
            }
        };
        Ok(Queue {
            context: context.handle,
            gpu: context.gpu,
            lane,
        })
    }

    /// The stream of a memory call; the absence of a context is logged.
    pub fn memory_queue(&mut self, handle: Handle) -> Result<Queue> {
        if handle <= STREAM_PER_THREAD {
            self.memory_context()?;
        }
        self.queue(handle)
    }

    pub fn create_stream(&mut self, flags: u32) -> Result<Handle> {
        let context = self.current_context()?.handle;
        let (handle, blocking) = (self.new_handle(), flags & STREAM_NON_BLOCKING == 0);
        self.streams.insert(handle, Stream { context, blocking });
        Ok(handle)
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        let queue = self.queue(handle)?;
        self.streams.remove(&handle).ok_or(INVALID_HANDLE)?;
        self.captures.retain(|capture| capture.queue != queue);
        self.complete_frees(queue.gpu, |other| other == queue);
        Ok(())
    }

    pub fn synchronise_stream(&mut self, handle: Handle) -> Result {
        let queue = self.queue(handle);
        self.log(Reason::Synchronise, queue.ok().map(|queue| queue.gpu));
        let queue = queue?;
        self.wait(queue.gpu, |other| other == queue)
    }

    /// A null handle means the current context.
    pub fn synchronise_context(&mut self, handle: Handle) -> Result {
        let context = self.context_or_current(handle);
        self.log(Reason::Synchronise, context.ok().map(|it| it.gpu));
        let context = context?;
        self.wait(context.gpu, |queue| queue.context == context.handle)
    }

    pub fn context_or_current(&self, handle: Handle) -> Result<crate::context::Context> {
        match handle {
            0 => self.current_context(),
            _ => self.context(handle),
        }
    }

    pub fn synchronise_event(&mut self, handle: Handle) -> Result {
        let queue = self.event(handle)?.recorded.map(|(queue, _)| queue);
        let gpu = queue.map(|queue| queue.gpu).or(self.current_gpu());
        self.log(Reason::Synchronise, gpu);
        queue.map_or(Ok(()), |queue| self.wait(queue.gpu, |it| it == queue))
    }

    fn wait(&mut self, gpu: usize, awaited: impl Fn(Queue) -> bool) -> Result {
        self.invalidate_captures(|capture| capture.forbids_caller() || awaited(capture.queue))?;
        self.complete_frees(gpu, awaited);
        self.shrink_pools(gpu, |pool| pool.release_threshold);
        Ok(())
    }

    pub fn create_event(&mut self, flags: u32) -> Result<Handle> {
        self.current_context()?;
        let handle = self.new_handle();
        let (timed, recorded) = (flags & EVENT_DISABLE_TIMING == 0, None);
        self.events.insert(handle, Event { timed, recorded });
        Ok(handle)
    }

    pub fn event(&mut self, handle: Handle) -> Result<&mut Event> {
        self.events.get_mut(&handle).ok_or(INVALID_HANDLE)
    }

    pub fn record_event(&mut self, handle: Handle, stream: Handle) -> Result {
        let queue = self.queue(stream)?;
        self.event(handle)?.recorded = Some((queue, Instant::now()));
        Ok(())
    }

    pub fn elapsed_milliseconds(&mut self, start: Handle, end: Handle) -> Result<f32> {
        let mut time = |handle| match *self.event(handle)? {
            Event {
                timed: true,
                recorded: Some((_, time)),
            } => Ok(time),
            _ => Err(INVALID_HANDLE),
        };
        let (start, end) = (time(start)?, time(end)?);
        // One of the two differences saturates at zero.
        Ok(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    }
}

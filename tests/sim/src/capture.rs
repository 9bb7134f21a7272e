//! Stream capture, and the calls that it forbids.

use crate::abi::Reason;
use crate::error::{self, ILLEGAL_STATE, INVALID_VALUE, Result, require};
use crate::state::{Handle, State};
use crate::stream::{Lane, Queue};
use crate::thread;

/// `CUstreamCaptureMode`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    pub fn from_raw(raw: u32) -> Result<Self> {
        let modes = [Self::Global, Self::ThreadLocal, Self::Relaxed];
        modes.get(raw as usize).copied().ok_or(INVALID_VALUE)
    }
}

pub struct Capture {
    pub queue: Queue,
    mode: Mode,
    thread: i32,
    invalidated: bool,
}

impl Capture {
    /// Whether this capture forbids this thread the "potentially unsafe" calls of `cuda.h`.
    pub fn forbids_caller(&self) -> bool {
        let own = self.thread == thread::id() && self.mode != Mode::Relaxed;
        match thread::CAPTURE_MODE.get() {
            Mode::Global => own || self.mode == Mode::Global,
            Mode::ThreadLocal => own,
            Mode::Relaxed => false,
        }
    }
}

impl State {
    pub fn begin_capture(&mut self, stream: Handle, mode: Mode) -> Result {
        let queue = self.queue(stream)?;
        require(
            queue.lane != Lane::Legacy,
            error::STREAM_CAPTURE_UNSUPPORTED,
        )?;
        require(self.capture(queue).is_none(), ILLEGAL_STATE)?;
        self.captures.push(Capture {
            queue,
            mode,
            thread: thread::id(),
            invalidated: false,
        });
        Ok(())
    }

    /// Returns the graph.
    pub fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let queue = self.queue(stream)?;
        let capture = self.capture(queue).ok_or(ILLEGAL_STATE)?;
        let may_end = capture.mode == Mode::Relaxed || capture.thread == thread::id();
        require(may_end, error::STREAM_CAPTURE_WRONG_THREAD)?;
        let outcome = self.is_capturing(queue);
        self.captures.retain(|capture| capture.queue != queue);
        outcome.map(|_| self.new_handle())
    }

    /// A `CUstreamCaptureStatus`.
    pub fn capture_status(&self, stream: Handle) -> Result<u32> {
        let queue = self.queue(stream)?;
        let blocks_legacy = |capture: &Capture| {
            capture.queue.context == queue.context
                && !matches!(
                    capture.queue.lane,
                    Lane::Created {
                        blocking: false,
                        ..
                    }
                )
        };
        let implicit = queue.lane == Lane::Legacy && self.captures.iter().any(blocks_legacy);
        require(!implicit, error::STREAM_CAPTURE_IMPLICIT)?;
        let capture = self.capture(queue);
        Ok(capture.map_or(0, |capture| 1 + u32::from(capture.invalidated)))
    }

    /// Fails if the stream's capture has been invalidated.
    pub fn is_capturing(&self, queue: Queue) -> Result<bool> {
        match self.capture(queue) {
            Some(capture) if capture.invalidated => Err(error::STREAM_CAPTURE_INVALIDATED),
            capture => Ok(capture.is_some()),
        }
    }

    /// Guards a call that cannot be captured.
    pub fn check_captures(&mut self) -> Result {
        self.invalidate_captures(Capture::forbids_caller)
    }

    pub fn invalidate_captures(&mut self, conflicts: impl Fn(&Capture) -> bool) -> Result {
        let mut outcome = Ok(());
        for index in 0..self.captures.len() {
            let capture = &mut self.captures[index];
            if conflicts(capture) {
                capture.invalidated = true;
                let gpu = capture.queue.gpu;
                self.log(Reason::CaptureInvalidation, Some(gpu));
                outcome = Err(error::STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        outcome
    }

    fn capture(&self, queue: Queue) -> Option<&Capture> {
        self.captures.iter().find(|capture| capture.queue == queue)
    }
}

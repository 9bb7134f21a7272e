//! Work in a context that the program has made: waiting, trimming and timing.
//!
//! Call none of it as internal work. Ours may be the last reference to a primary context, and the hooks must
//! then see it end.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Gpu;
use crate::source::cuda::devices::{self, MAX_DEVICES};
use crate::source::cuda::driver::requested::{ContextHandle, EventHandle};
use crate::source::cuda::driver::{Driver, DriverError};
use crate::source::cuda::{bypass, graph_capture, known_pools};

type Outcome<R> = Result<R, DriverError>;

/// Our one reference to each primary context, and its number of users. Nested timers share it.
static PRIMARIES: [Mutex<Option<(ContextHandle, usize)>>; MAX_DEVICES] =
    [const { Mutex::new(None) }; _];

fn primary_of(gpu: Gpu) -> MutexGuard<'static, Option<(ContextHandle, usize)>> {
    let shared = PRIMARIES[gpu.ordinal as usize].lock();
    shared.unwrap_or_else(PoisonError::into_inner)
}

/// The thread's context on a device, or else the primary one, which this keeps alive.
struct Context {
    gpu: Gpu,
    handle: ContextHandle,
    primary: Option<ContextHandle>,
}

impl Context {
    fn of(gpu: Gpu) -> Option<Self> {
        let driver = devices::driver()?;
        let mut shared = primary_of(gpu);
        match &mut *shared {
            Some((_, users)) => *users += 1,
            None => *shared = gpu.handle.retain_primary_context().zip(Some(1)),
        }
        let primary = shared.map(|(primary, _)| primary);
        let own = driver.context_of_thread();
        let own = own.filter(|_| driver.current_device() == Some(gpu.handle));
        Some(Self {
            gpu,
            handle: own.or(primary)?,
            primary,
        })
    }

    /// `None` if the context may have ended: only a primary one can be kept alive.
    fn run<R>(&self, work: impl FnOnce(Driver) -> Outcome<R>) -> Option<Outcome<R>> {
        let driver = devices::driver()?;
        let is_alive = if self.primary == Some(self.handle) {
            self.gpu.handle.has_primary_context() == Ok(true)
        } else {
            driver.context_of_thread() == Some(self.handle) && driver.current_device().is_some()
        };
        is_alive.then(|| driver.within(self.handle, || work(driver)))
    }

    fn run_uncaptured<R>(&self, work: impl FnOnce(Driver) -> Outcome<R>) -> Option<Outcome<R>> {
        self.run(|driver| driver.check_no_capture().and_then(|()| work(driver)))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.primary.is_none() || devices::driver().is_none() {
            return;
        }
        let mut shared = primary_of(self.gpu);
        if let Some((_, users @ 2..)) = &mut *shared {
            *users -= 1;
        } else {
            *shared = None;
            self.gpu.handle.release_primary_context();
        }
    }
}

impl Gpu {
    /// Waits for all of the context's streams, if the hooks can tell that none is being captured.
    fn wait_for_all_streams(self, driver: Driver) -> Option<Outcome<()>> {
        let device = devices::at(self.ordinal as usize)?;
        {
            let _own = crate::base::internal();
            bypass::look();
        }
        let sees_captures = device.is_exact() && bypass::found().is_none();
        sees_captures.then(|| graph_capture::unless_open(|| driver.wait_for_all_streams()))?
    }

    fn wait_for_streams(self, driver: Driver) -> Outcome<()> {
        self.wait_for_all_streams(driver)
            .unwrap_or_else(|| driver.wait_for_blocking_streams())
    }

    /// An event after the work queued so far. By itself it would follow only the blocking streams.
    fn record_event(self, driver: Driver) -> Outcome<EventHandle> {
        self.wait_for_all_streams(driver).transpose()?;
        driver.record_event()
    }

    /// Waits for queued frees and hands the pool's unused memory back, or says why not.
    pub fn trim(self) -> Result<(), String> {
        let trim = |driver: Driver| {
            self.wait_for_streams(driver)?;
            match known_pools::of(self.handle.raw()) {
                // Asking would make the pool, except where the driver has none and will say so.
                Some(pools) if !pools.may_ask_for_current() && !self.handle.lacks_pools() => Ok(()),
                _ => self.handle.pool()?.trim(),
            }
        };
        match Context::of(self).and_then(|context| context.run_uncaptured(trim)) {
            Some(Ok(())) => Ok(()),
            Some(Err(failure)) if failure.is_capture() => Err("a graph is being captured".into()),
            Some(Err(failure)) => Err(failure.to_string()),
            None => Err("the context has ended".into()),
        }
    }

    pub fn wait(self) {
        if let Some(context) = Context::of(self) {
            let _ = context.run_uncaptured(|driver| self.wait_for_streams(driver));
        }
    }

    pub fn total_and_free_by_driver(self) -> Option<(u64, u64)> {
        Context::of(self)?.run(Driver::total_and_free)?.ok()
    }

    pub fn start_stopwatch(self) -> Option<Stopwatch> {
        let context = Context::of(self)?;
        let start = context
            .run_uncaptured(|driver| self.record_event(driver))?
            .ok()?;
        Some(Stopwatch { context, start })
    }
}

/// An event that marks a start.
pub(crate) struct Stopwatch {
    context: Context,
    start: EventHandle,
}

impl Stopwatch {
    /// Waits for the work queued so far, and gives the time since the start.
    pub fn milliseconds(&self) -> Option<f64> {
        let measure = |driver: Driver| {
            let end = self.context.gpu.record_event(driver)?;
            let milliseconds = driver.milliseconds_between(self.start, end);
            let _ = driver.destroy_event(end);
            milliseconds
        };
        Some(self.context.run_uncaptured(measure)?.ok()?.into())
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        let _ = self.context.run(|driver| driver.destroy_event(self.start));
    }
}

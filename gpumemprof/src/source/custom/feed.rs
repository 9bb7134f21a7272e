//! The calls that feed a custom space.

use std::sync::Arc;

use super::{Custom, Publish, Sampler, find_or_add};
use crate::base::{OFF, internal};
use crate::meter::{Reading, probes};
use crate::record::Space;
use crate::source::Hook;

/// Feeding a space of your own. On a built-in space these do nothing, and the summary says so.
///
/// A space that is both recorded and sampled is `exact`, and takes only its reserved bytes from the
/// function.
impl Space {
    fn feed(self, work: impl FnOnce(&Custom, Hook<'_>) -> Option<()>) {
        if !OFF {
            let own = internal();
            Hook::of(&own).and_then(|hook| work(find_or_add(self)?, hook));
        }
    }

    /// Counts a block that this thread has allocated, which makes the space `exact`.
    ///
    /// `address` is any number that no other live block of the space has. If one has, that block
    /// is taken to have been freed.
    ///
    /// ```
    /// use gpumemprof::{Space, profile_context};
    ///
    /// let arena = Space::custom("arena");
    /// profile_context!("step", {
    ///     arena.record_alloc(0x1000, 4096);
    ///     arena.record_free(0x1000);
    /// });
    /// let step = gpumemprof::get_summary().scope(&["step"]).unwrap();
    /// assert_eq!(step.memory(arena).unwrap().peak_bytes, 4096);
    /// ```
    pub fn record_alloc(self, address: u64, bytes: u64) {
        self.record_in_pool(address, bytes, || None);
    }

    /// As `record_alloc`, with the reserved bytes, which are asked for only at a scope's peak.
    pub(crate) fn record_in_pool(
        self,
        address: u64,
        bytes: u64,
        reserved: impl FnOnce() -> Option<u64>,
    ) {
        self.record_free(address);
        self.feed(|space, hook| {
            let source = space.with_room_for(bytes)?;
            source
                .alloc_noted(hook, address, bytes, 0, reserved)
                .map(drop)
        });
    }

    /// Counts the block at `address` as freed by this thread. An unknown address is ignored.
    ///
    /// Call it before the address can be given out again.
    pub fn record_free(self, address: u64) {
        self.feed(|space, hook| (*space.counted.get()?).map(|source| source.free(hook, address)));
    }

    /// Counts a request for `bytes` that the space could not meet.
    pub fn record_failure(self, bytes: u64) {
        self.feed(|space, hook| space.counted().map(|source| source.failed(hook, bytes)));
    }

    /// Reads the space from a function that gives its used and reserved bytes, which makes it
    /// `sampled`. A later call replaces the function.
    ///
    /// The function runs at every scope edge and on a background thread. It must be quick, and must
    /// not wait for a lock that is held across an edge: use `try_lock`, and return `None`.
    /// If it panics it is not called again, and the space's `reason` says so.
    ///
    /// ```
    /// # struct Device;
    /// # impl Device { fn current_allocated_size(&self) -> u64 { 1 << 20 } }
    /// # let device = Device;
    /// gpumemprof::Space::custom("metal").sample_with(move || {
    ///     let bytes = device.current_allocated_size();
    ///     Some((bytes, bytes))
    /// });
    /// ```
    pub fn sample_with(
        self,
        read: impl Fn() -> Option<(u64, u64)> + Send + Sync + 'static,
    ) -> Self {
        let reading = |bytes: u64| Reading::of(bytes.min(i64::MAX as u64));
        self.publish_with(move |publish| {
            if let Some((used, reserved)) = read() {
                publish(reading(used), reading(reserved));
            }
        })
    }

    /// As `sample_with`, for a source that knows of highs between readings. It can publish under a
    /// lock of its own, so that no high arrives after the scope that made it has ended.
    pub(crate) fn publish_with(self, read: impl Fn(Publish<'_>) + Send + Sync + 'static) -> Self {
        // Made and dropped as the program's memory, like whatever it has captured.
        let mut read: Option<Sampler> = (!OFF).then(|| Arc::new(read) as _);
        self.feed(|space, _| {
            std::mem::swap(&mut space.settings.lock().sampler, &mut read);
            space.start_sampling();
            probes::start();
            Some(())
        });
        self
    }

    /// Says how much the space can hold. This one works on a built-in space too, and gives the limit
    /// for which the report predicts sizes and the time left.
    pub fn with_capacity(self, bytes: u64) -> Self {
        if self.is_custom() {
            self.feed(|_, _| Some(()));
        }
        let _own = internal();
        probes::set_capacity(self, bytes);
        self
    }

    /// Says how an adapter measures the space, for the report.
    pub(crate) fn measured_by(self, method: &'static str) -> Self {
        self.feed(|space, _| space.settings.lock().method.replace(method).map(drop));
        self
    }

    /// Says that the space is a part of `outer`, as a paged KV cache is a part of `cuda:0`, so that
    /// the two are never added.
    pub fn within(self, outer: Self) -> Self {
        self.feed(|space, _| space.settings.lock().within.replace(outer).map(drop));
        self
    }
}

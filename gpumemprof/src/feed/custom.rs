//! Spaces that the program feeds itself.

use std::sync::Arc;

use gpumemprof_cpu::untracked;

use super::exact;
use crate::probe::custom::{self, Custom};
use crate::probe::meter::Reading;
use crate::probe::poll;
use crate::{OFF, Space};

/// Feeding a space of your own. On a built-in space these do nothing, and the summary says so.
impl Space {
    fn feed(self, work: impl FnOnce(&Custom) -> Option<()>) {
        if !OFF {
            let own = untracked();
            if !own.is_nested() {
                custom::find_or_add(self).and_then(work);
            }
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
        self.feed(|space| {
            let entry = exact::allocated(space.with_room_for(bytes)?, bytes, reserved);
            let displaced = space.blocks.lock().insert(address, entry)?;
            exact::freed(space.counted()?, displaced);
            Some(())
        });
    }

    /// Counts the block at `address` as freed by this thread. An unknown address is ignored.
    ///
    /// Call it before the address can be given out again.
    pub fn record_free(self, address: u64) {
        self.feed(|space| {
            let entry = space.blocks.lock().remove(&address)?;
            exact::freed(space.counted()?, entry);
            Some(())
        });
    }

    /// Takes the bytes that the allocator of a recorded space holds now, in use or not.
    #[allow(dead_code, reason = "only adapters call it, and each is optional")]
    pub(crate) fn record_reserved(self, bytes: u64) {
        self.feed(|space| {
            let reserved = Reading::of(bytes);
            space.counted()?.change().shift(0, 0, Some(reserved));
            Some(())
        });
    }

    /// Counts a request for `bytes` that the space could not meet.
    pub fn record_failure(self, bytes: u64) {
        self.feed(|space| space.counted().map(|meter| exact::failed(meter, bytes)));
    }

    /// Reads the space from a function that gives its used and reserved bytes, which makes it
    /// `sampled`. A later call replaces the function.
    ///
    /// The function runs at every scope edge and on a background thread. It must be quick, and must
    /// not wait for a lock that is held across an edge: use `try_lock`, and return `None`.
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
    pub(crate) fn publish_with(
        self,
        read: impl Fn(custom::Publish<'_>) + Send + Sync + 'static,
    ) -> Self {
        // Made and dropped as the program's memory, like whatever it has captured.
        let mut read: Option<custom::Sampler> = (!OFF).then(|| Arc::new(read) as _);
        self.feed(|space| {
            std::mem::swap(&mut space.settings.lock().sampler, &mut read);
            space.start_sampling();
            poll::start();
            Some(())
        });
        self
    }

    /// Says how much the space can hold. This one works on a built-in space too, and gives the limit
    /// for which the report predicts sizes and the time left.
    pub fn with_capacity(self, bytes: u64) -> Self {
        if self.is_custom() {
            self.feed(|_| Some(()));
        }
        let _own = untracked();
        crate::probe::capacities::set(self, bytes);
        self
    }

    /// Says how an adapter measures the space, for the report.
    #[allow(dead_code, reason = "only adapters call it, and each is optional")]
    pub(crate) fn measured_by(self, method: &'static str) -> Self {
        self.feed(|space| space.settings.lock().method.replace(method).map(drop));
        self
    }

    /// Says that the space is a part of `outer`, as a paged KV cache is a part of `cuda:0`, so that
    /// the two are never added.
    pub fn within(self, outer: Self) -> Self {
        self.feed(|space| space.settings.lock().within.replace(outer).map(drop));
        self
    }
}

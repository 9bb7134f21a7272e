//! Systems on which keepers are never wanted.

use super::Scan;

pub(crate) struct Moving;

impl Moving {
    pub fn start() -> Self {
        Self
    }
}

impl Drop for Moving {
    fn drop(&mut self) {}
}

pub(crate) unsafe fn clear_new(_: *mut u8, _: usize) {}

pub(crate) fn clear_dead_stack() {}

pub(super) fn wait_for_scan() {}

pub(super) fn scan(_: impl FnOnce(&dyn Fn() -> Result<Scan, &'static str>) + Send) {}

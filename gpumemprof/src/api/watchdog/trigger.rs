//! Firing once for each crossing of a threshold.

use super::gauge::Use;

/// Use must fall below this share of the threshold before it can fire again.
const REARM_SHARE: f64 = 0.95;

#[derive(Clone, Copy)]
pub(super) struct Trigger {
    /// A share of the limit.
    threshold: f64,
    is_armed: bool,
}

impl Trigger {
    pub fn new(threshold: f64) -> Self {
        Self {
            threshold,
            is_armed: true,
        }
    }

    pub fn fires(&mut self, seen: &Use) -> bool {
        let share = |bytes: u64| bytes as f64 / seen.limit as f64;
        let fires = self.is_armed && share(seen.peak) >= self.threshold;
        self.is_armed = self.is_armed && !fires || share(seen.now) < self.threshold * REARM_SHARE;
        fires
    }
}

//! The figures of one scope in one space.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a figure was measured, from the strongest way to the weakest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Every allocation was seen.
    Exact,
    /// From the allocator's own high-water mark. Threads cannot be told apart.
    Watermark,
    /// From readings now and then. A peak is a lower bound.
    Sampled,
    /// Not measured.
    #[default]
    Unavailable,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Exact => "exact",
            Self::Watermark => "watermark",
            Self::Sampled => "sampled",
            Self::Unavailable => "unavailable",
        })
    }
}

/// What one scope did in one space, its children included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// The weakest precision over the calls.
    pub precision: Precision,
    /// The most that one call held above its entry level, on its own thread or task and on those
    /// attached to it.
    pub peak_bytes: u64,
    /// Allocated minus freed, over all calls.
    pub net_bytes: i64,
    /// Allocated over all calls; `None` unless exact.
    pub allocated_bytes: Option<u64>,
    /// Freed over all calls; `None` unless exact.
    pub freed_bytes: Option<u64>,
    /// Blocks allocated over all calls; `None` unless exact.
    pub allocations: Option<u64>,
    /// The highest level of the whole process while a call was open.
    pub process_peak_bytes: u64,
    /// The most that the whole process rose above its level at a call's entry.
    pub process_rise_bytes: u64,
    /// The most that the space's allocator had reserved, used or not, while a call was open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved_peak_bytes: Option<u64>,
}

impl Memory {
    /// Adds the figures of other calls.
    #[inline]
    pub(crate) fn merge(&mut self, other: &Self) {
        let sum = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        self.precision = self.precision.max(other.precision);
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
        self.net_bytes = self.net_bytes.saturating_add(other.net_bytes);
        self.allocated_bytes = sum(self.allocated_bytes, other.allocated_bytes);
        self.freed_bytes = sum(self.freed_bytes, other.freed_bytes);
        self.allocations = sum(self.allocations, other.allocations);
        self.process_peak_bytes = self.process_peak_bytes.max(other.process_peak_bytes);
        self.process_rise_bytes = self.process_rise_bytes.max(other.process_rise_bytes);
        self.reserved_peak_bytes = self.reserved_peak_bytes.max(other.reserved_peak_bytes);
    }

    /// The same figures, admitting that they may have missed something.
    pub(crate) fn as_lower_bound(self) -> Self {
        Self {
            precision: Precision::Sampled,
            allocated_bytes: None,
            freed_bytes: None,
            allocations: None,
            ..self
        }
    }
}

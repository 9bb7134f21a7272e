//! Whether a request failed because a device was full, or with room to spare in its reserve.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::units::Size;

/// A device's reserve when a request failed. It displays as a sentence, without allocating.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Room {
    pub verdict: Verdict,
    pub reserved_bytes: u64,
    /// The part of that which is in no block.
    pub free_bytes: u64,
    /// `None` where the segments are not known.
    pub largest_gap_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    /// Less than the request was free.
    Full,
    /// Enough was free, but no gap was large enough.
    Fragmented,
    /// Enough was free, and the gaps are not known or one was large enough.
    NotFull,
}

impl Room {
    pub fn new(requested: u64, reserved: u64, free: u64, largest_gap: Option<u64>) -> Self {
        Self {
            verdict: match largest_gap {
                _ if free < requested => Verdict::Full,
                Some(gap) if gap < requested => Verdict::Fragmented,
                _ => Verdict::NotFull,
            },
            reserved_bytes: reserved,
            free_bytes: free,
            largest_gap_bytes: largest_gap,
        }
    }
}

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = match self.verdict {
            Verdict::Full => "the device was too full",
            Verdict::Fragmented => "the pool was fragmented",
            Verdict::NotFull => "the pool was not full",
        };
        let (free, reserved) = (Size(self.free_bytes), Size(self.reserved_bytes));
        write!(f, "{lead}: {free} of the {reserved} reserved was free")?;
        match (self.verdict, self.largest_gap_bytes.map(Size)) {
            (Verdict::Full, _) => f.write_str(", less than the request"),
            (Verdict::Fragmented, Some(gap)) => write!(f, ", but the largest gap was {gap}"),
            (_, Some(gap)) => write!(
                f,
                ", with a gap of {gap} that the allocator did not use for this request"
            ),
            (_, None) => f.write_str(
                "; its gaps are not known, so that was either fragmented or being held back",
            ),
        }
    }
}

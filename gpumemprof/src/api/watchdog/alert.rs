//! What a callback is told.

use std::fmt;

use crate::{Space, format_bytes};

/// Which threshold was crossed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AlertLevel {
    /// The lower one.
    Warning,
    /// The higher one.
    Critical,
}

/// One crossing of a [`Watchdog`](crate::Watchdog)'s threshold. It displays as one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alert {
    /// Which threshold was crossed.
    pub level: AlertLevel,
    /// The device or space; `None` for the host.
    pub space: Option<Space>,
    /// The highest known use since the previous look, which reached the threshold.
    pub peak_bytes: u64,
    /// The use at this look. After a spike it may be far lower.
    pub used_bytes: u64,
    /// The limit, of which the thresholds are shares.
    pub limit_bytes: u64,
    /// Whether the figures include other processes' memory.
    pub includes_other_processes: bool,
}

impl fmt::Display for AlertLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.space {
            Some(space) => write!(f, "{}: {space}", self.level)?,
            None => write!(f, "{}: host memory", self.level)?,
        }
        let percent = u128::from(self.peak_bytes) * 100 / u128::from(self.limit_bytes.max(1));
        let [peak, used, limit] =
            [self.peak_bytes, self.used_bytes, self.limit_bytes].map(format_bytes);
        let whose = if self.includes_other_processes {
            "all processes"
        } else {
            "this process"
        };
        write!(f, " reached {peak} of {limit} ({percent}%, {whose})")?;
        if used != peak {
            write!(f, " and is now at {used}")?;
        }
        Ok(())
    }
}

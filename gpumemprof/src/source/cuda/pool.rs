//! Reading a memory pool's high-water marks.

use super::driver::{Counter, Pool, PoolId, Result};
use super::options::options;
use crate::meter::Reading;

#[derive(Clone, Copy)]
pub(super) struct PoolReading {
    pub used: Reading,
    pub reserved: Reading,
}

/// Whether a reading resets the marks. A peak between reading a mark and resetting it is lost, so
/// only a reading that needs to does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marks {
    Reset,
    Keep,
}

/// The marks as the last reading left them, to tell a new high from an old one.
#[derive(Default)]
pub(super) struct PoolMarks {
    pool: PoolId,
    used: u64,
    reserved: u64,
}

impl PoolMarks {
    pub fn read(&mut self, pool: Pool, marks: Marks) -> Result<PoolReading> {
        if self.pool != pool.id() {
            (self.pool, self.used, self.reserved) = (pool.id(), 0, 0);
        }
        Ok(PoolReading {
            used: read(pool, Counter::Used, &mut self.used, marks)?,
            reserved: read(pool, Counter::Reserved, &mut self.reserved, marks)?,
        })
    }
}

impl PoolReading {
    /// For a pool that has not been made.
    pub fn empty() -> Self {
        Self {
            used: Reading::of(0),
            reserved: Reading::of(0),
        }
    }

    /// Adds what is left in the default pool of a device whose current pool is another.
    pub fn with_what_is_left_in(self, default: Pool) -> Self {
        let raised = |reading: Reading, counter| {
            let left = default.current(counter).unwrap_or(0);
            let (now, high) = (reading.now + left, reading.high + left);
            Reading { now, high }
        };
        Self {
            used: raised(self.used, Counter::Used),
            reserved: raised(self.reserved, Counter::Reserved),
        }
    }
}

/// Right whether a mark reads 0 or the current level after a reset.
fn read(pool: Pool, counter: Counter, last_mark: &mut u64, marks: Marks) -> Result<Reading> {
    let mut now = pool.current(counter)?;
    let mark = pool.high(counter)?;
    let high = if mark == *last_mark { 0 } else { mark };
    *last_mark = mark;
    // A mark that the level stands at hides nothing, and is left alone.
    if mark > now && marks == Marks::Reset && !options().no_reset {
        pool.reset_high(counter)?;
        *last_mark = 0;
        now = pool.current(counter)?;
    }
    Ok(Reading { now, high })
}

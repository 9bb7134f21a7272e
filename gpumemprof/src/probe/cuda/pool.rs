//! Reading a memory pool's high-water marks.

use super::driver::{Counter, DeviceHandle, DriverError, Pool};
use super::options::options;
use crate::probe::meter::Reading;

#[derive(Clone, Copy)]
pub(super) struct PoolReading {
    pub used: Reading,
    pub reserved: Reading,
}

/// The marks as the last reading left them, to tell a new high from an old one.
#[derive(Default)]
pub(super) struct PoolMarks {
    used: u64,
    reserved: u64,
}

impl PoolMarks {
    pub fn read(&mut self, device: DeviceHandle) -> Result<PoolReading, DriverError> {
        device.driver().relaxed(|| {
            let pool = device.pool()?;
            Ok(PoolReading {
                used: read(pool, Counter::Used, &mut self.used)?,
                reserved: read(pool, Counter::Reserved, &mut self.reserved)?,
            })
        })
    }
}

/// Right whether a mark reads 0 or the current level after a reset.
fn read(pool: Pool, counter: Counter, last_mark: &mut u64) -> Result<Reading, DriverError> {
    let mut now = pool.current(counter)?;
    let mark = pool.high(counter)?;
    let high = if mark == *last_mark { 0 } else { mark };
    *last_mark = mark;
    // A mark that the level stands at hides nothing, and is left alone.
    if mark > now && !options().no_reset {
        pool.reset_high(counter)?;
        *last_mark = 0;
        now = pool.current(counter)?;
    }
    Ok(Reading { now, high })
}

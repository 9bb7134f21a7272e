//! How long each allocator has kept memory that nothing used.
//!
//! Every pool is empty as a program ends, so only time tells slack from the last frees.

use super::meters::{self, Fresh};
use super::probes::{Description, Occasion, PROBES, Probe};
use super::{Mark, Meter};
use crate::base::{Lock, clock, fork, register};
use crate::record::Idle;

struct Stretch {
    meter: usize,
    started: u64,
    /// Of the latest reading, so that a use between two readings is not missed.
    mark: Mark,
    idle: Idle,
}

/// Taken before a meter's locks.
static STRETCHES: Lock<Vec<Stretch>> = Lock::new(Vec::new());

struct Pools;

register!(PROBES, &Pools);
fork::keep!(Lists, STRETCHES);

impl Probe for Pools {
    fn read(&self, occasion: Occasion, _: &mut Fresh) {
        if matches!(occasion, Occasion::Background | Occasion::Summary) {
            for meter in meters::all() {
                meter
                    .reserved()
                    .inspect(|&reserved| note_reserved(meter, reserved));
            }
        }
    }

    fn describe(&self, _: bool) -> Vec<Description> {
        Vec::new()
    }
}

fn note_reserved(meter: &Meter, reserved_bytes: u64) {
    note(meter, |earlier| {
        let level = earlier.map_or(meter.level(), |mark| meter.highs_since(mark).level);
        let used_bytes = level.max(0).unsigned_abs();
        (reserved_bytes.saturating_sub(used_bytes), used_bytes)
    });
}

/// For a space whose allocator tells both figures itself.
pub(crate) fn note_unused(meter: &Meter, bytes: u64, used_bytes: u64) {
    note(meter, |_| (bytes, used_bytes));
}

/// `read` is given the mark of the reading before, and returns the unused and the used bytes.
fn note(meter: &Meter, read: impl FnOnce(Option<&Mark>) -> (u64, u64)) {
    let (mut stretches, ticks, to_ns) = (STRETCHES.lock(), clock::now(), clock::to_ns());
    let at = stretches.iter().position(|it| it.meter == meter.index);
    let (earlier, mark) = (at.map(|at| stretches.swap_remove(at)), meter.mark(true));
    let (bytes, used_bytes) = read(earlier.as_ref().map(|it| &it.mark));
    if Idle::is_notable(bytes, used_bytes) {
        let started = earlier.as_ref().map_or(ticks, |it| it.started);
        let idle = Idle {
            bytes: earlier
                .as_ref()
                .map_or(bytes, |it| bytes.min(it.idle.bytes)),
            used_bytes: earlier.map_or(used_bytes, |it| used_bytes.max(it.idle.used_bytes)),
            ns: to_ns(ticks).saturating_sub(to_ns(started)),
        };
        stretches.push(Stretch {
            meter: meter.index,
            started,
            mark,
            idle,
        });
    }
}

/// The stretch that lasts still.
pub(crate) fn of(meter: &Meter) -> Option<Idle> {
    let stretches = STRETCHES.lock();
    Some(stretches.iter().find(|it| it.meter == meter.index)?.idle)
}

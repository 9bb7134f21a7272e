//! The pools that the hooks know the program to have.
//!
//! Asking the driver for a device's default pool creates it, and reserves addresses for twice the
//! device's memory. So where there are hooks, it is asked only once the program has.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::blocks::Kind;
use super::devices::MAX_DEVICES;
use super::driver::PoolId;
use super::options::options;
use crate::base::Lock;
use crate::source::dlsym;

pub(super) struct DevicePools {
    has_default: AtomicBool,
    /// What the program has made the current one, or 0.
    chosen: AtomicUsize,
}

static DEVICES: [DevicePools; MAX_DEVICES] = [const {
    DevicePools {
        has_default: AtomicBool::new(false),
        chosen: AtomicUsize::new(0),
    }
}; _];

/// The pools whose memory is not a device's own, and whether there ever was one.
static ELSEWHERE: Lock<FxHashMap<PoolId, Kind>> = Lock::new(FxHashMap::with_hasher(FxBuildHasher));
static IS_ANY_ELSEWHERE: AtomicBool = AtomicBool::new(false);

/// A device's handle is its ordinal.
pub(super) fn of(device: c_int) -> Option<&'static DevicePools> {
    DEVICES.get(usize::try_from(device).ok()?)
}

/// Without hooks the pool's marks are the measurement, and nothing tells whether it exists.
fn is_blind() -> bool {
    !(dlsym::is_installed() && options().hooks_are_on())
}

impl DevicePools {
    pub fn may_ask_for_default(&self) -> bool {
        self.has_default.load(SeqCst) || is_blind()
    }

    pub fn may_ask_for_current(&self) -> bool {
        self.may_ask_for_default() || self.chosen.load(SeqCst) != 0
    }

    pub fn note_default_used(&self) {
        self.has_default.store(true, SeqCst);
    }

    pub fn note_current_used(&self) {
        if self.chosen.load(SeqCst) == 0 {
            self.note_default_used();
        }
    }

    pub fn choose(&self, pool: PoolId) {
        self.chosen.store(pool, SeqCst);
    }
}

pub(super) fn note_elsewhere(pool: PoolId, kind: Kind) {
    ELSEWHERE.lock().insert(pool, kind);
    IS_ANY_ELSEWHERE.store(true, SeqCst);
}

/// The kind of a block from this pool, or else from its device's current one.
#[inline]
pub(super) fn kind_of(pool: Option<PoolId>) -> Kind {
    let named = pool.filter(|_| IS_ANY_ELSEWHERE.load(SeqCst));
    let elsewhere = named.and_then(|pool| ELSEWHERE.lock().get(&pool).copied());
    elsewhere.unwrap_or(Kind::Pooled(pool))
}

pub(super) fn destroyed(pool: PoolId) {
    ELSEWHERE.lock().remove(&pool);
    for device in &DEVICES {
        let _ = device.chosen.compare_exchange(pool, 0, SeqCst, SeqCst);
    }
}

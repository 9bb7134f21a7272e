//! The limits that a program has given to spaces.

use gpumemprof_cpu::Lock;

use crate::Space;

static GIVEN: Lock<Vec<(Space, u64)>> = Lock::new(Vec::new());

/// Call it untracked.
pub(crate) fn set(space: Space, bytes: u64) {
    let mut given = GIVEN.lock();
    given.retain(|(other, _)| *other != space);
    given.push((space, bytes));
}

pub(super) fn get(name: &str) -> Option<u64> {
    GIVEN
        .lock()
        .iter()
        .find_map(|(space, bytes)| space.is_named(name).then_some(*bytes))
}

pub(crate) fn freeze() -> impl Sized {
    GIVEN.lock()
}

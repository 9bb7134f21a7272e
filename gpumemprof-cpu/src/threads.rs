//! The tallies of all threads.

use crate::{Flow, Lock, Tally};

/// Tallies are recycled and never freed, so a reference to one stays valid however its thread ends.
struct Tallies {
    leased: Vec<&'static Tally>,
    spare: Vec<&'static Tally>,
    ended: Flow,
}

static TALLIES: Lock<Tallies> = Lock::new(Tallies {
    leased: Vec::new(),
    spare: Vec::new(),
    ended: Flow {
        allocated: 0,
        freed: 0,
        allocations: 0,
        peak: 0,
    },
});

pub(crate) fn lease() -> &'static Tally {
    let mut tallies = TALLIES.lock();
    let tally = tallies
        .spare
        .pop()
        .unwrap_or_else(|| Box::leak(Box::new(Tally::new())));
    tallies.leased.push(tally);
    tally
}

pub(crate) fn retire(tally: &'static Tally) {
    let mut tallies = TALLIES.lock();
    if let Some(at) = tallies
        .leased
        .iter()
        .rposition(|other| std::ptr::eq(*other, tally))
    {
        tallies.leased.swap_remove(at);
    }
    tallies.ended.extend(&tally.totals());
    tally.clear();
    tallies.spare.push(tally);
}

/// What all threads, ended ones too, have done to the heap. The peak is not kept, and reads 0.
pub fn totals() -> Flow {
    let tallies = TALLIES.lock();
    let mut sum = tallies.ended;
    for tally in &tallies.leased {
        sum.extend(&tally.totals());
    }
    Flow { peak: 0, ..sum }
}

/// Keeps threads from starting or ending until the result is dropped, as around `fork`.
pub fn freeze() -> impl Sized {
    TALLIES.lock()
}

//! stats_alloc, whose figures are the whole process's.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use work::cases::Figures;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

struct Stats;

impl work::Contestant for Stats {
    fn scope(_name: &'static str, body: &mut dyn FnMut()) -> Figures {
        let region = Region::new(ALLOCATOR);
        body();
        let change = region.change();
        Figures {
            net: Some(change.bytes_allocated as i64 - change.bytes_deallocated as i64),
            allocated: Some(change.bytes_allocated as i64),
            ..Figures::default()
        }
    }
}

fn main() {
    work::run::<Stats>();
}

//! The metrics' names and meanings.

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
}

macro_rules! metrics {
    ($($constant:ident $name:literal $help:literal)*) => {$(
        pub const $constant: &Metric = &Metric { name: concat!("gpumemprof_", $name), help: $help };
    )*};
}

metrics! {
    LIVE "live_bytes" "The space's level."
    PEAK "peak_bytes" "The space's highest level since the last reset."
    RESERVED "reserved_bytes" "What the space's allocator has reserved, used or not."
    CAPACITY "capacity_bytes" "The most that the space can hold."
    FAILURES "failed_allocations_total" "Requests that failed for want of memory."
    PRECISION "precision" "1 for the weakest way in which the space's figures were measured."
    OMITTED "omitted_scopes" "Scopes beyond the cap, which share the label (other)."
    CALLS "scope_calls_total" "Finished calls."
    OPEN_CALLS "scope_open_calls" "Calls that are open."
    SCOPE_PEAK "scope_peak_bytes" "The most that one call held above its entry level, since the last reset."
    RISE "scope_process_rise_bytes" "The most that the process rose during one call, since the last reset."
    NET "scope_net_bytes" "Allocated minus freed since the last reset, children included."
    ALLOCATED "scope_allocated_bytes_total" "Allocated by finished calls, children included."
    ALLOCATIONS "scope_allocations_total" "Blocks allocated by finished calls, children included."
    HELD "scope_held_bytes" "Live blocks that the scope allocated itself; on the heap, those of 4 KiB or more."
}

//! Prints `CALLS OWN_BYTES RSS_BYTES` after 10 million calls and after 100 million.

use std::hint::black_box;

use gpumemprof::{Space, profile_context};

/// Ten calls, one of them with a name that never comes again.
fn request(id: u64) {
    profile_context!("request_{id}", {
        for _ in 0..9 {
            profile_context!("step", { drop(black_box(Box::new(id))) });
        }
        // Large enough for the ledger.
        black_box(Vec::<u8>::with_capacity(16 << 10));
    });
}

#[gpumemprof::main]
fn main() {
    for ids in [0..1_000_000, 1_000_000..10_000_000] {
        ids.for_each(request);
        // The first summary adds to RSS after reading it, which would pass for growth.
        drop(gpumemprof::get_summary());
        let summary = gpumemprof::get_summary();
        let calls: u64 = summary.scopes().iter().map(|scope| scope.calls).sum();
        let own = summary.profiler_bytes().unwrap();
        let rss = summary.space(Space::RSS).unwrap().live_bytes.unwrap();
        println!("{calls} {own} {rss}");
    }
}

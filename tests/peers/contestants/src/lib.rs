//! gpumemprof as a contestant, for the programs that install it in their different ways.

use std::hint::black_box;
use std::sync::LazyLock;

use gpumemprof::prelude::*;
use gpumemprof::{Profiler, Space, profile_context, profile_function};
use work::cases::{Figures, hold, interleave};
use work::{Contestant, Work};

/// gpumemprof.
pub struct Ours;

impl Contestant for Ours {
    const WORK: &[Work<'static>] = &[
        ("scope", &fixed),
        ("scope-pool", &beside_a_pool),
        ("named", &Self::batches),
        ("named-few", &layers),
        ("poll", &|repeats| work::poll(repeats, pending())),
        ("stopped-own", &stopped_own),
        ("stopped-global", &stopped_global),
    ];
    const PER_THREAD: bool = true;

    fn scope(name: &'static str, body: &mut dyn FnMut()) -> Figures {
        profile_context!(name, { body() });
        Figures::default()
    }

    fn afterwards() -> Vec<(String, Figures)> {
        let summary = gpumemprof::get_summary();
        let rss = summary.peak_bytes(Space::RSS).map(u64::cast_signed);
        let rows = summary.scopes().iter().map(|scope| {
            let heap = scope.memory(Space::HEAP);
            let figures = Figures {
                peak: heap.map(|heap| heap.peak_bytes.cast_signed()),
                net: heap.map(|heap| heap.net_bytes),
                allocated: heap.and_then(|heap| heap.allocated_bytes.map(u64::cast_signed)),
                malloc: scope.memory(Space::NATIVE).map(|native| native.net_bytes),
                rss,
                calls: Some(scope.calls.cast_signed()),
            };
            (scope.name().to_owned(), figures)
        });
        rows.collect()
    }

    fn tasks() {
        interleave(hold(8).in_scope("small"), hold(64).in_scope("large"));
    }

    fn batches(count: u32) {
        for i in 0..count {
            profile_context!("batch_{i}", {});
        }
    }
}

fn fixed(repeats: u32) {
    for _ in 0..repeats {
        profile_context!("scope", {});
    }
}

/// With one more exact space, as a GPU is.
fn beside_a_pool(repeats: u32) {
    Space::custom("pool").record_alloc(1, 1);
    fixed(repeats);
}

/// Too few to be folded into one row.
fn layers(repeats: u32) {
    for i in (0..repeats).map(|i| i % 12) {
        profile_context!("layer_{i}", {});
    }
}

#[profile_function]
async fn pending() {
    std::future::pending().await
}

fn stopped_own(repeats: u32) {
    static STOPPED: LazyLock<Profiler> =
        LazyLock::new(|| Profiler::builder().enabled(false).build());
    let stopped = &*STOPPED;
    for _ in 0..repeats {
        profile_context!(black_box(stopped), "scope", {});
    }
}

fn stopped_global(repeats: u32) {
    gpumemprof::global().stop();
    fixed(repeats);
    gpumemprof::global().start();
}

//! Failed allocations that the program survives.

use gpumemprof::{Space, profile_context};
use gpumemprof_tests::{MB, block, isolated};

#[test]
fn the_first_and_the_latest_failure_keep_their_scopes_tags_and_holders() {
    isolated(|| {
        let _weights = profile_context!("load", { block(100 * MB) });
        let mut kept = Vec::with_capacity(400);
        for i in 0..400 {
            let _batch = gpumemprof::profile_context(format!("batch_{i}")).tag("size", i);
            kept.push(block(MB));
            if [10, 20, 399].contains(&i) {
                profile_context!("attention", dtype = "f32", {
                    assert!(
                        std::hint::black_box(&mut Vec::<u8>::new())
                            .try_reserve((1 << 50) + i)
                            .is_err()
                    )
                });
            }
        }
        drop(kept);
        let summary = gpumemprof::get_summary();
        assert_eq!(
            summary.space(Space::HEAP).unwrap().failed_allocations,
            Some(3)
        );
        let described = summary.failures().iter().map(|failure| {
            let scopes: Vec<_> = failure
                .open_scopes
                .iter()
                .map(ToString::to_string)
                .collect();
            let holders = failure.holders.iter().take(2).map(|holder| {
                format!(
                    "{} {}",
                    holder.path.as_ref().unwrap().join("/"),
                    holder.bytes / MB
                )
            });
            format!(
                "{}: {}; {}",
                failure.requested_bytes - (1 << 50),
                scopes.join(" > "),
                holders.collect::<Vec<_>>().join(", ")
            )
        });
        assert_eq!(
            described.collect::<Vec<_>>(),
            [
                "10: batch_10, size = 10 > attention, dtype = f32; load 100, batch_# 11",
                "399: batch_399, size = 399 > attention, dtype = f32; batch_# 400, load 100"
            ]
        );
        assert!(
            summary
                .to_string()
                .split("\n\n")
                .nth(1)
                .unwrap()
                .starts_with("! out of memory (the first)"),
            "{summary}"
        );
        assert_eq!(gpumemprof::Profiler::new().get_summary().failures(), []);
        gpumemprof::global().reset();
        assert_eq!(gpumemprof::get_summary().failures(), []);
    });
}

#[test]
fn a_failure_on_an_attached_thread_has_the_tags_of_its_parents() {
    isolated(|| {
        let _request = gpumemprof::profile_context("request").tag("rows", 9000);
        let _batch = gpumemprof::profile_context("batch").tag("longest", 128);
        let work = gpumemprof::current().wrap(|| {
            profile_context!("encode", layer = 3, {
                std::hint::black_box(&mut Vec::<u8>::new()).try_reserve(1 << 50)
            })
        });
        assert!(std::thread::spawn(work).join().unwrap().is_err());
        let summary = gpumemprof::get_summary();
        let scopes = summary.failures()[0].open_scopes.iter();
        assert_eq!(
            scopes.map(ToString::to_string).collect::<Vec<_>>(),
            [
                "request, rows = 9000",
                "batch, longest = 128",
                "encode, layer = 3"
            ]
        );
    });
}

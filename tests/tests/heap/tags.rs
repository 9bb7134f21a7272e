//! Tags, and fitting peaks against them.

use std::pin::pin;

use gpumemprof::{Fit, Profiler, Space, Summary, TagValue, profile_context, profile_function};
use gpumemprof_tests::{KB, MB, block, isolated, poll_once, yield_once};

use crate::{assert_near, heap, profile};

fn worst(summary: &Summary, path: &[&str]) -> String {
    summary
        .scope(path)
        .unwrap()
        .worst_call(Space::HEAP)
        .map_or_else(String::new, ToString::to_string)
}

#[test]
fn the_worst_call_keeps_its_tags_in_every_form() {
    struct Model(usize);
    impl Model {
        #[profile_function(tags(width = self.0, batch = input.capacity()))]
        fn forward(self, input: Vec<u8>) -> Vec<u8> {
            block((self.0 * input.capacity()) as u64)
        }
    }
    #[profile_function(tags(user = name))]
    async fn serve(name: &str, bytes: u64) {
        yield_once().await;
        gpumemprof::tag("late", true);
        drop(block(bytes));
    }
    let summary = profile(|profiler| {
        let _test = profiler.profile_context("test");
        for n in [2, 9, 4] {
            profile_context!("block_{n}", n = n, dtype = "f16", { drop(block(n * KB)) });
            Model(3).forward(block(n));
            let mut request = pin!(serve(["ann", "bo"][n as usize % 2], n));
            while poll_once(request.as_mut()).is_pending() {}
        }
    });
    assert_eq!(
        worst(&summary, &["test", "block_#"]),
        "block_9, dtype = f16, n = 9"
    );
    assert_eq!(
        worst(&summary, &["test", "forward"]),
        "batch = 9, width = 3"
    );
    assert_eq!(
        worst(&summary, &["test", "serve"]),
        "late = true, user = bo"
    );
    assert_eq!(worst(&summary, &["test"]), "");
    assert_eq!(heap(&summary, &["test", "block_9"]).allocations, Some(1));
    let read_back = Summary::from_json(&summary.to_json()).unwrap();
    assert_eq!(
        read_back
            .scope(&["test", "forward"])
            .unwrap()
            .worst_call(Space::HEAP)
            .unwrap()
            .tags["batch"],
        TagValue::Number(9.0)
    );
}

#[test]
fn an_unrecorded_scopes_tags_go_nowhere() {
    #[profile_function(profiler = stopped, tags(n = 1))]
    fn ignored(stopped: &Profiler) {
        profile_context!(stopped, "also ignored", m = 2, {});
    }
    let summary = profile(|profiler| {
        profile_context!(profiler, "test", {
            ignored(&Profiler::builder().enabled(false).build())
        })
    });
    assert_eq!(worst(&summary, &["test"]), "");
}

fn fit(
    calls: impl IntoIterator<Item = (u64, u64)>,
    peak: impl Fn(u64, u64) -> u64,
) -> gpumemprof::Result<Fit> {
    let summary = profile(|profiler| {
        for (i, (batch, n)) in calls.into_iter().enumerate() {
            profile_context!(profiler, "call_{i}", batch = batch, n = n, {
                drop(block(peak(batch, n)))
            });
        }
    });
    Summary::from_json(&summary.to_json())
        .unwrap()
        .fit(&["call_#"], Space::HEAP)
}

#[test]
fn each_shape_is_recovered() {
    let lengths = || [16, 32, 64, 100, 128].map(|n| (4, n));
    assert_eq!(fit(lengths(), |_, _| MB).unwrap().to_string(), "1.00 MB");
    assert_eq!(
        fit(lengths(), |_, n| MB + 2 * KB * n).unwrap().to_string(),
        "2.00 KB × n + 1.00 MB"
    );
    assert_eq!(
        fit(lengths(), |_, n| 48 * n * n + 9 * KB * n + 50 * KB)
            .unwrap()
            .to_string(),
        "48 B × n² + 9.00 KB × n + 50.00 KB"
    );
    let grid = [1, 2, 8]
        .into_iter()
        .flat_map(|batch| lengths().map(|(_, n)| (batch, n)));
    let product = fit(grid, |batch, n| 64 * batch * n * n + 3 * KB * batch * n).unwrap();
    assert_eq!(
        product.to_string(),
        "64 B × batch × n² + 3.00 KB × batch × n"
    );
    assert_eq!(
        product.predict(&[("batch", 100.0), ("n", 1024.0)]),
        Some(6700 * MB)
    );
    assert_eq!(product.predict(&[("unknown", 1.0)]), None);
}

#[test]
fn noisy_and_numerous_calls_still_predict_four_times_as_far() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let calls: Vec<_> = (0..500)
            .map(|_| (random.u64(1..=16), random.u64(16..=512)))
            .collect();
        let truth = |batch, n| 48 * batch * n * n + 6 * KB * batch * n + 100 * KB;
        let noisy = fit(calls, |batch, n| {
            truth(batch, n) * (1000 + (batch * 7 + n * 13) % 10) / 1000
        })
        .unwrap();
        assert_near(
            noisy.predict(&[("batch", 16.0), ("n", 2048.0)]).unwrap(),
            truth(16, 2048),
            truth(16, 2048) / 20,
        );
    }
}

#[test]
fn data_that_allow_no_fit_say_why() {
    let reason = |calls: &[(u64, u64)], peak: fn(u64, u64) -> u64| {
        fit(calls.to_vec(), peak).unwrap_err().to_string()
    };
    assert!(reason(&[(1, 5), (1, 5)], |_, n| n).contains("never changed"));
    assert!(reason(&[(1, 5), (1, 9)], |_, n| n).contains("only two values"));
    assert!(
        reason(&[(1, 10), (2, 20), (3, 30), (4, 40)], |batch, n| batch * n)
            .contains("only changed together")
    );
    assert!(
        reason(
            &[(1, 2), (1, 8), (1, 14), (1, 18), (1, 22), (1, 24)],
            |_, n| 1 << n
        )
        .contains("within 5%")
    );
    assert!(
        reason(&[(1, 1), (1, 2), (1, 3), (1, 4), (1, 5)], |_, n| (1 + n
            % 2)
            * MB)
        .contains("within 5%")
    );
}

#[test]
fn the_largest_value_that_fits_allows_for_what_is_held_besides() {
    isolated(|| {
        Space::HEAP.with_capacity(500 * MB);
        let _weights = profile_context!("load", { block(99 * MB) });
        for n in [64, 128, 256, 512] {
            profile_context!("attention", seq_len = n, { drop(block(4 * n * n)) });
        }
        let summary = gpumemprof::get_summary();
        let fit = summary.fit(&["attention"], Space::HEAP).unwrap();
        // 401 MB are left, and 4 × 10,252² is the last below that.
        assert_near(fit.largest_within("seq_len", 500 * MB).unwrap(), 10_252, 1);
        assert_eq!(fit.largest_within("seq_len", 50 * MB), None);
        assert!(
            summary
                .to_string()
                .contains("500.00 MB fits seq_len up to about 10,25"),
            "{summary}"
        );
    });
}

#[test]
fn a_workspace_made_in_the_first_call_is_left_out_of_the_fit() {
    let fit = |heavy_call| {
        let summary = profile(|profiler| {
            for n in [100, 200, 300, 400, 500] {
                let _scope = profiler.profile_context("attention").tag("n", n);
                drop(block(4 * n * n + if n == heavy_call { 2 << 20 } else { 0 }));
            }
        });
        summary.fit(&["attention"], Space::HEAP)
    };
    assert_eq!(
        fit(100).unwrap().predict(&[("n", 2000.0)]),
        Some(16_000_000)
    );
    assert!(fit(300).is_err());
}

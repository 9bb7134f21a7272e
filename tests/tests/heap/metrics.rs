//! What reaches a recorder. `.ci/heavy readers` gives the real exporter's text to promtool.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpumemprof::{Metrics, Profiler, profile_context};
use gpumemprof_tests::{MB, block, isolated};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

/// Each series under its name, less the prefix, and its labels' values.
#[derive(Clone, Default)]
struct Kept(Arc<Mutex<BTreeMap<String, Arc<AtomicU64>>>>);

impl Kept {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let name = key.name().strip_prefix("gpumemprof_").unwrap().to_owned();
        let name = key
            .labels()
            .fold(name, |name, label| name + " " + label.value());
        self.0.lock().unwrap().entry(name).or_default().clone()
    }

    #[track_caller]
    fn counter(&self, series: &str) -> u64 {
        let found = self.0.lock().unwrap().get(series).cloned();
        found
            .unwrap_or_else(|| panic!("no {series} in {:?}", self.names("")))
            .load(Relaxed)
    }

    #[track_caller]
    fn gauge(&self, series: &str) -> f64 {
        f64::from_bits(self.counter(series))
    }

    fn names(&self, start: &str) -> Vec<String> {
        let all = self.0.lock().unwrap();
        all.keys()
            .filter_map(|name| Some(name.strip_prefix(start)?.to_owned()))
            .collect()
    }

    fn take_from(&self, metrics: &mut Metrics) {
        metrics::with_local_recorder(self, || metrics.publish());
    }
}

impl Recorder for Kept {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn a_family_has_one_label_at_any_size() {
    let (profiler, kept) = (Profiler::new(), Kept::default());
    let mut metrics = Metrics::new(&profiler);
    let _held = profile_context!(profiler, "batch_0", {
        profile_context!("step", { block(4 * MB) })
    });
    kept.take_from(&mut metrics);
    for i in 1..1000 {
        profile_context!(profiler, "batch_{i}", {
            profile_context!("step", { drop(block(MB)) })
        });
    }
    kept.take_from(&mut metrics);
    assert_eq!(
        kept.names("scope_calls_total "),
        ["batch_#", "batch_#/step"]
    );
    assert_eq!(kept.counter("scope_calls_total batch_#/step"), 1000);
    assert_eq!(
        kept.counter("scope_allocated_bytes_total batch_# heap"),
        1003 * MB
    );
    for gauge in ["peak", "net", "held"] {
        assert_eq!(
            kept.gauge(&format!("scope_{gauge}_bytes batch_#/step heap")),
            (4 * MB) as f64
        );
    }
    assert_eq!(kept.gauge("scope_held_bytes batch_# heap"), 0.0);
}

#[test]
fn counters_go_on_over_a_reset_and_gauges_forget() {
    let (profiler, kept) = (Profiler::new(), Kept::default());
    let mut metrics = Metrics::new(&profiler);
    // More calls after a reset than before it, fewer, and none.
    for (calls, total) in [(2, 2), (5, 7), (1, 8), (0, 8)] {
        profiler.reset();
        (0..calls).for_each(|_| profile_context!(profiler, "step", { drop(block(MB)) }));
        kept.take_from(&mut metrics);
        kept.take_from(&mut metrics);
        assert_eq!(kept.counter("scope_calls_total step"), total);
        assert_eq!(
            kept.counter("scope_allocated_bytes_total step heap"),
            total * MB
        );
        assert_eq!(
            kept.gauge("scope_peak_bytes step heap").is_nan(),
            calls == 0
        );
    }
}

#[test]
fn scopes_beyond_the_cap_share_a_label_even_after_a_reset() {
    let (profiler, kept) = (Profiler::new(), Kept::default());
    let mut metrics = Metrics::new(&profiler).max_scopes(2);
    for names in [["a", "b", "c"], ["d", "e", "f"]] {
        profiler.reset();
        for name in names {
            let _outer = profiler.profile_context(name);
            profile_context!("inner", { drop(block(MB)) });
        }
        kept.take_from(&mut metrics);
    }
    assert_eq!(kept.names("scope_calls_total "), ["(other)", "a", "b"]);
    // a/inner, b/inner, c, d, e and f, without the children of the last four again.
    assert_eq!(
        kept.counter("scope_allocated_bytes_total (other) heap"),
        6 * MB
    );
    assert_eq!(kept.gauge("omitted_scopes"), 6.0);
}

#[test]
fn different_paths_have_different_labels() {
    let (profiler, kept) = (Profiler::new(), Kept::default());
    profile_context!(profiler, "a", { profile_context!("b", {}) });
    for name in ["a/b", "a\\", "a\n"] {
        drop(profiler.profile_context(name));
    }
    kept.take_from(&mut Metrics::new(&profiler));
    assert_eq!(
        kept.names("scope_calls_total "),
        ["a", "a%0A", "a%2Fb", "a%5C", "a/b"]
    );
}

#[test]
fn what_is_unmeasured_has_no_series() {
    let (profiler, kept) = (Profiler::new(), Kept::default());
    profile_context!(profiler, "step", { drop(block(MB)) });
    kept.take_from(&mut Metrics::new(&profiler));
    assert!(kept.names("").iter().all(|name| !name.contains("cuda")));
    assert_eq!(kept.names("scope_allocations_total step "), ["heap"]);
    assert_eq!(kept.names("precision heap "), ["exact"]);
}

#[test]
fn the_thread_publishes_once_more_when_it_is_stopped() {
    isolated(|| {
        let (profiler, kept) = (Profiler::new(), Kept::default());
        assert!(metrics::set_global_recorder(kept.clone()).is_ok());
        let publishing = Metrics::new(&profiler)
            .publish_every(Duration::MAX)
            .unwrap();
        while kept.names("omitted_scopes").is_empty() {
            std::thread::yield_now();
        }
        profile_context!(profiler, "step", {});
        drop(publishing);
        assert_eq!(kept.counter("scope_calls_total step"), 1);
    });
}

#[test]
fn a_span_is_one_series_whatever_its_positions() {
    use tracing_subscriber::prelude::*;
    isolated(|| {
        tracing_subscriber::registry()
            .with(gpumemprof::TracingLayer::new())
            .init();
        for _ in 0..5 {
            let _pass = tracing::info_span!("forward").entered();
            (0..3).for_each(|_| tracing::info_span!("layer").in_scope(|| drop(block(MB))));
        }
        assert!(
            gpumemprof::get_summary()
                .scope(&["forward", "layer[2]"])
                .is_some()
        );
        let kept = Kept::default();
        kept.take_from(&mut Metrics::new(gpumemprof::global()));
        assert_eq!(
            kept.names("scope_calls_total "),
            ["forward", "forward/layer"]
        );
        assert_eq!(kept.counter("scope_calls_total forward/layer"), 15);
    });
}

//! Spans as scopes.

use std::pin::pin;
use std::thread;

use gpumemprof::{Profiler, Space, Summary, TracingLayer};
use gpumemprof_tests::{MB, block, isolated, poll_once, yield_once};
use tracing::{Dispatch, Instrument, Span, dispatcher, field, info_span, trace_span};
use tracing_subscriber::prelude::*;

use crate::{assert_near, heap, paths};

fn traced_by(layer: TracingLayer, work: impl FnOnce(&Profiler)) -> Summary {
    let profiler = Profiler::new();
    let dispatch = Dispatch::new(tracing_subscriber::registry().with(layer.profiler(&profiler)));
    dispatcher::with_default(&dispatch, || work(&profiler));
    profiler.get_summary()
}

fn traced(work: impl FnOnce(&Profiler)) -> Summary {
    traced_by(TracingLayer::new(), work)
}

/// Finished calls, open calls and the heap's peak in MB. The registry allocates a little itself.
#[track_caller]
fn row(summary: &Summary, path: &[&str]) -> (u64, u64, u64) {
    let peak = heap(summary, path).peak_bytes;
    let scope = summary.scope(path).unwrap();
    (scope.calls, scope.open_calls, (peak + MB / 2) / MB)
}

/// With the same subscriber, as a global one would be.
fn on_another_thread(work: impl FnOnce() + Send) {
    let dispatch = dispatcher::get_default(Dispatch::clone);
    thread::scope(|threads| {
        threads
            .spawn(|| dispatcher::with_default(&dispatch, work))
            .join()
            .unwrap()
    });
}

async fn holds_three_blocks() {
    let mut held = Vec::new();
    for _ in 0..3 {
        held.push(block(MB));
        yield_once().await;
    }
}

#[test]
fn each_entry_of_a_layers_span_is_a_call() {
    traced(|profiler| {
        let (model, linear) = (trace_span!("model"), trace_span!("linear"));
        let _outputs =
            [1, 4, 2].map(|size| model.in_scope(|| linear.in_scope(|| block(size * MB))));
        let summary = profiler.get_summary();
        assert_eq!(paths(&summary), ["model", "model/linear"]);
        assert_eq!(row(&summary, &["model", "linear"]), (3, 0, 4));
    });
}

#[test]
fn an_instrumented_future_is_one_call_across_polls_and_threads() {
    let summary = traced(|profiler| {
        let mut future = pin!(holds_three_blocks().instrument(info_span!("request")));
        assert!(poll_once(future.as_mut()).is_pending());
        let _between_polls = block(64 * MB);
        assert_eq!(
            profiler
                .get_summary()
                .scope(&["request"])
                .unwrap()
                .open_calls,
            1
        );
        on_another_thread(|| assert!(poll_once(future.as_mut()).is_pending()));
        while poll_once(future.as_mut()).is_pending() {}
    });
    assert_eq!(row(&summary, &["request"]), (1, 0, 3));
    assert_eq!(heap(&summary, &["request"]).net_bytes, 0);
}

#[test]
fn the_rule_can_be_replaced() {
    let layer = TracingLayer::new().each_entry_is_a_call(|span| span.name() == "kept");
    let summary = traced_by(layer, |_| {
        let kept = info_span!("kept");
        let _outputs = [(); 2].map(|()| kept.in_scope(|| block(MB)));
        let mut future = pin!(holds_three_blocks().instrument(trace_span!("quiet")));
        while poll_once(future.as_mut()).is_pending() {}
    });
    assert_eq!(row(&summary, &["kept"]), (2, 0, 1));
    assert_eq!(row(&summary, &["quiet"]), (1, 0, 3));
}

#[test]
fn a_models_spans_do_not_keep_the_call_that_loaded_it_open() {
    traced(|profiler| {
        let _model = info_span!("start").in_scope(|| {
            info_span!("load").in_scope(|| {
                let warmed_up = trace_span!(target: "candle_transformers::models", "linear");
                warmed_up.in_scope(|| ());
                (warmed_up, block(8 * MB))
            })
        });
        let _own_model = info_span!("own").in_scope(|| (trace_span!("linear"), block(MB)));
        let summary = profiler.get_summary();
        assert_eq!(row(&summary, &["start"]), (1, 0, 8));
        assert_eq!(row(&summary, &["start", "load"]), (1, 0, 8));
        assert_eq!(row(&summary, &["own"]), (1, 0, 1));
    });
}

#[test]
fn a_future_that_is_taken_for_a_layer_leaves_its_parent_one_call() {
    let summary = traced(|_| {
        let inner = async { holds_three_blocks().instrument(trace_span!("inner")).await };
        let mut future = pin!(inner.instrument(info_span!("outer")));
        while poll_once(future.as_mut()).is_pending() {}
    });
    assert_eq!(row(&summary, &["outer"]), (1, 0, 3));
}

#[test]
fn numeric_fields_are_tags_and_text_is_not() {
    let summary = traced(|_| {
        for (batch, size) in [(2, 1), (32, 8), (4, 2)] {
            let span = info_span!(
                "step",
                batch,
                rate = 0.5,
                prompt = "secret",
                tokens = field::Empty
            );
            span.in_scope(|| drop(block(size * MB)));
            span.record("tokens", batch * 10);
        }
    });
    let step = summary.scope(&["step"]).unwrap();
    assert_eq!(
        step.worst_call(Space::HEAP).unwrap().to_string(),
        "batch = 32, rate = 0.5, tokens = 320"
    );
}

#[test]
fn spans_may_exit_out_of_order() {
    let summary = traced(|_| {
        let first = info_span!("first").entered();
        let second = info_span!("second").entered();
        drop(block(MB));
        drop(first);
        drop(block(4 * MB));
        drop(second);
        info_span!("later").in_scope(|| drop(block(16 * MB)));
    });
    assert_eq!(row(&summary, &["first"]), (1, 0, 1));
    assert_eq!(row(&summary, &["first", "second"]), (1, 0, 4));
    assert_eq!(row(&summary, &["later"]), (1, 0, 16));
}

#[test]
fn an_exit_on_another_thread_ends_the_right_call() {
    let summary = traced(|_| {
        let span = info_span!("moved");
        let guard = span.enter();
        drop(block(MB));
        on_another_thread(|| {
            // The first frame of each thread has the same id.
            let _bystander = info_span!("bystander").entered();
            drop(guard);
            drop(block(4 * MB));
        });
        info_span!("later").in_scope(|| drop(block(16 * MB)));
    });
    assert_eq!(row(&summary, &["moved"]), (1, 0, 1));
    assert_eq!(row(&summary, &["bystander"]), (1, 0, 4));
    assert_eq!(row(&summary, &["later"]), (1, 0, 16));
}

#[test]
fn a_span_that_is_entered_twice_at_once_counts_each_byte_once() {
    let summary = traced(|_| {
        let span = info_span!("shared");
        let _entered = span.enter();
        info_span!("inner").in_scope(|| span.in_scope(|| drop(block(2 * MB))));
        on_another_thread(|| span.in_scope(|| drop(block(4 * MB))));
    });
    assert_eq!(paths(&summary), ["shared", "shared/inner"]);
    assert_eq!(row(&summary, &["shared"]), (2, 0, 4));
    assert_near(
        heap(&summary, &["shared"]).allocated_bytes.unwrap(),
        6 * MB,
        MB / 4,
    );
}

#[test]
fn a_future_may_outlive_a_reset_and_a_stop() {
    let summary = traced(|profiler| {
        let mut future = pin!(holds_three_blocks().instrument(info_span!("request")));
        assert!(poll_once(future.as_mut()).is_pending());
        profiler.reset();
        profiler.stop();
        info_span!("unrecorded").in_scope(|| ());
        while poll_once(future.as_mut()).is_pending() {}
    });
    assert_eq!(paths(&summary), ["request"]);
    assert_eq!(row(&summary, &["request"]), (1, 0, 3));
}

#[test]
fn the_layers_own_memory_is_in_no_scope_and_does_not_grow() {
    fn many_spans() {
        let spans: [Span; 200] = std::array::from_fn(|id| info_span!("span", id));
        for span in &spans {
            span.in_scope(|| trace_span!("layer").in_scope(|| ()));
        }
    }
    let measure = |dispatch: &Dispatch| {
        dispatcher::with_default(dispatch, || {
            gpumemprof::measure(many_spans)
                .1
                .memory(Space::HEAP)
                .unwrap()
        })
    };
    // Alone, since other tests' subscribers and scopes allocate too.
    isolated(|| {
        let bare = Dispatch::new(tracing_subscriber::registry());
        (0..3).for_each(|_| _ = measure(&bare));
        assert_eq!(measure(&bare).allocations, Some(0));

        // Turned away while the registry fills its pool, so that the layer starts cold.
        static IS_ON: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        let switch = tracing_subscriber::filter::dynamic_filter_fn(|_, _| {
            IS_ON.load(std::sync::atomic::Ordering::Relaxed)
        });
        let layers = tracing_subscriber::layer::Identity::new()
            .and_then(TracingLayer::new().with_filter(switch));
        let layered = Dispatch::new(tracing_subscriber::registry().with(layers));
        (0..3).for_each(|_| _ = measure(&layered));
        IS_ON.store(true, std::sync::atomic::Ordering::Relaxed);
        let cold = measure(&layered);
        assert_eq!((cold.allocated_bytes, cold.freed_bytes), (Some(0), Some(0)));

        let own_after = |rounds| {
            dispatcher::with_default(&layered, || (0..rounds).for_each(|_| many_spans()));
            let summary = gpumemprof::get_summary();
            assert!(summary.scope(&["span", "layer"]).unwrap().calls >= 200 * rounds);
            summary.profiler_bytes().unwrap()
        };
        assert_near(own_after(20), own_after(200), MB / 4);
    });
}

/// As candle-transformers' llama has them: no span around the blocks, and one name for many parts.
struct Llama {
    blocks: Vec<[Span; 4]>,
    head: Span,
}

impl Llama {
    fn load(layers: usize) -> Self {
        let linear = || trace_span!("linear");
        let head = linear();
        let block = |_| {
            [
                trace_span!("attn"),
                linear(),
                linear(),
                trace_span!("block"),
            ]
        };
        Self {
            head,
            blocks: (0..layers).map(block).collect(),
        }
    }

    /// Block `i` needs `i + 1` MB.
    fn forward(&self) {
        for (i, [attn, query, key, whole]) in (1..).zip(&self.blocks) {
            let _whole = whole.enter();
            let _attn = attn.enter();
            query.in_scope(|| drop(block(i * MB)));
            key.in_scope(|| ());
        }
        self.head.in_scope(|| ());
    }
}

#[test]
fn layers_that_keep_their_spans_have_positions_and_their_old_paths() {
    let summary = traced(|_| {
        // The second model takes the positions that the first has left.
        for _ in 0..2 {
            let model = Llama::load(30);
            (0..5).for_each(|_| model.forward());
        }
    });
    for i in 0..30 {
        assert_eq!(
            row(&summary, &[&format!("block[{i}]"), "attn"]),
            (10, 0, i + 1)
        );
    }
    assert_eq!(row(&summary, &["block[#]"]), (300, 0, 30));
    assert_eq!(row(&summary, &["block", "attn", "linear"]), (600, 0, 30));
    assert_eq!(paths(&summary).len(), 30 * 3 + 1);
    assert_eq!(paths(&summary).last().unwrap(), "linear");

    let plain = traced_by(TracingLayer::new().without_positions(), |_| {
        Llama::load(30).forward()
    });
    assert_eq!(
        paths(&plain),
        ["block", "block/attn", "block/attn/linear", "linear"]
    );
}

#[test]
fn a_model_may_be_loaded_on_one_thread_and_run_on_another() {
    let summary = traced(|_| {
        let model = Llama::load(2);
        on_another_thread(|| model.forward());
    });
    assert_eq!(row(&summary, &["block[0]"]), (1, 0, 1));
    assert_eq!(row(&summary, &["block[1]"]), (1, 0, 2));
}

fn forward_with_fresh_spans() {
    let _forward = info_span!("forward").entered();
    (1..=30).for_each(|i| trace_span!("layer").in_scope(|| drop(block(i * MB))));
}

#[test]
fn layers_that_make_a_span_at_each_call_have_positions_from_the_third_pass() {
    let summary = traced(|_| (0..5).for_each(|_| forward_with_fresh_spans()));
    for i in 0..30 {
        assert_eq!(
            row(&summary, &["forward", &format!("layer[{i}]")]),
            (3, 0, i + 1)
        );
    }
    assert_eq!(row(&summary, &["forward", "layer"]), (150, 0, 30));
}

#[test]
fn the_turns_of_a_loop_do_not_become_rows() {
    let rows = |lengths: &[usize], turn: fn()| {
        let serve = || {
            for &turns in lengths {
                let _request = info_span!("request").entered();
                (0..turns).for_each(|_| info_span!("turn").in_scope(turn));
            }
        };
        // A thread remembers what it has learnt of a name.
        let summary = traced(|_| on_another_thread(serve));
        let calls = summary.scope(&["request", "turn"]).unwrap().calls;
        assert_eq!(calls as usize, lengths.iter().sum::<usize>());
        summary
            .scopes()
            .iter()
            .filter(|row| row.path.len() == 2)
            .count()
    };
    assert_eq!(rows(&[100], || ()), 1);
    assert_eq!(rows(&[1000; 4], || ()), 1);
    assert_eq!(rows(&[20; 4], forward_with_fresh_spans), 1);
    assert_eq!(rows(&[40, 50, 50, 50, 90], || ()), 1);
    // Until a request has another number, three turns may be three layers.
    assert_eq!(rows(&[3, 3, 50, 50, 50], || ()), 4);
}

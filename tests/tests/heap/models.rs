//! Forward passes as scopes.

use std::panic::catch_unwind;

use gpumemprof::prelude::*;
use gpumemprof::{Profiled, ProfiledModule, Profiler};
use gpumemprof_tests::{KB, block};

use crate::{heap, paths, profile};

#[derive(Clone, Profiled)]
struct Layer {
    scratch: u64,
}

impl Forward<Vec<u8>> for Layer {
    type Output = Vec<u8>;

    fn forward(&self, input: Vec<u8>) -> Vec<u8> {
        drop(block(self.scratch));
        block(input.capacity() as u64)
    }
}

impl ForwardMut<(u64, u64)> for Layer {
    type Output = u64;

    fn forward_mut(&mut self, (a, b): (u64, u64)) -> u64 {
        self.scratch += a * b;
        self.scratch
    }
}

#[test]
fn a_pass_is_a_scope_that_consumes_its_input() {
    let summary = profile(|profiler| {
        let model: ProfiledModule<_> = Profiled::new(Layer { scratch: 8 * KB }, "my_model");
        let model = model.with_profiler(profiler);
        model.forward(model.forward(block(KB)));
    });
    let pass = heap(&summary, &["my_model_forward"]);
    assert_eq!((pass.peak_bytes, pass.net_bytes), (8 * KB, 0));
    assert_eq!(summary.scopes()[0].calls, 2);
}

#[test]
fn every_way_to_run_is_recorded_and_no_way_to_look() {
    let profiler = Profiler::new();
    let mut model = Profiled::new(Layer { scratch: 0 }, "net").with_profiler(&profiler);
    assert_eq!(model.forward_mut((2, 3)), 6);
    *model.call_mut(|layer| &mut layer.scratch) += 1;
    assert_eq!(model.call(|layer| &layer.scratch), &7);
    assert!(catch_unwind(std::panic::AssertUnwindSafe(|| model.call(|_| panic!()))).is_err());
    model.inner_mut().forward_mut((1, 1));
    model.inner().forward(Vec::new());
    assert_eq!(model.into_inner().scratch, 8);

    let summary = profiler.get_summary();
    assert_eq!(paths(&summary), ["net_forward"]);
    assert_eq!(summary.scopes()[0].calls, 4);
}

#[test]
fn the_wrapper_is_charged_to_no_scope() {
    let summary = profile(|profiler| {
        let _scope = profiler.profile_context("all");
        let named = Profiled::new(Layer { scratch: 0 }, "layer");
        let model = Profiled::<Profiled<Layer>>::from(named.clone());
        for _ in 0..100 {
            model.forward(Vec::new());
        }
    });
    let all = heap(&summary, &["all"]);
    assert_eq!((all.allocations, all.freed_bytes), (Some(0), Some(0)));
    assert_eq!(summary.scopes()[2].calls, 100);
}

#[test]
fn a_derived_model_gives_a_row_for_each_layer_on_any_thread() {
    #[derive(Clone, Profiled)]
    struct TinyNet {
        blocks: Vec<Profiled<Layer>>,
    }

    let summary = profile(|profiler| {
        let blocks = [KB, 2 * KB].map(|scratch| Layer { scratch }.into()).into();
        let net = TinyNet { blocks }.profiled().with_profiler(profiler);
        let pass = |net: &TinyNet| net.blocks.iter().fold(Vec::new(), |x, f| f.forward(x));
        let copy = net.clone();
        std::thread::scope(|threads| {
            threads.spawn(move || copy.call(pass));
            threads.spawn(|| net.call(pass));
        });
    });
    for (layer, bytes) in [("blocks.0", KB), ("blocks.1", 2 * KB)] {
        let row = heap(&summary, &["tiny_net_forward", layer]);
        assert_eq!((row.peak_bytes, row.allocations), (bytes, Some(2)));
    }
}

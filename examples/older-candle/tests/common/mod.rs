//! What the tests of both devices share.

use candle_core::Device;
use gpumemprof::{Space, get_summary};
use gpumemprof_older_candle::serve;
use gpumemprof_tests::MB;

/// Runs the loop, which must have a `growth` finding exactly if it keeps its outputs.
pub fn assert_only_a_leak_is_growth(device: &Device, space: Space, is_leaky: bool) {
    let mut kept = Vec::with_capacity(32);
    serve(device, |output| kept.extend(is_leaky.then_some(output))).unwrap();
    let summary = get_summary();
    let mut growth = summary.findings().iter().filter(|it| it.kind == "growth");
    if is_leaky {
        let leak = growth.find(|it| it.space == space.to_string()).unwrap();
        assert_eq!(leak.path.as_ref().unwrap(), &["step_#", "gate_forward"]);
        assert!(leak.bytes_per_call.unwrap().abs_diff(MB) < 1024, "{leak:?}");
    } else {
        assert_eq!(growth.next(), None);
    }
}

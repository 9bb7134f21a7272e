//! Stands in for the CUDA probe where it is not built.

use super::meters::Fresh;
use crate::record::SpaceSummary;

pub(super) fn look_for_driver() {}

pub(super) fn look_for_driver_at_edge() {}

pub(super) fn needs_edges() -> bool {
    false
}

pub(super) fn at_edge(_: &mut Fresh) {}

pub(super) fn in_background() {}

pub(super) fn read_now(_: &mut Fresh) {}

pub(crate) fn visible_devices() -> Result<Option<usize>, &'static str> {
    Err("GPUs are measured only on Linux, with feature `cuda`")
}

pub(crate) fn fills() -> impl Iterator<Item = (crate::Space, Result<super::Fill, &'static str>)> {
    std::iter::empty()
}

pub(crate) fn freeze() -> impl Sized {}

pub(crate) fn after_fork_in_child() {}

pub(crate) fn describe() -> Vec<super::Source> {
    let (reason, remedy) = if cfg!(target_os = "linux") {
        (
            "gpumemprof was built without its `cuda` feature",
            "turn the feature on",
        )
    } else {
        (
            "CUDA is measured on Linux only",
            "feed a `Space::custom` from your framework's counters",
        )
    };
    vec![super::Source::without_meter(SpaceSummary::unavailable(
        "cuda", reason, remedy,
    ))]
}

//! A pool of buffers, as a source.

use super::{Hook, Source};
use crate::base::{Once, internal};
use crate::meter::Spec;
use crate::record::{Class, Precision, Space};

/// Gives `report` the source, unless the call is the profiler's own.
fn with_source(report: impl FnOnce(Source, Hook<'_>)) -> Option<()> {
    static SOURCE: Once<Option<Source>> = Once::new();
    let own = internal();
    let hook = Hook::of(&own)?;
    let (space, method) = (Space::custom("npu:0"), "every buffer, by its pool");
    let spec = Spec::new(space, Class::Device, Precision::Exact, method);
    report((*SOURCE.get_or_init(|| Source::register(spec)))?, hook);
    Some(())
}

pub fn after_alloc(address: Option<u64>, bytes: u64) {
    with_source(|source, hook| match address {
        Some(address) => source.alloc(hook, address, bytes),
        None => source.failed(hook, bytes),
    });
}

pub fn before_free(address: u64) {
    with_source(|source, hook| source.free(hook, address));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg_attr(miri, ignore = "a summary reads the system's files")]
    fn one_file_makes_a_device_that_scopes_and_reports_know() {
        let profiler = crate::GpuMemoryProfiler::new();
        let scope = profiler.profile_context("load");
        after_alloc(Some(0x1000), 3000);
        after_alloc(Some(0x2000), 500);
        before_free(0x1000);
        after_alloc(None, 1 << 40);
        drop(scope);
        let summary = profiler.get_summary();
        let load = summary.scope(&["load"]).unwrap();
        let memory = load.memory(Space::custom("npu:0")).unwrap();
        assert_eq!((memory.peak_bytes, memory.net_bytes), (3500, 500));
        let json: serde_json::Value = serde_json::from_str(&summary.to_json()).unwrap();
        assert_eq!(json["peak_space"], "npu:0");
        assert_eq!(json["failures"][0]["requested_bytes"], 1u64 << 40);
        let held =
            serde_json::json!({"space": "npu:0", "path": ["load"], "bytes": 3500, "blocks": 2});
        assert_eq!(json["at_peak"][0], held);
    }
}

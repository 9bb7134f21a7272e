//! The devices as a summary shows them.

use super::device::Device;
use super::devices;
use super::driver::Driver;
use super::options::options;
use crate::probe::Source;
use crate::record::SpaceSummary;

pub(crate) fn describe() -> Vec<Source> {
    let mut sources: Vec<Source> = devices::known().map(source).collect();
    if sources.is_empty() {
        let (reason, remedy) = why_no_device();
        sources.push(Source::without_meter(SpaceSummary::unavailable(
            "cuda", &reason, remedy,
        )));
    }
    if let Some(complaint) = &options().complaint {
        let reason = &mut sources[0].summary.reason;
        *reason = Some(reason.take().map_or_else(
            || complaint.clone(),
            |reason| format!("{reason}; {complaint}"),
        ));
    }
    sources
}

fn why_no_device() -> (String, &'static str) {
    const USE_ONE: &str = "a GPU is measured once the program itself uses it";
    let Some(driver) = Driver::loaded() else {
        return if options().off {
            ("GPUMEMPROF_CUDA is off".into(), "unset it")
        } else {
            ("no NVIDIA driver is loaded".into(), USE_ONE)
        };
    };
    if devices::is_forked() {
        return (
            "this process was forked from one that had initialised CUDA".into(),
            "profile the parent",
        );
    }
    let asked = devices::driver().map(|_| {
        devices::handles(driver).and_then(|handles| {
            handles
                .iter()
                .try_for_each(|handle| handle.has_primary_context().map(drop))
        })
    });
    match asked {
        Some(Err(failure)) if failure.is_before_init() => {
            ("the program has not initialised CUDA".into(), USE_ONE)
        }
        Some(Err(failure)) => (
            failure.to_string(),
            "check that the NVIDIA driver works and is up to date",
        ),
        _ => ("the program has no CUDA context".into(), USE_ONE),
    }
}

fn source(device: &Device) -> Source {
    let meter = device.pool;
    if !meter.is_active() {
        let reason = device.watch.lock().failure.map_or_else(
            || "its memory pool was never used".into(),
            |failure| failure.to_string(),
        );
        return Source::without_meter(SpaceSummary::unavailable(
            &meter.space.to_string(),
            &reason,
            "allocate with cuMemAllocAsync",
        ));
    }
    let summary = SpaceSummary {
        method: Some("the high-water marks of the driver's memory pool".into()),
        live_bytes: Some(meter.level().unsigned_abs()),
        reserved_bytes: meter.reserved(),
        capacity_bytes: device.total_bytes,
        device_name: device.name.clone(),
        within: device.shares_host_memory.then(|| "host memory".into()),
        ..SpaceSummary::measured(meter.space, meter.precision)
    };
    Source::new(summary, meter)
}

//! The devices as a summary shows them.

use std::sync::atomic::Ordering::Relaxed;

use super::device::Device;
use super::devices;
use super::driver::Driver;
use super::options::options;
use super::reconcile::Sample;
use crate::base::units::format_bytes;
use crate::meter::probes::Description;
use crate::record::{Class, Precision, Reconciliation, SpaceSummary};
use crate::source::Source;

pub(super) fn devices() -> Vec<Description> {
    let mut sources: Vec<_> = devices::known().map(source).collect();
    if sources.is_empty() {
        let (reason, remedy) = why_no_device();
        sources.push(Description::unavailable(
            "cuda",
            Class::Device,
            &reason,
            remedy,
        ));
    }
    if let Some(complaint) = &options().complaint {
        add_reason(&mut sources[0].summary, complaint);
    }
    sources
}

fn why_no_device() -> (String, &'static str) {
    const USE_ONE: &str = "a GPU is measured once the program itself uses it";
    let Some(driver) = Driver::loaded().filter(|_| !options().off) else {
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

fn source(device: &Device) -> Description {
    let samples = device.samples.lock();
    let mut source = best_source(device, samples.latest.as_ref().or(samples.highest.as_ref()));
    let summary = &mut source.summary;
    summary.device_name.clone_from(&device.name);
    summary.capacity_bytes = device.total_bytes.filter(|_| !device.shares_host_memory);
    summary.within = device
        .shares_host_memory
        .then(|| SpaceSummary::HOST_MEMORY.into());
    if samples.latest.is_none() && summary.precision != Precision::Exact {
        (summary.live_bytes, summary.reserved_bytes) = (None, None);
    }
    let moments = [
        (&samples.latest, "now"),
        (
            &samples.highest,
            "at its highest sample (the context has since ended)",
        ),
    ];
    summary.reconciliation = moments.iter().find_map(|(sample, moment)| {
        Some(Reconciliation {
            moment: (*moment).into(),
            terms: sample.as_ref()?.terms(device.shares_host_memory),
        })
    });
    if summary.precision != Precision::Exact && device.watch.lock().has_left_own_pool {
        add_reason(
            summary,
            "the program switched away from a pool of its own, whose blocks are left out",
        );
    }
    if let captured @ 1.. = device.captured.load(Relaxed) {
        add_reason(
            summary,
            &format!(
                "{captured} allocations were captured into graphs, whose memory shows only under context and libraries"
            ),
        );
    }
    source
}

fn add_reason(summary: &mut SpaceSummary, more: &str) {
    summary.reason = Some(
        summary
            .reason
            .take()
            .map_or_else(|| more.into(), |reason| format!("{reason}; {more}")),
    );
}

fn best_source(device: &Device, sample: Option<&Sample>) -> Description {
    let needs_hooks = if options().no_hooks {
        "take no-hooks out of GPUMEMPROF_CUDA for exact figures"
    } else {
        "exact figures need gpumemprof::install!() and a framework that calls the driver from Rust or links it"
    };
    let watch = device.watch.lock();
    let explained = |source: Source, reason: String, remedy: &str| {
        let mut space = source.describe();
        (space.summary.reason, space.summary.remedy) = (Some(reason), Some(remedy.into()));
        space
    };
    match (device.hooked_meter(), watch.missed_bytes) {
        (Some(hooked), None) => match watch.failure.filter(|_| device.audits.lock().has_seen_any) {
            None => Description {
                meters: vec![hooked.meter(), device.pool.meter()],
                ..hooked.describe()
            },
            Some(failure) => {
                let reason = format!("they cannot be checked against the pool: {failure}");
                let mut space = explained(hooked, reason, "update the driver");
                (space.summary.precision, space.doubted_after) =
                    (Precision::Sampled, Some(watch.agreed_at));
                space
            }
        },
        (Some(hooked), Some(missed)) => {
            let reason = format!(
                "the pool held {} that the hooks did not see",
                format_bytes(missed)
            );
            let remedy =
                "look for a library that gets the driver's functions from cuGetProcAddress";
            Description {
                meters: vec![device.pool.meter(), hooked.meter()],
                doubted_after: Some(watch.agreed_at),
                ..explained(device.pool, reason, remedy)
            }
        }
        (None, Some(_)) => explained(device.pool, "no hook saw an allocation".into(), needs_hooks),
        (None, None) => {
            let pool = watch.failure.map_or_else(
                || "the driver's pool was never used".into(),
                |failure| format!("there is no pool to read ({failure})"),
            );
            if device.nvml.is_active() {
                return explained(device.nvml, pool, needs_hooks);
            }
            let nvml = sample
                .and_then(|sample| sample.nvml.process.clone().err())
                .unwrap_or_else(|| "the context ended before NVML was read".into());
            let name = device.pool.spec.space.to_string();
            Description::unavailable(
                &name,
                Class::Device,
                &format!("{pool}; {nvml}"),
                needs_hooks,
            )
        }
    }
}

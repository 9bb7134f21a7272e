//! The devices as a summary shows them, and how full each is for the watchdog.

use std::sync::atomic::Ordering::Relaxed;

use super::device::Device;
use super::driver::Driver;
use super::options::options;
use super::reconcile::Sample;
use super::{blocks, bypass, devices};
use crate::base::units::format_bytes;
use crate::meter::probes::Description;
use crate::record::{Class, Precision, Reconciliation, Space, SpaceSummary};
use crate::source::Source;
use crate::source::gpu::Fill;

pub(super) const IS_OFF: &str = "GPUMEMPROF_CUDA is off";
pub(super) const IS_FORKED: &str = "this process was forked from one that had initialised CUDA";
const BYPASS_REMEDY: &str = "use install!() in the executable and link it with -Wl,--export-dynamic-symbol=cu*, or use `gpumemprof run` on a build without gpumemprof; load no library with RTLD_DEEPBIND";

pub(super) fn devices() -> Vec<Description> {
    let mut sources: Vec<_> = devices::known().map(source).collect();
    if sources.is_empty() {
        let (reason, remedy) = why_no_device();
        let stand_in = Description::unavailable("cuda", Class::Device, &reason, remedy);
        sources.push(stand_in);
    }
    if let Some(complaint) = &options().complaint {
        add_reason(&mut sources[0].summary, complaint);
    }
    sources.extend(blocks::pinned().map(|pinned| unless_bypassed(pinned.describe())));
    sources
}

/// The hooks' figures are only lower bounds once there is a way past them.
fn unless_bypassed(mut space: Description) -> Description {
    if let Some((reason, since)) = bypass::found() {
        (space.summary.precision, space.doubted_after) = (Precision::Sampled, Some(since));
        space.summary.reason = Some(format!("only what the hooks saw is counted, and {reason}"));
        space.summary.remedy = Some(BYPASS_REMEDY.into());
    }
    space
}

fn why_no_device() -> (String, &'static str) {
    const USE_ONE: &str = "a GPU is measured once the program itself uses it";
    const CHECK_IT: &str = "check that the NVIDIA driver works and is up to date";
    if options().off {
        return (IS_OFF.into(), "unset it");
    }
    if Driver::loaded().is_none() {
        return ("no NVIDIA driver is loaded".into(), USE_ONE);
    }
    if devices::is_forked() {
        return (IS_FORKED.into(), "profile the parent");
    }
    let ask = |driver| {
        let mut handles = devices::handles(driver)?.iter();
        handles.try_for_each(|handle| handle.has_primary_context().map(drop))
    };
    match devices::driver().map(ask) {
        Some(Err(failure)) if failure.is_before_init() => {
            ("the program has not initialised CUDA".into(), USE_ONE)
        }
        Some(Err(failure)) => (failure.to_string(), CHECK_IT),
        _ => ("the program has no CUDA context".into(), USE_ONE),
    }
}

fn source(device: &Device) -> Description {
    let samples = device.samples.lock();
    let sample = samples.latest.as_ref().or(samples.highest.as_ref());
    let mut source = best_source(device, sample);
    let summary = &mut source.summary;
    summary.device_name.clone_from(&device.name);
    summary.capacity_bytes = device.total_bytes.filter(|_| !device.shares_host_memory);
    if device.shares_host_memory {
        summary.within = Some(SpaceSummary::HOST_MEMORY.into());
    }
    if samples.latest.is_none() && summary.precision != Precision::Exact {
        (summary.live_bytes, summary.reserved_bytes) = (None, None);
    }
    let ended = "at its highest sample (the context has since ended)";
    summary.reconciliation = sample.map(|sample| Reconciliation {
        moment: samples.latest.as_ref().map_or(ended, |_| "now").into(),
        terms: sample.terms(device.shares_host_memory),
    });
    if summary.precision != Precision::Exact && device.watch.lock().has_left_own_pool {
        let reason = "the program switched away from a pool of its own, whose blocks are left out";
        add_reason(summary, reason);
    }
    if let captured @ 1.. = device.captured.load(Relaxed) {
        let reason = format!(
            "{captured} allocations were captured into graphs, whose memory shows only under context and libraries"
        );
        add_reason(summary, &reason);
    }
    source
}

fn add_reason(summary: &mut SpaceSummary, more: &str) {
    match &mut summary.reason {
        Some(reason) => *reason += &format!("; {more}"),
        None => summary.reason = Some(more.into()),
    }
}

fn best_source(device: &Device, sample: Option<&Sample>) -> Description {
    let needs_hooks = if options().no_hooks {
        "take no-hooks out of GPUMEMPROF_CUDA for exact figures"
    } else {
        "exact figures need gpumemprof::install!() in the executable, or `gpumemprof run`"
    };
    let needs_hooks = bypass::found().map_or(needs_hooks, |_| BYPASS_REMEDY);
    let watch = device.watch.lock();
    let explained = |source: Source, reason: String, remedy: &str| {
        let mut space = source.describe();
        (space.summary.reason, space.summary.remedy) = (Some(reason), Some(remedy.into()));
        space
    };
    match (device.hooked_meter(), watch.missed_bytes) {
        (Some(hooked), None) => match watch.failure.filter(|_| device.audits.lock().has_seen_any) {
            None if bypass::found().is_some() => unless_bypassed(hooked.describe()),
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
            let missed = format_bytes(missed);
            let reason = format!("the pool held {missed} that the hooks did not see");
            Description {
                meters: vec![device.pool.meter(), hooked.meter()],
                doubted_after: Some(watch.agreed_at),
                ..explained(device.pool, reason, BYPASS_REMEDY)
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
            let reason = format!("{pool}; {nvml}");
            Description::unavailable(&name, Class::Device, &reason, needs_hooks)
        }
    }
}

/// How many GPUs there are once the program has initialised CUDA, or why none is ever measured.
pub(crate) fn visible_devices() -> Result<Option<usize>, &'static str> {
    if options().off {
        return Err(IS_OFF);
    }
    if devices::is_forked() {
        return Err(IS_FORKED);
    }
    let handles = devices::driver().and_then(|driver| devices::handles(driver).ok());
    Ok(handles.map(<[_]>::len))
}

/// The devices on which the program has a context.
pub(crate) fn fills() -> impl Iterator<Item = (Space, Result<Fill, &'static str>)> {
    devices::known().filter_map(|device| {
        let sample = device.samples.lock().latest.clone()?;
        Some((device.pool.spec.space, fill(device, &sample)))
    })
}

fn fill(device: &Device, sample: &Sample) -> Result<Fill, &'static str> {
    if device.shares_host_memory {
        return Err(
            "the GPU shares the host's memory and has no limit of its own; use `Watchdog::on_host`",
        );
    }
    let reserved = sample.pool.ok().map(|pool| pool.reserved.now);
    let exact = device.hooked_meter().filter(|_| device.is_exact());
    let (meter, held) = match (exact, sample.hooked) {
        (Some(meter), Some(hooked)) => {
            let held = reserved.unwrap_or(hooked.in_pool) + hooked.outside + hooked.managed;
            (meter, Some(held))
        }
        _ if device.nvml.is_active() => (device.nvml, sample.nvml.process.clone().ok()),
        _ => (device.pool, reserved),
    };
    let own = sample.nvml.process.clone().ok().or(held);
    let (used, total) = match (&sample.nvml.device, own.zip(device.total_bytes)) {
        (&Ok((total, free)), _) => (total.saturating_sub(free), total),
        (Err(_), own) => own.ok_or("neither NVML nor the driver tells the GPU's use and total")?,
    };
    let steadily_held = held.filter(|_| sample.is_steady);
    Ok(Fill {
        used,
        total,
        includes_others: sample.nvml.device.is_ok(),
        meter: held.map(|_| meter.meter()),
        beyond_meter: steadily_held.map(|held| used.cast_signed() - held.cast_signed()),
    })
}

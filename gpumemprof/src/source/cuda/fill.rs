//! How full each device is, by its latest sample.

use super::device::Device;
use super::devices;
use super::options::options;
use super::reconcile::Sample;
use crate::Space;
use crate::source::gpu::Fill;

/// How many GPUs there are once the program has initialised CUDA, or why none is ever measured.
pub(crate) fn visible_devices() -> Result<Option<usize>, &'static str> {
    if options().off {
        return Err("GPUMEMPROF_CUDA is off");
    }
    if devices::is_forked() {
        return Err("this process was forked from one that had initialised CUDA");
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
    let (meter, held) = match (
        device.hooked_meter().filter(|_| device.is_exact()),
        sample.hooked,
    ) {
        (Some(meter), Some(hooked)) => {
            let held = reserved.unwrap_or(hooked.in_pool) + hooked.outside + hooked.managed;
            (meter, Some(held))
        }
        _ if device.nvml.is_active() => (device.nvml, sample.nvml.process.clone().ok()),
        _ => (device.pool, reserved),
    };
    let (used, total) = match sample.nvml.device {
        Ok((total, free)) => (total.saturating_sub(free), total),
        Err(_) => {
            let own = sample.nvml.process.clone().ok().or(held);
            own.zip(device.total_bytes)
                .ok_or("neither NVML nor the driver tells the GPU's use and total")?
        }
    };
    Ok(Fill {
        used,
        total,
        includes_others: sample.nvml.device.is_ok(),
        meter: held.map(|_| meter.meter()),
        beyond_meter: held
            .filter(|_| sample.is_steady)
            .map(|held| used.cast_signed() - held.cast_signed()),
    })
}

//! Known patterns through each source.

use std::ops::RangeInclusive;
use std::ptr::null_mut;

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use cudarc::driver::sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT as RESERVED;

use super::Report;
use super::gpu::{Calls, Gpu, MB, Result, driver};
use crate::{Memory, Precision, Space, SpaceSummary, get_summary, profile_context};

/// The most that the profiler allows for the rounding of one block.
const ROUNDING: u64 = 2 * MB;
/// What the driver may add to a process for its own purposes between two readings of NVML.
const DRIVER_DRIFT: u64 = 16 * MB;

fn row(space: Space, path: &[&str]) -> Result<Memory> {
    let summary = get_summary();
    let memory = summary.scope(path).and_then(|scope| scope.memory(space));
    memory.ok_or_else(|| format!("{path:?} has no {space} figures in\n{summary}"))
}

fn device(gpu: &Gpu) -> Result<SpaceSummary> {
    let space = get_summary().space(gpu.space).cloned();
    space.ok_or_else(|| format!("the profiler did not find {}", gpu.space))
}

fn near(bytes: u64) -> RangeInclusive<u64> {
    bytes.saturating_sub(DRIVER_DRIFT)..=bytes + DRIVER_DRIFT
}

fn rounded(bytes: u64) -> RangeInclusive<u64> {
    bytes..=bytes + ROUNDING
}

/// Runs `work`, which allocates and frees one block and gives its size, in a scope.
fn one_block(
    report: &mut Report,
    space: Space,
    kind: &str,
    work: impl FnOnce() -> Result<u64>,
) -> Result {
    let bytes = profile_context!(kind, { work() })?;
    let memory = row(space, &[kind])?;
    let subject = format!("{kind} (precision, peak, net)");
    let found = (memory.precision, memory.peak_bytes, memory.net_bytes);
    report.equal(&subject, found, (Precision::Exact, bytes, 0));
    Ok(())
}

pub fn hooks(gpu: &Gpu, report: &mut Report) -> Result {
    const BYTES: u64 = 6 * MB + 1;
    let (mut address, mut pitch, mut host) = (0, 0, null_mut());
    one_block(report, gpu.space, "plain", || {
        let block = gpu.allocate_plain(BYTES)?;
        driver!(cuMemFree_v2(block)).map(|()| BYTES)
    })?;
    one_block(report, gpu.space, "pitched", || {
        driver!(cuMemAllocPitch_v2(&mut address, &mut pitch, 1000, 300, 4))?;
        driver!(cuMemFree_v2(address)).map(|()| pitch as u64 * 300)
    })?;
    one_block(report, Space::PINNED, "pinned", || {
        driver!(cuMemHostAlloc(&raw mut host, BYTES as usize, 0))?;
        driver!(cuMemFreeHost(host)).map(|()| BYTES)
    })?;
    if gpu.supports(Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) {
        one_block(report, gpu.space, "managed", || {
            driver!(cuMemAllocManaged(&raw mut address, BYTES as usize, 1))?;
            driver!(cuMemFree_v2(address)).map(|()| BYTES)
        })?;
    } else {
        report.skip("managed", "the device has none");
    }
    let properties = gpu.properties();
    let (properties, stream) = (properties.as_ptr(), gpu.stream);
    if gpu.supports(Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED) {
        one_block(report, gpu.space, "virtual", || {
            driver!(cuMemCreate(&mut address, 8 << 20, properties.cast(), 0))?;
            driver!(cuMemRelease(address)).map(|()| 8 * MB)
        })?;
    } else {
        report.skip("virtual", "the device has none");
    }
    if gpu.has_pools {
        one_block(report, gpu.space, "stream-ordered", || {
            gpu.free(gpu.allocate(BYTES)?).map(|()| BYTES)
        })?;
        one_block(report, gpu.space, "explicit pool", || {
            let (mut pool, bytes) = (null_mut(), BYTES as usize);
            driver!(cuMemPoolCreate(&raw mut pool, properties.cast()))?;
            driver!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream))?;
            gpu.free(address).and_then(|()| gpu.synchronise())?;
            driver!(cuMemPoolDestroy(pool)).map(|()| BYTES)
        })?;
    } else {
        report.skip("stream-ordered", "the device has no memory pools");
    }
    let refused = gpu.allocate_plain(1 << 44).is_err();
    let failures = device(gpu)?.failed_allocations;
    let subject = "a request for 16 TB (refused, counted)";
    report.equal(subject, (refused, failures), (true, Some(1)));
    reconciliation(gpu, report)
}

fn reconciliation(gpu: &Gpu, report: &mut Report) -> Result {
    const POOLED: u64 = 48 * MB + 1;
    gpu.allocate_plain(20 * MB)?;
    if gpu.has_pools {
        gpu.allocate(POOLED)?;
    }
    gpu.synchronise()?;
    let terms = device(gpu)?.reconciliation.unwrap_or_default();
    let term = |key| terms.bytes(key).map(i64::unsigned_abs);
    report.equal("outside the pool", term("outside_pool"), Some(20 * MB));
    if gpu.has_pools {
        report.equal("live in the pool", term("live"), Some(POOLED));
        report.within("the driver's count of that", gpu.used()?, rounded(POOLED));
        let slack = gpu.read(RESERVED)?.checked_sub(POOLED);
        report.equal("pool slack", term("pool_slack"), slack);
    }
    match (gpu.in_nvml(), term("process").zip(term("context"))) {
        (Ok(bytes), Some((process, context))) => {
            report.within("this process, against NVML", process, near(bytes));
            report.note("context and libraries", context);
        }
        (Ok(_), None) => report.fail(
            "this process",
            &format!("not reconciled: {:?}", terms.terms),
        ),
        (Err(why), _) => report.skip("this process, against NVML", &why),
    }
    Ok(())
}

/// The audit must bear out hooks that see everything, and find out those that do not.
pub fn audit(gpu: &Gpu, report: &mut Report) -> Result {
    let churn = || {
        let sizes = (0..200).map(|step| 1 + step * step * 37);
        let blocks: Result<Vec<_>> = sizes.map(|bytes| gpu.allocate(bytes)).collect();
        blocks?.into_iter().try_for_each(|block| gpu.free(block))?;
        gpu.free(gpu.allocate(64 * MB)?)?;
        device(gpu).map(|device| (device.precision, device.reason))
    };
    let exact = (Precision::Exact, None);
    report.equal("after churn", churn()?, exact.clone());
    gpu.synchronise()?;
    let (found, _) = gpu.while_busy(|| churn().and_then(|_| churn()))?;
    report.equal("after churn behind queued work", found, exact);

    Calls::unhooked()?.allocate(128 * MB, gpu.stream)?;
    let device = device(gpu)?;
    let subject = "after a block past the hooks";
    report.equal(subject, device.precision, Precision::Watermark);
    let missed = device.reconciliation.unwrap_or_default().bytes("missed");
    report.equal("the remainder", missed, Some(128 << 20));
    Ok(())
}

pub fn watermarks(gpu: &Gpu, report: &mut Report) -> Result {
    let passing = |bytes| {
        gpu.free(gpu.allocate(bytes)?)?;
        gpu.synchronise()
    };
    passing(MB)?;
    profile_context!("outer", {
        passing(128 * MB)?;
        profile_context!("inner", { passing(10 * MB) })?;
        gpu.allocate(4 * MB)?;
    });
    let outer = row(gpu.space, &["outer"])?;
    let inner = row(gpu.space, &["outer", "inner"])?;
    let precisions = [outer.precision, inner.precision];
    report.equal("precision", precisions, [Precision::Watermark; 2]);
    report.within("outer peak", outer.peak_bytes, rounded(128 * MB));
    report.within("inner peak", inner.peak_bytes, rounded(10 * MB));
    let used = gpu.used()?.cast_signed();
    report.equal("net, against the driver", outer.net_bytes, used);
    Ok(())
}

pub fn nvml(gpu: &Gpu, report: &mut Report) -> Result {
    if let Err(why) = gpu.in_nvml() {
        report.skip("the fallback", &why);
        return Ok(());
    }
    device(gpu)?;
    // Summaries read NVML, which a scope's edge does only when it can afford to.
    profile_context!("load", {
        device(gpu)?;
        gpu.allocate_plain(128 * MB)?;
        device(gpu)?;
    });
    let memory = row(gpu.space, &["load"])?;
    report.equal("precision", memory.precision, Precision::Sampled);
    report.within("rise", memory.peak_bytes, near(128 * MB));
    let level = device(gpu)?.live_bytes.unwrap_or(0);
    report.within("level, against NVML", level, near(gpu.in_nvml()?));
    Ok(())
}

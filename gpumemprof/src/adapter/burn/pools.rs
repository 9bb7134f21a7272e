//! CubeCL's memory pools as spaces, and as caches to clear.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process;

use burn_core::backend::{Backend, Dispatch};
use burn_core::tensor::{Device, StreamId};

use super::backends;
use super::reader::{PATIENCE, Reader, Reading};
use crate::api::model::scale::HOST;
use crate::api::toolbox::caches;
use crate::base::{Lock, OFF, OsThread, internal};
use crate::meter::sampler;
use crate::source::custom;
use crate::{CacheCleanup, Space, SpaceSummary};

/// No thread has this stream. Fusion runs what is queued on the stream that asks, and a thread that
/// asked in its own name would take a number from the program's.
const ONLOOKER: StreamId = StreamId { value: u64::MAX };

const METHOD: &str = "CubeCL's pools on all streams, at scope edges and in the background";

static WATCHED: Lock<Vec<Watched>> = Lock::new(Vec::new());

crate::base::fork::keep!(Sources, WATCHED);

#[derive(Clone)]
struct Watched {
    space: Space,
    device: Device,
    /// The one that has the server thread.
    process: u32,
}

/// Measures CubeCL's pools on a burn device, as a `sampled` space such as `burn:cuda:0` or
/// `burn:wgpu`, and lets [`clear_cuda_cache`](crate::clear_cuda_cache) empty them.
///
/// It starts the device, as a first tensor would. From then on each scope's entry and exit waits
/// until burn's server thread has caught up, for a second at most. Later calls do nothing more.
///
/// The result is `None` if the device has no pools: the tensors of Flex are on the heap.
///
/// # Panics
///
/// As burn does, if the device cannot be started.
pub fn watch_burn_device(device: &Device) -> Option<Space> {
    let device = device.clone().without_autodiff();
    read(&device)?;
    let name = backends::device_name(&device);
    let space = Space::custom(&format!("burn:{name}"));
    caches::register("burn", clear);
    let entry = Watched {
        space,
        device: device.clone(),
        process: process::id(),
    };
    let mut watched = WATCHED.lock();
    if watched.iter().any(|known| known.space == space) {
        return Some(space);
    }
    watched.push(entry);
    drop(watched);
    if !OFF {
        sample(space, &name, device);
    }
    Some(space)
}

/// Sums the pools of all streams, those of ended threads among them.
fn read(device: &Device) -> Option<Reading> {
    let usage = ONLOOKER.executes(|| device.memory_pool_usage())?;
    Some((usage.bytes_in_use, usage.bytes_reserved))
}

fn sample(space: Space, name: &str, device: Device) -> Option<()> {
    let state = {
        let _own = internal();
        custom::find_or_add(space)?
    };
    let model = backends::model(&device).filter(|_| name != HOST);
    let has_fusion = Dispatch::name(device.as_dispatch()).contains("fusion<");
    let reader = Reader::start(move || {
        let (used, reserved) = read(&device)?;
        let _own = internal();
        state.publish(used, reserved);
        Some((used, reserved))
    })
    .ok();
    let account = reader.clone();
    state.settings.lock().account = Some(Box::new(move |summary| {
        summary.device_name.clone_from(&model);
        let vulkan = || Some(crate::source::vulkan::space_of(model.as_ref()?)?.to_string());
        summary.within = summary.within.take().or_else(vulkan);
        explain(summary, account.as_deref(), has_fusion);
    }));
    if let Some(gpu) = Space::built_in(name) {
        space.within(gpu);
    }
    let reader = reader?;
    space
        .measured_by(METHOD)
        .sample_with(move || take_sample(&reader));
    Some(())
}

fn take_sample(reader: &Reader) -> Option<Reading> {
    if sampler::is_this_thread() {
        if crate::global().is_enabled() {
            reader.nudge();
        }
        None
    } else if is_server_thread() {
        reader.miss()
    } else {
        reader.read()
    }
}

/// Whether this is a thread of CubeCL's or fusion's, which would only wait for itself.
fn is_server_thread() -> bool {
    let name = OsThread::current().name();
    name.starts_with("DSD-") || name.starts_with("DSU-")
}

fn explain(summary: &mut SpaceSummary, reader: Option<&Reader>, has_fusion: bool) {
    summary.remedy = None;
    let Some(reader) = reader.filter(|reader| reader.is_serving()) else {
        summary.reason = Some("burn's thread can no longer be asked".into());
        (summary.live_bytes, summary.reserved_bytes) = (None, None);
        return;
    };
    let mut reason = "burn's own thread allocates, so threads are not told apart, and frees what \
                      scopes upload, so their heap net is too high"
        .to_owned();
    if let misses @ 1.. = reader.misses() {
        reason += &format!(
            "; {misses} of the edges had no reading, since that thread was busy for over {} s or \
             ran the scope itself",
            PATIENCE.as_secs()
        );
    }
    if has_fusion {
        reason += "; fusion defers operations, so their memory may show in a later scope";
        summary.remedy = Some("end a scope with `device.flush()` to keep it there".into());
    }
    summary.reason = Some(reason);
}

fn clear() -> Vec<CacheCleanup> {
    let watched = WATCHED.lock().clone();
    watched.iter().map(clear_one).collect()
}

fn clear_one(watched: &Watched) -> CacheCleanup {
    let outcome = if watched.process == process::id() {
        catch_unwind(AssertUnwindSafe(|| release(&watched.device))).or(Err("burn panicked"))
    } else {
        Err("burn's thread did not survive the fork")
    };
    CacheCleanup {
        space: watched.space.to_string(),
        released_bytes: outcome.unwrap_or_default(),
        skipped: outcome.err().map(Into::into),
    }
}

fn release(device: &Device) -> Option<i64> {
    // In this thread's name, so that fusion lets go of the tensors that it has dropped.
    let reserved = || Some(device.memory_pool_usage()?.bytes_reserved.cast_signed());
    let before = reserved()?;
    device.memory_cleanup();
    Some(before - reserved()?)
}

//! Reading and clearing CubeCL's pools.

use std::thread;
use std::time::{Duration, Instant};

use burn::backend::DispatchDevice;
use burn::prelude::{Device, Tensor};
use gpumemprof::{Profiler, Space, SpaceSummary, get_summary, profile_context};

use crate::{MB, assert_near, figures, tensor, turn, wgpu};

fn now(space: Space) -> SpaceSummary {
    get_summary().space(space).unwrap().clone()
}

#[test]
fn a_device_has_one_space_and_flex_has_none() {
    let _turn = turn();
    let (device, space) = wgpu();
    assert_eq!(space.to_string(), "burn:wgpu");
    let watch = gpumemprof::watch_burn_device;
    assert_eq!(watch(&device.clone().autodiff()), Some(space));
    assert_eq!(watch(&Device::flex()), None);
    assert_eq!(
        now(space).device_name,
        Some(device.identity().unwrap().name)
    );
}

#[test]
fn the_pools_of_ended_threads_are_counted_and_cleared() {
    let _turn = turn();
    let (device, space) = wgpu();
    gpumemprof::clear_cuda_cache();
    let before = now(space);
    let on_a_thread = |keeps: bool| {
        let device = device.clone();
        let work = move || {
            let kept = Some(tensor(16 * MB, &device)).filter(|_| keeps);
            device.sync().unwrap();
            kept
        };
        thread::spawn(work).join().unwrap()
    };
    let kept = [true, false, false, false].map(on_a_thread);

    // No thread could use the pool of the one before it.
    let after = now(space);
    assert_near(
        after.live_bytes.unwrap(),
        before.live_bytes.unwrap() + 16 * MB,
    );
    let reserved = after.reserved_bytes.unwrap();
    assert!(
        reserved >= before.reserved_bytes.unwrap() + 64 * MB,
        "{after:?}"
    );

    let cleanup = gpumemprof::clear_cuda_cache();
    let [cache] = cleanup.caches.as_slice() else {
        panic!("{cleanup:?}")
    };
    assert_eq!((cache.space.as_str(), &cache.skipped), ("burn:wgpu", &None));
    let released = cache.released_bytes.unwrap().unsigned_abs();
    assert!(released >= 48 * MB, "{cleanup:?}");
    assert_eq!(now(space).reserved_bytes, Some(reserved - released));
    let [Some(kept), ..] = kept else { panic!() };
    assert!(kept.into_data().iter::<f32>().all(|value| value == 1.0));
}

#[test]
fn the_background_sees_a_peak_between_edges() {
    let _turn = turn();
    let (device, space) = wgpu();
    let profiler = Profiler::new();
    profile_context!(profiler, "spike", {
        let spike = tensor(8 * MB, &device);
        thread::sleep(Duration::from_millis(700));
        drop(spike);
        device.sync().unwrap();
    });
    let spike = figures(&profiler, &["spike"], space);
    assert_near(spike.peak_bytes, 8 * MB);
    assert_near(spike.net_bytes, 0);
}

#[test]
fn reading_makes_no_stream_and_no_pool_and_leaks_nothing() {
    let _turn = turn();
    let (device, space) = wgpu();
    let _kept = tensor(MB, &device);
    let edges = || (0..500).for_each(|_| profile_context!("idle", {}));
    edges();
    let pools = || device.memory_pool_report().unwrap().len();
    let next_stream = || burn::tensor::StreamId::allocate().value;
    let before = (pools(), now(space).reserved_bytes, next_stream() + 1);
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(edges);
        }
    });
    assert_eq!((pools(), now(space).reserved_bytes, next_stream()), before);

    let heap = || now(Space::HEAP).live_bytes.unwrap();
    let before = heap();
    edges();
    // A reading in the background may be under way. A thousand lost ones would be far more.
    assert!(heap().abs_diff(before) < 32 << 10);
}

/// The edges without a reading, by the report's own account.
fn misses(space: Space) -> u64 {
    let reason = now(space).reason.unwrap();
    let count = reason
        .split("; ")
        .find_map(|part| part.split_once(" of the edges"));
    count.map_or(0, |(count, _)| count.parse().unwrap())
}

/// Runs `work` on CubeCL's server thread, which meanwhile serves nobody.
fn holding_the_server(device: &Device, work: impl FnOnce() + Send) {
    let DispatchDevice::Cube(cube) = device.as_dispatch() else {
        panic!("{device:?} is not CubeCL's")
    };
    cube.client().exclusive(work).unwrap();
}

#[test]
fn a_scope_on_the_server_thread_does_not_wait() {
    let _turn = turn();
    let (device, space) = wgpu();
    let before = misses(space);
    holding_the_server(&device, || {
        let start = Instant::now();
        profile_context!("on_server", {});
        assert!(start.elapsed() < Duration::from_millis(900));
    });
    assert_eq!(misses(space), before + 2);
}

#[test]
fn a_thread_that_the_server_waits_for_gives_up_once() {
    let _turn = turn();
    let (device, space) = wgpu();
    let before = misses(space);
    let start = Instant::now();
    holding_the_server(&device, || {
        let worker = thread::Builder::new().name("worker".into());
        let scopes = || (0..20).for_each(|_| profile_context!("awaited", {}));
        worker.spawn(scopes).unwrap().join().unwrap();
    });
    assert!(start.elapsed() < Duration::from_secs(10));
    device.sync().unwrap();
    thread::sleep(Duration::from_millis(300));
    assert_eq!(misses(space), before + 40);

    let profiler = Profiler::new();
    let _kept = profile_context!(profiler, "recovered", { tensor(MB, &device) });
    assert_near(figures(&profiler, &["recovered"], space).net_bytes, MB);
}

#[test]
fn a_refused_allocation_is_out_of_memory() {
    let _turn = turn();
    let (device, _) = wgpu();
    // On a thread of its own, since the stream keeps the error.
    let refused =
        thread::spawn(move || Tensor::<1>::empty([1usize << 38], &device).try_into_data());
    let error = refused.join().unwrap().unwrap_err();
    assert!(gpumemprof::is_out_of_memory(&error), "{error}");

    let other = tensor(16, &Device::flex())
        .into_data()
        .try_into_vec::<i64>()
        .unwrap_err();
    assert!(!gpumemprof::is_out_of_memory(&other), "{other}");
}

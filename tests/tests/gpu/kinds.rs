//! Every hooked call, against the simulator's ledger.

use gpumemprof::{Precision, Space, profile_context};
use gpumemprof_tests::{MB, Sim, figures, sim};

use crate::raw::{Function, OUT_OF_MEMORY, make, on_device, run};
use crate::{assert_passive, gpu, now, stream, tensor, unhooked};

#[track_caller]
fn assert_equals_ledger(ordinal: u32) {
    let (space, ledger) = (now(Space::cuda(ordinal)), sim::ledger(ordinal as usize));
    assert_eq!(space.precision, Precision::Exact, "{space:?}");
    assert_eq!(
        [
            space.live_bytes,
            space.peak_bytes,
            space.allocated_bytes,
            space.allocations,
            space.failed_allocations
        ],
        [
            ledger.live_bytes,
            ledger.peak_bytes,
            ledger.allocated_bytes,
            ledger.allocations,
            ledger.failed_allocations
        ]
        .map(Some)
    );
}

/// Each way to allocate on `cuda:0`: the function, its arguments after the result, and the function that frees.
fn device_kinds(bytes: u64, pitch: &mut u64) -> [(&'static str, Vec<u64>, &'static str); 8] {
    let pool = make("cuMemPoolCreate", &[on_device(0)]);
    [
        ("cuMemAllocAsync", vec![bytes], "cuMemFreeAsync"),
        ("cuMemAllocAsync_ptsz", vec![bytes], "cuMemFreeAsync_ptsz"),
        (
            "cuMemAllocFromPoolAsync",
            vec![bytes, pool],
            "cuMemFreeAsync",
        ),
        (
            "cuMemAllocFromPoolAsync_ptsz",
            vec![bytes, pool],
            "cuMemFree_v2",
        ),
        ("cuMemAlloc_v2", vec![bytes], "cuMemFree_v2"),
        ("cuMemAllocManaged", vec![bytes, 1], "cuMemFreeAsync"),
        (
            "cuMemAllocPitch_v2",
            vec![std::ptr::from_mut(pitch) as u64, bytes / 3, 3, 4],
            "cuMemFree_v2",
        ),
        (
            "cuMemCreate",
            vec![bytes.next_multiple_of(2 * MB), on_device(0)],
            "cuMemRelease",
        ),
    ]
}

#[test]
fn each_kind_of_device_memory_equals_the_ledger() {
    for machine in Sim::each_unknown() {
        machine.run(|| {
            let (_stream, mut pitch) = (stream(0), 0);
            for (allocate, arguments, free) in device_kinds(5 * MB + 1, &mut pitch) {
                let block = profile_context!(allocate, { make(allocate, &arguments) });
                let bytes = sim::ledger(0).live_bytes;
                assert!(bytes > 5 * MB);
                assert_equals_ledger(0);
                profile_context!("free {allocate}", { run(free, &[block]) });
                assert_equals_ledger(0);
                let summary = gpumemprof::get_summary();
                assert_eq!(gpu(&summary, &[allocate]).peak_bytes, bytes);
                let freed = gpu(&summary, &[&format!("free {allocate}")]);
                assert_eq!(
                    (freed.peak_bytes, freed.net_bytes),
                    (0, -bytes.cast_signed())
                );
            }
            assert_passive();
        });
    }
}

#[test]
fn failures_are_counted_and_take_nothing() {
    Sim::new().capacity(1024 * MB).run(|| {
        let (_stream, mut pitch) = (stream(0), 0);
        profile_context!("too much", {
            for (allocate, arguments, _) in device_kinds(2048 * MB, &mut pitch) {
                assert_eq!(
                    Function::named(allocate).try_make(&arguments),
                    Err(OUT_OF_MEMORY)
                );
            }
            assert_eq!(
                Function::named("cuMemAllocAsync").try_make(&[u64::MAX]),
                Err(OUT_OF_MEMORY)
            );
        });
        assert_eq!(sim::ledger(0).failed_allocations, 9);
        assert_equals_ledger(0);
        assert_eq!(
            gpu(&gpumemprof::get_summary(), &["too much"]).allocations,
            Some(0)
        );
    });
}

#[test]
fn empty_requests_and_refused_frees_change_nothing() {
    Sim::new().run(|| {
        let _stream = stream(0);
        let block = make("cuMemAllocAsync", &[MB]);
        make("cuMemAllocAsync", &[0]);
        assert_ne!(Function::named("cuMemFreeAsync").status(&[block, 0xbad]), 0);
        assert_ne!(Function::named("cuMemFree_v2").status(&[block + 1]), 0);
        assert_equals_ledger(0);
        run("cuMemFreeAsync", &[block]);
        assert_equals_ledger(0);
    });
}

#[test]
fn virtual_memory_lives_until_it_is_released_and_unmapped() {
    Sim::new().run(|| {
        let _streams = [stream(1), stream(0)];
        let start = make("cuMemAddressReserve", &[8 * MB]);
        for offset in [0, 4 * MB] {
            let handle = make("cuMemCreate", &[4 * MB, on_device(1)]);
            run("cuMemMap", &[start + offset, 4 * MB, 0, handle]);
            run("cuMemRelease", &[handle]);
        }
        let retained = make("cuMemRetainAllocationHandle", &[start + 5 * MB]);
        assert_eq!(now(Space::cuda(1)).live_bytes, Some(8 * MB));
        run("cuMemUnmap", &[start, 8 * MB]);
        assert_eq!(now(Space::cuda(1)).live_bytes, Some(4 * MB));
        run("cuMemRelease", &[retained]);
        assert_equals_ledger(1);
    });
}

#[test]
fn pinned_memory_is_a_space_of_its_own() {
    Sim::new().run(|| {
        let _held = tensor(&stream(0), MB);
        profile_context!("stage", {
            let first = make("cuMemAllocHost_v2", &[3 * MB]);
            make("cuMemHostAlloc", &[2 * MB + 1]);
            run("cuMemFreeHost", &[first]);
        });
        let summary = gpumemprof::get_summary();
        assert_eq!(
            figures(&summary, &["stage"], Space::PINNED).peak_bytes,
            5 * MB + 1
        );
        assert_eq!(
            now(Space::PINNED).live_bytes,
            Some(sim::ledger(0).pinned_bytes)
        );
        assert_equals_ledger(0);
    });
}

#[test]
fn the_stream_or_the_pool_decides_the_device() {
    Sim::new().run(|| {
        let _second = stream(1);
        let (other_stream, other_pool) = (
            make("cuStreamCreate", &[1]),
            make("cuMemPoolCreate", &[on_device(1)]),
        );
        let _first = tensor(&stream(0), MB);
        make("cuMemAllocAsync", &[8 * MB, other_stream]);
        make("cuMemAllocFromPoolAsync", &[4 * MB, other_pool]);
        assert_eq!(
            Function::named("cuMemAllocAsync").try_make(&[1 << 40, other_stream]),
            Err(OUT_OF_MEMORY)
        );
        assert_eq!(sim::ledger(1).live_bytes, 12 * MB);
        [0, 1].into_iter().for_each(assert_equals_ledger);
    });
}

#[test]
fn switching_pools_keeps_the_figures_exact_and_audited() {
    for machine in Sim::each_unknown() {
        machine.run(|| {
            let stream = stream(0);
            let (default, own) = (
                make("cuDeviceGetMemPool", &[0]),
                make("cuMemPoolCreate", &[on_device(0)]),
            );
            let (in_default, in_own) = (
                tensor(&stream, 8 * MB),
                make("cuMemAllocFromPoolAsync", &[100 * MB, own]),
            );
            for pool in [own, default, own] {
                run("cuDeviceSetMemPool", &[0, pool]);
                drop(tensor(&stream, 200 * MB));
                assert_equals_ledger(0);
            }
            let terms = now(Space::cuda(0)).reconciliation.unwrap();
            assert_eq!(
                ["live", "outside_pool"].map(|key| terms.bytes(key)),
                [Some(100 << 20), Some(8 << 20)]
            );
            run("cuMemPoolDestroy", &[own]);
            let _later = tensor(&stream, 300 * MB);
            run("cuMemFreeAsync", &[in_own]);
            drop(in_default);
            stream.synchronize().unwrap();
            assert_equals_ledger(0);
            Function::unhooked("cuMemAllocAsync").make(&[50 * MB]);
            assert_eq!(now(Space::cuda(0)).precision, Precision::Watermark);
        });
    }
}

#[test]
fn watermarks_follow_a_switch_of_pools() {
    unhooked(Sim::new()).run(|| {
        let stream = stream(0);
        let (default, own) = (
            make("cuDeviceGetMemPool", &[0]),
            make("cuMemPoolCreate", &[on_device(0)]),
        );
        let _old = tensor(&stream, 100 * MB);
        let _new = profile_context!("switch", {
            run("cuDeviceSetMemPool", &[0, own]);
            drop(tensor(&stream, 40 * MB));
            tensor(&stream, 10 * MB)
        });
        let memory = gpu(&gpumemprof::get_summary(), &["switch"]);
        assert_eq!((memory.peak_bytes, memory.net_bytes), (40 * MB, 10 << 20));
        run("cuDeviceSetMemPool", &[0, default]);
        crate::assert_mentions(&now(Space::cuda(0)).reason, "switched away from a pool");
    });
}

#[test]
fn registered_memory_is_pinned_until_it_is_unregistered() {
    Sim::new().run(|| {
        let (_stream, buffer) = (stream(0), vec![0u8; 3 << 20]);
        let address = buffer.as_ptr() as u64;
        profile_context!("lock", {
            Function::resolved("cuMemHostRegister", 6050, 0).run(&[address, 3 * MB])
        });
        let locked = figures(&gpumemprof::get_summary(), &["lock"], Space::PINNED);
        assert_eq!(
            [locked.peak_bytes, sim::ledger(0).pinned_bytes],
            [3 * MB; 2]
        );
        run("cuMemHostUnregister", &[address]);
        assert_eq!(now(Space::PINNED).live_bytes, Some(0));
    });
}

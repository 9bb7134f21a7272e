//! Which pools the profiler asks for, and whose their memory is.

use gpumemprof::{Precision, Space, profile_context};
use gpumemprof_tests::{MB, Sim, sim};

use crate::raw::{Function, make, on_device, run};
use crate::{now, stream, tensor};

#[test]
fn the_default_pool_is_left_unmade_until_the_program_uses_it() {
    Sim::new().run(|| {
        let stream = stream(0);
        profile_context!("plain", { make("cuMemAlloc_v2", &[8 * MB]) });
        let own = make("cuMemPoolCreate", &[on_device(0)]);
        let named = make("cuMemAllocFromPoolAsync", &[4 * MB, own]);
        assert_eq!(now(Space::cuda(0)).reserved_bytes, Some(12 * MB));
        run("cuDeviceSetMemPool", &[0, own]);
        drop(tensor(&stream, 2 * MB));
        run("cuMemFreeAsync", &[named]);
        now(Space::cuda(0));
        run("cuMemPoolDestroy", &[own]);
        gpumemprof::clear_cuda_cache();
        assert_eq!(now(Space::cuda(0)).precision, Precision::Exact);
        assert!(!sim::ledger(0).has_default_pool);

        let _live = tensor(&stream, MB);
        let space = now(Space::cuda(0));
        assert_eq!(
            (space.precision, space.reserved_bytes),
            (Precision::Exact, Some(8 * MB + sim::POOL_CHUNK_BYTES))
        );
        assert!(sim::ledger(0).has_default_pool);
    });
}

#[test]
fn a_pool_in_host_memory_is_pinned_memory() {
    const HOST_NUMA_NODE: [u32; 4] = [1, 0, 3, 0];
    Sim::new().run(|| {
        let _live = tensor(&stream(0), MB);
        let pool = make("cuMemPoolCreate", &[HOST_NUMA_NODE.as_ptr() as u64]);
        let block = make("cuMemAllocFromPoolAsync", &[16 * MB, pool]);
        let live = || [Space::cuda(0), Space::PINNED].map(|space| now(space).live_bytes);
        assert_eq!(live(), [Some(MB), Some(16 * MB)]);
        assert_eq!(sim::ledger(0).pinned_bytes, 16 * MB);
        run("cuMemFreeAsync", &[block]);
        assert_eq!(live(), [Some(MB), Some(0)]);
    });
}

#[test]
fn a_pool_that_is_set_by_its_location_is_followed() {
    const FIRST_DEVICE: [u32; 2] = [1, 0];
    Sim::new().env("GPUMEMPROF_SAMPLER", "off").run(|| {
        let stream = stream(0);
        let _old = tensor(&stream, 8 * MB);
        let own = make("cuMemPoolCreate", &[on_device(0)]);
        Function::resolved("cuMemSetMemPool", 13_000, 0).run(&[
            FIRST_DEVICE.as_ptr() as u64,
            1,
            own,
        ]);
        let _new = tensor(&stream, 100 * MB);
        let space = now(Space::cuda(0));
        assert_eq!(space.precision, Precision::Exact, "{space:?}");
        let terms = space.reconciliation.unwrap();
        assert_eq!(
            ["live", "outside_pool"].map(|key| terms.bytes(key)),
            [Some(100 << 20), Some(8 << 20)]
        );
    });
}

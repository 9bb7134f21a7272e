//! What `cuGetProcAddress` hands out.

use gpumemprof::{Precision, Space};
use gpumemprof_tests::{MB, Sim, sim};

use crate::raw::Function;
use crate::{assert_mentions, now, stream, tensor, unhooked};

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;

#[test]
fn the_name_the_version_and_the_flags_choose_the_hook() {
    Sim::new().run(|| {
        for (name, version, flags, symbol) in [
            ("cuGetProcAddress", 11_030, 0, "cuGetProcAddress"),
            ("cuGetProcAddress", 12_000, 0, "cuGetProcAddress_v2"),
            ("cuMemAlloc", 3020, PER_THREAD, "cuMemAlloc_v2"),
            ("cuMemAlloc", 14_000, 0, "cuMemAlloc_v2"),
            ("cuMemAllocAsync", 11_020, LEGACY, "cuMemAllocAsync"),
            (
                "cuMemAllocAsync",
                11_020,
                PER_THREAD,
                "cuMemAllocAsync_ptsz",
            ),
            ("cuMemFreeAsync", 13_000, PER_THREAD, "cuMemFreeAsync_ptsz"),
            ("cuCtxSynchronize", 12_090, 0, "cuCtxSynchronize"),
            ("cuCtxSynchronize", 13_000, 0, "cuCtxSynchronize_v2"),
            (
                "cuDevicePrimaryCtxReset",
                7000,
                0,
                "cuDevicePrimaryCtxReset",
            ),
            (
                "cuStreamBeginCapture",
                10_010,
                PER_THREAD,
                "cuStreamBeginCapture_v2_ptsz",
            ),
        ] {
            let found = Function::resolved(name, version, flags).address();
            assert_eq!(found, Function::named(symbol).address(), "{symbol}");
            assert_ne!(found, Function::unhooked(symbol).address(), "{symbol}");
        }
        assert_eq!(
            Function::resolved("cuMemPoolTrimTo", 12_000, 0).address(),
            Function::unhooked("cuMemPoolTrimTo").address()
        );
    });
}

#[test]
fn with_the_hooks_off_it_gives_the_drivers_own() {
    unhooked(Sim::new()).run(|| {
        assert_eq!(
            Function::resolved("cuMemAlloc", 12_000, 0).address(),
            Function::unhooked("cuMemAlloc_v2").address()
        );
    });
}

#[test]
fn what_the_driver_lacks_stays_missing() {
    Sim::new().run(|| {
        let (name, mut address) = (c"cuMemGetMemPool".as_ptr() as u64, 1u64);
        Function::named("cuGetProcAddress_v2").run(&[name, (&raw mut address) as u64, 13_000]);
        assert_eq!(address, 0);
    });
}

#[test]
fn an_unknown_revision_is_left_alone_and_ends_the_exact_figures() {
    Sim::new().run(|| {
        let _live = tensor(&stream(0), MB);
        Function::resolved("cuMemAlloc", 99_000, 0).make(&[8 * MB]);
        assert_eq!(sim::ledger(0).live_bytes, 9 * MB);
        let space = now(Space::cuda(0));
        assert_eq!(
            (space.precision, space.live_bytes),
            (Precision::Sampled, Some(MB))
        );
        assert_mentions(&space.reason, "newer \"cuMemAlloc\"");
    });
}

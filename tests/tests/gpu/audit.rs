//! A device is `exact` for as long as the hooks see what the pool counts, and no longer.

use gpumemprof::{Precision, Space, profile_context};
use gpumemprof_tests::{KB, MB, Sim, sim};

use crate::raw::{Function, make, run};
use crate::{assert_mentions, gpu, now, stream, tensor};

#[test]
fn a_block_past_the_hooks_ends_the_exact_figures() {
    for (machine, is_lasting) in
        Sim::each_unknown().flat_map(|machine| [(machine.clone(), true), (machine, false)])
    {
        machine.run(|| {
            let stream = stream(0);
            let _kept = profile_context!("before", { tensor(&stream, 4 * MB) });
            assert_eq!(now(Space::cuda(0)).precision, Precision::Exact);
            let open = gpumemprof::profile_context("around");
            profile_context!("library", {
                let block = Function::unhooked("cuMemAllocAsync").make(&[100 * MB]);
                if !is_lasting {
                    Function::unhooked("cuMemFreeAsync").run(&[block]);
                    Function::unhooked("cuStreamSynchronize").run(&[]);
                }
            });
            let (space, ledger) = (now(Space::cuda(0)), sim::ledger(0));
            drop(open);
            profile_context!("after", { drop(tensor(&stream, 8 * MB)) });

            assert_eq!(
                (space.precision, space.allocated_bytes),
                (Precision::Watermark, None)
            );
            assert_eq!(
                (space.peak_bytes, space.live_bytes),
                (Some(104 * MB), Some(ledger.pool_used_bytes))
            );
            assert_mentions(&space.reason, &gpumemprof::format_bytes(100 * MB));
            let missed = space.reconciliation.unwrap().bytes("missed");
            assert_eq!(missed, Some(if is_lasting { 100 << 20 } else { 0 }));
            let summary = gpumemprof::get_summary();
            for path in [&["around"][..], &["around", "library"]] {
                let memory = summary.scope(path).unwrap().memory(Space::cuda(0));
                assert_ne!(
                    memory.map(|memory| memory.precision),
                    Some(Precision::Exact),
                    "{path:?}"
                );
            }
            assert_eq!(
                ["before", "after"]
                    .map(|name| gpu(&summary, &[name]))
                    .map(|memory| (memory.precision, memory.peak_bytes)),
                [(Precision::Exact, 4 * MB), (Precision::Watermark, 8 * MB)]
            );
        });
    }
}

#[test]
fn a_larger_block_that_has_been_freed_does_not_hide_one() {
    for machine in Sim::each_unknown() {
        machine.run(|| {
            let stream = stream(0);
            drop(tensor(&stream, 1000 * MB));
            stream.synchronize().unwrap();
            profile_context!("library", {
                Function::unhooked("cuMemAllocAsync").make(&[10 * MB])
            });
            let summary = gpumemprof::get_summary();
            assert_eq!(
                summary.space(Space::cuda(0)).unwrap().precision,
                Precision::Watermark
            );
            let memory = summary.scope(&["library"]).unwrap().memory(Space::cuda(0));
            assert_ne!(
                memory.map(|memory| memory.precision),
                Some(Precision::Exact)
            );
        });
    }
}

#[test]
fn many_small_blocks_do_not_hide_one() {
    Sim::new().rounding(512).run(|| {
        let stream = stream(0);
        let _small: Vec<_> = (0..1000)
            .map(|step| tensor(&stream, 4 * KB + step))
            .collect();
        assert_eq!(now(Space::cuda(0)).precision, Precision::Exact);
        Function::unhooked("cuMemAllocAsync").make(&[64 * KB]);
        assert_eq!(now(Space::cuda(0)).precision, Precision::Watermark);
    });
}

#[test]
fn rounding_of_any_step_is_no_miss() {
    for step in [256, 4096, 65_536] {
        Sim::new().rounding(step).run(|| {
            let stream = stream(0);
            let sizes = (8..22).flat_map(|power| (0..20).map(move |more| (1 << power) + more));
            let _blocks: Vec<_> = sizes.map(|bytes| tensor(&stream, bytes)).collect();
            assert_eq!(now(Space::cuda(0)).precision, Precision::Exact);
        });
    }
}

#[test]
fn a_block_freed_past_the_hooks_is_let_go_when_its_address_returns() {
    Sim::new().run(|| {
        let _stream = stream(0);
        Function::unhooked("cuMemFreeAsync").run(&[make("cuMemAllocAsync", &[MB])]);
        make("cuMemAllocAsync", &[MB]);
        assert_eq!(
            now(Space::cuda(0)).live_bytes,
            Some(sim::ledger(0).live_bytes)
        );
    });
}

#[test]
fn churn_on_many_threads_is_never_taken_for_a_miss() {
    for machine in Sim::each_unknown() {
        machine.capacity(1 << 44).run(|| {
            let context = stream(0).context().clone();
            let churn = |seed| {
                context.bind_to_thread().unwrap();
                let (stream, mut random) =
                    (make("cuStreamCreate", &[1]), fastrand::Rng::with_seed(seed));
                let [allocate, free] = ["cuMemAllocAsync", "cuMemFreeAsync"].map(Function::named);
                let mut blocks = [0; 8];
                for _ in 0..2000 {
                    let _scope = gpumemprof::profile_context("churn");
                    let (block, power) = (&mut blocks[random.usize(..8)], random.u32(1..27));
                    match std::mem::take(block) {
                        0 => *block = allocate.make(&[random.u64(1..1 << power), stream]),
                        block => free.run(&[block, stream]),
                    }
                    if random.u8(..50) == 0 {
                        run("cuStreamSynchronize", &[stream]);
                    }
                }
            };
            std::thread::scope(|scope| {
                let workers = [0, 1, 2, 3, 4, 5].map(|seed| scope.spawn(move || churn(seed)));
                while !workers.iter().all(|worker| worker.is_finished()) {
                    drop(gpumemprof::get_summary());
                }
            });
            let (space, ledger) = (now(Space::cuda(0)), sim::ledger(0));
            let memory = gpu(&gpumemprof::get_summary(), &["churn"]);
            assert_eq!(
                [space.precision, memory.precision],
                [Precision::Exact; 2],
                "{space:?}"
            );
            assert_eq!(
                [space.live_bytes, memory.allocated_bytes, memory.freed_bytes],
                [
                    ledger.live_bytes,
                    ledger.allocated_bytes,
                    ledger.freed_bytes
                ]
                .map(Some)
            );
        });
    }
}

#[test]
fn frees_that_any_wait_has_run_do_not_hide_one() {
    for wait in ["cuCtxSynchronize", "cuCtxSynchronize_v2"] {
        let machine = Sim::new().env("GPUMEMPROF_SAMPLER", "off");
        machine.deferred_free(true).run(|| {
            let stream = stream(0);
            drop(tensor(&stream, 1000 * MB));
            run(wait, &[]);
            Function::unhooked("cuMemAllocAsync").make(&[10 * MB]);
            assert_eq!(now(Space::cuda(0)).precision, Precision::Watermark);
        });
    }
}

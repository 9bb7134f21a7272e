//! What scopes show of TensorFlow's memory.

use gpumemprof::{Space, TfMemoryProfiler, get_summary, profile_context};
use tensorflow::{Code, Tensor};

use crate::{Filler, MB, ON_CALLER, ON_POOL, assert_near, native, with_settings};

#[test]
fn a_tensor_is_in_the_scope_that_made_it() {
    with_settings(&[], || {
        drop(Tensor::<f32>::new(&[1]));
        let profiler = TfMemoryProfiler::new();
        let _kept = {
            let _scope = profiler.profile_context("input");
            Tensor::<f32>::new(&[2048, 1024])
        };
        let summary = profiler.get_summary();
        let net = native(&summary, &["input"]).net_bytes as u64;
        // A large block's usable size ends at a page.
        assert!((8 * MB..8 * MB + 8192).contains(&net), "{net}");
        assert_eq!(summary.peak_space(), Some("native"));
    });
}

#[test]
fn on_the_calling_thread_a_run_is_its_scopes_own() {
    with_settings(&[ON_CALLER], || {
        let filler = Filler::warm();
        let sum = profile_context!("summed", { filler.fetch(&filler.sum, 16) });
        assert_eq!(sum.unwrap()[0], 4096.0);
        let _kept = profile_context!("fetched", { filler.fetch(&filler.filled, 8) });

        let summed = native(&get_summary(), &["summed", "filler_forward"]);
        assert_near(summed.peak_bytes, 32 * MB);
        assert_near(summed.net_bytes, 0);
        let fetched = native(&get_summary(), &["fetched", "filler_forward"]);
        assert_near(fetched.net_bytes, 8 * MB);
    });
}

#[test]
fn on_the_pool_a_run_is_in_the_process_rise() {
    with_settings(&[ON_POOL], || {
        let filler = Filler::warm();
        filler.fetch(&filler.sum, 16).unwrap();
        let run = native(&get_summary(), &["filler_forward"]);
        assert_near(run.process_rise_bytes, 32 * MB);
        assert_near(run.peak_bytes, 0);
    });
}

/// The summary of a loop that fetches 1 MB a step.
fn looped(is_leaky: bool) -> gpumemprof::Summary {
    let filler = Filler::warm();
    let mut kept = Vec::with_capacity(64);
    for step in 0..64 {
        profile_context!("step_{step}", {
            let output = filler.fetch(&filler.filled, 1).unwrap();
            if is_leaky {
                kept.push(output);
            }
        });
    }
    get_summary()
}

#[test]
fn a_planted_leak_is_found_and_no_other() {
    for threads in [ON_CALLER, ON_POOL] {
        for (is_leaky, is_tracked) in [(true, false), (false, false), (true, true), (false, true)] {
            with_settings(&[threads], || {
                gpumemprof::global().enable_tensor_tracking(is_tracked);
                let summary = looped(is_leaky);
                let case = format!("{threads:?}, tracked: {is_tracked}\n{summary}");
                let mut growth = summary.findings().iter().filter(|it| it.kind == "growth");
                if !is_leaky {
                    return assert_eq!(growth.next(), None, "{case}");
                }
                let leak = growth.find(|it| it.space == "native").expect(&case);
                assert_near(leak.bytes_per_call.expect(&case), MB);
                assert_eq!(leak.path.as_ref().expect(&case)[0], "step_#");
            });
        }
    }
}

#[test]
fn the_real_out_of_memory_error_is_recognised() {
    with_settings(&[ON_CALLER], || {
        let filler = Filler::warm();
        // A pebibyte is beyond any address space, however the system overcommits.
        let error = filler.fetch(&filler.sum, 1 << 30).unwrap_err();
        assert_eq!(error.code(), Code::ResourceExhausted);
        assert!(gpumemprof::is_out_of_memory(&error), "{error}");

        let summary = get_summary();
        let failure = &summary.failures()[0];
        assert_eq!(failure.space, Space::NATIVE.to_string());
        assert_eq!(failure.requested_bytes, 1 << 50);
        assert_eq!(failure.open_scopes[0].name, "filler_forward");

        let mut unfed = tensorflow::SessionRunArgs::new();
        unfed.request_fetch(&filler.sum, 0);
        let other = filler.session.run(&mut unfed).unwrap_err();
        assert!(!gpumemprof::is_out_of_memory(&other), "{other}");
    });
}

#[test]
fn a_cleanup_says_that_it_cannot_reach_the_cache() {
    with_settings(&[], || {
        let _filler = Filler::warm();
        let caches = gpumemprof::clear_cuda_cache().caches;
        let [cache] = &caches[..] else {
            panic!("{caches:?}")
        };
        assert_eq!((&*cache.space, cache.released_bytes), ("tensorflow", None));
        assert!(cache.skipped.is_some());
    });
}

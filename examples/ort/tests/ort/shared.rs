//! The arena of `share_ort_arena`.

use gpumemprof::{Precision, get_summary, is_out_of_memory, profile_context, share_ort_arena};
use gpumemprof_tests::{MB, figures, isolated};

use crate::models::{
    ENVIRONMENT, builder, filler, load, request, run, session, sharing_session, summer, try_run,
};
use crate::{assert_near, clear, cpu, levels, shared};

#[test]
fn a_small_run_after_a_large_one_is_exact() {
    isolated(|| {
        share_ort_arena(&ENVIRONMENT, None).unwrap();
        // With a pattern, an input of the same shape would first get the earlier run's memory again.
        let builder = builder().with_memory_pattern(false).unwrap();
        let mut summer = load(builder.with_env_allocators().unwrap(), &summer());
        let mut filler = sharing_session(&filler());
        profile_context!("large", { drop(run(&mut summer, 48 * MB)) });
        profile_context!("small", { drop(run(&mut summer, 3 * MB)) });
        let _output = profile_context!("keep", { run(&mut filler, 5 * MB) });

        let summary = get_summary();
        for (name, bytes) in [("large", 48 * MB), ("small", 3 * MB)] {
            let memory = figures(&summary, &[name], shared());
            assert_eq!(memory.precision, Precision::Exact);
            // The sum takes 4 bytes.
            assert_eq!(
                (memory.peak_bytes, memory.net_bytes),
                (bytes + 4, 0),
                "{summary}"
            );
        }
        let mut alive = summary.alive().iter();
        let holder = alive.find(|holder| holder.space == "ort:shared").unwrap();
        assert_eq!(holder.path.as_ref().unwrap(), &["keep", "model_forward"]);
        assert_eq!(holder.bytes, 5 * MB);
        assert!(summary.space(cpu()).is_none(), "it is counted twice");
    });
}

#[test]
fn a_session_that_does_not_ask_keeps_its_own_arena() {
    isolated(|| {
        share_ort_arena(&ENVIRONMENT, None).unwrap();
        let mut session = session(&filler());
        let _output = run(&mut session, 4 * MB);
        assert_eq!((levels(cpu()).0, levels(shared())), (4 * MB, (0, 0)));
    });
}

#[test]
fn a_cleanup_reaches_it_after_its_sessions_are_gone() {
    isolated(|| {
        share_ort_arena(&ENVIRONMENT, None).unwrap();
        let mut session = sharing_session(&filler());
        for size in [4, 64 * MB] {
            run(&mut session, size);
        }
        drop(session);
        let (_, before) = levels(shared());
        let (cache, native_fall) = clear(shared());
        let released = before - levels(shared()).1;
        assert_eq!(
            (cache.released_bytes, cache.skipped),
            (Some(released.cast_signed()), None)
        );
        assert!(released >= 64 * MB);
        assert_near(native_fall, released / 32 * 33);
    });
}

#[test]
fn its_limit_fails_a_run_in_a_known_place() {
    isolated(|| {
        share_ort_arena(&ENVIRONMENT, 16 * MB).unwrap();
        let mut session = sharing_session(&filler());
        let error = profile_context!("greedy", { try_run(&mut session, 20 * MB).unwrap_err() });
        assert!(is_out_of_memory(&error), "{error}");

        let summary = get_summary();
        let [failure] = summary.failures() else {
            panic!("not one failure in\n{summary}");
        };
        assert_eq!(
            (&*failure.space, failure.requested_bytes),
            ("ort:shared", 20 * MB)
        );
        let scopes: Vec<_> = failure
            .open_scopes
            .iter()
            .map(|scope| &scope.name)
            .collect();
        assert_eq!(scopes, ["greedy", "model_forward"]);
        assert_eq!(
            summary.space(shared()).unwrap().capacity_bytes,
            Some(16 * MB)
        );
        let _output = run(&mut session, 8 * MB);
        assert_eq!(levels(shared()).0, 8 * MB);
    });
}

#[test]
fn it_refuses_no_room_and_a_second_call() {
    isolated(|| {
        let refusal = |limit| {
            share_ort_arena(&ENVIRONMENT, limit)
                .unwrap_err()
                .to_string()
        };
        assert!(refusal(0).contains("limit is 0"));
        share_ort_arena(&ENVIRONMENT, None).unwrap();
        assert!(refusal(MB).contains("already"));
    });
}

#[test]
fn a_runs_own_request_to_shrink_it_is_refused() {
    isolated(|| {
        share_ort_arena(&ENVIRONMENT, None).unwrap();
        let mut options = ort::session::RunOptions::new().unwrap();
        options
            .set("memory.enable_memory_arena_shrinkage", "cpu:0")
            .unwrap();
        let mut session = sharing_session(&filler());
        let outcome = session.run_with_options(ort::inputs![request(4)], &options);
        assert!(outcome.unwrap_err().to_string().contains("arena"));
    });
}

//! Tensor tracking.

use gpumemprof::{Profiled, Summary, TfMemoryProfiler, get_summary};
use gpumemprof_tensorflow::builder::Builder;
use tensorflow::{Code, DataType, Session, SessionOptions, SessionRunArgs};

use crate::{Filler, MB, ON_CALLER, ON_POOL, assert_near, shape_of, with_settings};

/// The summary of three runs, the largest of 16 MB.
fn tracked() -> Summary {
    let filler = Filler::warm();
    let profiler = TfMemoryProfiler::new();
    profiler.enable_tensor_tracking(true);
    for megabytes in [2, 16, 4] {
        let _scope = profiler.profile_context("predict");
        filler.fetch(&filler.sum, megabytes).unwrap();
    }
    profiler.get_summary()
}

#[test]
fn tensors_are_listed_at_their_largest_on_any_thread() {
    for threads in [ON_CALLER, ON_POOL] {
        with_settings(&[threads], || {
            let summary = tracked();
            let graph = &summary.graphs()[0];
            assert_eq!((&*graph.name, graph.runs), ("filler", 3));
            let listed: Vec<_> = (graph.tensors.iter())
                .map(|it| (&*it.node, &*it.op, &*it.dtype, &it.shape[..], it.bytes))
                .collect();
            let expected = [
                ("filled", "Fill", "f32", &[4096, 1024][..], 16 * MB),
                ("reversed", "ReverseV2", "f32", &[4096, 1024], 16 * MB),
                ("sum", "Sum", "f32", &[1024], 4096),
            ];
            assert_eq!(listed[..3], expected);
            assert_eq!(graph.tensors[0].device, "CPU:0");
            assert_near(graph.allocators[0].run_peak_bytes, 32 * MB);
            assert_eq!(graph.allocators[0].in_use_peak_bytes, None);

            let report = summary.to_string();
            let row = report.lines().find(|line| line.starts_with("filled "));
            let cells: Vec<_> = row.expect(&report).split_whitespace().collect();
            assert_eq!(
                cells.join(" "),
                "filled Fill CPU:0 f32 [4096, 1024] 16.00 MB"
            );
            let read_back = Summary::from_json(&summary.to_json()).unwrap();
            assert_eq!(read_back.graphs(), summary.graphs());
            assert_eq!(get_summary().graphs(), []);
        });
    }
}

/// The allocator is the one that TensorFlow uses on a GPU.
#[test]
fn a_trace_sees_inside_the_bfc_allocator() {
    with_settings(&[ON_CALLER, ("TF_CPU_ALLOCATOR_USE_BFC", "true")], || {
        let summary = tracked();
        let allocator = &summary.graphs()[0].allocators[0];
        assert!(allocator.name.contains("bfc"), "{allocator:?}");
        assert_near(allocator.run_peak_bytes, 32 * MB);
        assert_near(allocator.in_use_peak_bytes.unwrap(), 32 * MB);
        // The arena stays.
        assert!(crate::native(&summary, &["predict"]).net_bytes as u64 >= 32 * MB);
    });
}

#[test]
fn only_a_recording_profiler_that_asks_traces() {
    with_settings(&[], || {
        let filler = Filler::warm();
        let profiler = TfMemoryProfiler::new();
        let shape = shape_of(1);
        let session = Profiled::new(filler.session.inner(), "lent").with_profiler(&profiler);
        // The same arguments throughout, so that one run's options would show in the next.
        let mut args = SessionRunArgs::new();
        args.add_feed(&filler.shape, 0, &shape);
        args.request_fetch(&filler.sum, 0);
        let mut is_traced = || {
            session.run(&mut args).unwrap();
            args.get_metadata().is_some()
        };
        assert!(!is_traced());
        profiler.enable_tensor_tracking(true);
        assert!(profiler.get_summary().limits()[0].contains("no run was traced"));
        assert!(is_traced());
        profiler.stop();
        assert!(!is_traced());
        profiler.start();
        profiler.enable_tensor_tracking(false);
        assert!(!is_traced());
        assert_eq!(profiler.get_summary().graphs()[0].runs, 1);
        profiler.reset();
        assert_eq!(profiler.get_summary().graphs(), []);
    });
}

#[test]
fn the_programs_own_options_stand() {
    with_settings(&[ON_POOL], || {
        let filler = Filler::warm();
        gpumemprof::global().enable_tensor_tracking(true);
        // `inter_op_thread_pool: -1`, which is the calling thread.
        let options = [0x18, 255, 255, 255, 255, 255, 255, 255, 255, 255, 1];
        let shape = shape_of(16);
        let mut args = SessionRunArgs::new();
        args.add_feed(&filler.shape, 0, &shape);
        args.request_fetch(&filler.sum, 0);
        args.set_run_options(&options);
        filler.session.run(&mut args).unwrap();

        assert_eq!(args.get_run_options(), Some(&options[..]));
        let summary = get_summary();
        assert_eq!(summary.graphs()[0].tensors[0].bytes, 16 * MB);
        let run = crate::native(&summary, &["filler_forward"]);
        assert_near(run.peak_bytes, 32 * MB);
    });
}

#[test]
fn a_failing_run_gives_the_same_error_when_tracked() {
    with_settings(&[], || {
        let codes = || {
            let filler = Filler::new().unwrap();
            let too_large = filler.fetch(&filler.sum, 1 << 30).unwrap_err();

            let mut malformed = SessionRunArgs::new();
            malformed.set_run_options(&[0xff]);
            let malformed = filler.session.run(&mut malformed).unwrap_err();

            let mut builder = Builder::default();
            let node = builder.node_with("Placeholder", "misplaced", &[], |node| {
                node.set_device("/device:GPU:99")?;
                Ok(node.set_attr_type("dtype", DataType::Float)?)
            });
            let session = Session::new(&SessionOptions::new(), &builder.graph).unwrap();
            let mut args = SessionRunArgs::new();
            args.request_fetch(&node.unwrap(), 0);
            let misplaced = Profiled::new(session, "m").run(&mut args).unwrap_err();
            assert!(misplaced.to_string().contains("Cannot assign a device"));
            [too_large, malformed, misplaced].map(|status| status.code())
        };
        let expected = codes();
        assert_eq!(expected[0], Code::ResourceExhausted);
        gpumemprof::global().enable_tensor_tracking(true);
        assert_eq!(codes(), expected);
    });
}

//! The adapter and the example on the real libtensorflow.

mod footprint;
// By path, since its crate would bring a simulated driver and tokio into the build.
#[allow(dead_code)]
#[path = "../../../../tests/src/isolate.rs"]
mod isolate;
mod memory;
mod resnet;
mod tracking;

use gpumemprof::{Memory, Profiled, Space, Summary};
use gpumemprof_tensorflow::builder::Builder;
use isolate::Child;
use tensorflow::{DataType, Operation, Session, SessionOptions, SessionRunArgs, Tensor};

gpumemprof::install!(native);

const MB: u64 = 1 << 20;

/// TensorFlow reads its settings once in a process.
fn with_settings(settings: &[(&str, &str)], body: impl FnOnce()) {
    let mut child = Child::new().env("TF_ENABLE_ONEDNN_OPTS", "0");
    child = child.env_remove("TF_NUM_INTEROP_THREADS");
    for (name, value) in settings {
        child = child.env(name, value);
    }
    child.run(|| {
        tensorflow::library::load().unwrap();
        body();
    });
}

const ON_CALLER: (&str, &str) = ("TF_NUM_INTEROP_THREADS", "-1");
const ON_POOL: (&str, &str) = ("TF_NUM_INTEROP_THREADS", "2");

fn native(summary: &Summary, path: &[&str]) -> Memory {
    summary.scope(path).unwrap().memory(Space::NATIVE).unwrap()
}

/// A run has small blocks of its own, and a process's level is known within 64 KiB a thread.
#[track_caller]
fn assert_near(bytes: impl TryInto<i64>, expected: u64) {
    let bytes = bytes.try_into().ok().unwrap();
    let error = bytes.abs_diff(expected as i64);
    assert!(error < MB / 4, "{bytes} is not near {expected}");
}

/// Fills a tensor of a size that is fed, so that nothing is folded into a constant. It is reversed
/// into a second one, and that is summed.
struct Filler {
    session: Profiled<Session>,
    shape: Operation,
    filled: Operation,
    sum: Operation,
}

impl Filler {
    fn new() -> anyhow::Result<Self> {
        let mut builder = Builder::default();
        let shape = builder.placeholder("shape", DataType::Int64)?;
        let one = builder.constant("one", Tensor::from(1f32))?;
        let axis = builder.constant("axis", Tensor::from(&[0][..]))?;
        let filled = builder.node("Fill", "filled", &[&shape, &one])?;
        let reversed = builder.node("ReverseV2", "reversed", &[&filled, &axis])?;
        let sum = builder.node("Sum", "sum", &[&reversed, &axis])?;
        let session = Session::new(&SessionOptions::new(), &builder.graph)?;
        Ok(Self {
            session: Profiled::new(session, "filler"),
            shape,
            filled,
            sum,
        })
    }

    /// One whose one-off memory has been allocated, outside any record.
    fn warm() -> Self {
        let filler = Self::new().unwrap();
        filler.fetch(&filler.filled, 1).unwrap();
        filler.fetch(&filler.sum, 1).unwrap();
        gpumemprof::global().reset();
        filler
    }

    fn fetch(&self, node: &Operation, megabytes: u64) -> tensorflow::Result<Tensor<f32>> {
        let shape = shape_of(megabytes);
        let mut args = SessionRunArgs::new();
        args.add_feed(&self.shape, 0, &shape);
        let token = args.request_fetch(node, 0);
        self.session.run(&mut args)?;
        args.fetch(token)
    }
}

fn shape_of(megabytes: u64) -> Tensor<i64> {
    Tensor::from(&[megabytes as i64 * 256, 1024][..])
}

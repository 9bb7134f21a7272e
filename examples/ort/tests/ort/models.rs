//! Tiny models whose memory is known, written in ONNX's protobuf.

use std::sync::LazyLock;

use gpumemprof::Profiled;
use ort::environment::Environment;
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use ort::value::{DynValue, Tensor};

const FLOAT: u8 = 1;
const INT64: u8 = 7;

pub static ENVIRONMENT: LazyLock<Environment> =
    LazyLock::new(|| gpumemprof_ort_example::start_runtime().unwrap());

fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    assert!(content.len() < 128, "its length takes more than a byte");
    [&[number << 3 | 2, content.len() as u8], &content[..]].concat()
}

/// A chain of operators from the input `a` to an output of type `element`.
fn chain(operators: &[&str], element: u8) -> Vec<u8> {
    let name = |number, step: usize| field(number, &[&[b'a' + step as u8]]);
    let end = |number, step, element| {
        let kind = field(2, &[&field(1, &[&[0x08, element]])]);
        field(number, &[&name(1, step), &kind])
    };
    let nodes = operators.iter().enumerate().flat_map(|(step, operator)| {
        let operator = field(4, &[operator.as_bytes()]);
        field(1, &[&name(1, step), &name(2, step + 1), &operator])
    });
    let graph = field(
        7,
        &[
            &nodes.collect::<Vec<u8>>(),
            &field(2, &[b"chain"]),
            &end(11, 0, INT64),
            &end(12, operators.len(), element),
        ],
    );
    let (format_version, operator_set) = ([0x08, 8], field(8, &[&[0x10, 13]]));
    [&format_version[..], &operator_set, &graph].concat()
}

/// Its output has the size that is asked for.
pub fn filler() -> Vec<u8> {
    chain(&["ConstantOfShape"], FLOAT)
}

/// It makes a tensor of the size that is asked for, and frees it before it returns.
pub fn summer() -> Vec<u8> {
    chain(&["ConstantOfShape", "ReduceSum"], FLOAT)
}

/// Its output is its input.
pub fn empty() -> Vec<u8> {
    chain(&[], INT64)
}

pub fn builder() -> SessionBuilder {
    let builder = Session::builder(&ENVIRONMENT).unwrap();
    builder.with_intra_threads(2).unwrap()
}

pub fn load(mut builder: SessionBuilder, model: &[u8]) -> Profiled<Session> {
    Profiled::new(builder.commit_from_memory(model).unwrap(), "model")
}

/// With an arena of its own.
pub fn session(model: &[u8]) -> Profiled<Session> {
    load(builder(), model)
}

/// With the environment's allocators.
pub fn sharing_session(model: &[u8]) -> Profiled<Session> {
    load(builder().with_env_allocators().unwrap(), model)
}

/// The input that asks for a tensor of this size.
pub fn request(bytes: u64) -> Tensor<i64> {
    Tensor::from_array(([1], vec![bytes.cast_signed() / 4])).unwrap()
}

pub fn try_run(session: &mut Profiled<Session>, bytes: u64) -> ort::Result<DynValue> {
    let outputs = session.run(ort::inputs![request(bytes)])?;
    Ok(outputs.into_iter().next().unwrap().1)
}

#[track_caller]
pub fn run(session: &mut Profiled<Session>, bytes: u64) -> DynValue {
    try_run(session, bytes).unwrap()
}

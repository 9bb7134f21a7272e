//! What the test modules share. The edition 2021 fixture has its own name for the crate, so they
//! reach it through here.

use std::future::Future;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::runtime::{Memory, Profiler, Space, Summary};
pub use crate::runtime::{profile_context, profile_function};

pub const MB: usize = 1 << 20;

/// Runs `work` inside the scope "test" of a profiler of its own.
pub fn summary_of(work: impl FnOnce()) -> Summary {
    let profiler = Profiler::new();
    let scope = profiler.profile_context("test");
    work();
    drop(scope);
    profiler.get_summary()
}

/// The scopes that `work` opened, as sorted `outer/inner` paths.
pub fn scopes_of(work: impl FnOnce()) -> Vec<String> {
    let paths = paths(&summary_of(work));
    let below = paths.iter().filter_map(|path| path.strip_prefix("test/"));
    below.map(String::from).collect()
}

pub fn paths(summary: &Summary) -> Vec<String> {
    let mut paths: Vec<_> = summary
        .scopes()
        .iter()
        .map(|scope| scope.path.join("/"))
        .collect();
    paths.sort();
    paths
}

/// The calls and heap figures of a scope directly below "test".
#[track_caller]
pub fn heap(summary: &Summary, name: &str) -> (u64, Memory) {
    let Some(scope) = summary.scope(&["test", name]) else {
        panic!("no scope {name} among {:?}", paths(summary));
    };
    (scope.calls, scope.memory(Space::HEAP).unwrap())
}

pub fn buffer(bytes: usize) -> Vec<u8> {
    std::hint::black_box(Vec::with_capacity(bytes))
}

pub fn poll_once<F: Future + ?Sized>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = poll_once(future.as_mut()) {
            return output;
        }
    }
}

/// Pending on its first poll.
pub fn pause() -> impl Future<Output = ()> {
    let mut paused = false;
    std::future::poll_fn(move |context| {
        if std::mem::replace(&mut paused, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

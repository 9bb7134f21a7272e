//! What most tests need.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use gpumemprof::{Memory, Reconciliation, Space, Summary};

/// 2^10 bytes.
pub const KB: u64 = 1 << 10;
/// 2^20 bytes.
pub const MB: u64 = 1 << 20;

/// One heap block of exactly this size, which the optimiser cannot remove. Its pages stay untouched.
pub fn block(bytes: u64) -> Vec<u8> {
    std::hint::black_box(Vec::with_capacity(bytes as usize))
}

/// A row's figures, or a panic that shows the report.
#[track_caller]
pub fn figures(summary: &Summary, path: &[&str], space: Space) -> Memory {
    match summary.scope(path).and_then(|scope| scope.memory(space)) {
        Some(memory) => memory,
        None => panic!("no {space} figures for {path:?} in\n{summary}"),
    }
}

/// Where RSS goes, or a panic.
#[track_caller]
pub fn rss_terms(summary: &Summary) -> &Reconciliation {
    summary
        .space(Space::RSS)
        .unwrap()
        .reconciliation
        .as_ref()
        .unwrap()
}

/// Polls without an executor, which would allocate.
pub fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Pending at its first poll.
pub fn yield_once() -> impl Future<Output = ()> {
    let mut yielded = false;
    std::future::poll_fn(move |context| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut yielded, true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
}

//! Small programs whose right figures are known. Each prints lines of `SCOPE FIGURE VALUE`, which
//! the driver judges.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::pin;
use std::sync::Barrier;
use std::task::{Context, Poll, Waker};
use std::thread;

use crate::Contestant;

const MB: usize = 1 << 20;

/// What a profiler says of one scope. `None` is a figure that it does not offer.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    /// The most bytes held above the level at entry.
    pub peak: Option<i64>,
    /// Bytes allocated minus bytes freed.
    pub net: Option<i64>,
    /// Bytes allocated.
    pub allocated: Option<i64>,
    /// Net bytes from C's `malloc`.
    pub malloc: Option<i64>,
    /// The process's highest resident set.
    pub rss: Option<i64>,
    /// Finished calls.
    pub calls: Option<i64>,
}

impl Figures {
    fn print(self, scope: &str) {
        for (figure, value) in [
            ("peak", self.peak),
            ("net", self.net),
            ("allocated", self.allocated),
            ("malloc", self.malloc),
            ("rss", self.rss),
            ("calls", self.calls),
        ] {
            if let Some(value) = value {
                println!("{scope} {figure} {value}");
            }
        }
    }
}

fn block(megabytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(megabytes * MB))
}

/// Holds a block from its first poll to its second.
pub async fn hold(megabytes: usize) {
    let (_held, mut polled) = (block(megabytes), false);
    poll_fn(|_| match std::mem::replace(&mut polled, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
}

/// Polls two futures of [`hold`] in turn, as an executor with one thread would.
pub fn interleave(first: impl Future, second: impl Future) {
    let (mut first, mut second) = (pin!(first), pin!(second));
    let context = &mut Context::from_waker(Waker::noop());
    for is_last in [false, true] {
        assert_eq!(first.as_mut().poll(context).is_ready(), is_last);
        assert_eq!(second.as_mut().poll(context).is_ready(), is_last);
    }
}

pub(crate) fn run<C: Contestant>(case: &str) {
    let alone = |body: &mut dyn FnMut()| C::scope("scope", body).print("scope");
    let mut kept = Vec::new();
    match case {
        "nested" => nest::<C>(|| drop(block(1000)), || drop(block(10))),
        "child" => nest::<C>(|| (), || kept = block(8)),
        "churn" => alone(&mut || (0..1000).for_each(|_| drop(block(1)))),
        "earlier" => {
            kept = block(8);
            alone(&mut || kept = Vec::new());
        }
        "consumed" => {
            let convert = |_input: Vec<u8>| block(8);
            kept = block(8);
            alone(&mut || kept = convert(std::mem::take(&mut kept)));
        }
        "threads" if C::PER_THREAD => threads::<C>(),
        "threads" => {}
        "tasks" => C::tasks(),
        "realloc" => alone(&mut || {
            kept = block(8);
            kept.reserve_exact(64 * MB);
        }),
        "refused" => alone(&mut || {
            assert!(black_box(&mut kept).try_reserve_exact(1 << 50).is_err());
        }),
        "names" => C::batches(1_000_000),
        "library" => alone(&mut || {
            kept = block(5);
            // SAFETY: the block is checked, and written within its size.
            unsafe {
                let foreign = black_box(libc::malloc(500 * MB));
                assert!(!foreign.is_null());
                black_box(libc::memset(foreign, 1, 500 * MB));
            }
        }),
        _ => panic!("no case {case}"),
    }
    black_box(&kept);
    for (scope, figures) in C::afterwards() {
        figures.print(&scope);
    }
}

fn nest<C: Contestant>(before: impl Fn(), mut child: impl FnMut()) {
    let mut inner = Figures::default();
    let outer = C::scope("outer", &mut || {
        before();
        inner = C::scope("inner", &mut child);
    });
    outer.print("outer");
    inner.print("inner");
}

fn threads<C: Contestant>() {
    let both = &Barrier::new(2);
    thread::scope(|scope| {
        for (name, megabytes) in [("small", 8), ("large", 64)] {
            scope.spawn(move || {
                let figures = C::scope(name, &mut || {
                    both.wait();
                    let _held = block(megabytes);
                    both.wait();
                });
                figures.print(name);
            });
        }
    });
}

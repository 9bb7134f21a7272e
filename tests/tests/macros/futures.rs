//! Async functions, and functions that return futures.

#![forbid(unsafe_code)]
#![deny(warnings, clippy::pedantic)]

use std::future::ready;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::rc::Rc;

use async_trait::async_trait;

use crate::support::{MB, block_on, buffer, heap, pause, poll_once, profile_function, summary_of};

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Holds 1 MB across a pause and 2 MB more after it.
async fn work() -> usize {
    let first = buffer(MB);
    pause().await;
    first.capacity() + buffer(2 * MB).capacity()
}

/// The future is one call of `name`, which holds `work`'s memory, `boxes` bytes at most besides,
/// and nothing of what happens between its polls.
#[track_caller]
fn assert_measures_polls<F: Future<Output = usize>>(
    name: &str,
    boxes: u64,
    make: impl FnOnce() -> F,
) {
    let summary = summary_of(|| {
        let mut future = pin!(make());
        assert!(poll_once(future.as_mut()).is_pending());
        let _between_polls = buffer(64 * MB);
        assert_eq!(block_on(future), 3 * MB);
    });
    let (calls, memory) = heap(&summary, name);
    assert_eq!((calls, memory.net_bytes), (1, 0), "{name}");
    assert!(
        (3 << 20..=(3 << 20) + boxes).contains(&memory.peak_bytes),
        "{name}: {memory:?}"
    );
}

#[test]
fn async_function() {
    #[profile_function]
    async fn load() -> usize {
        work().await
    }

    assert_measures_polls("load", 0, load);
}

#[async_trait]
trait Source {
    async fn load(&self, label: String) -> usize;

    #[profile_function]
    async fn provided(self: Box<Self>) -> usize {
        work().await
    }
}

#[derive(Debug)]
struct Before;
struct After;
struct OnMethod;

#[profile_function]
#[async_trait]
impl Source for Before {
    async fn load(&self, label: String) -> usize {
        assert_eq!(format!("{self:?}{label}"), "Before");
        work().await
    }
}

#[async_trait]
#[profile_function]
impl Source for After {
    async fn load(&self, _: String) -> usize {
        work().await
    }
}

#[async_trait]
impl Source for OnMethod {
    #[profile_function]
    async fn load(&self, _label: String) -> usize {
        work().await
    }
}

#[test]
fn async_trait_in_any_order() {
    assert_measures_polls("Before::load", 0, || Before.load(String::new()));
    assert_measures_polls("After::load", 0, || After.load(String::new()));
    assert_measures_polls("load", 0, || OnMethod.load(String::new()));
    assert_measures_polls("provided", 0, || Box::new(After).provided());
}

#[test]
fn returned_futures() {
    type Alias = BoxFuture<'static, usize>;

    #[profile_function]
    fn block() -> Alias {
        Box::pin(async { work().await })
    }

    #[profile_function]
    fn alias() -> Alias {
        let future = work();
        Box::pin(async move { black_box(future.await) })
    }

    #[profile_function]
    fn delegated(cached: Option<&usize>) -> BoxFuture<'_, usize> {
        if let Some(size) = cached {
            return Box::pin(ready(*size));
        }
        Box::pin(work())
    }

    #[profile_function]
    fn local(shared: Rc<usize>) -> Pin<Box<dyn Future<Output = usize>>> {
        let future = work();
        Box::pin(async move { future.await * *shared })
    }

    #[profile_function]
    fn opaque() -> impl Future<Output = usize> + Send + Sync {
        work()
    }

    #[profile_function]
    fn unpinned() -> impl Future<Output = usize> + Unpin {
        Box::pin(work())
    }

    assert_measures_polls("block", 0, block);
    assert_measures_polls("alias", 256, alias);
    assert_measures_polls("delegated", 256, || delegated(None));
    let shared = Rc::new(1);
    assert_measures_polls("local", 256, || local(Rc::clone(&shared)));
    assert_measures_polls("opaque", 0, opaque);
    assert_measures_polls("unpinned", 256, unpinned);
    assert_eq!(block_on(delegated(Some(&1))), 1);
}

#[test]
fn an_async_block_boxed_by_a_method() {
    trait Boxed: Future + Send + Sized + 'static {
        fn boxed(self) -> BoxFuture<'static, Self::Output> {
            Box::pin(self)
        }
    }
    impl<F: Future + Send + 'static> Boxed for F {}

    #[profile_function]
    fn load() -> BoxFuture<'static, usize> {
        async move { black_box(work().await) }.boxed()
    }

    assert_measures_polls("load", 0, load);
}

#[test]
fn making_a_future_is_eager_and_part_of_the_same_call() {
    #[profile_function]
    fn prepared(made: &mut bool) -> impl Future<Output = usize> + use<> {
        *made = true;
        let first = buffer(MB);
        async move {
            pause().await;
            first.capacity() + buffer(2 * MB).capacity()
        }
    }

    assert_measures_polls("prepared", 0, || {
        let mut made = false;
        let future = prepared(&mut made);
        assert!(made);
        future
    });

    let summary = summary_of(|| drop(prepared(&mut false)));
    let (calls, memory) = heap(&summary, "prepared");
    assert_eq!(
        (calls, memory.peak_bytes, memory.net_bytes),
        (1, 1 << 20, 0)
    );
}

#[test]
fn a_future_with_further_bounds_keeps_them() {
    #[profile_function]
    fn cloneable() -> impl Future<Output = u8> + Clone {
        ready(1)
    }

    let future = cloneable();
    assert_eq!((block_on(future.clone()), block_on(future)), (1, 1));
}

#[test]
fn an_associated_future_is_followed_if_it_is_boxed() {
    trait Service {
        type Future;
        fn call(&self) -> Self::Future;
    }

    #[profile_function]
    impl Service for Before {
        type Future = BoxFuture<'static, usize>;
        fn call(&self) -> Self::Future {
            Box::pin(work())
        }
    }

    #[profile_function]
    impl Service for After {
        type Future = std::future::Ready<Vec<u8>>;
        fn call(&self) -> Self::Future {
            ready(buffer(MB))
        }
    }

    assert_measures_polls("Before::call", 256, || Before.call());
    let summary = summary_of(|| assert_eq!(block_on(After.call()).capacity(), MB));
    let (calls, memory) = heap(&summary, "After::call");
    assert_eq!((calls, memory.net_bytes), (1, 1 << 20));
}

#[test]
fn a_boxed_future_may_outlive_its_output_type() {
    #[profile_function]
    fn passed_on<T>(future: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
        future
    }

    assert_eq!(block_on(passed_on(Box::pin(ready(1)))), 1);
}

#[test]
fn a_send_future_stays_send() {
    #[profile_function]
    async fn borrowing(cell: std::cell::Cell<usize>, text: &str) -> Result<impl Send, String> {
        pause().await;
        (cell.into_inner() + text.len())
            .checked_sub(1)
            .ok_or_else(String::new)
    }

    let future = borrowing(1.into(), "a");
    assert!(
        std::thread::spawn(|| block_on(future).is_ok())
            .join()
            .unwrap()
    );
}

#[test]
fn recursion_through_a_box() {
    #[profile_function]
    async fn depth(levels: u8) -> u8 {
        if levels == 0 {
            0
        } else {
            1 + Box::pin(depth(levels - 1)).await
        }
    }

    let summary = summary_of(|| assert_eq!(block_on(depth(3)), 3));
    assert_eq!(heap(&summary, "depth").0, 4);
}

#[test]
fn futures_grow_by_a_constant() {
    const WRAPPER: usize = 512;
    struct Large([u8; 4096]);

    macro_rules! sizes {
        ($(#[$attribute:meta])?) => {{
            $(#[$attribute])?
            async fn inner() {
                let state = [0_u8; 4096];
                pause().await;
                black_box(&state);
            }

            $(#[$attribute])?
            async fn outer() {
                inner().await;
            }

            $(#[$attribute])?
            async fn holding(large: Large) {
                pause().await;
                black_box(&large.0);
            }

            [size_of_val(&inner()), size_of_val(&outer()), size_of_val(&holding(Large([0; 4096])))]
        }};
    }

    let (plain, profiled) = (sizes!(), sizes!(#[profile_function]));
    for (at, levels) in [1, 2, 1].into_iter().enumerate() {
        assert!(
            profiled[at] <= plain[at] + levels * WRAPPER,
            "{plain:?} became {profiled:?}"
        );
    }
}

/// The depth that the manual promises under the default `recursion_limit`.
#[test]
fn twelve_async_functions_can_await_one_another() {
    macro_rules! chain {
        ($last:ident) => {
            async fn $last() {}
        };
        ($first:ident $next:ident $($rest:ident)*) => {
            #[profile_function]
            async fn $first() {
                $next().await;
            }
            chain!($next $($rest)*);
        };
    }
    chain!(a b c d e f g h i j k l end);

    fn run(future: impl Future<Output = ()> + Send) {
        block_on(future);
    }
    let summary = summary_of(|| run(a()));
    let depths = summary.scopes().iter().map(|scope| scope.path.len());
    assert_eq!(depths.max(), Some(1 + 12));
}

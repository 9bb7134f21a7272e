//! Everything drops inside the scope, in the order that it does without the attribute.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::{
    MB, block_on, buffer, heap, pause, poll_once, profile_context, profile_function, scopes_of,
    summary_of,
};

thread_local! {
    static DROPPED: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

/// Logs its drop, and opens a scope there whose path shows where that happened.
#[derive(Debug)]
struct Noisy(&'static str);

impl Noisy {
    fn len(&self) -> usize {
        self.0.len()
    }
}

impl Drop for Noisy {
    fn drop(&mut self) {
        profile_context!(self.0, { DROPPED.with_borrow_mut(|log| log.push(self.0)) });
    }
}

fn two(first: &'static str, second: &'static str) -> (Noisy, Noisy) {
    (Noisy(first), Noisy(second))
}

/// Compiles the items as they are and annotated, runs `$call` on each and compares the drops.
macro_rules! same_drops {
    ($test:ident, $scope:literal, $count:literal, $call:expr, $($item:item)*) => {
        #[test]
        #[allow(unused, clippy::all)]
        fn $test() {
            let expected = {
                #[derive(Debug)]
                struct Owner((Noisy, Noisy));
                $($item)*
                $call;
                DROPPED.take()
            };
            let scopes = {
                #[derive(Debug)]
                struct Owner((Noisy, Noisy));
                $(#[profile_function] $item)*
                scopes_of(|| { $call; })
            };
            assert_eq!(expected.len(), $count, "{expected:?}");
            assert_eq!(DROPPED.take(), expected);
            for name in expected {
                assert!(scopes.contains(&format!("{}/{name}", $scope)), "{name}: {scopes:?}");
            }
        }
    };
}

same_drops! {
    arguments_locals_and_temporaries, "f", 11,
    f(Noisy("a"), Noisy("b"), two("c", "d"), Noisy("e"), two("j", "g"), Noisy("h"), Noisy("i")),
    fn f(
        a: Noisy,
        _: Noisy,
        (_, d): (Noisy, Noisy),
        ref e: Noisy,
        (j, _): (Noisy, Noisy),
        _h: Noisy,
        mut i: Noisy,
    ) -> usize {
        let local = Noisy("local");
        Noisy("temporary").len()
    }
}

same_drops! {
    early_return, "f", 3, f(Noisy("a"), Noisy("b")),
    fn f(a: Noisy, b: Noisy) -> Option<usize> {
        Noisy("temporary").len().checked_sub(100)?;
        drop(a);
        None
    }
}

same_drops! {
    unwinding, "f", 3, catch_unwind(AssertUnwindSafe(|| f(Noisy("a"), Noisy("b")))).unwrap_err(),
    fn f(a: Noisy, _: Noisy) {
        let local = Noisy("local");
        std::panic::resume_unwind(Box::new(()));
    }
}

same_drops! {
    unused_self, "Owner::f", 4, Owner(two("x", "y")).f(Noisy("a")),
    impl Owner {
        fn f(self, a: Noisy) -> usize {
            Noisy("temporary").len()
        }
    }
}

same_drops! {
    partly_moved_self, "Owner::f", 4, Box::new(Owner(two("x", "y"))).f(Noisy("a")),
    impl Owner {
        fn f(self: Box<Self>, a: Noisy) -> usize {
            let y = self.0.1;
            Noisy("temporary").len()
        }
    }
}

same_drops! {
    self_in_a_macro, "Owner::f", 8,
    Owner(two("x", "y")).f(Noisy("a"), Noisy("b"), two("c", "d"), Noisy("e")),
    impl Owner {
        fn f(self, a: Noisy, b: Noisy, (c, _): (Noisy, Noisy), e: Noisy) -> usize {
            format!("{:?} {a:?} {b:?} {e:?}", self.0.0);
            let y = self.0.1;
            Noisy("temporary").len()
        }
    }
}

same_drops! {
    self_with_track_caller, "Owner::f", 3, Owner(two("x", "y")).f(Noisy("a")),
    impl Owner {
        #[track_caller]
        fn f(self, a: Noisy) {
            format!("{self:?}");
        }
    }
}

same_drops! {
    async_completed, "Owner::f", 12,
    block_on(Owner(two("x", "y")).f(Noisy("a"), two("b", "c"), Noisy("d"), two("e", "f"), Noisy("g"), Noisy("h"))),
    impl Owner {
        async fn f(
            self,
            a: Noisy,
            b: (Noisy, Noisy),
            _: Noisy,
            (e, _): (Noisy, Noisy),
            g: Noisy,
            unused: Noisy,
        ) -> usize {
            let local = Noisy("local");
            self.0.1.len() + a.len() + b.1.len() + g.len();
            pause().await;
            Noisy("temporary").len()
        }
    }
}

same_drops! {
    async_cancelled, "Owner::f", 6,
    poll_once(Box::pin(Owner(two("x", "y")).f(Noisy("a"), Noisy("b"), Noisy("c"))).as_mut()),
    impl Owner {
        async fn f(self, a: Noisy, b: Noisy, _: Noisy) {
            let local = Noisy("local");
            a.len() + b.len();
            pause().await;
        }
    }
}

same_drops! {
    returned_future, "f", 4, block_on(f(Noisy("a"), Noisy("b"), Noisy("c"))),
    fn f(a: Noisy, b: Noisy, _: Noisy) -> impl std::future::Future<Output = usize> {
        let local = Noisy("local");
        a.len();
        async move { b.len() }
    }
}

#[test]
fn a_block_drops_its_tail_temporaries_inside() {
    let scopes = scopes_of(|| assert_eq!(profile_context!("block", { Noisy("tail").len() }), 4));
    assert_eq!(scopes, ["block", "block/tail"]);
}

#[test]
fn consuming_one_buffer_and_returning_another_nets_zero() {
    struct Tensor(Vec<u8>);

    #[profile_function]
    fn function(input: Vec<u8>) -> Vec<u8> {
        buffer(input.capacity())
    }

    #[profile_function]
    async fn later(input: Vec<u8>) -> Vec<u8> {
        pause().await;
        buffer(input.capacity())
    }

    #[profile_function]
    impl Tensor {
        fn method(self) -> Self {
            Self(buffer(self.0.capacity()))
        }

        fn checked(self) -> Self {
            assert!(self.0.is_empty());
            Self(buffer(self.0.capacity()))
        }
    }

    let summary = summary_of(|| {
        Tensor(block_on(later(function(buffer(8 * MB)))))
            .method()
            .checked();
    });
    for name in ["function", "later", "Tensor::method", "Tensor::checked"] {
        let (calls, memory) = heap(&summary, name);
        assert_eq!(
            (calls, memory.net_bytes, memory.peak_bytes),
            (1, 0, 8 << 20),
            "{name}"
        );
    }
}

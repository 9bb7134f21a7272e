//! The macros that open scopes, and the few helpers that their expansions call.

/// Measures every call of a function, or of every method of an impl block or trait, as a scope.
///
/// ```
/// use gpumemprof::profile_function;
///
/// #[profile_function] // the scope "load"
/// fn load() -> Vec<f32> {
///     vec![0.0; 1024]
/// }
///
/// #[profile_function(name = "fetch_batch")] // counts only while it is polled
/// async fn fetch() {}
///
/// struct Trainer;
///
/// #[profile_function]
/// impl Trainer {
///     fn run(&mut self) {} // the scope "Trainer::run"
///
///     #[profile_function(skip)]
///     fn log(&self) {}
/// }
/// ```
///
/// | Argument | On a function | On an impl block or trait |
/// |---|---|---|
/// | `name = "..."` | Names the scope | Replaces the type's name in `Type::method` |
/// | `profiler = <expr>` | Records in that profiler; may use `self` and the arguments | The same, for each method |
/// | `tags(batch = xs.len())` | [Tags](crate::tag) each call; may use `self` and the arguments | Not allowed |
/// | `skip` | Leaves it out | Leaves it out |
///
/// By-value arguments and `self` drop inside the scope, in their usual order, so a function that
/// consumes one buffer and returns another of the same size nets zero. A function that returns
/// `impl Future` or a boxed future, as `#[async_trait]` methods do, is measured through the polls
/// of that future. A `const fn` is an error alone, and is left out in an impl block.
///
/// # Names and profilers
/// The profiler is anything that derefs to [`Profiler`](crate::Profiler), evaluated on each call.
/// Without one, the scope joins that of the innermost open scope, else the global one. On a block,
/// an expression that uses `self` does not apply to functions without it.
///
/// A method's own attribute overrides its block's. Annotated alone it is `run`, not `Trainer::run`,
/// because the attribute cannot see the block. Names leave out the trait and generic arguments, so
/// `Debug::fmt` and `Display::fmt` share a row unless one has a `name`. On a trait, the default
/// methods are measured. Naked functions, and methods that a macro call generates, are left out.
///
/// # Futures
/// | Function | One call covers |
/// |---|---|
/// | `async fn`, `#[async_trait]` methods in either order, and a body that is only an async block, boxed or not | The polls and the drop |
/// | Returns `impl Future` or `Pin<Box<dyn Future>>`. An alias of the latter counts if its name ends in `Future` or `Fut`, or if the body ends in a boxed async block. | The body too. A boxed future is boxed once more. |
/// | Returns a struct, another alias or `impl Future + Clone` | Only the body. Use [`in_scope`](crate::FutureExt::in_scope) on the future. |
///
/// A `Send` future stays `Send`. It grows by a fixed amount, and by at most one more copy of its
/// by-value arguments.
///
/// # Limits
/// - An `async fn` that returns a closure as `impl Fn(&T)` needs the closure's parameter types
///   written out.
/// - A `#[track_caller]` function that returns a future from anything but a lone async block is
///   measured only through its body.
/// - A method that takes `self` by value and passes it to a macro runs in a closure. If it inherits
///   `#[track_caller]` from its trait, repeat the attribute. If it is `#[track_caller]` or returns
///   `impl Trait`, macros receive `self` as `__self`, which only `dbg!` shows.
/// - An annotated `async fn` takes more of the `recursion_limit`. At the default, a chain of 12 that
///   await one another compiles, against over 30 plain ones (Rust 1.95).
/// - Annotate the code of a global allocator only inside [`Allocator`](crate::Allocator). Without it
///   each scope edge reads RSS, which takes microseconds.
/// - A `#![no_std]` crate can be annotated, but only for targets that have `std`.
pub use chosen::profile_function;

mod chosen {
    #[cfg(not(feature = "off"))]
    pub use gpumemprof_macros::{profile_function, profile_method};
    #[cfg(feature = "off")]
    pub use gpumemprof_macros::{
        profile_function_off as profile_function, profile_method_off as profile_method,
    };
}

/// Installs the allocator, as [`install!`](crate::install) does, and writes a report when the
/// program ends.
///
/// ```
/// #[gpumemprof::main]
/// fn main() {
///     let data = gpumemprof::profile_context!("load", { vec![0_u8; 1024] });
///     assert_eq!(data.len(), 1024);
/// }
/// ```
///
/// | Argument | Effect |
/// |---|---|
/// | `allocator = MiMalloc` | Counts around that allocator, a unit struct, instead of the system's |
/// | `allocator = false` | Leaves `#[global_allocator]` to you |
/// | `native` | Counts C's `malloc` too, for libraries such as libtorch and ONNX Runtime |
/// | `install = false` | Installs nothing; only reports |
///
/// The variable `GPUMEMPROF` picks what is written. `main` itself is no scope. The attribute
/// stacks with `#[tokio::main]` in either order.
///
/// The report is written when `main` returns or panics, after its variables have dropped and its
/// runtime has shut down, or at `process::exit`.
pub use gpumemprof_macros::main;

/// Measures a block as a scope and gives its value.
///
/// ```
/// use gpumemprof::{Profiler, profile_context};
///
/// let data = profile_context!("load", { vec![1_u8; 1024] });
/// for i in 0..3 {
///     // A literal is a format string. Any `&str` or `String` expression is taken as it is.
///     profile_context!("batch_{i}", { data.to_vec() });
/// }
///
/// profile_context!("forward", batch = 32, seq_len = data.len(), { data.to_vec() }); // with tags
///
/// let profiler = Profiler::new();
/// profile_context!(profiler, "step", { data.to_vec() });
/// assert_eq!(profiler.get_summary().scope(&["step"]).unwrap().calls, 1);
/// ```
///
/// `?`, `return`, `break` and `continue` work as in any block. A block that awaits is refused,
/// since other tasks would run inside its scope: use `async { ... }.in_scope(name).await`.
/// The check sees `.await`, and the `join!`, `try_join!` and `select!` of `tokio` and `futures` when
/// written with their crate's name. An await that another macro generates makes the future `!Send`.
///
/// Formatting a literal is charged to no scope; a `format!` of your own, to the enclosing one.
#[macro_export]
macro_rules! profile_context {
    ($($arguments:tt)*) => {
        $crate::__private::profile_block!($crate $($arguments)*)
    };
}

/// `__private` re-exports all of this, which is where expansions look for it.
pub(crate) mod support {
    use std::marker::PhantomData;

    pub use gpumemprof_macros::{profile_block, report_on_return};

    pub use super::chosen::profile_method;
    pub use crate::scope::returned::MaybeBoxed;

    /// Carries a function's return type, even one that cannot be written, into a closure or async
    /// block. As an argument it takes the type that the call is expected to have.
    pub struct Returns<T>(PhantomData<fn(T) -> T>);

    impl<T> Clone for Returns<T> {
        fn clone(&self) -> Self {
            *self
        }
    }

    impl<T> Copy for Returns<T> {}

    impl<T> Returns<T> {
        /// For whichever type the compiler expects.
        pub const INFERRED: Self = Self(PhantomData);

        /// Runs the body. Being `FnOnce` lets it return borrows of what it captured.
        #[inline(always)]
        pub fn call(self, body: impl FnOnce() -> T) -> T {
            body()
        }

        /// Stands in a branch that is never taken.
        pub fn value(self) -> T {
            unreachable!()
        }
    }
}

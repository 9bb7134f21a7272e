//! Naming the profiler that a scope belongs to.

#![deny(warnings, clippy::pedantic)]

use std::sync::{Arc, LazyLock};

use gpumemprof::{CpuMemoryProfiler, GpuMemoryProfiler, Profiler};

use crate::support::{block_on, paths, profile_context, profile_function};

#[test]
fn any_expression_that_derefs_to_a_profiler() {
    static LAZY: LazyLock<CpuMemoryProfiler> = LazyLock::new(CpuMemoryProfiler::new);

    #[profile_function(profiler = LAZY)]
    fn from_static() {}

    #[profile_function(profiler = profiler, name = "argument")]
    fn from_argument(profiler: &Profiler) {}

    #[profile_function(profiler = shared)]
    async fn from_arc(shared: Arc<GpuMemoryProfiler>) {
        drop(shared);
    }

    from_static();
    from_argument(&LAZY);
    profile_context!(LAZY, "block", {});
    assert_eq!(
        paths(&LAZY.get_summary()),
        ["argument", "block", "from_static"]
    );

    let shared = Arc::new(GpuMemoryProfiler::new());
    block_on(from_arc(Arc::clone(&shared)));
    let i = 1;
    profile_context!(&shared, "block_{i}", {});
    assert_eq!(paths(&shared.get_summary()), ["block_1", "from_arc"]);
}

#[test]
fn a_binding_of_a_pattern() {
    struct State(Profiler);

    #[profile_function(profiler = inner)]
    fn now(State(inner): State) {
        drop(inner);
    }

    #[profile_function(profiler = inner)]
    async fn later((State(inner), mut count): (State, u8)) -> u8 {
        drop(inner);
        count += 1;
        count
    }

    let profiler = Profiler::new();
    now(State(profiler.clone()));
    assert_eq!(block_on(later((State(profiler.clone()), 1))), 2);
    assert_eq!(paths(&profiler.get_summary()), ["later", "now"]);
}

#[test]
fn a_field_of_self_stays_free_to_borrow_and_move() {
    struct Trainer {
        profiler: Profiler,
        steps: u8,
    }

    #[profile_function(profiler = self.profiler)]
    impl Trainer {
        fn new(profiler: Profiler) -> Self {
            Self { profiler, steps: 0 }
        }

        fn step(&mut self) -> &mut Self {
            self.steps += 1;
            self
        }

        async fn step_later(&mut self) {
            self.step();
        }

        fn deferred(&mut self) -> impl Future<Output = ()> {
            self.steps += 1;
            self.step_later()
        }

        #[profile_function(name = "finish")]
        fn into_profiler(self) -> Profiler {
            assert_eq!(self.steps, 3);
            self.profiler
        }
    }

    let mut trainer = Trainer::new(Profiler::new());
    block_on(trainer.step().deferred());
    let expected = [
        "Trainer::deferred",
        "Trainer::deferred/Trainer::step_later",
        "Trainer::deferred/Trainer::step_later/Trainer::step",
        "Trainer::step",
        "finish",
    ];
    assert_eq!(paths(&trainer.into_profiler().get_summary()), expected);
}

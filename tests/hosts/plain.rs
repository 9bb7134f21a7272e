//! The cases with no profiler, which is how they must behave with one.

mod cases;
mod mix;

const IS_PROFILED: bool = false;

fn main() {
    cases::run();
}

//! The cases with C's allocator hooked too.

mod cases;
mod mix;

const IS_PROFILED: bool = true;

#[gpumemprof::main(native)]
fn main() {
    cases::run();
}

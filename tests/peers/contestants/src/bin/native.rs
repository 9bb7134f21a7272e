//! gpumemprof, counting C's `malloc` too.

#[gpumemprof::main(native)]
fn main() {
    work::run::<contestants::Ours>();
}

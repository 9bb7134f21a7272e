//! gpumemprof as the README installs it.

#[gpumemprof::main]
fn main() {
    work::run::<contestants::Ours>();
}

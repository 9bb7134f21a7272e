//! The model with a scope on every layer.

#[gpumemprof::main]
fn main() {
    model::serve();
}

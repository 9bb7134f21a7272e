//! The model on the system's allocator, with its scopes stopped.

#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

fn main() {
    gpumemprof::global().stop();
    model::serve();
}

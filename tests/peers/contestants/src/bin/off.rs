//! Every form of annotation, for comparing machine code. With `--cfg plain` it has none.
//!
//! Each exported function is compared, with all that it calls.

use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use gpumemprof::Profiler;
#[cfg(not(plain))]
use gpumemprof::{Profiled, prelude::*, profile_context, profile_function};

#[cfg(plain)]
macro_rules! profile_context {
    ($body:block) => { $body };
    ($_argument:tt $($rest:tt)+) => { profile_context!($($rest)+) };
}

/// Exports a function that the optimiser must keep apart.
macro_rules! compared {
    ($($function:item)*) => { $(#[unsafe(no_mangle)] #[inline(never)] $function)* };
}

#[inline(never)]
fn grow(mut data: Vec<u8>, by: usize) -> Vec<u8> {
    data.resize(data.len() + by, 1);
    data
}

async fn pause(data: Vec<u8>, by: usize) -> Vec<u8> {
    std::future::poll_fn(|_| black_box(std::task::Poll::Ready(()))).await;
    grow(data, by)
}

/// The future's type is hidden, so its `poll` and its drop are compiled as they are.
#[inline(never)]
fn finish(future: Pin<&mut dyn Future<Output = Vec<u8>>>) {
    drop(black_box(future).poll(&mut Context::from_waker(Waker::noop())));
}

#[cfg_attr(not(plain), profile_function)]
async fn fetch(data: Vec<u8>) -> Vec<u8> {
    pause(data, 1).await
}

#[cfg_attr(not(plain), profile_function(profiler = _profiler, tags(len = data.len())))]
async fn fetch_tagged(_profiler: &Profiler, data: Vec<u8>) -> Vec<u8> {
    pause(data, 2).await
}

#[cfg_attr(not(plain), profile_function)]
fn opaque(data: Vec<u8>) -> impl Future<Output = Vec<u8>> {
    pause(grow(data, 3), 3)
}

#[cfg_attr(not(plain), profile_function)]
fn boxed(data: Vec<u8>) -> Pin<Box<dyn Future<Output = Vec<u8>>>> {
    Box::pin(async move { pause(data, 4).await })
}

#[cfg_attr(not(plain), derive(Profiled))]
struct Layer {
    weights: Vec<u8>,
}

#[cfg_attr(not(plain), profile_function)]
impl Layer {
    fn forward(&self, data: Vec<u8>) -> Vec<u8> {
        grow(data, self.weights.len())
    }

    fn consume(self) -> Vec<u8> {
        grow(self.weights, 5)
    }

    async fn fetch(&self, data: Vec<u8>) -> Vec<u8> {
        pause(data, self.weights.len()).await
    }
}

#[cfg_attr(not(plain), profile_function)]
trait Widen {
    fn widen(&self, data: Vec<u8>) -> Vec<u8> {
        grow(data, 6)
    }
}

impl Widen for Layer {}

#[cfg(not(plain))]
type Model = Profiled<Layer>;
#[cfg(plain)]
type Model = Layer;

compared! {
    #[cfg_attr(not(plain), profile_function)]
    fn form_function(data: Vec<u8>, _dropped: String) -> Vec<u8> {
        grow(data, 7)
    }

    #[cfg_attr(not(plain), profile_function(name = "own", profiler = _profiler, tags(by = by)))]
    fn form_function_with_arguments(_profiler: &Profiler, data: Vec<u8>, by: usize) -> Vec<u8> {
        grow(data, by + 8)
    }

    fn form_impl_block(layer: Layer, data: Vec<u8>) -> [Vec<u8>; 2] {
        [layer.forward(data), layer.consume()]
    }

    fn form_trait(layer: &Layer, data: Vec<u8>) -> Vec<u8> {
        layer.widen(data)
    }

    fn form_async_function(data: Vec<u8>) {
        finish(pin!(fetch(data)));
    }

    fn form_async_function_with_arguments(profiler: &Profiler, data: Vec<u8>) {
        finish(pin!(fetch_tagged(profiler, data)));
    }

    fn form_async_method(layer: &Layer, data: Vec<u8>) {
        finish(pin!(layer.fetch(data)));
    }

    fn form_returned_future(data: Vec<u8>) {
        finish(pin!(opaque(data)));
    }

    fn form_boxed_future(data: Vec<u8>) {
        finish(boxed(data).as_mut());
    }

    fn form_context(data: Vec<u8>) -> Vec<u8> {
        profile_context!("fixed", { grow(data, 9) })
    }

    fn form_context_with_arguments(_profiler: &Profiler, data: Vec<u8>, i: usize) -> Vec<u8> {
        profile_context!(_profiler, "batch_{i}", len = data.len(), { grow(data, i + 10) })
    }

    fn form_guard(data: Vec<u8>) -> Vec<u8> {
        #[cfg(not(plain))]
        let _scope = profile_context("guard").tag("len", data.len());
        grow(data, 11)
    }

    fn form_in_scope(data: Vec<u8>) {
        let future = pause(data, 12);
        #[cfg(not(plain))]
        let future = future.in_scope("task");
        finish(pin!(future));
    }

    fn form_profiled_call(model: &Model, data: Vec<u8>) -> Vec<u8> {
        #[cfg(not(plain))]
        return model.call(|layer| grow(layer.forward(data), 13));
        #[cfg(plain)]
        return grow(model.forward(data), 13);
    }

    fn form_profiled_new(layer: Layer) -> Model {
        #[cfg(not(plain))]
        return layer.profiled();
        #[cfg(plain)]
        return layer;
    }
}

// `main` declares the allocator that is the default anyway.
#[cfg(plain)]
#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

#[cfg_attr(not(plain), gpumemprof::main)]
fn main() {
    black_box(grow(Vec::new(), 14));
}

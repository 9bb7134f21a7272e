//! The adapter on the real libtorch. `run test` sets up what these need.

mod cuda;
mod footprint;
mod modules;
mod native;
mod python;

use tch::{Device, Kind, Tensor};

gpumemprof::install!(native);

/// An uninitialised tensor of this size.
fn tensor(bytes: u64, device: Device) -> Tensor {
    Tensor::empty([bytes as i64], (Kind::Uint8, device))
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use `run test`"))
}

//! Keeps every output of a model on an older candle, and prints the report that finds the leak.

use candle_core::{Device, Result};

#[gpumemprof::main]
fn main() -> Result<()> {
    let mut outputs = Vec::new();
    gpumemprof_older_candle::serve(&Device::cuda_if_available(0)?, |output| {
        outputs.push(output);
    })
}

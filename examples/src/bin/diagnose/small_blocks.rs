//! A server that hands a line of text to a C logger for each request, and never takes it back.

use std::ffi::{CString, c_char};

use anyhow::Result;
use candle_core::{Device, Tensor};
use gpumemprof::{profile_context, profile_function};

const REQUESTS: usize = 10_000;

pub fn run(device: &Device, fixed: bool) -> Result<()> {
    for id in 0..REQUESTS {
        profile_context!("request", {
            let features = Tensor::new(&[id as f32, 1.0, 2.0], device)?;
            let score = score(&features)?;
            log(id, score, fixed)?;
        });
    }
    println!("served {REQUESTS} requests");
    Ok(())
}

#[profile_function]
fn score(features: &Tensor) -> Result<f32> {
    Ok(features.sqr()?.sum_all()?.to_scalar()?)
}

#[profile_function]
fn log(id: usize, score: f32, fixed: bool) -> Result<()> {
    // 100 bytes with its terminator.
    let line = CString::new(format!("{:99}", format!("request {id} scored {score}")))?;
    c_logger(if fixed {
        line.as_ptr()
    } else {
        line.into_raw()
    });
    Ok(())
}

/// Stands in for a C function that only borrows its argument.
extern "C" fn c_logger(line: *const c_char) {
    std::hint::black_box(line);
}

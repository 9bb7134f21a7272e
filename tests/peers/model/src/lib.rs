//! Serves forward passes of the examples' sentence encoder.

use std::hint::black_box;

use candle_core::Device;
use gpumemprof_examples::encoder::{BATCHES, FILES, MODEL, SentenceEncoder};
use gpumemprof_hub::Hub;

/// Loads the model and answers the driver, with all work on this thread.
pub fn serve() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1);
    pool.use_current_thread().build_global().unwrap();
    let folder = Hub::from_env().fetch(MODEL, &FILES).unwrap();
    let encoder = SentenceEncoder::load(&folder, &Device::Cpu).unwrap();
    let tokens = encoder.tokenise(&BATCHES[0]).unwrap();
    let passes = |repeats| {
        for _ in 0..repeats {
            black_box(encoder.bert.call(|bert| bert.forward(&tokens)).unwrap());
        }
    };
    work::serve(&[("forward", &passes)], |_, body| body());
}

//! What the two programs share.

use std::path::PathBuf;

use anyhow::Result;
use gpumemprof_hub::Hub;
use ort::environment::Environment;

pub const NETWORK: &str = "onnx/model.onnx";

const FILES: [&str; 5] = [
    "config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    NETWORK,
];

/// Each sentence is nearest in meaning to its neighbour.
pub const SENTENCES: [&str; 6] = [
    "The cat sleeps on the sofa.",
    "A kitten naps on the couch.",
    "The server ran out of memory.",
    "Our service crashed for lack of RAM.",
    "Bake the bread for an hour.",
    "Leave the loaf in the oven until noon.",
];

/// The model's folder. The first call downloads 91 MB.
pub fn model() -> Result<PathBuf> {
    Hub::from_env().fetch("Xenova/all-MiniLM-L6-v2", &FILES)
}

/// Loads the library that `ORT_DYLIB_PATH` names.
#[gpumemprof::profile_function]
pub fn start_runtime() -> ort::Result<Environment> {
    ort::init().with_telemetry(false).build()
}

/// Long passages, whose attention takes far more memory than the sentences' does.
pub fn passages() -> Vec<String> {
    SENTENCES.map(|sentence| sentence.repeat(12)).into()
}

/// Prints the sentence that is nearest to each, given their vectors of length 1.
pub fn print_nearest(vectors: &[Vec<f32>]) {
    for (index, vector) in vectors.iter().enumerate() {
        let similarity = |other: &Vec<f32>| vector.iter().zip(other).map(|(a, b)| a * b).sum();
        let scores = vectors.iter().map::<f32, _>(similarity).enumerate();
        let others = scores.filter(|&(other, _)| other != index);
        if let Some((nearest, score)) = others.max_by(|a, b| a.1.total_cmp(&b.1)) {
            println!("{:40}{:40}{score:.3}", SENTENCES[index], SENTENCES[nearest]);
        }
    }
}

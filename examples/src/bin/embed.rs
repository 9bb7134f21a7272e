//! Profiles a pretrained sentence encoder: loading it, tokenising and the forward pass.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use candle_core::Device;
use gpumemprof::prelude::*;
use gpumemprof::{format_bytes, profile_context};
use gpumemprof_examples::encoder::{BATCHES, FILES, MODEL, SentenceEncoder, compare};
use gpumemprof_hub::Hub;

const USAGE: &str = "usage: embed [--model DIR]";

// Installs the counting allocator, and prints the report when `main` ends.
#[gpumemprof::main]
fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let folder = match arguments.as_slice() {
        [] => download()?,
        [flag, folder] if flag == "--model" => folder.into(),
        [flag] if flag == "--help" || flag == "-h" => {
            println!("{USAGE}\nWithout --model, downloads {MODEL} (91 MB).");
            return Ok(());
        }
        _ => bail!("unexpected arguments {arguments:?}\n{USAGE}"),
    };

    let device = Device::cuda_if_available(0)?;
    // `load`, `tokenise` and `pool` carry `#[profile_function]`; the network is `Profiled`.
    let encoder = SentenceEncoder::load(&folder, &device)?;
    let footprint = encoder.bert.footprint();
    // The report then says what each field weighs.
    gpumemprof::global().add_footprint(&footprint);
    let (parameters, size) = (
        footprint.parameters(),
        format_bytes(footprint.measured_bytes()),
    );
    println!("{parameters} parameters in {size}\n");
    drop(footprint);

    let mut vectors = Vec::with_capacity(BATCHES.len());
    for sentences in BATCHES {
        // Calls with one name share a row, which shows the highest peak among them.
        vectors.push(profile_context!("batch", { encoder.embed(&sentences)? }));
    }
    print_nearest(BATCHES.as_flattened(), &compare(&vectors)?);
    Ok(())
}

fn download() -> Result<PathBuf> {
    Hub::from_env().fetch(MODEL, &FILES).map_err(|error| {
        anyhow!(
            "{error:#}\nPass a copy of the model with --model DIR, or run the example that needs \
             no download:\n    cargo run --release --bin train"
        )
    })
}

fn print_nearest(sentences: &[&str], similarities: &[Vec<f32>]) {
    println!("{:30}  {:30}  similarity", "sentence", "nearest in meaning");
    for (index, (sentence, row)) in sentences.iter().zip(similarities).enumerate() {
        let others = row.iter().enumerate().filter(|&(other, _)| other != index);
        if let Some((nearest, similarity)) = others.max_by(|a, b| a.1.total_cmp(b.1)) {
            println!("{sentence:30}  {:30}  {similarity:.3}", sentences[nearest]);
        }
    }
}

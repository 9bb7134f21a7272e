//! Generates text with a language model from candle-transformers. Its only annotation is on `main`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail};
use candle_core::{D, DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use gpumemprof_hub::Hub;
use tokenizers::Tokenizer;

const USAGE: &str = "usage: generate [--model DIR] [--tokens N]";
const MODEL: &str = "HuggingFaceTB/SmolLM2-135M";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
const PROMPT: &str = "The memory of a computer";

#[gpumemprof::main]
fn main() -> Result<()> {
    let (mut folder, mut count) = (None, 400);
    let mut arguments = std::env::args().skip(1);
    while let Some(flag) = arguments.next() {
        let mut value = || {
            arguments
                .next()
                .with_context(|| format!("{flag} needs a value"))
        };
        match &*flag {
            "--model" => folder = Some(PathBuf::from(value()?)),
            "--tokens" => count = value()?.parse().context("--tokens takes a number")?,
            "--help" | "-h" => {
                println!("{USAGE}\nWithout --model, downloads {MODEL} (271 MB).");
                return Ok(());
            }
            _ => bail!("unexpected argument {flag:?}\n{USAGE}"),
        }
    }
    let folder = folder.map_or_else(|| Hub::from_env().fetch(MODEL, &FILES), Ok)?;
    run(&folder, count)
}

fn run(folder: &Path, count: usize) -> Result<()> {
    let [config, tokenizer, weights] = FILES.map(|name| folder.join(name));
    let device = Device::cuda_if_available(0)?;
    let config =
        std::fs::read(&config).with_context(|| format!("cannot read {}", config.display()))?;
    let config = serde_json::from_slice::<LlamaConfig>(&config)?.into_config(false);
    let tokenizer = Tokenizer::from_file(tokenizer).map_err(Error::msg)?;
    // SAFETY: nothing changes the file while it is mapped.
    let weights = unsafe { VarBuilder::from_mmaped_safetensors(&[weights], DType::F32, &device)? };
    let model = Llama::load(weights, &config)?;
    let mut cache = Cache::new(true, DType::F32, &config, &device)?;

    let mut input = tokenizer
        .encode(PROMPT, true)
        .map_err(Error::msg)?
        .get_ids()
        .to_vec();
    let mut position = 0;
    print!("{PROMPT}");
    for _ in 0..count {
        let logits = model.forward(
            &Tensor::new(&*input, &device)?.unsqueeze(0)?,
            position,
            &mut cache,
        )?;
        position += input.len();
        input = logits.argmax(D::Minus1)?.to_vec1()?;
        print!("{}", tokenizer.decode(&input, true).map_err(Error::msg)?);
        std::io::stdout().flush()?;
    }
    println!("\n\n{position} tokens are in the cache.");
    Ok(())
}

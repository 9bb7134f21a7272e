//! Generates text with a language model from candle-transformers. Its only annotation is on `main`,
//! unless `--contexts` asks how long a prompt would fit.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use candle_core::{D, DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Config, Llama, LlamaConfig};
use gpumemprof_hub::Hub;
use tokenizers::Tokenizer;

const USAGE: &str = "\
usage: generate [--model DIR] [--tokens N] [--requests N] [--keep-cache]
       generate [--model DIR] --contexts N,N,...
  --tokens N        tokens to generate in each request (400)
  --requests N      requests to serve, each with a fresh cache (1)
  --keep-cache      a planted fault: one cache, never cleared between requests
  --contexts N,...  read prompts of these lengths; the report predicts the longest that fits";
const MODEL: &str = "HuggingFaceTB/SmolLM2-135M";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
const PROMPT: &str = "The memory of a computer";

#[gpumemprof::main]
fn main() -> Result<()> {
    let (mut folder, mut tokens, mut requests) = (None, 400, 1);
    let (mut keeps_cache, mut contexts) = (false, Vec::new());
    let mut arguments = std::env::args().skip(1);
    while let Some(flag) = arguments.next() {
        let mut value = || {
            arguments
                .next()
                .with_context(|| format!("{flag} needs a value"))
        };
        match &*flag {
            "--model" => folder = Some(PathBuf::from(value()?)),
            "--tokens" => tokens = value()?.parse().context("--tokens takes a number")?,
            "--requests" => requests = value()?.parse().context("--requests takes a number")?,
            "--keep-cache" => keeps_cache = true,
            "--contexts" => {
                let lengths: Result<_, _> = value()?.split(',').map(str::parse).collect();
                contexts = lengths.context("--contexts takes numbers with commas between")?;
            }
            "--help" | "-h" => {
                println!("{USAGE}\nWithout --model, downloads {MODEL} (271 MB).");
                return Ok(());
            }
            _ => bail!("unexpected argument {flag:?}\n{USAGE}"),
        }
    }
    let folder = folder.map_or_else(|| Hub::from_env().fetch(MODEL, &FILES), Ok)?;
    let generator = Generator::load(&folder)?;
    if contexts.is_empty() {
        generator.serve(requests, tokens, keeps_cache)
    } else {
        generator.read_prompts(&contexts)
    }
}

struct Generator {
    model: Llama,
    config: Config,
    tokenizer: Tokenizer,
    device: Device,
}

/// The keys and values of the tokens read so far.
struct Conversation {
    cache: Cache,
    length: usize,
}

impl Generator {
    fn load(folder: &Path) -> Result<Self> {
        let [config, tokenizer, weights] = FILES.map(|name| folder.join(name));
        let device = Device::cuda_if_available(0)?;
        let config =
            std::fs::read(&config).with_context(|| format!("cannot read {}", config.display()))?;
        let config = serde_json::from_slice::<LlamaConfig>(&config)?.into_config(false);
        let tokenizer = Tokenizer::from_file(tokenizer).map_err(Error::msg)?;
        // SAFETY: nothing changes the file while it is mapped.
        let weights =
            unsafe { VarBuilder::from_mmaped_safetensors(&[weights], DType::F32, &device)? };
        Ok(Self {
            model: Llama::load(weights, &config)?,
            config,
            tokenizer,
            device,
        })
    }

    fn serve(&self, requests: usize, tokens: usize, keeps_cache: bool) -> Result<()> {
        let mut kept = None;
        for _ in 0..requests {
            let mut conversation = kept.take().map_or_else(|| self.begin(), Ok)?;
            self.generate(&mut conversation, tokens)?;
            kept = keeps_cache.then_some(conversation);
        }
        Ok(())
    }

    fn generate(&self, conversation: &mut Conversation, tokens: usize) -> Result<()> {
        let mut input = self.prompt()?;
        print!("{PROMPT}");
        for _ in 0..tokens {
            input = self.next_token(conversation, &input)?;
            let text = self.tokenizer.decode(&input, true).map_err(Error::msg)?;
            print!("{text}");
            std::io::stdout().flush()?;
        }
        println!("\n\n{} tokens are in the cache.", conversation.length);
        Ok(())
    }

    fn read_prompts(&self, lengths: &[usize]) -> Result<()> {
        for &length in lengths {
            ensure!(length > 0, "a prompt needs at least one token");
            let input: Vec<u32> = self.prompt()?.into_iter().cycle().take(length).collect();
            gpumemprof::profile_context!("prefill", tokens = length, {
                self.next_token(&mut self.begin()?, &input)?;
            });
            println!("Read a prompt of {length} tokens.");
        }
        Ok(())
    }

    fn prompt(&self) -> Result<Vec<u32>> {
        let encoding = self.tokenizer.encode(PROMPT, true).map_err(Error::msg)?;
        Ok(encoding.get_ids().to_vec())
    }

    fn begin(&self) -> Result<Conversation> {
        let cache = Cache::new(true, DType::F32, &self.config, &self.device)?;
        Ok(Conversation { cache, length: 0 })
    }

    fn next_token(&self, conversation: &mut Conversation, input: &[u32]) -> Result<Vec<u32>> {
        let Conversation { cache, length } = conversation;
        let most = self.config.max_position_embeddings;
        ensure!(
            *length + input.len() <= most,
            "the model reads at most {most} tokens"
        );
        let batch = Tensor::new(input, &self.device)?.unsqueeze(0)?;
        let logits = self.model.forward(&batch, *length, cache)?;
        *length += input.len();
        Ok(logits.argmax(D::Minus1)?.to_vec1()?)
    }
}

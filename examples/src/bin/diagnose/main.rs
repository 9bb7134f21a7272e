//! Programs with a common memory fault, each with its fix. `docs/guide/walkthroughs.md` reads their reports.

mod attention;
mod history;
mod kv_cache;
mod losses;
mod pool;
mod small_blocks;
mod weights;

use anyhow::{Context, Result, bail};
use candle_core::Device;

const USAGE: &str = "\
usage: diagnose CASE [--fixed]

  losses          losses kept with their autograd graph
  kv-cache        a KV cache that is never cleared
  history         a KV cache that keeps its history
  attention [N]   a peak that is quadratic in sequence length; with N, one run at that length
  weights         weights held twice at load
  small-blocks    a leak of 100-byte blocks
  pool            a pool that keeps freed memory (needs an NVIDIA GPU)

--fixed runs the same program without the fault.";

#[gpumemprof::main]
fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|a| a.to_string_lossy()).collect();
    let (flags, words): (Vec<&str>, Vec<&str>) = arguments
        .iter()
        .map(|argument| &**argument)
        .partition(|&argument| argument == "--fixed");
    let fixed = !flags.is_empty();
    let device = || Device::cuda_if_available(0);
    match words[..] {
        ["losses"] => losses::run(&device()?, fixed),
        ["kv-cache"] => kv_cache::run(&device()?, fixed),
        ["history"] => history::run(&device()?, fixed),
        ["attention"] => attention::run(&device()?, &attention::LENGTHS, fixed),
        ["attention", length] => {
            let length: std::num::NonZeroU16 = length
                .parse()
                .with_context(|| format!("the length must be from 1 to 65535, not {length:?}"))?;
            attention::run(&device()?, &[length.get().into()], fixed)
        }
        ["weights"] => weights::run(&device()?, fixed),
        ["small-blocks"] => small_blocks::run(&device()?, fixed),
        ["pool"] => pool::run(fixed),
        ["--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("expected one case, not {words:?}\n{USAGE}"),
    }
}

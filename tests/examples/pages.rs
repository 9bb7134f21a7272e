//! Makes the pages of the browser tests. Given JSON summaries, it writes each as HTML beside it.
//! Given none, it is a program of known sizes, to be run with `GPUMEMPROF` set.

use std::path::PathBuf;

use gpumemprof::{Footprint, Summary, profile_context};
use gpumemprof_tests::{MB, block};

#[gpumemprof::main]
fn main() -> gpumemprof::Result<()> {
    let files: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    for file in &files {
        Summary::load(file)?.save(file.with_extension("html"))?;
    }
    if files.is_empty() {
        let weights = profile_context!("load", { vec![0f32; 2 << 20] });
        gpumemprof::global().add_footprint(&weights.footprint());
        for layer in 0..3 {
            profile_context!("layer_{layer}", {
                let _input = block(MB);
                profile_context!("norm", { drop(block((2 << layer) * MB)) });
            });
        }
    }
    Ok(())
}

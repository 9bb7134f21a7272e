//! Profiles a pretrained sentence encoder through fastembed, which hides its session.

use std::fs;
use std::path::Path;

use anyhow::Result;
use fastembed::{
    InitOptionsUserDefined, Pooling, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel,
};
use gpumemprof::{Profiled, profile_context, profile_function};
use gpumemprof_ort_example::{NETWORK, SENTENCES, model, passages, print_nearest, start_runtime};

// `native` counts what ONNX Runtime allocates in C++.
#[gpumemprof::main(native)]
fn main() -> Result<()> {
    let folder = model()?;
    let environment = start_runtime()?;
    // The session will take its tensors from this arena, which is the space `ort:shared`.
    gpumemprof::share_ort_arena(&environment, None)?;
    let options = InitOptionsUserDefined::new()
        .with_environment(environment)
        .with_session_config("session.use_env_allocators", "1");
    let mut encoder = Profiled::new(load(&folder, options)?, "minilm");
    let mut embed = |texts: Vec<String>| encoder.call_mut(|encoder| encoder.embed(texts, None));

    let sentences = SENTENCES.map(String::from).into();
    print_nearest(&profile_context!("sentences", { embed(sentences)? }));
    for _ in 0..3 {
        profile_context!("passages", { embed(passages())? });
    }
    profile_context!("cleanup", { gpumemprof::ultra_memory_cleanup() });
    Ok(())
}

#[profile_function]
fn load(folder: &Path, options: InitOptionsUserDefined) -> Result<TextEmbedding> {
    let read = |name| fs::read(folder.join(name));
    let tokenizer = TokenizerFiles {
        tokenizer_file: read("tokenizer.json")?,
        config_file: read("config.json")?,
        special_tokens_map_file: read("special_tokens_map.json")?,
        tokenizer_config_file: read("tokenizer_config.json")?,
    };
    let model = UserDefinedEmbeddingModel::new(read(NETWORK)?, tokenizer);
    let model = model.with_pooling(Pooling::Mean);
    Ok(TextEmbedding::try_new_from_user_defined(model, options)?)
}

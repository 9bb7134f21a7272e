//! Profiles a pretrained sentence encoder on an ort session.

use std::path::Path;

use anyhow::{Error, Result};
use gpumemprof::{Profiled, profile_context, profile_function};
use gpumemprof_ort_example::{NETWORK, SENTENCES, model, passages, print_nearest, start_runtime};
use ort::environment::Environment;
use ort::session::Session;
use ort::value::Tensor;
use tokenizers::{Encoding, PaddingParams, Tokenizer};

// `native` counts what ONNX Runtime allocates in C++.
#[gpumemprof::main(native)]
fn main() -> Result<()> {
    let folder = model()?;
    let (tokenizer, mut session) = load(&start_runtime()?, &folder)?;
    let sentences = SENTENCES.map(String::from).into();
    let vectors = profile_context!("sentences", { embed(&tokenizer, &mut session, sentences)? });
    print_nearest(&vectors);
    for _ in 0..3 {
        profile_context!("passages", { embed(&tokenizer, &mut session, passages())? });
    }
    profile_context!("cleanup", { gpumemprof::ultra_memory_cleanup() });
    Ok(())
}

#[profile_function]
fn load(environment: &Environment, folder: &Path) -> Result<(Tokenizer, Profiled<Session>)> {
    let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json")).map_err(Error::msg)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    let session = Session::builder(environment)?.commit_from_file(folder.join(NETWORK))?;
    // From here on its arena is the space `ort:cpu`, and each run is the scope `minilm_forward`.
    Ok((tokenizer, Profiled::new(session, "minilm")))
}

fn embed(
    tokenizer: &Tokenizer,
    session: &mut Profiled<Session>,
    texts: Vec<String>,
) -> Result<Vec<Vec<f32>>> {
    let encodings = tokenizer.encode_batch(texts, true).map_err(Error::msg)?;
    let length = encodings[0].len();
    let tensor = |field: fn(&Encoding) -> &[u32]| {
        let numbers = encodings.iter().flat_map(field).map(|&id| i64::from(id));
        Tensor::from_array(([encodings.len(), length], numbers.collect::<Vec<_>>()))
    };
    let outputs = session.run(ort::inputs![
        "input_ids" => tensor(Encoding::get_ids)?,
        "attention_mask" => tensor(Encoding::get_attention_mask)?,
        "token_type_ids" => tensor(Encoding::get_type_ids)?,
    ])?;
    let (shape, states) = outputs[0].try_extract_tensor::<f32>()?;
    let width = usize::try_from(shape[2])?;
    let texts = states.chunks(length * width).zip(&encodings);
    Ok(texts
        .map(|(states, text)| pool(states, text.get_attention_mask(), width))
        .collect())
}

/// The mean of the real tokens' states, scaled to length 1.
fn pool(states: &[f32], mask: &[u32], width: usize) -> Vec<f32> {
    let mut sum = vec![0.0; width];
    for (token, _) in states
        .chunks(width)
        .zip(mask)
        .filter(|(_, real)| **real == 1)
    {
        sum.iter_mut().zip(token).for_each(|(sum, x)| *sum += x);
    }
    let norm = sum.iter().map(|x| x * x).sum::<f32>().sqrt();
    sum.into_iter().map(|x| x / norm).collect()
}

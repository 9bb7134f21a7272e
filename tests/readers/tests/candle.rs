//! The per-layer tree of candle-transformers' own BERT, from its spans alone.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use gpumemprof::{Space, TracingLayer};
use tracing_subscriber::prelude::*;

gpumemprof::install!();

#[test]
fn bert_has_a_row_for_each_layer_and_a_call_for_each_pass() {
    tracing_subscriber::registry()
        .with(TracingLayer::new())
        .init();
    let (passes, layers, heads, tokens, hidden) = (3, 2, 4, 64, 32);
    let config = Config {
        vocab_size: 100,
        hidden_size: hidden,
        num_hidden_layers: layers,
        num_attention_heads: heads,
        intermediate_size: 64,
        ..Config::default()
    };
    let model = BertModel::load(VarBuilder::zeros(DType::F32, &Device::Cpu), &config).unwrap();
    let ids = Tensor::zeros((1, tokens), DType::U32, &Device::Cpu).unwrap();
    for _ in 0..passes {
        model.forward(&ids, &ids, None).unwrap();
    }

    let summary = gpumemprof::get_summary();
    println!("{summary}");
    assert!(summary.scopes().iter().all(|row| row.open_calls == 0));
    assert_eq!(summary.scope(&["model"]).unwrap().calls, passes as u64);
    let softmax = summary
        .scope(&["model", "encoder", "layer", "attn", "self-attn", "softmax"])
        .unwrap();
    assert_eq!(softmax.calls, (passes * layers) as u64);
    let last = summary
        .scope(&["model", "encoder", "layer[1]", "attn"])
        .unwrap();
    assert_eq!(last.calls, passes as u64);
    // Each call leaves its result behind: one f32 for each head and pair of tokens.
    let kept = softmax.memory(Space::HEAP).unwrap().net_bytes as usize / (passes * layers);
    let scores = heads * tokens * tokens * size_of::<f32>();
    assert!(
        (scores..scores + 2048).contains(&kept),
        "{kept} is not {scores}"
    );
}

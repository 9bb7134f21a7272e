//! The steps of the two programs, with a mark in the ledger at the edges of every scope.

use std::path::Path;

use candle_core::{Device, Module};
use gpumemprof_examples::encoder::{BATCHES, SentenceEncoder, compare, pool};
use gpumemprof_examples::trainer::{EPOCHS, Trainer, make_data};

use crate::ledger::marked;

pub fn embed(folder: &Path) {
    let device = Device::new_cuda(0).unwrap();
    // `load` cannot be taken apart from here, but only its weights go to the device.
    let encoder = marked("load", || {
        marked("tokenizer", || ());
        marked("weights", || {
            SentenceEncoder::load(folder, &device).unwrap()
        })
    });
    let bert = encoder.bert.inner();
    let batch = |sentences: &[&str]| {
        let tokens = marked("tokenise", || encoder.tokenise(sentences).unwrap());
        let hidden = marked("bert_forward", || {
            let mut hidden = marked("embeddings", || {
                bert.embeddings.inner().forward(&tokens).unwrap()
            });
            for (index, layer) in bert.layers.iter().enumerate() {
                let (attention, feed_forward) =
                    (layer.attention.inner(), layer.feed_forward.inner());
                let name = |part| format!("layers.{index}.{part}");
                hidden = marked(&name("attention"), || {
                    attention.forward(&hidden, &tokens).unwrap()
                });
                hidden = marked(&name("feed_forward"), || {
                    feed_forward.forward(&hidden).unwrap()
                });
            }
            hidden
        });
        marked("pool", || pool(&hidden, &tokens).unwrap())
    };
    let vectors = BATCHES.map(|sentences| marked("batch", || batch(&sentences)));
    marked("compare", || compare(&vectors).unwrap());
}

pub fn train() {
    let device = Device::new_cuda(0).unwrap();
    let batches = marked("make_data", || make_data(&device).unwrap());
    let mut trainer = marked("Trainer::new", || Trainer::new(&device).unwrap());
    let mut step = |batch| {
        let loss = marked("Trainer::forward", || trainer.forward(batch).unwrap());
        let gradients = marked("Trainer::backward", || Trainer::backward(&loss).unwrap());
        marked("Trainer::update", || trainer.update(&gradients).unwrap());
        loss.to_scalar::<f32>().unwrap()
    };
    for epoch in 1..=EPOCHS {
        marked(&format!("epoch_{epoch}"), || {
            for batch in &batches {
                marked("Trainer::step", || step(batch));
            }
        });
    }
}

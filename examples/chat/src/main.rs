//! A toy chat server with a model's memory: weights, a KV cache for each conversation, and a leak.
//! It needs no framework and no download. `--fixed` runs it without the leak.

use std::collections::HashMap;

const WIDTH: usize = 1024;
const LAYERS: usize = 8;
const TOKENS: usize = 16;
const REQUESTS: u64 = 100;

/// The keys of each layer, a row for each token.
type Cache = Vec<Vec<f32>>;

struct Model {
    layers: Vec<Vec<f32>>,
}

impl Model {
    fn load() -> Self {
        let layers = (0..LAYERS).map(|_| vec![0.5; WIDTH * WIDTH]).collect();
        Self { layers }
    }

    fn forward(&self, token: usize, cache: &mut Cache) -> usize {
        let mut next = token;
        for (weights, keys) in self.layers.iter().zip(cache) {
            keys.extend_from_slice(&weights[next * WIDTH..][..WIDTH]);
            next = (next + keys.len() / WIDTH) % WIDTH;
        }
        next
    }
}

fn answer(model: &Model, prompt: usize) -> Cache {
    let mut cache = vec![Vec::new(); LAYERS];
    (0..TOKENS).fold(prompt, |token, _| model.forward(token, &mut cache));
    cache
}

#[gpumemprof::main]
fn main() {
    let is_fixed = std::env::args().any(|argument| argument == "--fixed");
    let (model, mut conversations) = (Model::load(), HashMap::new());
    for id in 0..REQUESTS {
        let cache = answer(&model, id as usize);
        conversations.insert(id, cache);
        if is_fixed {
            conversations.remove(&id.wrapping_sub(4));
        }
    }
    println!("{} conversations are open", conversations.len());
}

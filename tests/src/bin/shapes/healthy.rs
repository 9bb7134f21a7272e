//! Programs whose memory rises, some to the very end, and is bounded all the same.

use std::collections::{HashMap, VecDeque};

use crate::Program;
use crate::plan::{Block, Plan, block, spread};

pub const ALL: [(&str, Program); 19] = [
    ("temporaries", temporaries),
    ("oldest_evicted", oldest_evicted),
    ("any_evicted", any_evicted),
    ("filled_once", filled_once),
    ("memo", memo),
    ("bounded_map", bounded_map),
    ("sessions", sessions),
    ("flushed", flushed),
    ("pool", pool),
    ("scratch_buffer", scratch_buffer),
    ("longer_inputs", longer_inputs),
    ("cache_per_request", cache_per_request),
    ("rewritten_per_request", rewritten_per_request),
    ("one_request", one_request),
    ("long_last_request", long_last_request),
    ("collected_and_used", collected_and_used),
    ("collected_and_joined", collected_and_joined),
    ("read_then_trained", read_then_trained),
    ("drained", drained),
];

fn share_of_rounds(plan: &Plan, percent: std::ops::Range<usize>) -> usize {
    plan.rounds * plan.random().usize(percent) / 100
}

fn temporaries(plan: &Plan) {
    plan.run(Vec::new(), |latest, _, random| {
        *latest = (0..random.usize(..20))
            .map(|_| block(plan.size(random)))
            .collect();
    });
}

fn oldest_evicted(plan: &Plan) {
    let capacity = share_of_rounds(plan, 5..80);
    plan.run(VecDeque::new(), |cache, _, random| {
        cache.push_front(block(plan.size(random)));
        cache.truncate(capacity);
    });
}

fn any_evicted(plan: &Plan) {
    let capacity = share_of_rounds(plan, 5..80);
    plan.run(Vec::new(), |cache, _, random| {
        if cache.len() == capacity {
            cache.swap_remove(random.usize(..capacity));
        }
        cache.push(block(plan.size(random)));
    });
}

fn filled_once(plan: &Plan) {
    let capacity = share_of_rounds(plan, 5..80);
    plan.run(Vec::new(), |cache, _, random| {
        let entry = block(plan.size(random));
        cache.extend((cache.len() < capacity).then_some(entry));
    });
}

fn memo(plan: &Plan) {
    let keys = share_of_rounds(plan, 5..30);
    plan.run(HashMap::new(), |known, _, random| {
        let _key = (!plan.has_scopes).then(|| block(plan.bytes));
        known
            .entry(random.usize(..keys))
            .or_insert_with(|| block(plan.bytes));
    });
}

fn bounded_map(plan: &Plan) {
    let keys = share_of_rounds(plan, 3..12);
    plan.with_scopes().run(HashMap::new(), |latest, round, _| {
        _ = latest.insert(round % keys, [0u8; 4000])
    });
}

fn sessions(plan: &Plan) {
    let usual = share_of_rounds(plan, 2..10);
    plan.run(Vec::new(), |open: &mut Vec<Block>, _, random| {
        open.push(block(plan.size(random)));
        for _ in 0..2 {
            if random.usize(..2 * usual) < open.len() {
                open.swap_remove(random.usize(..open.len()));
            }
        }
    });
}

fn flushed(plan: &Plan) {
    let period = share_of_rounds(plan, 3..60);
    plan.run(Vec::new(), |batch, round, random| {
        batch.push(block(plan.size(random)));
        if round % period == period - 1 {
            batch.clear();
        }
    });
}

fn pool(plan: &Plan) {
    plan.run(Vec::new(), |buffers, _, random| {
        let wanted = (0..40).filter(|_| random.bool()).count();
        buffers.resize_with(wanted.max(buffers.len()), || block(20 * plan.bytes));
        block(plan.bytes);
    });
}

fn scratch_buffer(plan: &Plan) {
    plan.run(Block::new(), |scratch, _, random| {
        scratch.reserve_exact(spread(random, 1000, 50 << 20));
        block(plan.bytes);
    });
}

fn longer_inputs(plan: &Plan) {
    plan.run((), |(), round, _| {
        let _input = block((round + 1) * plan.bytes / 4);
        let _scope = plan.scope(5);
        block((round + 1) * plan.bytes);
    });
}

fn requests(plan: &Plan, lengths: impl Iterator<Item = usize>, step: impl Fn(&mut Vec<Block>)) {
    let model = plan.load();
    for length in lengths {
        let (_request, mut cache) = (plan.scope(1), Vec::new());
        for _ in 0..length {
            let _token = plan.scope(2);
            block(plan.bytes);
            step(&mut cache);
        }
    }
    plan.end(model);
}

fn lengths(plan: &Plan) -> impl Iterator<Item = usize> {
    let mut random = plan.random();
    let (count, rounds) = (random.usize(2..20), plan.rounds);
    (0..count).map(move |_| random.usize(rounds / 2..rounds * 2) / count)
}

fn cache_per_request(plan: &Plan) {
    requests(plan, lengths(plan), |cache| cache.push(block(plan.bytes)));
}

fn rewrite(plan: &Plan, cache: &mut Vec<Block>) {
    cache.resize(12, Block::new());
    for layer in cache {
        *layer = block(layer.capacity() + plan.bytes / 12);
    }
}

fn rewritten_per_request(plan: &Plan) {
    requests(plan, lengths(plan), |cache| rewrite(plan, cache));
}

fn one_request(plan: &Plan) {
    requests(plan, [plan.rounds].into_iter(), |cache| {
        match plan.has_scopes {
            true => cache.push(block(plan.bytes)),
            false => rewrite(plan, cache),
        }
    });
}

fn long_last_request(plan: &Plan) {
    let lengths = std::iter::repeat_n(10, plan.random().usize(3..30)).chain([plan.rounds]);
    requests(&plan.with_scopes(), lengths, |cache| {
        cache.push(block(plan.bytes))
    });
}

fn collect(plan: &Plan) -> Vec<Block> {
    plan.work(Vec::new(), |results, _, random| {
        results.push(block(plan.size(random)))
    })
}

fn collected_and_used(plan: &Plan) {
    let plan = plan.with_scopes();
    let (model, results) = (plan.load(), collect(&plan));
    let scope = plan.scope(5);
    drop((results, scope));
    plan.end(model);
}

fn collected_and_joined(plan: &Plan) {
    let (model, results) = (plan.load(), collect(plan));
    let scope = plan.scope(5);
    let joined = block(results.iter().map(Block::capacity).sum());
    drop((scope, results, joined));
    plan.end(model);
}

fn read_then_trained(plan: &Plan) {
    let (examples, mut random) = (collect(plan), plan.random());
    for _ in 0..plan.rounds * random.usize(40..300) / 100 {
        let _step = plan.scope(5);
        block(4 * plan.size(&mut random));
    }
    plan.end(examples);
}

fn drained(plan: &Plan) {
    let mut queue = collect(plan);
    while let Some(item) = queue.pop() {
        let _scope = plan.scope(5);
        block(item.capacity() / 2);
    }
    plan.end(());
}

//! Programs whose memory outlives its work again and again. All of it is allocated within `culprit`.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use gpumemprof::FutureExt;

use crate::Program;
use crate::plan::{Block, Plan, block, spread};

pub const ALL: [(&str, Program); 18] = [
    ("every_round", every_round),
    ("many_small", many_small),
    ("rare", rare),
    ("late", late),
    ("bursts", bursts),
    ("heavy_tail", heavy_tail),
    ("few_large", few_large),
    ("list", list),
    ("hash_map", hash_map),
    ("tree", tree),
    ("replaced", replaced),
    ("replaced_in_turns", replaced_in_turns),
    ("backlog", backlog),
    ("mostly_cleared", mostly_cleared),
    ("among_temporaries", among_temporaries),
    ("cycles", cycles),
    ("stuck_tasks", stuck_tasks),
    ("stuck_threads", stuck_threads),
];

#[inline(never)]
fn culprit<T>(work: impl FnOnce() -> T) -> T {
    std::hint::black_box(work())
}

fn room(plan: &Plan) -> Vec<Block> {
    Vec::with_capacity(plan.rounds)
}

fn every_round(plan: &Plan) {
    plan.run(Vec::new(), |kept, _, random| {
        culprit(|| kept.push(block(plan.size(random))))
    });
}

fn many_small(plan: &Plan) {
    let bytes = spread(&mut plan.random(), 100, 2000);
    let count = (plan.bytes / bytes).clamp(1, (8 << 20) / bytes / plan.rounds + 1);
    plan.run((), |(), _, _| {
        (0..count).for_each(|_| std::mem::forget(culprit(|| block(bytes))))
    });
}

fn rare(plan: &Plan) {
    let one_in = plan.rounds / spread(&mut plan.random(), 20, 60);
    plan.run(room(plan), |kept, _, random| {
        let buffer = culprit(|| block(plan.bytes * one_in));
        kept.extend((random.usize(..one_in) == 0).then_some(buffer));
    });
}

fn late(plan: &Plan) {
    let start = plan.rounds * plan.random().usize(30..78) / 100;
    plan.run(room(plan), |kept, round, random| {
        let buffer = culprit(|| block(plan.size(random)));
        kept.extend((round > start).then_some(buffer));
    });
}

fn bursts(plan: &Plan) {
    let (period, duty) = (
        plan.rounds / plan.random().usize(4..12),
        plan.random().usize(2..5),
    );
    plan.run(room(plan), |kept, round, random| {
        let buffer = culprit(|| block(plan.size(random)));
        kept.extend((round % period < period / duty).then_some(buffer));
    });
}

fn heavy_tail(plan: &Plan) {
    plan.run(room(plan), |kept, _, random| {
        kept.push(culprit(|| block(100 * plan.bytes / random.usize(1..500))));
    });
}

fn few_large(plan: &Plan) {
    let period = plan.rounds / plan.random().usize(5..12);
    plan.run(room(plan), |kept, round, _| {
        kept.extend((round % period == period - 1).then(|| culprit(|| block(plan.bytes * period))));
    });
}

fn list(plan: &Plan) {
    let bytes = plan.bytes.min((20 << 20) / plan.rounds);
    plan.run(Vec::<u8>::new(), |log, _, _| {
        culprit(|| log.resize(log.len() + bytes, 1))
    });
}

fn hash_map(plan: &Plan) {
    let count = 4000 / plan.rounds + 1;
    plan.run(HashMap::new(), |seen, _, random| {
        (0..count).for_each(|_| culprit(|| _ = seen.insert(random.u64(..), [0u8; 500])));
    });
}

fn tree(plan: &Plan) {
    let count = 10_000 / plan.rounds + 1;
    plan.run(BTreeMap::new(), |seen, _, random| {
        (0..count).for_each(|_| culprit(|| _ = seen.insert(random.u64(..), [0u8; 200])));
    });
}

fn lengthen(buffers: &mut [Block], bytes: usize) {
    for buffer in buffers {
        *buffer = culprit(|| block(buffer.capacity() + bytes));
    }
}

fn replaced(plan: &Plan) {
    let buffers = vec![Block::new(); plan.random().usize(1..7)];
    plan.run(buffers, |buffers, _, _| lengthen(buffers, plan.bytes / 4));
}

fn replaced_in_turns(plan: &Plan) {
    let buffers = vec![Block::new(); plan.random().usize(1..20)];
    plan.run(buffers, |buffers, _, _| {
        let prefill = plan.scope(5);
        lengthen(buffers, plan.bytes / 8);
        drop(prefill);
        for _ in 0..4 {
            let _decode = plan.scope(6);
            lengthen(buffers, plan.bytes / 64);
        }
    });
}

fn backlog(plan: &Plan) {
    let served = plan.random().u8(30..75);
    plan.run(VecDeque::with_capacity(plan.rounds), |queue, _, random| {
        queue.push_back(culprit(|| block(plan.size(random))));
        if random.u8(..100) < served {
            queue.pop_front();
        }
    });
}

fn mostly_cleared(plan: &Plan) {
    let period = plan.rounds / plan.random().usize(8..25);
    plan.run((room(plan), room(plan)), |(batch, kept), round, random| {
        batch.push(culprit(|| block(plan.size(random))));
        if round % period == period - 1 {
            kept.extend(batch.drain(..).step_by(4));
        }
    });
}

fn among_temporaries(plan: &Plan) {
    plan.run((room(plan), Vec::new()), |(kept, working), _, random| {
        let count = random.usize(1..60);
        *working = culprit(|| (0..count).map(|_| block(plan.bytes)).collect());
        kept.extend(working.pop());
    });
}

fn cycles(plan: &Plan) {
    struct Node(Mutex<Option<Arc<Node>>>, #[expect(dead_code)] Block);
    plan.run((), |(), _, random| {
        let node = culprit(|| Arc::new(Node(Mutex::new(None), block(plan.size(random)))));
        *node.0.lock().unwrap() = Some(node.clone());
    });
}

fn stuck_tasks(plan: &Plan) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    plan.on_one_thread().run(runtime, |runtime, _, random| {
        let bytes = plan.size(random);
        let task = async move {
            let _buffer = culprit(|| block(bytes));
            std::future::pending::<()>().await;
        };
        if plan.has_scopes {
            runtime.spawn(task.in_scope(plan.name(5)));
        } else {
            runtime.spawn(task);
        }
        runtime.block_on(tokio::task::yield_now());
    });
}

fn stuck_threads(plan: &Plan) {
    let period = plan.rounds / plan.random().usize(20..100);
    plan.run((), |(), round, _| {
        if round % period == 0 {
            let (plan, (started, has_started)) = (plan.clone(), std::sync::mpsc::channel());
            std::thread::spawn(move || {
                let _scope = plan.scope(5);
                let _buffer = culprit(|| block(plan.bytes * period));
                started.send(()).unwrap();
                loop {
                    std::thread::park();
                }
            });
            has_started.recv().unwrap();
        }
    });
}

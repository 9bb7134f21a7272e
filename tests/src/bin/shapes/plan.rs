//! All that is left to chance around a shape: sizes, rounds, noise, threads, phases and names.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use gpumemprof::ScopeGuard;

pub type Block = Vec<u8>;

/// Names that suggest loading, looping and nothing.
const NAMES: [&str; 16] = [
    "load", "init", "build", "setup", "warm_up", "layer", "weights", "step", "batch", "epoch",
    "request", "token", "cache", "leak", "foo", "shutdown",
];

/// Its pages are never touched, so that hundreds of programs are quick.
#[inline(always)]
pub fn block(bytes: usize) -> Block {
    black_box(Vec::with_capacity(bytes))
}

/// Each order of magnitude is as likely.
pub fn spread(random: &mut Rng, least: usize, most: usize) -> usize {
    (least as f64 * (most as f64 / least as f64).powf(random.f64())) as usize
}

#[derive(Clone, Copy, Debug)]
enum Noise {
    None,
    Temporary,
    /// One block that lives until the next round, of up to 64 MB.
    Swinging,
    SmallBlocks,
    /// A cache that is soon full.
    Cache,
}

#[derive(Clone, Debug)]
pub struct Plan {
    seed: u64,
    names: Vec<&'static str>,
    pub rounds: usize,
    /// About what the shape allocates in a round.
    pub bytes: usize,
    pub has_scopes: bool,
    is_nested: bool,
    pub threads: usize,
    noise: Noise,
    loads_first: bool,
    says_goodbye: bool,
    drops_at_end: bool,
}

impl Plan {
    pub fn new(seed: u64, naming: u64) -> Self {
        let (mut random, mut names) = (Rng::with_seed(seed), NAMES.to_vec());
        Rng::with_seed(!seed ^ naming << 32).shuffle(&mut names);
        let rounds = spread(&mut random, 100, 6000);
        let noises = [
            Noise::None,
            Noise::Temporary,
            Noise::Swinging,
            Noise::SmallBlocks,
            Noise::Cache,
        ];
        Self {
            seed,
            names,
            rounds,
            bytes: spread(&mut random, 3 << 20, 200 << 20) / rounds,
            has_scopes: random.u8(..3) > 0,
            is_nested: random.bool(),
            threads: if random.u8(..4) == 0 {
                random.usize(2..6)
            } else {
                1
            },
            noise: noises[random.usize(..noises.len())],
            loads_first: random.bool(),
            says_goodbye: random.bool(),
            drops_at_end: random.bool(),
        }
    }

    /// For a shape that only a scope tells from a leak.
    pub fn with_scopes(&self) -> Self {
        Self {
            has_scopes: true,
            ..self.clone()
        }
    }

    pub fn on_one_thread(&self) -> Self {
        Self {
            threads: 1,
            ..self.clone()
        }
    }

    pub fn random(&self) -> Rng {
        Rng::with_seed(self.seed.rotate_left(17) ^ 0x5eed)
    }

    pub fn size(&self, random: &mut Rng) -> usize {
        random.usize(self.bytes / 2..=self.bytes / 2 * 3)
    }

    pub fn name(&self, which: usize) -> &'static str {
        self.names[which]
    }

    pub fn scope(&self, which: usize) -> Option<ScopeGuard> {
        self.has_scopes
            .then(|| gpumemprof::profile_context(self.names[which]))
    }

    /// Runs the rounds with `state`, between the phases that come before and after.
    pub fn run<S: Send>(&self, state: S, step: impl Fn(&mut S, usize, &mut Rng) + Sync) {
        let model = self.load();
        let state = self.work(state, step);
        self.end((state, model));
    }

    #[inline(never)]
    pub fn load(&self) -> Vec<Block> {
        let (mut random, _scope) = (self.random(), self.scope(0));
        let (tensors, words) = (spread(&mut random, 4, 300), spread(&mut random, 10, 20_000));
        let tensors = (0..tensors).map(|_| block(1 << 20));
        let model = tensors.chain((0..words).map(|_| block(40)));
        model
            .take(if self.loads_first { usize::MAX } else { 0 })
            .collect()
    }

    pub fn work<S: Send>(&self, state: S, step: impl Fn(&mut S, usize, &mut Rng) + Sync) -> S {
        let shared = Mutex::new((state, self.random(), VecDeque::with_capacity(16)));
        let next = AtomicUsize::new(0);
        let worker = || {
            while next.load(Relaxed) < self.rounds {
                let (state, random, bystander) = &mut *shared.lock().unwrap();
                let round = next.fetch_add(1, Relaxed);
                if round < self.rounds {
                    let _round = self.scope(1);
                    let _held = self.make_noise(random, bystander);
                    let _inner = self.is_nested.then(|| self.scope(2));
                    step(state, round, random);
                }
            }
        };
        std::thread::scope(|threads| {
            (1..self.threads).for_each(|_| _ = threads.spawn(worker));
            worker();
        });
        shared.into_inner().unwrap().0
    }

    #[inline(never)]
    fn make_noise(&self, random: &mut Rng, kept: &mut VecDeque<Block>) -> Vec<Block> {
        let _scope = self.is_nested.then(|| self.scope(3));
        let (most_kept, most_bytes) = match self.noise {
            Noise::None => return Vec::new(),
            Noise::Temporary => return vec![block(random.usize(1..4 << 20))],
            Noise::SmallBlocks => return (0..random.usize(..60)).map(|_| block(700)).collect(),
            Noise::Swinging => (1, 64 << 20),
            Noise::Cache => (10, 300_000),
        };
        kept.push_front(block(random.usize(1..most_bytes)));
        kept.truncate(most_kept);
        Vec::new()
    }

    pub fn end<S>(&self, state: S) {
        if self.says_goodbye {
            let _scope = self.scope(4);
            block(2000);
        }
        if !self.drops_at_end {
            std::mem::forget(state);
        }
    }
}

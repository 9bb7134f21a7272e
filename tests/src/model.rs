//! Random programs, and a naive model of what the profiler should say of them.
//!
//! The model shares no idea with the profiler: every allocation visits every open call.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex};

use gpumemprof::{AttachGuard, Parent, Profiler, ScopeGuard};

const NAMES: [&str; 4] = ["load", "step", "attention", "norm"];
const SLOTS: usize = 12;
const MOST_DEPTH: usize = 6;

#[derive(Clone, Copy, Debug)]
enum Step {
    Enter(&'static str),
    /// Attaches to the scope that was offered last.
    Attach,
    Leave,
    Offer,
    Alloc {
        slot: usize,
        bytes: u64,
    },
    Free {
        slot: usize,
    },
}

/// Steps for several threads, which take them in turn.
pub struct Program {
    /// How many threads it runs on.
    pub threads: usize,
    steps: Vec<(usize, Step)>,
}

/// The figures of one row.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "they are the profiler's own names")]
pub struct Expected {
    pub calls: u64,
    pub peak: u64,
    pub allocated: u64,
    pub freed: u64,
    pub allocations: u64,
    pub process_peak: u64,
    pub process_rise: u64,
    pub process_net: i64,
    /// Whether another thread attached to any of its calls.
    pub has_attached: bool,
}

impl Program {
    /// The program of this seed. It ends with every scope closed and every block freed.
    pub fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let threads = random.usize(1..=3);
        let (mut depths, mut full, mut steps) = (vec![0; threads], [false; SLOTS], Vec::new());
        let mut thread = 0;
        for _ in 0..random.usize(20..200) {
            if random.u8(..4) == 0 {
                thread = random.usize(..threads);
            }
            let (slot, depth) = (random.usize(..SLOTS), &mut depths[thread]);
            let step = match random.u8(..20) {
                0..4 if *depth < MOST_DEPTH => Step::Enter(NAMES[random.usize(..NAMES.len())]),
                4 if *depth < MOST_DEPTH && seed.is_multiple_of(2) => Step::Attach,
                5..9 if *depth > 0 => Step::Leave,
                9 => Step::Offer,
                _ if full[slot] => Step::Free { slot },
                _ => {
                    let most = [100, 4000, 4200, 70_000, 8 << 20][random.usize(..5)];
                    Step::Alloc {
                        slot,
                        bytes: random.u64(1..most),
                    }
                }
            };
            match step {
                Step::Enter(_) | Step::Attach => *depth += 1,
                Step::Leave => *depth -= 1,
                Step::Alloc { .. } | Step::Free { .. } => full[slot] = !full[slot],
                Step::Offer => {}
            }
            steps.push((thread, step));
        }
        steps.extend(
            (0..threads)
                .flat_map(|thread| std::iter::repeat_n((thread, Step::Leave), depths[thread])),
        );
        steps.extend(
            (0..SLOTS)
                .filter(|&slot| full[slot])
                .map(|slot| (0, Step::Free { slot })),
        );
        Self { threads, steps }
    }

    /// Runs the program. Between its first step and its last, only `allocate` and the dropping of
    /// its results touch memory.
    pub fn run<B: Send>(&self, profiler: &Profiler, allocate: impl Fn(u64) -> B + Sync) {
        struct Turn<B> {
            arrived: usize,
            next: usize,
            slots: [Option<B>; SLOTS],
            offered: Parent,
        }
        let turn = Mutex::new(Turn {
            arrived: 0,
            next: 0,
            slots: [const { None }; SLOTS],
            offered: gpumemprof::current(),
        });
        let changed = Condvar::new();
        let take_turns = |thread: usize| {
            let mut guards: Vec<(Option<ScopeGuard>, Option<AttachGuard>)> =
                Vec::with_capacity(MOST_DEPTH);
            let mut turn = turn.lock().unwrap();
            turn.arrived += 1;
            changed.notify_all();
            while let Some(&(owner, step)) = self.steps.get(turn.next) {
                if owner != thread || turn.arrived < self.threads {
                    // With a timeout, so that another thread's panic is noticed.
                    turn = changed
                        .wait_timeout(turn, std::time::Duration::from_secs(1))
                        .unwrap()
                        .0;
                    continue;
                }
                match step {
                    Step::Enter(name) => guards.push((Some(profiler.profile_context(name)), None)),
                    Step::Attach => guards.push((None, Some(turn.offered.attach()))),
                    Step::Leave => drop(guards.pop()),
                    Step::Offer => turn.offered = gpumemprof::current(),
                    Step::Alloc { slot, bytes } => turn.slots[slot] = Some(allocate(bytes)),
                    Step::Free { slot } => turn.slots[slot] = None,
                }
                turn.next += 1;
                changed.notify_all();
            }
        };
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..self.threads)
                .map(|thread| scope.spawn(move || take_turns(thread)))
                .collect();
            take_turns(0);
            others.into_iter().for_each(|other| other.join().unwrap());
        });
    }

    /// What each row should say, when a request for `n` bytes takes `size(n)`.
    pub fn expect(&self, size: impl Fn(u64) -> u64) -> BTreeMap<Vec<&'static str>, Expected> {
        let mut model = Model {
            stacks: vec![Vec::new(); self.threads],
            ..Model::default()
        };
        let mut sizes = [0; SLOTS];
        for &(thread, step) in &self.steps {
            match step {
                Step::Enter(name) => model.enter(thread, name),
                Step::Attach => model.attach(thread),
                Step::Leave => model.leave(thread),
                Step::Offer => model.offer(thread),
                Step::Alloc { slot, bytes } => {
                    sizes[slot] = size(bytes).cast_signed();
                    model.change(thread, sizes[slot]);
                }
                Step::Free { slot } => model.change(thread, -sizes[slot]),
            }
        }
        model.rows()
    }
}

#[derive(Default)]
struct Call {
    path: Vec<&'static str>,
    is_recursive: bool,
    is_open: bool,
    level: i64,
    process_entry: i64,
    figures: Expected,
}

#[derive(Clone)]
enum Entry {
    Call(usize),
    /// The calls attached to, innermost first.
    Attached(Vec<usize>),
}

#[derive(Default)]
struct Model {
    calls: Vec<Call>,
    stacks: Vec<Vec<Entry>>,
    offered: Vec<usize>,
    level: i64,
}

impl Model {
    /// The calls that a thread works for, innermost first.
    fn owners(&self, thread: usize) -> Vec<usize> {
        let mut owners = Vec::new();
        for entry in self.stacks[thread].iter().rev() {
            match entry {
                Entry::Call(call) => owners.push(*call),
                Entry::Attached(calls) if calls.is_empty() => {}
                Entry::Attached(calls) => return [&owners[..], calls].concat(),
            }
        }
        owners
    }

    fn enter(&mut self, thread: usize, name: &'static str) {
        let mut path = self
            .owners(thread)
            .first()
            .map_or_else(Vec::new, |&parent| self.calls[parent].path.clone());
        let returns_to = path.iter().position(|&outer| outer == name);
        path.truncate(returns_to.unwrap_or(path.len()));
        path.push(name);
        let is_recursive = returns_to.is_some()
            || (self.owners(thread).iter()).any(|&call| self.calls[call].path == path);
        let figures = Expected {
            process_peak: self.level.unsigned_abs(),
            ..Expected::default()
        };
        self.stacks[thread].push(Entry::Call(self.calls.len()));
        self.calls.push(Call {
            path,
            is_recursive,
            is_open: true,
            level: 0,
            process_entry: self.level,
            figures,
        });
    }

    /// Of a direct recursion only the outermost call is offered.
    fn offer(&mut self, thread: usize) {
        self.offered = self.owners(thread);
        self.offered.reverse();
        self.offered.dedup_by_key(|call| &self.calls[*call].path);
        self.offered.reverse();
    }

    fn attach(&mut self, thread: usize) {
        self.offered
            .iter()
            .for_each(|&call| self.calls[call].figures.has_attached = true);
        self.stacks[thread].push(Entry::Attached(self.offered.clone()));
    }

    fn leave(&mut self, thread: usize) {
        if let Some(Entry::Call(call)) = self.stacks[thread].pop() {
            let call = &mut self.calls[call];
            (call.is_open, call.figures.process_net) = (false, self.level - call.process_entry);
        }
    }

    fn change(&mut self, thread: usize, bytes: i64) {
        self.level += bytes;
        for call in self.owners(thread) {
            let Call { level, figures, .. } = &mut self.calls[call];
            *level += bytes;
            figures.peak = figures.peak.max((*level).max(0).unsigned_abs());
            figures.allocated += bytes.max(0).unsigned_abs();
            figures.freed += bytes.min(0).unsigned_abs();
            figures.allocations += u64::from(bytes > 0);
        }
        for call in self.calls.iter_mut().filter(|call| call.is_open) {
            call.figures.process_peak = call.figures.process_peak.max(self.level.unsigned_abs());
            call.figures.process_rise =
                call.figures.process_peak - call.process_entry.unsigned_abs();
        }
    }

    fn rows(self) -> BTreeMap<Vec<&'static str>, Expected> {
        let mut rows: BTreeMap<_, Expected> = BTreeMap::new();
        for Call {
            path,
            is_recursive,
            figures,
            ..
        } in self.calls
        {
            let row = rows.entry(path).or_default();
            row.calls += 1;
            row.peak = row.peak.max(figures.peak);
            row.process_peak = row.process_peak.max(figures.process_peak);
            row.process_rise = row.process_rise.max(figures.process_rise);
            row.has_attached |= figures.has_attached;
            if !is_recursive {
                row.allocated += figures.allocated;
                row.freed += figures.freed;
                row.allocations += figures.allocations;
                row.process_net += figures.process_net;
            }
        }
        rows
    }
}

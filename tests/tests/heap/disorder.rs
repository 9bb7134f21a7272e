//! Random programs that interleave tasks, attach to anything and drop guards in any order, against
//! a model in which every allocation visits every call that it counts in.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::task::{Context, Poll};

use gpumemprof::prelude::*;
use gpumemprof::{AttachGuard, InScope, Parent, Profiler, ScopeGuard, Space, Summary};
use gpumemprof_tests::{block, isolated, poll_once};

const STEPS: usize = 120;

/// What a program did. Calls and attachments go by numbers, and the call around them all is 0.
#[derive(Clone, Copy, Debug)]
enum Event {
    Enter(usize),
    Attach(usize),
    Resume(usize),
    Suspend(usize),
    End(usize),
    Offer,
    Change(i64),
    Summary,
}

/// A guard of either kind, with its number.
type Guard = (usize, Option<ScopeGuard>, Option<AttachGuard>);

/// A program as it runs. Only its blocks touch the heap, and each is in the arena too.
struct Run {
    profiler: Profiler,
    arena: Space,
    random: fastrand::Rng,
    events: Vec<Event>,
    summaries: Vec<Summary>,
    guards: [Option<Guard>; 5],
    tasks: [Option<(usize, InScope<Body>)>; 3],
    blocks: [Option<Vec<u8>>; 6],
    offered: Parent,
}

thread_local!(static RUN: RefCell<Option<Run>> = const { RefCell::new(None) });

fn with_run<T>(work: impl FnOnce(&mut Run) -> T) -> T {
    RUN.with_borrow_mut(|run| work(run.as_mut().unwrap()))
}

/// A task that takes some of the program's steps at each poll.
struct Body;

impl Future for Body {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        (0..with_run(|run| run.random.u8(..6))).for_each(|_| step());
        match with_run(|run| run.random.u8(..4)) {
            0 => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

fn step() {
    let Some((slot, (number, mut task))) = with_run(Run::step) else {
        return;
    };
    let is_ready = poll_once(Pin::new(&mut task)).is_ready();
    with_run(|run| {
        if is_ready {
            return run.events.push(Event::End(number));
        }
        run.events.push(Event::Suspend(number));
        if let Some(other) = run.tasks[slot].replace((number, task)) {
            run.cancel(other);
        }
    });
}

impl Run {
    /// Takes a step, or returns a task to poll and its slot.
    fn step(&mut self) -> Option<(usize, (usize, InScope<Body>))> {
        let number = self.events.len();
        let mut name = [0; 4];
        let name = name_of(number, &mut name);
        match self.random.u8(..16) {
            _ if number >= STEPS => {}
            kind @ 0..5 => {
                let slot = self.random.usize(..self.guards.len());
                if self.guards[slot].is_some() {
                    self.drop_guard(slot);
                } else if kind == 0 {
                    self.guards[slot] = Some((number, None, Some(self.offered.attach())));
                    self.events.push(Event::Attach(number));
                } else {
                    let guard = gpumemprof::profile_context(name);
                    self.guards[slot] = Some((number, Some(guard), None));
                    self.events.push(Event::Enter(number));
                }
            }
            5..8 => {
                let slot = self.random.usize(..self.tasks.len());
                let task = self.tasks[slot].take();
                self.events.push(match &task {
                    Some((number, _)) => Event::Resume(*number),
                    None => Event::Enter(number),
                });
                return Some((slot, task.unwrap_or_else(|| (number, Body.in_scope(name)))));
            }
            8 => {
                self.offered = gpumemprof::current();
                self.events.push(Event::Offer);
            }
            9 if self.random.u8(..3) == 0 => self.take_summary(),
            _ => {
                let slot = self.random.usize(..self.blocks.len());
                self.allocate_or_free(slot);
            }
        }
        None
    }

    fn allocate_or_free(&mut self, slot: usize) {
        let change = if let Some(held) = self.blocks[slot].take() {
            self.arena.record_free(slot as u64);
            -(held.capacity() as i64)
        } else {
            let most = if self.random.bool() { 100 } else { 20_000 };
            let bytes = self.random.u64(1..most);
            self.arena.record_alloc(slot as u64, bytes);
            self.blocks[slot] = Some(block(bytes));
            bytes.cast_signed()
        };
        self.events.push(Event::Change(change));
    }

    fn drop_guard(&mut self, slot: usize) {
        let ended = self.guards[slot].take();
        self.events.extend(ended.map(|guard| Event::End(guard.0)));
    }

    fn cancel(&mut self, (number, task): (usize, InScope<Body>)) {
        drop(task);
        self.events
            .extend([Event::Resume(number), Event::End(number)]);
    }

    fn take_summary(&mut self) {
        self.summaries.push(self.profiler.get_summary());
        self.events.push(Event::Summary);
    }
}

fn name_of(number: usize, buffer: &mut [u8; 4]) -> &str {
    char::from_u32(0x4e00 + number as u32)
        .unwrap()
        .encode_utf8(buffer)
}

fn run(seed: u64, arena: Space) -> Run {
    let profiler = Profiler::new();
    let mut run = Run {
        profiler: profiler.clone(),
        arena,
        random: fastrand::Rng::with_seed(seed),
        events: Vec::with_capacity(2 * STEPS),
        summaries: Vec::with_capacity(STEPS),
        guards: Default::default(),
        tasks: Default::default(),
        blocks: Default::default(),
        offered: gpumemprof::current(),
    };
    run.events.extend([Event::Enter(0), Event::Offer]);
    RUN.set(Some(run));
    let outermost = profiler.profile_context(name_of(0, &mut [0; 4]));
    with_run(|run| run.offered = gpumemprof::current());
    while with_run(|run| run.events.len() < STEPS) {
        step();
    }
    let mut run = RUN.take().unwrap();
    for slot in 0..run.blocks.len() {
        if run.blocks[slot].is_some() {
            run.allocate_or_free(slot);
        }
    }
    for task in std::mem::take(&mut run.tasks).into_iter().flatten() {
        run.cancel(task);
    }
    (0..run.guards.len()).for_each(|slot| run.drop_guard(slot));
    drop(outermost);
    run.events.push(Event::End(0));
    run.take_summary();
    run
}

#[derive(Default)]
struct Call {
    path: Vec<String>,
    has_ended: bool,
    /// Itself and the calls around it when it was first offered, innermost first.
    chain: Vec<usize>,
    level: i64,
    peak: i64,
    allocated: i64,
    allocations: u64,
    process_entry: i64,
    process_peak: i64,
}

#[derive(Default)]
struct Model {
    calls: BTreeMap<usize, Call>,
    /// The call that each attachment works for.
    attachments: BTreeMap<usize, usize>,
    stack: Vec<usize>,
    strays: BTreeSet<usize>,
    offered: usize,
    level: i64,
}

impl Model {
    /// The calls above the innermost attachment, and the chain of the call that it works for.
    fn working_for(&self) -> (Vec<usize>, Vec<usize>) {
        let attachment = |number: &usize| self.attachments.get(number);
        let mut parts = self.stack.rsplit(|number| attachment(number).is_some());
        let attached = self.stack.iter().rev().find_map(attachment);
        (
            parts.next().unwrap().to_vec(),
            attached.map_or_else(Vec::new, |call| self.calls[call].chain.clone()),
        )
    }

    fn apply(&mut self, event: Event) {
        let (own, mut chain) = self.working_for();
        let innermost = own.last().or(chain.first()).copied();
        match event {
            Event::Enter(number) => {
                let mut path = innermost.map_or_else(Vec::new, |at| self.calls[&at].path.clone());
                path.push(name_of(number, &mut [0; 4]).into());
                let call = Call {
                    path,
                    process_entry: self.level,
                    process_peak: self.level,
                    ..Call::default()
                };
                self.calls.insert(number, call);
                self.stack.push(number);
            }
            Event::Attach(number) => {
                self.attachments.insert(number, self.offered);
                self.stack.push(number);
            }
            Event::Resume(number) => self.stack.push(number),
            Event::Suspend(number) => self.leave(number),
            Event::End(number) => {
                self.leave(number);
                self.calls
                    .entry(number)
                    .and_modify(|call| call.has_ended = true);
            }
            Event::Offer => {
                for number in own {
                    let call = self.calls.get_mut(&number).unwrap();
                    if call.chain.is_empty() {
                        call.chain = [&[number], &chain[..]].concat();
                    }
                    chain.clone_from(&call.chain);
                }
                self.offered = chain[0];
            }
            Event::Change(bytes) => {
                self.level += bytes;
                for (number, call) in &mut self.calls {
                    if own.contains(number)
                        || chain.contains(number)
                        || self.strays.contains(number)
                    {
                        call.level += bytes;
                        call.peak = call.peak.max(call.level);
                        call.allocated += bytes.max(0);
                        call.allocations += u64::from(bytes > 0);
                    }
                    if !call.has_ended {
                        call.process_peak = call.process_peak.max(self.level);
                    }
                }
            }
            Event::Summary => {}
        }
    }

    fn leave(&mut self, number: usize) {
        if let Some(at) = self.stack.iter().position(|&open| open == number) {
            self.strays.extend(self.stack.drain(at..));
        }
        self.strays.remove(&number);
    }

    fn check(&self, summary: &Summary, arena: Space, seed: u64) {
        assert_eq!(summary.scopes().len(), self.calls.len(), "seed {seed}");
        // An attached thread's small blocks reach the call only when it detaches.
        let heap = self.working_for().1.is_empty().then_some(Space::HEAP);
        for (number, call) in &self.calls {
            let context = format!("seed {seed}, call {number}");
            let row = summary.scopes().iter().find(|row| row.path == call.path);
            let row = row.expect(&context);
            assert_eq!(
                (row.calls, row.open_calls),
                (call.has_ended.into(), (!call.has_ended).into()),
                "{context}"
            );
            let is_running = self.stack.contains(number) || self.strays.contains(number);
            for space in [arena].into_iter().chain(heap) {
                let (finished, open) = (row.memory(space), row.open_memory(space));
                assert_eq!(
                    (finished.is_some(), open.is_some()),
                    (call.has_ended, is_running),
                    "{context}, {space}"
                );
                let Some(memory) = finished.or(open) else {
                    continue;
                };
                let [allocated, freed] =
                    [memory.allocated_bytes, memory.freed_bytes].map(Option::unwrap);
                assert_eq!(
                    (
                        [memory.peak_bytes, allocated, freed].map(u64::cast_signed),
                        memory.net_bytes,
                        memory.allocations
                    ),
                    (
                        [call.peak, call.allocated, call.allocated - call.level],
                        call.level,
                        Some(call.allocations)
                    ),
                    "{context}, {space}"
                );
                if space == arena {
                    assert_eq!(
                        [memory.process_peak_bytes, memory.process_rise_bytes]
                            .map(u64::cast_signed),
                        [call.process_peak, call.process_peak - call.process_entry],
                        "{context}"
                    );
                }
            }
        }
    }
}

#[test]
fn disorderly_programs_agree_with_the_model() {
    isolated(|| {
        // So that the arena is not the first space to be added.
        Space::custom("other").record_alloc(0, 1);
        let arena = Space::custom("arena");
        arena.record_alloc(0, 1);
        arena.record_free(0);
        for seed in 0..100 {
            let (run, mut model) = (run(seed, arena), Model::default());
            let mut summaries = run.summaries.iter();
            for &event in &run.events {
                model.apply(event);
                if let Event::Summary = event {
                    model.check(summaries.next().unwrap(), arena, seed);
                }
            }
        }
    });
}

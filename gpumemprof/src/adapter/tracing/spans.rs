//! What the layer knows of each span that has not closed, and of the threads that enter them. All
//! of it is the profiler's own memory.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxBuildHasher, FxHashMap};
use tracing_core::Metadata;
use tracing_core::field::{Field, Visit};
use tracing_core::span::Id;

use super::positions::Position;
use crate::base::{Lock, fork, internal};
use crate::scope::{Running, Waiting};

const SHARD_BITS: u32 = 5;

pub struct Span {
    metadata: &'static Metadata<'static>,
    /// Whether each entry is a call.
    is_reused: bool,
    /// Whether it is taken to be stored in a model. A span cannot close before its children, so
    /// the one that loaded the model would otherwise be an open call for the model's whole life.
    pub is_pinning: bool,
    /// How many spans under this one are pinning it. While any is, its call ends at its exit.
    pub pins: usize,
    pub numbers: Numbers,
    /// `None` where the layer gives no positions.
    pub position: Option<Position>,
    /// Its call, between two entries.
    pub waiting: Option<Waiting>,
    pub entries: Vec<Entry>,
}

/// An entry that has not been exited.
pub struct Entry {
    pub thread: Thread,
    pub call: Option<Running>,
    /// Whether the call goes on at the next entry.
    pub may_wait: bool,
}

/// What an entry is to do, once the table is unlocked.
pub struct Plan {
    pub name: &'static str,
    pub numbers: Numbers,
    pub position: Option<Position>,
    pub waiting: Option<Waiting>,
    pub may_wait: bool,
    /// Whether the span's one call is on this thread's stack already.
    pub is_repeat: bool,
    pub unpins: bool,
}

impl Span {
    pub fn new(metadata: &'static Metadata<'static>, is_reused: bool) -> Self {
        Self {
            metadata,
            is_reused,
            is_pinning: is_reused,
            pins: 0,
            numbers: Numbers::default(),
            position: None,
            waiting: None,
            entries: Vec::new(),
        }
    }

    pub fn enter(&mut self, thread: &Thread) -> Plan {
        // A span that has been entered may be a future's, which must not cut its parent's call
        // short. candle's are known not to be.
        let unpins = self.is_pinning && !self.metadata.target().starts_with("candle");
        self.is_pinning &= !unpins;
        Plan {
            name: self.metadata.name(),
            numbers: self.numbers,
            position: self.position,
            waiting: self.waiting.take(),
            may_wait: !self.is_reused && self.entries.is_empty(),
            is_repeat: !self.is_reused && self.entries.iter().any(|entry| entry.thread.is(thread)),
            unpins,
        }
    }

    /// The latest entry of `thread`, or else the oldest, whose guard has moved here.
    pub fn exit(&mut self, thread: Option<&Thread>) -> Option<Entry> {
        let own = self.entries.iter().rposition(|entry| entry.is_on(thread));
        let at = own.or((!self.entries.is_empty()).then_some(0))?;
        let mut entry = self.entries.remove(at);
        entry.may_wait &= self.pins == 0;
        Some(entry)
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let _own = internal();
        self.entries = Vec::new();
    }
}

impl Entry {
    fn is_on(&self, thread: Option<&Thread>) -> bool {
        thread.is_some_and(|thread| self.thread.is(thread))
    }

    /// The call, if it is on the stack of `thread`. Otherwise it is left for its own thread to end.
    pub fn into_call_on(self, thread: Option<&Thread>) -> Option<Running> {
        if self.is_on(thread) {
            return self.call;
        }
        self.thread.add_orphan(self.call?);
        None
    }
}

/// By layer and span.
type Shard = FxHashMap<(u64, u64), Span>;

/// Shared by all layers, so that `fork` can find them.
static SHARDS: [Lock<Shard>; 1 << SHARD_BITS] =
    [const { Lock::new(Shard::with_hasher(FxBuildHasher)) }; _];
/// Held around the lock of another thread's orphans, for the same reason.
static ADDING_ORPHAN: Lock<()> = Lock::new(());

fork::keep!(Sources, |walk| {
    SHARDS.iter().for_each(|shard| _ = walk.keep(shard));
    walk.keep(&ADDING_ORPHAN);
});

/// One layer's part of the shards.
pub struct Spans(u64);

impl Spans {
    pub fn new() -> Self {
        static LAYERS: AtomicU64 = AtomicU64::new(0);
        Self(LAYERS.fetch_add(1, Relaxed))
    }

    fn in_shard<R>(
        &self,
        id: &Id,
        work: impl FnOnce(&mut Shard, (u64, u64)) -> Option<R>,
    ) -> Option<R> {
        if is_inactive() {
            return None;
        }
        let _own = internal();
        // The registry numbers each thread's spans from the same low bits, so all bits must count.
        let shard = id.into_u64().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SHARD_BITS);
        work(&mut SHARDS[shard as usize].lock(), (self.0, id.into_u64()))
    }

    pub fn insert(&self, id: &Id, span: Span) {
        self.in_shard(id, |spans, key| spans.insert(key, span));
    }

    pub fn remove(&self, id: &Id) -> Option<Span> {
        self.in_shard(id, |spans, key| spans.remove(&key))
    }

    /// Runs `work` as internal work and under a lock.
    pub fn with<R>(&self, id: &Id, work: impl FnOnce(&mut Span) -> R) -> Option<R> {
        self.in_shard(id, |spans, key| spans.get_mut(&key).map(work))
    }
}

impl Drop for Spans {
    fn drop(&mut self) {
        let _own = internal();
        for shard in SHARDS.iter().filter(|_| !is_inactive()) {
            let is_mine = |key: &(u64, u64), _: &mut Span| key.0 == self.0;
            // Dropped once the lock is free, since a span may hold a call.
            let _mine: Vec<_> = shard.lock().extract_if(is_mine).collect();
        }
    }
}

pub fn is_inactive() -> bool {
    crate::base::OFF || fork::is_torn()
}

/// A thread that enters spans. Only it can end the calls on its stack.
///
/// It holds the thread's orphans: calls whose spans were exited on another thread.
#[derive(Clone)]
pub struct Thread(Option<Arc<Lock<Vec<Running>>>>);

thread_local! {
    static CURRENT: Thread = Thread(Some(Arc::default()));
}

impl Thread {
    /// `None` while the thread's locals are being destroyed.
    pub fn current() -> Option<Self> {
        if is_inactive() {
            return None;
        }
        let _own = internal();
        CURRENT.try_with(Self::clone).ok()
    }

    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn add_orphan(&self, call: Running) {
        let _own = internal();
        if let Some(orphans) = &self.0 {
            let _turn = ADDING_ORPHAN.lock();
            orphans.lock().push(call);
        }
    }

    /// Only for the current thread.
    pub fn end_orphans(&self) {
        while let Some(call) = self.0.as_ref().and_then(|orphans| orphans.lock().pop()) {
            call.end();
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let _own = internal();
        self.0 = None;
    }
}

/// One more than a call takes as tags, so that the profiler can report its limit as reached.
const MOST_FIELDS: usize = 9;

/// A span's numeric fields, held without the heap.
#[derive(Clone, Copy, Default)]
pub struct Numbers([Option<(&'static str, f64)>; MOST_FIELDS]);

impl Numbers {
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.0.iter().map_while(|field| *field)
    }

    pub fn extend(&mut self, later: &Self) {
        later.iter().for_each(|(name, value)| self.set(name, value));
    }

    fn set(&mut self, name: &'static str, value: f64) {
        let mut slots = self.0.iter_mut();
        if let Some(slot) = slots.find(|slot| slot.is_none_or(|(known, _)| known == name)) {
            *slot = Some((name, value));
        }
    }
}

impl Visit for Numbers {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value as f64);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value as f64);
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        self.set(field.name(), value as f64);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.set(field.name(), value as f64);
    }

    /// Text is left out: it may be a prompt or a secret, and formatting it runs the program's code.
    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

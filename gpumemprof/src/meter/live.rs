//! The live section: the part of a capture that is written as things happen, through a shared mapping, so
//! that it is in the file however the process dies.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use crate::base::fork;
use crate::record::live_layout::{
    HOLDERS, METERS, MODULES, NAMES, NODES, OVERFLOW_WORD, PEAKS, PRECISIONS, SITES,
    SITES_OVERFLOW_WORD, THREADS, Table, WORDS,
};
use crate::record::stack::{Module, Node, StackId};
use crate::record::{Amount, Precision, Trace};

static SECTION: AtomicPtr<[AtomicU64; WORDS]> = AtomicPtr::new(std::ptr::null_mut());
static NAME_WORDS_USED: AtomicUsize = AtomicUsize::new(1);
static HOLDERS_USED: AtomicUsize = AtomicUsize::new(0);
static SITES_USED: AtomicUsize = AtomicUsize::new(0);

/// A name's place in the table of names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct NameRef(pub u32);

impl NameRef {
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Copy)]
pub(crate) struct LiveSection(&'static [AtomicU64; WORDS]);

/// A process has one live section in its life, since nodes and holders remember their places on it.
pub(crate) fn install(words: &'static [AtomicU64; WORDS]) {
    SECTION.store(std::ptr::from_ref(words).cast_mut(), Release);
}

// The mapping is the parent's file.
fork::after!(InChild, || SECTION.store(std::ptr::null_mut(), Release));

#[inline]
pub(crate) fn get() -> Option<LiveSection> {
    // SAFETY: it is null, or the reference that `install` was given.
    unsafe { SECTION.load(Acquire).as_ref() }.map(LiveSection)
}

/// In program order, which is all that a reader of a killed process's file needs.
#[inline]
fn put(word: &AtomicU64, value: u64) {
    word.store(value.to_le(), Release);
}

fn put_text(words: &[AtomicU64], text: &str) {
    for (word, chunk) in words.iter().zip(text.as_bytes().chunks(8)) {
        let mut bytes = [0; 8];
        bytes[..chunk.len()].copy_from_slice(chunk);
        put(word, u64::from_le_bytes(bytes));
    }
}

fn next_slot(used: &AtomicUsize, table: &Table) -> Option<usize> {
    let one_more = |used| (used < table.length).then_some(used + 1);
    used.fetch_update(Relaxed, Relaxed, one_more).ok()
}

impl LiveSection {
    #[inline]
    fn record(self, table: &Table, at: usize) -> &'static [AtomicU64] {
        &self.0[table.record(at)]
    }

    #[cold]
    fn note_overflow(self) {
        put(&self.0[OVERFLOW_WORD], 1);
    }

    /// With no room left, the parent stands for it.
    pub fn add_name(self, parent: NameRef, name: &str) -> NameRef {
        let words = 1 + name.len().div_ceil(8);
        let Ok(at) = NAME_WORDS_USED.fetch_update(Relaxed, Relaxed, |used| {
            Some(used + words).filter(|&end| end <= NAMES.length)
        }) else {
            self.note_overflow();
            return parent;
        };
        let entry = &self.0[NAMES.record(at).start..][..words];
        put_text(&entry[1..], name);
        put(&entry[0], u64::from(parent.0) << 32 | name.len() as u64);
        NameRef(at as u32)
    }

    #[inline]
    pub fn set_level(
        self,
        meter: usize,
        name: impl FnOnce() -> String,
        precision: Precision,
        level: i64,
        peak: i64,
    ) {
        let record = self.record(&METERS, meter);
        if record[0].load(Relaxed) == 0 {
            put(&record[0], self.add_name(NameRef::ROOT, &name()).0.into());
        }
        put(&record[3], peak.max(0).unsigned_abs());
        put(&record[2], level.max(0).unsigned_abs());
        put(
            &record[1],
            PRECISIONS
                .iter()
                .position(|known| *known == precision)
                .unwrap_or(0) as u64,
        );
    }

    pub fn take_thread_slot(self) -> Option<usize> {
        if self.0[OVERFLOW_WORD].load(Relaxed) != 0
            && self.record(&THREADS, THREADS.length - 1)[0].load(Relaxed) != 0
        {
            return None;
        }
        let free = (0..THREADS.length).find(|&at| {
            self.record(&THREADS, at)[0]
                .compare_exchange(0, 1u64.to_le(), Acquire, Relaxed)
                .is_ok()
        });
        free.or_else(|| {
            self.note_overflow();
            None
        })
    }

    pub fn release_thread_slot(self, slot: usize) {
        self.record(&THREADS, slot)[..3]
            .iter()
            .rev()
            .for_each(|word| put(word, 0));
    }

    #[inline]
    pub fn set_scope(self, slot: usize, scope: NameRef) {
        put(&self.record(&THREADS, slot)[1], scope.0.into());
    }

    pub fn set_labels(self, slot: usize, text: &str) {
        let record = self.record(&THREADS, slot);
        put(&record[2], 0);
        put_text(&record[3..], text);
        put(&record[2], text.len() as u64);
    }

    /// Gives a slot to a new holder: the one of the holder that it replaces, or else a new one.
    pub fn start_holder(self, old_slot: Option<u32>, meter: usize, scope: NameRef) -> Option<u32> {
        let new_slot = || next_slot(&HOLDERS_USED, &HOLDERS);
        let Some(slot) = old_slot.map(|slot| slot as usize).or_else(new_slot) else {
            self.note_overflow();
            return None;
        };
        let record = self.record(&HOLDERS, slot);
        put(&record[0], meter as u64);
        put(&record[1], scope.0.into());
        Some(slot as u32)
    }

    #[inline]
    pub fn set_holder(self, slot: u32, bytes: u64, blocks: u64) {
        let record = self.record(&HOLDERS, slot as usize);
        put(&record[2], bytes);
        put(&record[3], blocks);
    }

    /// As `start_holder`, in the table of sites.
    pub fn start_site(
        self,
        old_slot: Option<u32>,
        meter: usize,
        scope: NameRef,
        trace: Option<Trace>,
    ) -> Option<u32> {
        let new_slot = || next_slot(&SITES_USED, &SITES);
        let Some(slot) = old_slot.map(|slot| slot as usize).or_else(new_slot) else {
            put(&self.0[SITES_OVERFLOW_WORD], 1);
            return None;
        };
        let record = self.record(&SITES, slot);
        put(&record[0], (meter as u64) << 32 | u64::from(scope.0));
        put(&record[1], trace.map_or(0, Trace::word).into());
        Some(slot as u32)
    }

    /// `then` is what it held at the peak whose sequence number is `epoch`.
    #[inline]
    pub fn set_site(self, slot: u32, now: Amount, epoch: u64, then: Amount) {
        let record = self.record(&SITES, slot as usize);
        let put_all = |words: &[AtomicU64], amount: Amount| {
            (words.iter().zip(amount.to_words())).for_each(|(word, value)| put(word, value));
        };
        put_all(&record[7..], then);
        put(&record[6], epoch);
        put_all(&record[2..], now);
    }

    #[inline]
    pub fn set_peak_sequence(self, meter: usize, sequence: u64) {
        put(&self.record(&PEAKS, meter)[0], sequence);
    }

    pub fn set_module(self, number: usize, module: &Module) {
        let record = self.record(&MODULES, number);
        put(&record[1], module.fingerprint.into());
        put(
            &record[0],
            self.add_name(NameRef::ROOT, &module.path).0.into(),
        );
    }

    pub fn set_node(self, id: StackId, node: Node) {
        put(&self.record(&NODES, id as usize)[0], node.0);
    }
}

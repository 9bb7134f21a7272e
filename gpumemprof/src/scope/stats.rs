//! The sums of one row's finished calls.

use super::tags::{Inline, Tag};
use crate::base::Flow;
use crate::meter::meters::HEAP_INDEX;
use crate::meter::{Highs, Meter};
use crate::record::{Memory, Precision, TaggedPeaks};

/// What tells one call from the others of its row.
#[derive(Clone, Default)]
pub(crate) struct Label {
    /// The name that the call was given, if its row has another.
    pub real_name: String,
    pub tags: Vec<Tag>,
}

impl Label {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.real_name.is_empty() && self.tags.is_empty()
    }

    #[inline]
    pub(super) fn if_any(&self) -> Option<&Self> {
        Some(self).filter(|label| !label.is_empty())
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.real_name.clear();
        self.tags.clear();
    }

    fn copy_from(&mut self, other: &Self) {
        self.real_name.clone_from(&other.real_name);
        self.tags.clone_from(&other.tags);
    }
}

/// Some calls' figures in one meter.
#[derive(Clone, Copy)]
pub(crate) struct Figures {
    pub memory: Memory,
    /// The clock's ticks when the latest call ended.
    pub last_exit: u64,
    /// The meter's sequence number at its latest peak that fell in a call.
    pub peak_sequence: u64,
}

/// One call's figures in an exact meter, in the form that is quickest to add.
#[derive(Clone, Copy, Default)]
pub(super) struct ExactCall {
    pub flow: Flow,
    /// The process's.
    pub highs: Highs,
    pub process_rise_bytes: u64,
    pub exit: u64,
}

impl ExactCall {
    pub fn figures(&self) -> Figures {
        let memory = Memory {
            precision: Precision::Exact,
            peak_bytes: self.flow.peak.unsigned_abs(),
            net_bytes: self.flow.net(),
            allocated_bytes: Some(self.flow.allocated),
            freed_bytes: Some(self.flow.freed),
            allocations: Some(self.flow.allocations),
            process_peak_bytes: self.highs.level.unsigned_abs(),
            process_rise_bytes: self.process_rise_bytes,
            reserved_peak_bytes: self.highs.reserved,
        };
        Figures {
            memory,
            last_exit: self.exit,
            peak_sequence: self.highs.peak_sequence,
        }
    }

    /// Whether the call sets no record among these, so that only their sums change.
    #[inline(always)]
    fn is_within(&self, figures: &Figures) -> bool {
        let memory = &figures.memory;
        self.flow.peak.cast_unsigned() <= memory.peak_bytes
            && self.process_rise_bytes <= memory.process_rise_bytes
            && self.highs.reserved <= memory.reserved_peak_bytes
    }
}

/// One row's figures in one meter.
pub(crate) struct Cell {
    pub figures: Figures,
    pub labelled: Option<Box<Labelled>>,
}

/// What only rows with tags or with folded names have.
#[derive(Default)]
pub(crate) struct Labelled {
    pub worst: Label,
    pub peaks: TaggedPeaks,
}

impl Cell {
    #[cold]
    fn set_worst(&mut self, label: Option<&Label>) {
        match (label, &mut self.labelled) {
            (Some(label), labelled) => labelled.get_or_insert_default().worst.copy_from(label),
            (None, Some(labelled)) => labelled.worst.clear(),
            (None, None) => {}
        }
    }

    #[inline(never)]
    fn add_tagged(&mut self, tags: &[Tag], memory: &Memory) {
        let numbers = tags.iter().filter_map(|&(key, value)| match value {
            Inline::Number(number) => Some((key, number)),
            Inline::Text(_) => None,
        });
        self.labelled
            .get_or_insert_default()
            .peaks
            .add_call(numbers, memory);
    }
}

#[derive(Default)]
pub(crate) struct Stats {
    pub calls: u64,
    pub ticks: u64,
    /// The work clock when the first call began and the latest, finished or not.
    pub entries: Option<[u64; 2]>,
    /// By meter.
    pub cells: Vec<Option<Cell>>,
    idle_exits: IdleExits,
}

/// When the first and the latest ended of some calls that fell in one lull.
/// Only the first is in the cells, since the others would change nothing but `last_exit`.
#[derive(Clone, Copy, Default)]
struct IdleExits {
    first: u64,
    latest: u64,
}

impl IdleExits {
    fn apply(self, meter: usize, figures: Figures) -> Figures {
        let has_first = meter != HEAP_INDEX && figures.last_exit == self.first;
        let last_exit = if has_first {
            self.latest
        } else {
            figures.last_exit
        };
        Figures {
            last_exit,
            ..figures
        }
    }
}

impl Stats {
    /// Before the first of such calls is added.
    pub(super) fn start_idle_calls(&mut self, exit: u64) {
        let next = IdleExits {
            first: exit,
            latest: exit,
        };
        let earlier = std::mem::replace(&mut self.idle_exits, next);
        if earlier.latest != earlier.first {
            for (meter, cell) in self.cells.iter_mut().enumerate() {
                if let Some(cell) = cell {
                    cell.figures = earlier.apply(meter, cell.figures);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn repeat_idle_call(&mut self, exit: u64) {
        self.idle_exits.latest = exit;
    }

    #[inline(always)]
    pub(super) fn note_entry(&mut self, work: u64) {
        let [first, latest] = self.entries.get_or_insert([work; 2]);
        if work != *latest {
            (*first, *latest) = (work.min(*first), work.max(*latest));
        }
    }

    /// Adds one finished call.
    #[inline]
    pub(super) fn add_call(&mut self, meter: &Meter, figures: &Figures, label: Option<&Label>) {
        let cell = self.add(meter.index, figures, label);
        if let Some(label) = label.filter(|label| !label.tags.is_empty()) {
            cell.add_tagged(&label.tags, &figures.memory);
        }
    }

    /// The same, quickly for a call like the earlier ones.
    #[inline(always)]
    pub(super) fn add_exact_call(&mut self, meter: &Meter, call: &ExactCall, label: &Label) {
        #[cold]
        #[inline(never)]
        fn in_full(stats: &mut Stats, meter: &Meter, call: ExactCall, label: &Label) {
            stats.add_call(meter, &call.figures(), label.if_any());
        }
        let cell = match self.cells.get_mut(meter.index) {
            Some(Some(cell)) if call.is_within(&cell.figures) && label.tags.is_empty() => cell,
            _ => return in_full(self, meter, *call, label),
        };
        let (figures, flow) = (&mut cell.figures, &call.flow);
        if !flow.is_empty() {
            let memory = &mut figures.memory;
            let add = |sum: &mut Option<u64>, more| *sum = sum.map(|sum| sum.saturating_add(more));
            memory.net_bytes = memory.net_bytes.saturating_add(flow.net());
            add(&mut memory.allocated_bytes, flow.allocated);
            add(&mut memory.freed_bytes, flow.freed);
            add(&mut memory.allocations, flow.allocations);
        }
        figures.memory.process_peak_bytes = figures
            .memory
            .process_peak_bytes
            .max(call.highs.level.cast_unsigned());
        figures.last_exit = figures.last_exit.max(call.exit);
        figures.peak_sequence = figures.peak_sequence.max(call.highs.peak_sequence);
    }

    /// The same, for an untagged call during which the meter stood at `level`. False if the row has
    /// no figures there yet.
    #[inline(always)]
    pub(super) fn add_idle_call(&mut self, meter: &Meter, level: i64, exit: u64) -> bool {
        let Some(Some(Cell { figures, .. })) = self.cells.get_mut(meter.index) else {
            return false;
        };
        let peak = &mut figures.memory.process_peak_bytes;
        *peak = level.max(0).cast_unsigned().max(*peak);
        figures.last_exit = figures.last_exit.max(exit);
        true
    }

    #[inline]
    pub(super) fn add(
        &mut self,
        meter: usize,
        figures: &Figures,
        label: Option<&Label>,
    ) -> &mut Cell {
        if self.cells.len() <= meter {
            self.make_room(meter);
        }
        match &mut self.cells[meter] {
            Some(cell) => {
                if figures.memory.peak_bytes > cell.figures.memory.peak_bytes {
                    cell.set_worst(label);
                }
                cell.figures.memory.merge(&figures.memory);
                cell.figures.last_exit = cell.figures.last_exit.max(figures.last_exit);
                cell.figures.peak_sequence = cell.figures.peak_sequence.max(figures.peak_sequence);
                cell
            }
            empty => {
                let cell = empty.insert(Cell {
                    figures: *figures,
                    labelled: None,
                });
                cell.set_worst(label);
                cell
            }
        }
    }

    #[cold]
    fn make_room(&mut self, meter: usize) {
        self.cells.reserve_exact(meter + 1 - self.cells.len());
        self.cells.resize_with(meter + 1, || None);
    }

    pub fn cell(&self, meter: &Meter) -> Option<&Cell> {
        self.cells.get(meter.index)?.as_ref()
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        other
            .entries
            .into_iter()
            .flatten()
            .for_each(|work| self.note_entry(work));
        self.ticks = self.ticks.saturating_add(other.ticks);
        let idle_exits = other.idle_exits;
        for (meter, other) in other
            .cells
            .iter()
            .enumerate()
            .filter_map(|(meter, cell)| Some((meter, cell.as_ref()?)))
        {
            let worst = other
                .labelled
                .as_ref()
                .map(|labelled| &labelled.worst)
                .filter(|worst| !worst.is_empty());
            let cell = self.add(meter, &idle_exits.apply(meter, other.figures), worst);
            if let Some(other) = &other.labelled {
                cell.labelled
                    .get_or_insert_default()
                    .peaks
                    .merge(&other.peaks);
            }
        }
    }
}

/// The element at `index`, after growing the list with defaults if it is too short.
#[inline]
pub(super) fn slot<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::meters::{HEAP, RSS};

    #[test]
    fn a_row_has_the_sums_and_the_records_of_its_calls() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut number = || random.u64(..6);
            let (mut stats, mut calls) = (Stats::default(), Vec::new());
            for at in 0..12 {
                let call = ExactCall {
                    flow: Flow {
                        allocated: number(),
                        freed: number(),
                        allocations: number(),
                        peak: number().cast_signed(),
                    },
                    highs: Highs {
                        level: number().cast_signed(),
                        reserved: number().checked_sub(1),
                        peak_sequence: number(),
                    },
                    process_rise_bytes: number(),
                    exit: number(),
                };
                let label = Label {
                    real_name: at.to_string(),
                    tags: Vec::new(),
                };
                stats.add_exact_call(&HEAP, &call, &label);
                calls.push(call);
                assert_agrees(stats.cell(&HEAP).unwrap(), &calls);
            }
        }
    }

    #[test]
    fn idle_calls_count_as_they_would_in_full() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut quick, mut full, mut level) = (Stats::default(), Stats::default(), 0);
            for exit in 1..12 {
                let is_new_lull = exit == 1 || random.bool();
                if is_new_lull {
                    level = random.i64(0..6);
                }
                let mut call = ExactCall {
                    exit,
                    ..ExactCall::default()
                };
                call.highs.level = level;
                full.add_call(&RSS, &call.figures(), None);
                if is_new_lull {
                    quick.start_idle_calls(exit);
                    if !quick.add_idle_call(&RSS, level, exit) {
                        quick.add_exact_call(&RSS, &call, &Label::default());
                    }
                } else {
                    quick.repeat_idle_call(exit);
                }
                let [quick, full] = [&quick, &full].map(|stats| {
                    let mut sum = Stats::default();
                    sum.merge(stats);
                    let figures = sum.cell(&RSS).unwrap().figures;
                    (figures.memory, figures.last_exit)
                });
                assert_eq!(quick, full, "seed {seed}");
            }
        }
    }

    fn assert_agrees(cell: &Cell, calls: &[ExactCall]) {
        let sum = |part: fn(&Flow) -> u64| calls.iter().map(|call| part(&call.flow)).sum::<u64>();
        let most = |part: fn(&ExactCall) -> u64| calls.iter().map(part).max().unwrap();
        let (allocated, freed) = (sum(|flow| flow.allocated), sum(|flow| flow.freed));
        let expected = Memory {
            precision: Precision::Exact,
            peak_bytes: most(|call| call.flow.peak as u64),
            net_bytes: allocated as i64 - freed as i64,
            allocated_bytes: Some(allocated),
            freed_bytes: Some(freed),
            allocations: Some(sum(|flow| flow.allocations)),
            process_peak_bytes: most(|call| call.highs.level as u64),
            process_rise_bytes: most(|call| call.process_rise_bytes),
            reserved_peak_bytes: calls.iter().filter_map(|call| call.highs.reserved).max(),
        };
        assert_eq!(cell.figures.memory, expected);
        assert_eq!(
            (cell.figures.last_exit, cell.figures.peak_sequence),
            (
                most(|call| call.exit),
                most(|call| call.highs.peak_sequence)
            )
        );
        let is_worst = |call: &ExactCall| call.flow.peak as u64 == expected.peak_bytes;
        assert_eq!(
            cell.labelled.as_ref().unwrap().worst.real_name,
            calls.iter().position(is_worst).unwrap().to_string()
        );
    }
}

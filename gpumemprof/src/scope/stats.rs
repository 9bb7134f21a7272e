//! The sums of one row's finished calls.

use super::course::{Course, Levels};
use super::owner::Holding;
use super::tags::{Inline, Tag};
use crate::probe::meter::Meter;
use crate::record::{Memory, TaggedPeaks};

/// What tells one call from the others of its row.
#[derive(Default)]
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

/// One row's figures in one meter.
pub(crate) struct Cell {
    pub figures: Figures,
    pub course: Course,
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
    fn add_tagged(&mut self, tags: &[Tag], peak_bytes: u64) {
        let numbers = tags.iter().filter_map(|&(key, value)| match value {
            Inline::Number(number) => Some((key, number)),
            Inline::Text(_) => None,
        });
        self.labelled
            .get_or_insert_default()
            .peaks
            .add(numbers, peak_bytes);
    }
}

#[derive(Default)]
pub(crate) struct Stats {
    pub calls: u64,
    pub ticks: u64,
    /// By meter.
    pub cells: Vec<Option<Cell>>,
}

impl Stats {
    /// Adds one finished call.
    #[inline]
    pub(super) fn add_call(
        &mut self,
        meter: &Meter,
        figures: &Figures,
        label: Option<&Label>,
        holding: &Holding,
    ) {
        let cell = self.add(meter.index, figures, label);
        if meter.is_exact() && cell.course.count_call() {
            cell.course.checkpoint(
                &cell.figures,
                Levels {
                    held: holding.bytes(meter.index),
                    unheld: meter.unheld_bytes(),
                },
            );
        }
        if let Some(label) = label.filter(|label| !label.tags.is_empty()) {
            cell.add_tagged(&label.tags, figures.memory.peak_bytes);
        }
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
                    course: Course::default(),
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
        self.ticks = self.ticks.saturating_add(other.ticks);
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
            let cell = self.add(meter, &other.figures, worst);
            cell.course.merge(&other.course, &other.figures);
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

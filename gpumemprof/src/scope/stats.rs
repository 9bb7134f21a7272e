//! The sums of one row's finished calls.

use crate::record::Memory;

/// What tells one call from the others of its row.
#[derive(Default)]
pub(crate) struct Label {
    /// The name that the call was given, if its row has another.
    pub real_name: String,
}

impl Label {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.real_name.is_empty()
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.real_name.clear();
    }

    fn copy_from(&mut self, other: &Self) {
        self.real_name.clone_from(&other.real_name);
    }
}

/// One row's figures in one meter.
pub(crate) struct Cell {
    pub memory: Memory,
    /// The clock's ticks when the latest call ended.
    pub last_exit: u64,
    pub worst: Option<Box<Label>>,
}

impl Cell {
    #[cold]
    fn set_worst(&mut self, label: Option<&Label>) {
        match label {
            Some(label) => self.worst.get_or_insert_default().copy_from(label),
            None => self.worst = None,
        }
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
    #[inline]
    pub(super) fn add(&mut self, meter: usize, memory: &Memory, exit: u64, label: Option<&Label>) {
        let Some(Some(cell)) = self.cells.get_mut(meter) else {
            return self.add_first(meter, memory, exit, label);
        };
        if memory.peak_bytes > cell.memory.peak_bytes {
            cell.set_worst(label);
        }
        cell.memory.merge(memory);
        cell.last_exit = cell.last_exit.max(exit);
    }

    #[cold]
    fn add_first(&mut self, meter: usize, memory: &Memory, exit: u64, label: Option<&Label>) {
        if self.cells.len() <= meter {
            self.cells.reserve_exact(meter + 1 - self.cells.len());
            self.cells.resize_with(meter + 1, || None);
        }
        self.cells[meter]
            .insert(Cell {
                memory: *memory,
                last_exit: exit,
                worst: None,
            })
            .set_worst(label);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.ticks = self.ticks.saturating_add(other.ticks);
        for (meter, cell) in other.cells.iter().enumerate() {
            if let Some(cell) = cell {
                self.add(meter, &cell.memory, cell.last_exit, cell.worst.as_deref());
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

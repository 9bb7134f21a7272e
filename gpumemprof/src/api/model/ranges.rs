//! A set of addresses or indices, so that overlapping views count once.

use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub(crate) struct Ranges {
    /// Start to end. No two touch.
    runs: BTreeMap<usize, usize>,
    total: usize,
}

impl Ranges {
    /// Adds `length` members from `start`, and returns how many of them were new.
    pub fn insert(&mut self, start: usize, length: usize) -> usize {
        if length == 0 {
            return 0;
        }
        let (mut start, mut end, mut known) = (start, start.saturating_add(length), 0);
        while let Some((&from, &to)) = self.runs.range(..=end).next_back()
            && to >= start
        {
            self.runs.remove(&from);
            known += to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.runs.insert(start, end);
        let new = end - start - known;
        self.total += new;
        new
    }

    /// Adds the elements that a view reaches from its lowest, given each axis's stride and length.
    pub fn insert_view(&mut self, start: usize, axes: &[(usize, usize)]) {
        if axes.iter().any(|&(_, length)| length == 0) {
            return;
        }
        let mut axes = axes.to_vec();
        axes.retain(|&(stride, length)| stride > 0 && length > 1);
        axes.sort_unstable();
        let (mut run, mut sparse) = (1, axes.as_slice());
        while let [(stride, length), rest @ ..] = sparse
            && *stride <= run
        {
            (run, sparse) = (run + stride * (length - 1), rest);
        }
        self.repeat(start, run, sparse);
    }

    fn repeat(&mut self, start: usize, run: usize, axes: &[(usize, usize)]) {
        match axes {
            [] => _ = self.insert(start, run),
            [inner @ .., (stride, length)] => {
                (0..*length).for_each(|step| self.repeat(start + step * stride, run, inner));
            }
        }
    }

    pub fn len(&self) -> usize {
        self.total
    }
}

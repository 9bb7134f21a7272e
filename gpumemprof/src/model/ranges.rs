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

    pub fn len(&self) -> usize {
        self.total
    }
}

//! Where things are in a capture's live section. docs/reference/capture.md describes it.

use std::ops::Range;

use super::Precision;
use super::stack::{MAX_MODULES, MAX_NODES};

/// A table of fixed-size records, in 64-bit words from the start of the file.
pub(crate) struct Table {
    start: usize,
    pub width: usize,
    pub length: usize,
}

impl Table {
    const fn after(earlier: &Self, width: usize, length: usize) -> Self {
        Self {
            start: earlier.end(),
            width,
            length,
        }
    }

    const fn end(&self) -> usize {
        self.start + self.width * self.length
    }

    pub const fn record(&self, at: usize) -> Range<usize> {
        self.start + at * self.width..self.start + (at + 1) * self.width
    }
}

pub(crate) const HEADER: Table = Table {
    start: 0,
    width: 32,
    length: 1,
};
/// The word of the header that is set once a table has had no room.
pub(crate) const OVERFLOW_WORD: usize = 2;
/// Name, precision (0 for one that is not in use), level, peak.
pub(crate) const METERS: Table = Table::after(&HEADER, 4, 128);
/// Whether it is taken, the innermost scope, the length of the labels, the labels.
pub(crate) const THREADS: Table = Table::after(&METERS, 32, 1024);
/// Meter, scope, bytes, blocks.
pub(crate) const HOLDERS: Table = Table::after(&THREADS, 4, 8192);
/// Each name is a word with its parent and its length, and then its bytes.
pub(crate) const NAMES: Table = Table::after(&HOLDERS, 1, 128 * 1024);
/// The word of the header that is set where the tables of stacks follow. The first release had none.
pub(crate) const HAS_STACKS_WORD: usize = 3;
pub(crate) const WORDS_WITHOUT_STACKS: usize = NAMES.end();
/// The word of the header that is set once the table of sites has had no room.
pub(crate) const SITES_OVERFLOW_WORD: usize = 4;
/// The sequence number of each meter's peak.
pub(crate) const PEAKS: Table = Table::after(&NAMES, 1, METERS.length);
/// Path, as a name; fingerprint.
pub(crate) const MODULES: Table = Table::after(&PEAKS, 2, MAX_MODULES);
/// Meter and scope; trace; the amount now; a peak's sequence number; the amount at that peak.
pub(crate) const SITES: Table = Table::after(&MODULES, 11, 32 * 1024);
pub(crate) const NODES: Table = Table::after(&SITES, 1, MAX_NODES);
pub(crate) const WORDS: usize = NODES.end();
pub(crate) const LABEL_BYTES: usize = (THREADS.width - 3) * 8;
pub(crate) const PRECISIONS: [Precision; 4] = [
    Precision::Unavailable,
    Precision::Exact,
    Precision::Watermark,
    Precision::Sampled,
];

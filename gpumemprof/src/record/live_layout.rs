//! The capture's format, version 1.
//!
//! The file is little-endian 64-bit words: a *live section* of 6,575,360 bytes that is written through
//! a shared mapping, and then up to two JSON summaries of at most 48 MB each.
//!
//! | From word | Records | Words in each |
//! |---|---|---|
//! | 0 | Header | The magic `89 47 4D 50 0D 0A 1A 0A`; the version; 1 once a table has overflowed; 1 if the last four tables are there; 1 once that of sites has overflowed |
//! | 8, 16 | 2 descriptors | Sequence number (0 for none), offset and length in bytes, CRC-32, Unix time in ns, 1 if final |
//! | 32 | 128 meters | Name; precision (0 unused, 1 exact, 2 watermark, 3 sampled); level; peak |
//! | 544 | 1,024 threads | 1 if taken; innermost scope; length of the labels; 232 bytes of labels |
//! | 33,312 | 8,192 holders | Meter; scope; bytes; blocks |
//! | 66,080 | 131,072 words of names | Parent in the high half and length in the low half; then the UTF-8 bytes, padded |
//! | 197,152 | 128 peaks | The sequence number of that meter's peak |
//! | 197,280 | 1,024 modules | Path, as a name; checksum |
//! | 199,328 | 32,768 sites | Meter in the high half and scope in the low; trace; an amount; a sequence number; an amount, which was the site's at the peak of that number |
//! | 559,776 | 262,144 frames | From the high bits down: the calling frame (18), module (10), offset (36) |
//!
//! A name or a scope is an index into the words of names, and 0 is the root. A label is four
//! NUL-terminated fields: depth, kind (empty for a real name, `n` for a number, `t` for text), key and
//! value.
//!
//! A trace is a tier (2 bits: large, medium, small), the distance between samples as a power of two
//! (6 bits, 0 if certain) and a stack (24 bits: its innermost frame, and bit 18 if inner ones were
//! lost). An amount is bytes, blocks, and the bytes and 256ths of blocks that they stand for. In a
//! capture's JSON a `stack` may be such a number, to be looked up in the frames or in its `stack_table`.
//!
//! A reader takes the newest summary whose checksum holds and, unless it is final, lays the live
//! section over it. When a table has overflowed, it says so and uses the summary's holders.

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

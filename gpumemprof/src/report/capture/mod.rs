//! The crash-safe capture: a live section that is always current, and a summary that is rewritten often.
//!
//! Two descriptors in the header each name a summary. A new one is written where it overlaps
//! neither the live section nor the newest, and then replaces the older descriptor, so the file has a whole
//! summary at every moment.

mod overlay;
mod read;

pub(crate) use read::{is_capture, read};

pub(crate) const MAGIC: [u8; 8] = *b"\x89GMP\r\n\x1a\n";
pub(crate) const VERSION: u64 = 1;
/// Where the descriptors are, in words.
pub(crate) const DESCRIPTORS: [usize; 2] = [8, 16];

#[derive(Clone, Copy, Default)]
pub(crate) struct Descriptor {
    /// Counts from 1; 0 for none.
    pub sequence: u64,
    pub offset: u64,
    pub length: u64,
    pub checksum: u64,
    pub unix_ns: u64,
    pub is_final: bool,
}

impl Descriptor {
    pub const WORDS: usize = 6;

    pub fn to_words(self) -> [u64; Self::WORDS] {
        [
            self.sequence,
            self.offset,
            self.length,
            self.checksum,
            self.unix_ns,
            self.is_final.into(),
        ]
    }

    fn from_words(
        [sequence, offset, length, checksum, unix_ns, is_final]: [u64; Self::WORDS],
    ) -> Self {
        Self {
            sequence,
            offset,
            length,
            checksum,
            unix_ns,
            is_final: is_final != 0,
        }
    }
}

pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    crc32fast::hash(bytes).into()
}

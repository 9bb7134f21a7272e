//! Where statics lie. The loader is not asked, since a thread at the gate may hold its lock.

use std::ops::Range;

use super::memory::{PAGE, Reader, WORD};

struct Mapping {
    addresses: Range<usize>,
    is_writable: bool,
    is_code: bool,
    offset: usize,
    inode: u64,
    is_first_stack: bool,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let number = |text| usize::from_str_radix(text, 16).ok();
        let mut fields = line.split_ascii_whitespace();
        let ((start, end), rights) = (fields.next()?.split_once('-')?, fields.next()?);
        Some(Self {
            addresses: number(start)?..number(end)?,
            is_writable: rights.contains('w'),
            is_code: rights.contains('x'),
            offset: number(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            is_first_stack: fields.next() == Some("[stack]"),
        })
    }
}

pub(super) struct Layout {
    mappings: Vec<Mapping>,
    pub statics: Vec<Range<usize>>,
    /// At least what each thread has below its record.
    pub thread_local_bytes: usize,
}

impl Layout {
    pub fn read(reader: &mut Reader) -> Option<Self> {
        let maps = std::fs::read("/proc/thread-self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let mut layout = Self {
            mappings: maps.lines().filter_map(Mapping::parse).collect(),
            statics: Vec::new(),
            thread_local_bytes: 0,
        };
        let code = layout
            .mappings
            .iter()
            .filter(|it| it.is_code && it.inode != 0);
        let programs: rustc_hash::FxHashSet<u64> = code.map(|it| it.inode).collect();
        for at in 0..layout.mappings.len() {
            let first = &layout.mappings[at];
            if first.offset == 0 && programs.contains(&first.inode) {
                layout.add_module(first.addresses.start, first.inode, reader);
            }
        }
        Some(layout)
    }

    /// The headers are read as words: ELF64's fields are all aligned within them.
    fn add_module(&mut self, start: usize, inode: u64, reader: &mut Reader) -> Option<()> {
        const HEADER_WORDS: usize = size_of::<libc::Elf64_Phdr>() / WORD;
        let &[magic, _, _, _, headers_at, _, _, counts] = reader.words(start, 8)? else {
            return None;
        };
        magic.to_le_bytes().starts_with(b"\x7fELF").then_some(())?;
        let count = usize::from(counts as u16);
        let headers = reader.words(start.checked_add(headers_at)?, count * HEADER_WORDS)?;
        let mut bias = None;
        for &[kind, _, address, _, _, bytes, align] in headers.as_chunks::<HEADER_WORDS>().0 {
            let (kind, flags) = (kind as u32, (kind >> 32) as u32);
            if kind == libc::PT_TLS {
                let padded = bytes.saturating_add(align);
                self.thread_local_bytes = self.thread_local_bytes.saturating_add(padded);
            } else if kind == libc::PT_LOAD {
                let bias = *bias.get_or_insert(start.wrapping_sub(address / PAGE * PAGE));
                let first = bias.wrapping_add(address);
                let segment = first..first.checked_add(bytes)?;
                // A module's file may also be mapped as plain data, to read its names.
                let is_loaded = self
                    .at(first)
                    .is_some_and(|it| [inode, 0].contains(&it.inode))
                    && self
                        .at(segment.end.wrapping_sub(1))
                        .is_some_and(|it| it.is_writable);
                if flags & libc::PF_W != 0 && is_loaded {
                    self.statics.push(segment);
                }
            }
        }
        Some(())
    }

    fn at(&self, address: usize) -> Option<&Mapping> {
        let after = self
            .mappings
            .partition_point(|it| it.addresses.end <= address);
        self.mappings
            .get(after)
            .filter(|it| it.addresses.start <= address)
    }

    pub fn mapping_of(&self, address: usize) -> Option<Range<usize>> {
        Some(self.at(address)?.addresses.clone())
    }

    pub fn first_stack(&self) -> Option<Range<usize>> {
        let stack = self.mappings.iter().find(|it| it.is_first_stack)?;
        Some(stack.addresses.clone())
    }
}

//! Reading the program's memory without ever faulting, and clearing what would mislead a scan.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::base::system::{KeepErrno, thread_id};

pub(super) const PAGE: usize = 4096;
pub(super) const WORD: usize = size_of::<usize>();
const WINDOW_PAGES: usize = 64;
const WINDOW: usize = WINDOW_PAGES * PAGE;

/// For each page from the one at `start`, whether it is in memory. In doubt it is.
fn resident_pages(start: usize, pages: usize) -> impl Iterator<Item = bool> {
    let mut flags = [1u8; WINDOW_PAGES];
    let (first, pages) = (start - start % PAGE, pages.min(WINDOW_PAGES));
    // SAFETY: the call takes any address, and writes a byte for each page.
    unsafe {
        libc::mincore(
            std::ptr::without_provenance_mut(first),
            pages * PAGE,
            flags.as_mut_ptr(),
        )
    };
    flags.into_iter().take(pages).map(|flag| flag & 1 == 1)
}

/// Zeroes the pointers of the block's earlier users. Pages that were never touched stay so.
///
/// # Safety
/// The bytes have just been allocated, and their owner does not have them yet.
pub(crate) unsafe fn clear_new(block: *mut u8, bytes: usize) {
    if bytes < WINDOW {
        // SAFETY: the caller vouches for them.
        return unsafe { block.write_bytes(0, bytes) };
    }
    let (_errno, mut done) = (KeepErrno::new(), 0);
    while done < bytes {
        let start = block.addr() + done;
        let pages = (start % PAGE + bytes - done).div_ceil(PAGE);
        for is_resident in resident_pages(start, pages) {
            let part = (PAGE - (block.addr() + done) % PAGE).min(bytes - done);
            if is_resident {
                // SAFETY: the part is within those bytes.
                unsafe { block.add(done).write_bytes(0, part) };
            }
            done += part;
        }
    }
}

/// Zeroes the addresses that a hook has left below the stack's end, which later frames would
/// otherwise inherit in their unused slots. The hook has used as much stack itself.
#[inline(never)]
pub(crate) fn clear_dead_stack() {
    const WORDS: usize = if cfg!(debug_assertions) { 1024 } else { 384 };
    let mut dead = MaybeUninit::<[usize; WORDS]>::uninit();
    // SAFETY: it is a variable of this size.
    unsafe { dead.as_mut_ptr().write_bytes(0, 1) };
    std::hint::black_box(&mut dead);
}

/// Has the kernel copy the memory, so a page that is protected or gone only reads as nothing.
pub(super) struct Reader {
    thread: i32,
    words: Vec<usize>,
    held: Range<usize>,
    /// Whether a page that is not in memory has never been written.
    has_no_swap: bool,
}

impl Reader {
    pub fn new() -> Option<Self> {
        static KNOWN: usize = 1;
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
        let swap = status.lines().find_map(|line| line.strip_prefix("VmSwap:"));
        let mut reader = Self {
            thread: thread_id(),
            words: super::filled(0, WINDOW / WORD).ok()?,
            held: 0..0,
            has_no_swap: swap.is_some_and(|size| size.trim() == "0 kB"),
        };
        (reader.word((&raw const KNOWN).addr())? == KNOWN).then_some(reader)
    }

    fn fill(&mut self, range: Range<usize>) {
        let part = |iov_base, iov_len| libc::iovec { iov_base, iov_len };
        let bytes = range.len().min(WINDOW);
        let to = part(self.words.as_mut_ptr().cast(), bytes);
        let from = part(std::ptr::without_provenance_mut(range.start), bytes);
        // SAFETY: the buffer has room, and the kernel checks the source.
        let read = unsafe { libc::process_vm_readv(self.thread, &to, 1, &from, 1, 0) };
        self.held = range.start..range.start + read.max(0).unsigned_abs();
    }

    /// Up to a window of words.
    pub fn words(&mut self, start: usize, count: usize) -> Option<&[usize]> {
        self.fill(start..start.checked_add(count.checked_mul(WORD)?)?);
        let is_whole = std::mem::take(&mut self.held).len() == count * WORD;
        is_whole.then(|| &self.words[..count])
    }

    pub fn word(&mut self, address: usize) -> Option<usize> {
        Some(self.words(address, 1)?[0])
    }

    /// Forgets what it has read ahead.
    pub fn start_again(&mut self) {
        self.held = 0..0;
    }

    /// Visits the aligned words. What lies before `ahead` may be read along for the next call.
    #[inline]
    pub fn each_word(&mut self, range: Range<usize>, ahead: usize, mut visit: impl FnMut(usize)) {
        let (mut at, end) = (range.start.next_multiple_of(WORD), range.end / WORD * WORD);
        while at < end {
            if !self.held.contains(&at) {
                if self.has_no_swap && end - at >= WINDOW {
                    let absent = resident_pages(at, WINDOW_PAGES).take_while(|is_in| !is_in);
                    if let pages @ 1.. = absent.count() {
                        at += pages * PAGE - at % PAGE;
                        continue;
                    }
                }
                self.fill(at..end.max(ahead / WORD * WORD));
                if self.held.is_empty() {
                    at += PAGE - at % PAGE;
                    continue;
                }
            }
            let part = [at, end.min(self.held.end)].map(|edge| (edge - self.held.start) / WORD);
            self.words[part[0]..part[1]]
                .iter()
                .for_each(|&word| visit(word));
            at += (part[1] - part[0]) * WORD;
        }
    }
}

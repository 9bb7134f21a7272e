//! A mapping that serves one thread's internal allocations for a while, and then goes back whole.
//!
//! Reading debug information takes many megabytes for a moment. From the program's allocator, they
//! would stay in its resident set.

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::ops::Range;

use dlmalloc::Dlmalloc;

use super::reserve::Pages;

struct Scratch {
    heap: RefCell<Dlmalloc<Pages>>,
    addresses: Range<usize>,
    is_serving: Cell<bool>,
    was_panicking: bool,
}

thread_local!(static CURRENT: Cell<*const Scratch> = const { Cell::new(std::ptr::null()) });

fn with_current<R>(work: impl FnOnce(&Scratch) -> Option<R>) -> Option<R> {
    // SAFETY: it is null, or a variable of a call of `run` that this thread is within.
    work(unsafe { CURRENT.get().as_ref() }?)
}

/// Runs `make` with up to `bytes` of scratch memory, and `keep` on its result without. `None` if
/// there is no room for so much. Call it as internal work.
///
/// # Safety
/// Nothing that `make` allocates may outlive its result.
pub(crate) unsafe fn run<T, R>(
    bytes: usize,
    make: impl FnOnce() -> T,
    keep: impl FnOnce(&T) -> R,
) -> Option<R> {
    let mut options = memmap2::MmapOptions::new();
    let mut mapping = options.len(bytes).no_reserve_swap().map_anon().ok()?;
    let start = mapping.as_mut_ptr();
    let scratch = Scratch {
        // SAFETY: the mapping is new, and outlives the heap.
        heap: RefCell::new(Dlmalloc::new_with_allocator(unsafe {
            Pages::new(start, bytes)
        })),
        addresses: start.addr()..start.addr() + bytes,
        is_serving: Cell::new(true),
        was_panicking: std::thread::panicking(),
    };
    struct Restore(*const Scratch);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    let _restore = Restore(CURRENT.replace(&raw const scratch));
    let made = make();
    scratch.is_serving.set(false);
    Some(keep(&made))
}

pub(super) fn alloc(layout: Layout) -> Option<*mut u8> {
    with_current(|scratch| {
        // What a panic allocates outlives the call.
        let is_serving =
            scratch.is_serving.get() && std::thread::panicking() == scratch.was_panicking;
        let mut heap = scratch.heap.try_borrow_mut().ok().filter(|_| is_serving)?;
        // SAFETY: a layout's alignment is a power of two.
        Some(unsafe { heap.malloc(layout.size(), layout.align()) }).filter(|block| !block.is_null())
    })
}

/// Frees the block, if it is scratch memory.
///
/// # Safety
/// As for `GlobalAlloc::dealloc`.
pub(super) unsafe fn dealloc(block: *mut u8, layout: Layout) -> Option<()> {
    with_current(|scratch| {
        scratch.addresses.contains(&block.addr()).then(|| {
            if let Ok(mut heap) = scratch.heap.try_borrow_mut() {
                // SAFETY: this heap gave it out with this layout.
                unsafe { heap.free(block, layout.size(), layout.align()) };
            }
        })
    })
}

//! The global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;

use gpumemprof_cpu::{Block, Counting, Observer};

use crate::probe::backtrace;
use crate::probe::ledger::{Entry, Origin};
use crate::probe::meter::Update;
use crate::probe::meters::HEAP;
use crate::{OFF, scope};

/// Counts every allocation and passes it on to another allocator.
///
/// [`install!`](crate::install) and [`main`](macro@crate::main) declare one. By hand:
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: gpumemprof::Allocator = gpumemprof::Allocator::system();
/// ```
pub struct Allocator<A = System>(Counting<A, Heap>);

impl Allocator {
    /// Wraps the system's allocator.
    #[must_use]
    pub const fn system() -> Self {
        Self::new(System)
    }
}

impl<A> Allocator<A> {
    /// Wraps `inner`.
    #[must_use]
    pub const fn new(inner: A) -> Self {
        Self(Counting::new(inner))
    }

    /// The wrapped allocator.
    #[must_use]
    pub const fn inner(&self) -> &A {
        self.0.inner()
    }
}

impl<A> fmt::Debug for Allocator<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator").finish_non_exhaustive()
    }
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline]
        unsafe fn $method(&self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller keeps the same contract.
            unsafe { if OFF { self.inner().$method($($argument),*) } else { self.0.$method($($argument),*) } }
        }
    )*};
}

// SAFETY: every call goes to one and the same allocator, unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    forward! {
        alloc(layout: Layout) -> *mut u8;
        alloc_zeroed(layout: Layout) -> *mut u8;
        dealloc(block: *mut u8, layout: Layout);
        realloc(block: *mut u8, layout: Layout, new_size: usize) -> *mut u8;
    }
}

struct Heap;

impl Observer for Heap {
    type Claim = Option<Entry>;

    fn thread_started() {
        crate::fork::guard();
    }

    fn drifted(drift: i64) {
        Self::stepped(drift, 0, None, None);
    }

    fn claim(address: u64) -> Option<Entry> {
        HEAP.update().state.blocks.remove(&address)
    }

    fn unclaim(address: u64, entry: Option<Entry>) {
        if let Some(entry) = entry {
            keep(&mut HEAP.update(), address, entry);
        }
    }

    fn stepped(drift: i64, step: i64, ended: Option<Option<Entry>>, started: Option<Block>) {
        let owner = scope::heap_moved(started.is_some());
        let origin = Origin {
            owner,
            site: started.and_then(|_| backtrace::capture()),
        };
        let mut update = HEAP.change();
        update.note_drift(drift);
        if let Some(entry) = ended.flatten() {
            update.state.ledger.close(HEAP.index, entry);
        }
        if let Some(block) = started {
            let entry = update.state.ledger.open(HEAP.index, block.bytes, &origin);
            keep(&mut update, block.address, entry);
        }
        update.shift(drift, step, None);
    }

    fn failed(bytes: u64) {
        super::exact::failed(&HEAP, bytes);
    }
}

/// Files a block under its address. With no memory left to do so, it joins the small ones.
fn keep(update: &mut Update<'_>, address: u64, entry: Entry) {
    let blocks = &mut update.state.blocks;
    let unfiled = if blocks.try_reserve(1).is_ok() {
        blocks.insert(address, entry)
    } else {
        Some(entry)
    };
    if let Some(entry) = unfiled {
        update.state.ledger.close(HEAP.index, entry);
    }
}

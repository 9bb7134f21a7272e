//! The work that all contestants share.

use std::ffi::c_void;
use std::hint::black_box;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Waker};
use std::time::Instant;

use crate::Work;

/// What every contestant can be timed on.
pub const COMMON: &[Work<'static>] = &[
    ("pair-64", &|repeats| pairs(repeats, 64)),
    ("pair-16k", &|repeats| pairs(repeats, 16 << 10)),
    ("malloc-64", &mallocs),
    ("clock", &clocks),
    ("json", &parses),
];

fn pairs(repeats: u32, bytes: usize) {
    for _ in 0..repeats {
        black_box(Vec::<u8>::with_capacity(black_box(bytes)).as_ptr());
    }
}

fn mallocs(repeats: u32) {
    // Through pointers, as a shared library calls them.
    let malloc = black_box::<unsafe extern "C" fn(usize) -> *mut c_void>(libc::malloc);
    let free = black_box::<unsafe extern "C" fn(*mut c_void)>(libc::free);
    for _ in 0..repeats {
        // SAFETY: each block is freed once.
        unsafe { free(malloc(64)) }
    }
}

fn clocks(repeats: u32) {
    for _ in 0..repeats {
        black_box([Instant::now(), Instant::now()]);
    }
}

fn parses(repeats: u32) {
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        let file = std::env::var_os("PEERS_JSON").expect("PEERS_JSON names a file");
        std::fs::read_to_string(file).unwrap()
    });
    for _ in 0..repeats {
        black_box(serde_json::from_str::<serde_json::Value>(&TEXT).unwrap());
    }
}

/// Polls a future that is never ready.
pub fn poll(repeats: u32, future: impl Future) {
    let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
    for _ in 0..repeats {
        assert!(black_box(future.as_mut()).poll(&mut context).is_pending());
    }
}

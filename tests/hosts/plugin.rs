//! A library that has a profiler of its own.

/// Opens a scope, which starts the profiler's thread.
#[unsafe(no_mangle)]
pub extern "C" fn work() {
    gpumemprof::profile_context!("plugin", { std::hint::black_box(vec![1u8; 1 << 20]) });
}

//! The system's allocator alone.

#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

struct Bare;

impl work::Contestant for Bare {}

fn main() {
    // glibc takes locks once a process has had a second thread, such as a profiler's own.
    if std::env::var_os("PEERS_THREAD").is_some() {
        std::thread::spawn(|| ()).join().unwrap();
    }
    work::run::<Bare>();
}

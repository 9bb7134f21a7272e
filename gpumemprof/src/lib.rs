//! GPU and host memory profiler for Rust programs that run models.

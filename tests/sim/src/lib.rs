//! A simulated NVIDIA driver for tests.

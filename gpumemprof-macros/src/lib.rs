//! Attribute macros for gpumemprof.

//! Host memory probes for gpumemprof.

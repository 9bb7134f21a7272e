//! Programs that profile real models with gpumemprof.

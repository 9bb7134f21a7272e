//! Which process this is.

use std::env;

use crate::base::clock;
use crate::record::Process;

/// As torchrun, Open MPI, MPICH, PMIx and Slurm set them; the more specific launcher first.
const RANK_VARIABLES: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];

pub(crate) fn rank() -> Option<u32> {
    RANK_VARIABLES
        .iter()
        .find_map(|name| env::var(name).ok()?.trim().parse().ok())
}

/// The sizes of the job, from the same launchers. Slurm's is that of the step, since a batch script
/// that runs one process has a rank and a task count too.
const SIZE_VARIABLES: [&str; 4] = [
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "SLURM_STEP_NUM_TASKS",
];

pub(crate) fn is_one_of_several() -> bool {
    SIZE_VARIABLES
        .iter()
        .find_map(|name| env::var(name).ok()?.trim().parse::<u32>().ok())
        .is_some_and(|size| size > 1)
}

pub(crate) fn describe() -> Process {
    // Read once: the background thread must not read the environment while C code may set it.
    static FIXED: std::sync::OnceLock<(String, Option<u32>)> = std::sync::OnceLock::new();
    let program = || {
        Some(
            env::current_exe()
                .ok()?
                .file_name()?
                .to_string_lossy()
                .into_owned(),
        )
    };
    let (program, rank) = FIXED
        .get()
        .cloned()
        .unwrap_or_else(|| (program().unwrap_or_default(), rank()));
    let _ = FIXED.set((program.clone(), rank));
    Process {
        program,
        pid: std::process::id(),
        rank,
        elapsed_ns: clock::to_ns()(clock::now()),
        ..Process::default()
    }
}

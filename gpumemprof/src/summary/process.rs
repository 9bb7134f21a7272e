//! Which process this is.

use std::env;

use crate::base::{Once, clock};
use crate::record::{MappingLimit, Process};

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
    static FIXED: Once<(String, Option<u32>)> = Once::new();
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
        .get_or_init(|| (program().unwrap_or_default(), rank()))
        .clone();
    Process {
        program,
        pid: std::process::id(),
        rank,
        elapsed_ns: clock::to_ns()(clock::now()),
        mapping_limits: mapping_limits(),
        ..Process::default()
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
fn mapping_limits() -> Vec<MappingLimit> {
    use crate::base::disk::{kibibytes, read_proc};

    let kinds = [
        (libc::RLIMIT_AS, "RLIMIT_AS", "VmSize:"),
        (libc::RLIMIT_DATA, "RLIMIT_DATA", "VmData:"),
    ];
    let limits = kinds.into_iter().filter_map(|(resource, name, used)| {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the call only writes to the record.
        unsafe { libc::getrlimit(resource, &raw mut limit) };
        let is_set = limit.rlim_cur != libc::RLIM_INFINITY;
        let status = is_set.then(|| read_proc("/proc/self/status"))??;
        let [used_bytes, size, peak] =
            [used, "VmSize:", "VmPeak:"].map(|key| kibibytes(&status, key));
        Some(MappingLimit {
            name: name.into(),
            limit_bytes: limit.rlim_cur as _,
            used_bytes: used_bytes?,
            peak_bytes: used_bytes? + peak?.saturating_sub(size?),
        })
    });
    limits.collect()
}

#[cfg(not(all(target_os = "linux", not(miri))))]
fn mapping_limits() -> Vec<MappingLimit> {
    Vec::new()
}

/// What the process did, or lacked, that its figures do not show.
pub(super) fn limits(is_global: bool) -> impl Iterator<Item = String> {
    let short = "Memory ran short for the profiler itself: exact totals are right, but some scopes and holders may be missing.";
    crate::base::reserve::was_needed()
        .then(|| short.into())
        .into_iter()
        .chain(
            (is_global && !crate::base::role::is_preloaded())
                .then(children)
                .flatten(),
        )
}

fn children() -> Option<String> {
    /// Any small command takes less.
    const NOTABLE_BYTES: u64 = 32 << 20;
    let largest = largest_child_bytes().filter(|&bytes| bytes >= NOTABLE_BYTES);
    let what = match (
        crate::base::fork::count(),
        largest.map(crate::base::units::format_bytes),
    ) {
        (0, None) => return None,
        (_, Some(size)) => format!("A child process reached {size} of RSS"),
        (1, None) => "The program forked".into(),
        (forks, None) => format!("The program forked {forks} times"),
    };
    Some(format!(
        "{what}. Children's memory is not in these figures. With GPUMEMPROF=run.json, a child that has the profiler writes run.PID.json, unless it is killed or leaves by `_exit`; `gpumemprof run` follows any child."
    ))
}

/// Among those that have ended and been waited for, if it is more than a child starts with.
fn largest_child_bytes() -> Option<u64> {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        // SAFETY: all zeros is a valid record, and the call only writes to it.
        let peak = |whose| unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(whose, &raw mut usage);
            usage.ru_maxrss as u64 * 1024
        };
        Some(peak(libc::RUSAGE_CHILDREN)).filter(|&child| child > peak(libc::RUSAGE_SELF))
    }
    #[cfg(not(all(target_os = "linux", not(miri))))]
    None
}

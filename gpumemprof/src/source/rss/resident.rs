//! The resident set: the memory that `top` shows for the process.

#[cfg(target_os = "linux")]
use crate::base::disk::{kibibytes, read_proc};

/// One reading of the resident set, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    /// Its size now.
    pub bytes: u64,
    /// The kernel's high-water mark since the program started.
    pub peak_bytes: Option<u64>,
    /// Pages of mapped files and shared memory: the program, its libraries, mapped weights.
    pub mapped_bytes: Option<u64>,
}

/// Reads the resident set. Allocates only for a process in hundreds of groups.
#[cfg(target_os = "linux")]
pub fn read() -> Option<Resident> {
    use std::io::Read;

    const PATH: &str = "/proc/self/status";
    // Opened anew each time: a kept descriptor would still name the parent after `fork`.
    let mut buffer = [0; 3072];
    let length = crate::base::apart::run(|| std::fs::File::open(PATH)?.read(&mut buffer)).ok()?;
    if length == buffer.len() {
        return parse(&read_proc(PATH)?);
    }
    // Only the name, on the first line, may be no UTF-8.
    parse(buffer[..length].utf8_chunks().last()?.valid())
}

#[cfg(target_os = "linux")]
fn parse(status: &str) -> Option<Resident> {
    let field = |key| kibibytes(status, key);
    Some(Resident {
        // Reserved huge pages are the process's too, and in neither of the kernel's figures.
        bytes: field("VmRSS:")? + field("HugetlbPages:").unwrap_or(0),
        peak_bytes: field("VmHWM:"),
        mapped_bytes: field("RssFile:")
            .zip(field("RssShmem:"))
            .map(|(file, shared)| file + shared),
    })
}

/// Reads the resident set. May allocate.
#[cfg(not(target_os = "linux"))]
pub fn read() -> Option<Resident> {
    let bytes = memory_stats::memory_stats()?.physical_mem as u64;
    Some(Resident {
        bytes,
        peak_bytes: None,
        mapped_bytes: None,
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn reserved_huge_pages_count() {
        let resident = super::parse("VmRSS:\t 100 kB\nHugetlbPages:\t 2048 kB\n").unwrap();
        assert_eq!(resident.bytes, 2148 * 1024);
    }
}

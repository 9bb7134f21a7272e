//! How much host memory the process may have: its cgroup's limit, or else the machine's memory.

/// The limit on the process's memory under which there is least room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostLimit {
    /// The limit.
    pub limit_bytes: u64,
    /// What counts against it and cannot simply be dropped, other processes' memory included.
    pub used_bytes: u64,
    /// Whether it is a cgroup's limit rather than the machine's memory.
    pub is_cgroup: bool,
}

/// Reads the limit, on Linux. May allocate.
#[cfg(not(target_os = "linux"))]
pub fn read() -> Option<HostLimit> {
    None
}

/// Reads the limit, on Linux. May allocate.
#[cfg(target_os = "linux")]
pub fn read() -> Option<HostLimit> {
    linux::read_under(std::path::Path::new("/"))
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;

    use super::HostLimit;
    use crate::base::disk::{kibibytes, read_proc};

    struct Files {
        mount: &'static str,
        /// Past the second, the kernel throttles the process almost to a stop.
        limits: &'static [&'static str],
        usage: &'static str,
        /// The lines of `memory.stat` with the page cache, which the kernel drops before it kills.
        droppable: [&'static str; 2],
    }

    const V1: Files = Files {
        mount: "sys/fs/cgroup/memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        droppable: ["total_inactive_file ", "total_active_file "],
    };
    const V2: Files = Files {
        mount: "sys/fs/cgroup",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        droppable: ["inactive_file ", "active_file "],
    };

    pub fn read_under(root: &Path) -> Option<HostLimit> {
        let membership = read_proc(root.join("proc/self/cgroup")).unwrap_or_default();
        let cgroups = membership.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let files = if controllers.is_empty() {
                &V2
            } else {
                controllers
                    .split(',')
                    .any(|name| name == "memory")
                    .then_some(&V1)?
            };
            // Any ancestor may hold the limit, and a container may see only the mount's root.
            let folders = Path::new(path.trim_start_matches('/')).ancestors();
            Some(
                folders
                    .filter_map(move |folder| cgroup(&root.join(files.mount).join(folder), files)),
            )
        });
        machine(root)
            .into_iter()
            .chain(cgroups.flatten())
            .min_by_key(|limit| limit.limit_bytes.saturating_sub(limit.used_bytes))
    }

    fn machine(root: &Path) -> Option<HostLimit> {
        let text = read_proc(root.join("proc/meminfo"))?;
        let limit_bytes = kibibytes(&text, "MemTotal:")?;
        Some(HostLimit {
            limit_bytes,
            used_bytes: limit_bytes.saturating_sub(kibibytes(&text, "MemAvailable:")?),
            is_cgroup: false,
        })
    }

    fn cgroup(folder: &Path, files: &Files) -> Option<HostLimit> {
        let number = |file| read_proc(folder.join(file))?.trim().parse::<u64>().ok();
        let limit_bytes = files.limits.iter().copied().filter_map(number).min()?;
        let stat = read_proc(folder.join("memory.stat")).unwrap_or_default();
        let droppable = |key| {
            stat.lines()
                .find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok())
        };
        Some(HostLimit {
            limit_bytes,
            used_bytes: number(files.usage)?
                .saturating_sub(files.droppable.into_iter().filter_map(droppable).sum()),
            is_cgroup: true,
        })
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        fn limit(files: &[(&str, &str)]) -> (u64, u64, bool) {
            let root = tempfile::tempdir().unwrap();
            for (path, text) in [("proc/meminfo", "MemTotal:  1000 kB\nMemAvailable: 400 kB\n")]
                .iter()
                .chain(files)
            {
                let path = root.path().join(path);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
            let found = read_under(root.path()).unwrap();
            (found.limit_bytes, found.used_bytes, found.is_cgroup)
        }

        #[test]
        fn version_2_takes_an_ancestors_limit() {
            let files = [
                ("proc/self/cgroup", "0::/pod/app\n"),
                ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
                ("sys/fs/cgroup/pod/memory.max", "5000\n"),
                ("sys/fs/cgroup/pod/memory.current", "3000\n"),
                (
                    "sys/fs/cgroup/pod/memory.stat",
                    "anon 1\ninactive_file 700\n",
                ),
            ];
            assert_eq!(limit(&files), (5000, 2300, true));
        }

        #[test]
        fn the_ancestor_with_least_room_binds_and_all_page_cache_is_room() {
            let files = [
                ("proc/self/cgroup", "0::/pod/app\n"),
                ("sys/fs/cgroup/pod/app/memory.max", "4000\n"),
                ("sys/fs/cgroup/pod/app/memory.current", "1000\n"),
                ("sys/fs/cgroup/pod/memory.max", "max\n"),
                ("sys/fs/cgroup/pod/memory.high", "9000\n"),
                ("sys/fs/cgroup/pod/memory.current", "8900\n"),
                (
                    "sys/fs/cgroup/pod/memory.stat",
                    "inactive_file 700\nactive_file 200\n",
                ),
            ];
            assert_eq!(limit(&files), (9000, 8000, true));
        }

        #[test]
        fn version_1_is_found_at_a_containers_mount_root_unless_it_is_unlimited() {
            for (text, expected) in [
                ("8000\n", (8000, 10, true)),
                ("9223372036854771712\n", (1_024_000, 614_400, false)),
            ] {
                let files = [
                    ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n0::/\n"),
                    ("sys/fs/cgroup/memory/memory.limit_in_bytes", text),
                    ("sys/fs/cgroup/memory/memory.usage_in_bytes", "10\n"),
                ];
                assert_eq!(limit(&files), expected);
            }
        }
    }
}

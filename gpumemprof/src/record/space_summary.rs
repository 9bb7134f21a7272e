//! The figures of one space for the whole process.

use serde::{Deserialize, Serialize};

use super::{Class, Precision, Space};

/// One space: how it was measured, and its figures for the whole process.
///
/// Whatever was not measured is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SpaceSummary {
    /// `heap`, `native`, `mmap`, `rss`, `pinned`, `cuda:N`, `vulkan:N`, a custom space's name, or `cuda` for the
    /// entry that says why no GPU was measured.
    pub name: String,
    #[serde(default)]
    pub(crate) class: Class,
    /// How well it was measured.
    pub precision: Precision,
    /// By what means, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Why it was not measured, or not exactly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What would measure it, or measure it better.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// The level when the summary was taken.
    pub live_bytes: Option<u64>,
    /// The highest level: since the last reset for the global profiler, and while one of its
    /// scopes was open for any other.
    pub peak_bytes: Option<u64>,
    /// How far the true peak may be from `peak_bytes`, because threads report small blocks in batches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_error_bytes: Option<u64>,
    /// Allocated since the process started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocated_bytes: Option<u64>,
    /// Blocks allocated since the process started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocations: Option<u64>,
    /// Requests that failed for want of memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_allocations: Option<u64>,
    /// What the space's allocator has reserved, used or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved_bytes: Option<u64>,
    /// The most that it had reserved, over the same time as `peak_bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved_peak_bytes: Option<u64>,
    /// The most that the space can hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity_bytes: Option<u64>,
    /// The space that this one is a part of, and is never added to. For a GPU that shares the
    /// CPU's memory it is `host memory`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// The GPU's model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_name: Option<String>,
    /// The innermost scopes that were open at the process's high-water mark.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_at_peak: Vec<Vec<String>>,
    /// Why the system's tools show more than this space's level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reconciliation: Option<Reconciliation>,
    /// The terms near the peak, where those above are of a moment that tells another story.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reconciliation_at_peak: Option<Reconciliation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) idle: Option<Idle>,
    /// The largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) objects: Vec<NamedObjects>,
}

/// The blocks that the program has given one name, or names that differ only in digits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NamedObjects {
    pub name: String,
    /// The most that they held at once.
    pub peak_bytes: u64,
    pub alive_bytes: u64,
    pub alive_blocks: u64,
}

/// The time up to the summary during which most of what an allocator had reserved was unused.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Idle {
    /// The least that was unused.
    pub bytes: u64,
    /// The most that was in use.
    pub used_bytes: u64,
    pub ns: u64,
}

impl Idle {
    /// Whether so much unused memory is worth a word.
    pub fn is_notable(bytes: u64, used_bytes: u64) -> bool {
        bytes >= used_bytes.max(128 << 20)
    }
}

impl SpaceSummary {
    /// What a GPU lies within where it shares the CPU's memory.
    pub(crate) const HOST_MEMORY: &str = "host memory";

    pub(crate) fn unavailable(name: &str, class: Class, reason: &str, remedy: &str) -> Self {
        Self {
            name: name.into(),
            class,
            reason: Some(reason.into()),
            remedy: Some(remedy.into()),
            ..Self::default()
        }
    }

    pub(crate) fn is(&self, space: Space) -> bool {
        space.is_named(&self.name)
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.class == Class::Device
    }

    /// Whether this is the entry that says why no device of some kind was measured, and `name` is
    /// one of that kind.
    pub(crate) fn stands_in_for(&self, name: &str) -> bool {
        self.is_gpu() && name.split(':').next() == Some(&self.name)
    }

    /// Whether it is a part of the process's resident set.
    pub(crate) fn is_on_host(&self) -> bool {
        let within = self.within.as_deref();
        matches!(self.class, Class::Host | Class::Pinned | Class::Mapped)
            || matches!(within, Some("rss" | Self::HOST_MEMORY))
    }

    pub(crate) fn is_measured(&self) -> bool {
        self.precision != Precision::Unavailable
    }
}

/// The terms that add up to what `nvidia-smi` or `top` shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reconciliation {
    /// When the terms were read, in words.
    pub moment: String,
    /// In order. A sum equals everything above it, back to and including the previous sum.
    pub terms: Vec<Term>,
}

impl Reconciliation {
    pub(crate) const NOW: &str = "now";

    pub(crate) fn is_current(&self) -> bool {
        self.moment == Self::NOW
    }

    /// The size of the term with this key, if it was measured.
    #[must_use]
    pub fn bytes(&self, key: &str) -> Option<i64> {
        self.terms.iter().find(|term| term.key == key)?.bytes
    }
}

/// One line of a [`Reconciliation`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Term {
    /// A fixed name for programs, such as `pool_slack`.
    pub key: String,
    /// A name for people.
    pub label: String,
    /// Its size, or `None` if it was not measured.
    pub bytes: Option<i64>,
    /// Whether it is the sum of the terms above it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sum: bool,
    /// Why it was not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Term {
    /// Whether the key is one of the two that an allocator of [`Class::Cache`] adds.
    pub(crate) fn is_of_cache(key: &str) -> bool {
        key.ends_with("_live") || key.ends_with("_cache")
    }

    pub(crate) fn part(key: &str, label: &str, bytes: Result<i64, &str>) -> Self {
        Self {
            key: key.into(),
            label: label.into(),
            bytes: bytes.ok(),
            is_sum: false,
            reason: bytes.err().map(Into::into),
        }
    }

    pub(crate) fn sum(key: &str, label: &str, bytes: Result<i64, &str>) -> Self {
        Self {
            is_sum: true,
            ..Self::part(key, label, bytes)
        }
    }
}

/// Which spaces may be a profiler's main one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Focus {
    #[default]
    Any,
    Gpu,
    Host,
}

/// An interpreter maps a few megabytes as it starts.
const MAIN_MAPPED_BYTES: u64 = 8 << 20;
const MAIN_BESIDE_GPU_BYTES: u64 = 256 << 20;

/// The main space and its peak.
pub(crate) fn main_space(spaces: &[SpaceSummary], focus: Focus) -> Option<(String, u64)> {
    let highest = |wanted: &dyn Fn(&SpaceSummary) -> bool| {
        let peaks = spaces
            .iter()
            .filter(|space| wanted(space))
            .filter_map(|space| Some((space.name.clone(), space.peak_bytes?)));
        peaks.rev().max_by_key(|(_, peak)| *peak)
    };
    // A GPU with no source of its own is known only through an adapter's space, which names it.
    // That stays the main one where Vulkan's hooks see its pools, which no scope's thread fills.
    let has_adapter = |gpu: &SpaceSummary| {
        let mut inner = spaces
            .iter()
            .filter(|it| it.within.as_ref() == Some(&gpu.name));
        Space::built_in(&gpu.name).is_none() && inner.any(|it| it.device_name.is_some())
    };
    let gpu = || {
        highest(&|space| space.is_gpu() && !has_adapter(space))
            .or_else(|| highest(&|space| !space.is_gpu() && space.device_name.is_some()))
    };
    let host = || {
        let [heap, mapped, resident] = [Class::Host, Class::Mapped, Class::Resident]
            .map(|class| highest(&|space| space.class == class));
        let bytes = |space: &Option<(String, u64)>| space.as_ref().map_or(0, |(_, peak)| *peak);
        // Runtimes map far more than they touch.
        let is_touched = bytes(&resident).saturating_sub(bytes(&heap)) >= bytes(&mapped) / 2;
        let is_largest = bytes(&mapped) > bytes(&heap).max(MAIN_MAPPED_BYTES);
        mapped
            .filter(|_| is_largest && is_touched)
            .or(heap)
            .or(resident)
    };
    let any = || {
        let (gpu, host) = (gpu().filter(|(_, peak)| *peak > 0), host());
        let is_fed = |space: &SpaceSummary| {
            matches!(space.class, Class::Custom | Class::Cache | Class::Pinned)
        };
        let is_in_host_allocator = |space: &SpaceSummary| {
            matches!(space.within.as_deref(), Some("heap" | "native" | "mmap"))
        };
        let on_host = |space: &SpaceSummary| space.is_on_host() || is_in_host_allocator(space);
        let larger = |first: Option<(String, u64)>, second: Option<(String, u64)>| {
            second
                .into_iter()
                .chain(first)
                .max_by_key(|(_, peak)| *peak)
        };
        let host = larger(host, highest(&|space| is_fed(space) && on_host(space)));
        let elsewhere = highest(&|space| is_fed(space) && !on_host(space));
        let Some(gpu) = gpu else {
            return larger(host, elsewhere);
        };
        // Weights pass through the host on their way to a GPU, whose memory is the scarcer.
        let dwarfs =
            |(_, peak): &(String, u64)| peak / 4 > gpu.1 && peak - gpu.1 >= MAIN_BESIDE_GPU_BYTES;
        // RSS has the driver's libraries in it.
        let host = host.filter(|host| dwarfs(host) && !Space::RSS.is_named(&host.0));
        larger(larger(Some(gpu), elsewhere), host)
    };
    match focus {
        Focus::Gpu => gpu(),
        Focus::Host => host(),
        Focus::Any => any(),
    }
}

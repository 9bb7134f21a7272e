//! The kinds of memory that are measured apart.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::Once;
use crate::base::fixed_text::FixedText;

/// A kind of memory: the Rust heap, one GPU, an allocator of your own.
///
/// It displays as the name that reports and JSON use.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Space(Kind);

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    Cuda(u32),
    Custom(&'static str),
    Host(&'static str),
}

/// What sort of memory a space is, in the order in which reports list them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Class {
    /// All that the process has on one GPU.
    Device,
    /// Host memory that a GPU's driver has locked.
    Pinned,
    /// An allocator that keeps the memory of the device that it is within, and is not counted there.
    Cache,
    #[default]
    Custom,
    /// What a general allocator hands out on the host.
    Host,
    /// What is mapped directly. Much of it may never be touched.
    Mapped,
    /// The resident set, which holds the host's other spaces.
    Resident,
}

impl Class {
    /// For files that have only the name: a summary of the first release, or a live section.
    pub fn of_saved_name(name: &str) -> Self {
        match name.split_once(':').map_or(name, |(kind, _)| kind) {
            "cuda" | "gpu" | "vulkan" => Self::Device,
            "pinned" | "vulkan-host" => Self::Pinned,
            "torch" => Self::Cache,
            "heap" | "native" => Self::Host,
            "mmap" => Self::Mapped,
            "rss" => Self::Resident,
            _ => Self::Custom,
        }
    }
}

pub(crate) const MAX_CUSTOM_SPACES: usize = 64;

impl Space {
    /// What Rust's global allocator hands out.
    pub const HEAP: Self = Self(Kind::Host("heap"));
    /// What C's `malloc` hands out, with the Rust heap left out.
    pub const NATIVE: Self = Self(Kind::Host("native"));
    /// The anonymous mappings that the program or a library makes itself, apart from `malloc`'s.
    pub const MMAP: Self = Self(Kind::Host("mmap"));
    /// The process's resident set, as `top` shows it.
    pub const RSS: Self = Self(Kind::Host("rss"));
    /// Page-locked host memory from the CUDA driver.
    pub const PINNED: Self = Self(Kind::Host("pinned"));
    /// Stands for custom spaces beyond the limit. It measures nothing.
    pub(crate) const EXCESS: Self = Self(Kind::Host("(other)"));

    /// The GPU with this CUDA ordinal, as `CUDA_VISIBLE_DEVICES` numbers them.
    #[must_use]
    pub const fn cuda(ordinal: u32) -> Self {
        Self(Kind::Cuda(ordinal))
    }

    /// The space of this name: one of your own, unless the name is a built-in space's.
    ///
    /// A process may have 64 of its own; the summary says so when there are more.
    #[must_use]
    pub fn custom(name: &str) -> Self {
        static NAMES: [Once<Box<str>>; MAX_CUSTOM_SPACES] = [const { Once::new() }; _];
        Self::built_in(name).unwrap_or_else(|| {
            let _own = crate::base::internal();
            let mut names = NAMES.iter().map(|slot| &**slot.get_or_init(|| name.into()));
            names
                .find(|known| *known == name)
                .map_or(Self::EXCESS, |known| Self(Kind::Custom(known)))
        })
    }

    /// `mmap` and `vulkan:N` are not among them: programs had spaces of their own by those names first.
    pub(crate) fn built_in(name: &str) -> Option<Self> {
        match name.strip_prefix("cuda:") {
            Some(ordinal) => ordinal.parse().ok().map(Self::cuda),
            None => [Self::HEAP, Self::NATIVE, Self::RSS, Self::PINNED]
                .into_iter()
                .find(|space| space.is_named(name)),
        }
    }

    pub(crate) fn is_named(self, name: &str) -> bool {
        match self.0 {
            Kind::Host(own) | Kind::Custom(own) => own == name,
            Kind::Cuda(ordinal) => name
                .strip_prefix("cuda:")
                .is_some_and(|rest| rest.parse() == Ok(ordinal)),
        }
    }

    pub(crate) fn ordinal(self) -> Option<u32> {
        match self.0 {
            Kind::Cuda(ordinal) => Some(ordinal),
            _ => None,
        }
    }

    pub(crate) fn is_custom(self) -> bool {
        matches!(self.0, Kind::Custom(_))
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Host(name) | Kind::Custom(name) => f.pad(name),
            Kind::Cuda(ordinal) => {
                f.pad(FixedText::<16>::of(format_args!("cuda:{ordinal}")).as_str())
            }
        }
    }
}

impl fmt::Debug for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Space({self})")
    }
}

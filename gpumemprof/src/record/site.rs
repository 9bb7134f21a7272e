//! Where in the code memory was allocated.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, Serializer};

use super::stack::{Frame, Stack};
use crate::base::Order;

/// Of each space, so many sites keep their whole stacks. Where there are far more, the rest keep their inner frames.
const MOST_SITES: usize = 1000;
const FRAMES_OF_LESSER_SITES: usize = 6;

/// The blocks that one call stack allocated in one scope. Without a stack, it is what no other site
/// of that scope accounts for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Site {
    pub space: String,
    pub path: Vec<String>,
    pub at_peak_bytes: u64,
    pub alive_bytes: u64,
    /// Whether what it held rests on a sample; or what it allocated, if it held nothing.
    pub estimated: bool,
    /// The truth is this near at least 95 times in 100.
    pub at_peak_error_bytes: u64,
    pub alive_error_bytes: u64,
    pub alive_blocks: u64,
    pub allocated_bytes: u64,
    pub allocations: u64,
    /// Of a site that held something, in a summary that was taken of a running program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    pub stack: Stack,
}

/// What a site's memory does over the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    /// It is made early and stays, or rises and levels off.
    Kept,
    /// It rises for as long as the program works.
    Growing,
    /// It rises within a call or a phase, and is then freed or used up.
    Accumulating,
    /// It is freed soon after it is made.
    Transient,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    Peak,
    Now,
}

/// A size, and how far off it may be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Estimate {
    pub bytes: u64,
    pub error_bytes: u64,
}

impl Estimate {
    pub fn exactly(bytes: u64) -> Self {
        Self {
            bytes,
            error_bytes: 0,
        }
    }

    /// Samples are independent, so errors add as their squares.
    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            error_bytes: (self.error_bytes as f64)
                .hypot(other.error_bytes as f64)
                .round() as u64,
        }
    }
}

impl Site {
    pub fn held(&self, moment: Moment) -> Estimate {
        let (bytes, error_bytes) = match moment {
            Moment::Peak => (self.at_peak_bytes, self.at_peak_error_bytes),
            Moment::Now => (self.alive_bytes, self.alive_error_bytes),
        };
        Estimate { bytes, error_bytes }
    }

    pub fn hold(&mut self, moment: Moment, more: Estimate) {
        let Estimate { bytes, error_bytes } = self.held(moment).plus(more);
        match moment {
            Moment::Peak => (self.at_peak_bytes, self.at_peak_error_bytes) = (bytes, error_bytes),
            Moment::Now => (self.alive_bytes, self.alive_error_bytes) = (bytes, error_bytes),
        }
    }

    pub fn add(&mut self, other: &Self) {
        if other.rank() < self.rank() {
            self.role = other.role.or(self.role);
        }
        self.estimated = match [&*self, other].map(|site| site.rank().0.0 > 0) {
            [true, false] => self.estimated,
            [false, true] => other.estimated,
            _ => self.estimated | other.estimated,
        };
        for moment in [Moment::Peak, Moment::Now] {
            self.hold(moment, other.held(moment));
        }
        self.alive_blocks = self.alive_blocks.saturating_add(other.alive_blocks);
        self.allocated_bytes = self.allocated_bytes.saturating_add(other.allocated_bytes);
        self.allocations = self.allocations.saturating_add(other.allocations);
    }

    /// Sorts the most important first.
    pub fn rank(&self) -> Reverse<(u64, u64)> {
        Reverse((
            self.at_peak_bytes.max(self.alive_bytes),
            self.allocated_bytes,
        ))
    }
}

/// Sites as they were gathered. Stacks whose addresses differ may turn out to have the same names,
/// so everything but a capture takes them [`merged`](Self::merged).
#[derive(Clone, Default, Deserialize)]
pub(crate) struct Sites(pub Vec<Site>);

impl Sites {
    /// One for each space, path and list of frames: by space, and there the largest first.
    pub fn merged(&self) -> Vec<Site> {
        let mut spaces: Vec<&str> = Vec::new();
        for site in &self.0 {
            if !spaces.contains(&&*site.space) {
                spaces.push(&site.space);
            }
        }
        spaces.iter().flat_map(|space| self.of(space)).collect()
    }

    /// The same for one space.
    pub fn of(&self, space: &str) -> Vec<Site> {
        let mut sites = merge(self.0.iter().filter(|site| site.space == space));
        if sites.len() > 3 * MOST_SITES {
            for site in &mut sites[MOST_SITES..] {
                let frames = site.stack.frames();
                if frames.len() > FRAMES_OF_LESSER_SITES + 1 {
                    let inner = &frames[..FRAMES_OF_LESSER_SITES];
                    site.stack = Stack::of(&[inner, &[Frame::of(Frame::CUT)]].concat());
                }
            }
            sites = merge(sites.iter());
        }
        sites
    }
}

fn merge<'a>(sites: impl Iterator<Item = &'a Site>) -> Vec<Site> {
    let (mut merged, mut places) = (Vec::<Site>::new(), FxHashMap::default());
    for site in sites {
        let key = (&site.path, site.stack.frames());
        match *places.entry(key).or_insert(merged.len()) {
            at if at < merged.len() => merged[at].add(site),
            _ => merged.push(site.clone()),
        }
    }
    merged.order_by_key(Site::rank);
    merged
}

impl Serialize for Sites {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.iter().any(|site| site.stack.is_numbered()) {
            return self.0.serialize(serializer);
        }
        self.merged().serialize(serializer)
    }
}

impl PartialEq for Sites {
    fn eq(&self, other: &Self) -> bool {
        self.merged() == other.merged()
    }
}

impl std::fmt::Debug for Sites {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} sites", self.0.len())
    }
}

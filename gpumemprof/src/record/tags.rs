//! Tags, and the peaks seen at each combination of their values.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Memory;
use crate::base::Order;

const MOST_COMBINATIONS: usize = 64;

/// The value of a tag.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum TagValue {
    /// Any number. Integers are exact up to 2^53.
    Number(f64),
    /// Text, or a `bool` as `true` or `false`.
    Text(String),
}

impl fmt::Display for TagValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Writes tags as `key = value`, with a comma before each unless it is the first thing written.
pub(super) fn write_tags(
    f: &mut fmt::Formatter<'_>,
    name: Option<&str>,
    tags: &BTreeMap<String, TagValue>,
) -> fmt::Result {
    let tags = tags.iter().map(|(key, value)| format!("{key} = {value}"));
    let parts: Vec<_> = name.map(str::to_owned).into_iter().chain(tags).collect();
    f.write_str(&parts.join(", "))
}

/// The highest peak of the calls with these numeric tags.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaggedPeak {
    pub tags: BTreeMap<String, f64>,
    pub peak_bytes: u64,
    /// Files of the first release have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub levels: Option<CallLevels>,
}

/// The whole process's levels around some calls. They show what a call's own peak does not: memory
/// that earlier calls kept, and that of unattached threads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallLevels {
    /// The lowest at an entry.
    pub entry_bytes: u64,
    /// The highest during a call.
    pub peak_bytes: u64,
    /// The highest at an entry, with what that call kept.
    pub exit_bytes: u64,
}

impl TaggedPeak {
    fn include(&mut self, peak_bytes: u64, levels: Option<CallLevels>) {
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
        self.levels = self.levels.zip(levels).map(|(a, b)| CallLevels {
            entry_bytes: a.entry_bytes.min(b.entry_bytes),
            peak_bytes: a.peak_bytes.max(b.peak_bytes),
            exit_bytes: a.exit_bytes.max(b.exit_bytes),
        });
    }
}

/// A bounded sample of combinations, spread over the range of peaks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct TaggedPeaks(pub Vec<TaggedPeak>);

impl TaggedPeaks {
    pub fn add_call<'a>(
        &mut self,
        tags: impl Iterator<Item = (&'a str, f64)> + Clone,
        call: &Memory,
    ) {
        let entry_bytes = call
            .process_peak_bytes
            .saturating_sub(call.process_rise_bytes);
        let levels = CallLevels {
            entry_bytes,
            peak_bytes: call.process_peak_bytes,
            exit_bytes: entry_bytes.saturating_add_signed(call.net_bytes.max(0)),
        };
        self.add(tags, call.peak_bytes, Some(levels));
    }

    fn add<'a>(
        &mut self,
        tags: impl Iterator<Item = (&'a str, f64)> + Clone,
        peak_bytes: u64,
        levels: Option<CallLevels>,
    ) {
        let count = tags.clone().count();
        let is_same = |known: &&mut TaggedPeak| {
            let has = |(key, value): (&str, f64)| known.tags.get(key) == Some(&value);
            known.tags.len() == count && tags.clone().all(has)
        };
        if let Some(known) = self.0.iter_mut().find(is_same) {
            known.include(peak_bytes, levels);
        } else if count > 0 {
            self.0.push(TaggedPeak {
                tags: tags.map(|(key, value)| (key.to_owned(), value)).collect(),
                peak_bytes,
                levels,
            });
            self.thin();
        }
    }

    /// Drops the combination whose neighbours in peak are closest, so the extremes stay. The next
    /// higher one answers for its levels.
    fn thin(&mut self) {
        if self.0.len() > MOST_COMBINATIONS {
            self.0.order_by_key(|point| point.peak_bytes);
            let gap = |three: &[TaggedPeak]| three[2].peak_bytes - three[0].peak_bytes;
            if let Some((_, at)) = self.0.windows(3).map(gap).zip(1..).min() {
                let dropped = self.0.remove(at);
                self.0[at].include(dropped.peak_bytes, dropped.levels);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for point in &other.0 {
            let tags = point.tags.iter().map(|(key, value)| (key.as_str(), *value));
            self.add(tags, point.peak_bytes, point.levels);
        }
    }
}

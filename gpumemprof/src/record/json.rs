//! The JSON format.

use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Class, Profile, SpaceSummary, Summary};
use crate::{Error, Result};

const FORMAT: &str = "gpumemprof";
const VERSION: u64 = 1;
/// Far beyond what a profiler writes; it keeps a crafted file from exhausting the stack.
const MAX_PATH_LENGTH: usize = 512;
/// Likewise: a report's work is that of its rows times its spaces.
const MAX_SPACES: usize = 256;
/// A scan gives 64 for a space.
const MAX_KEEPERS: usize = 64 * MAX_SPACES;
/// Reports fill in the parents that a filtered file lacks, each with a path of its own.
const MAX_FILLED_IN_NAMES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Versioned<P> {
    format: String,
    version: u64,
    #[serde(flatten)]
    profile: P,
}

#[derive(Deserialize)]
struct Header {
    format: Option<serde_json::Value>,
    version: Option<u64>,
}

fn check_header(format: Option<&str>, version: Option<u64>) -> Result<(), String> {
    match (format, version) {
        (Some(FORMAT), Some(1..=VERSION)) => Ok(()),
        (Some(FORMAT), Some(newer @ 1..)) => Err(format!(
            "the summary has format version {newer}, newer than this gpumemprof, which reads up to {VERSION}"
        )),
        (Some(FORMAT), _) => Err("the summary is damaged: it has no format version".into()),
        _ => Err(format!(
            "this is not a gpumemprof summary: it lacks \"format\": \"{FORMAT}\""
        )),
    }
}

fn check_limits(profile: &Profile) -> Result<(), String> {
    if profile.spaces.len() > MAX_SPACES {
        return Err(format!(
            "the summary has over {MAX_SPACES} spaces, the most that gpumemprof reads"
        ));
    }
    if profile.keeper_scans.len() > MAX_SPACES
        || profile
            .keepers
            .as_ref()
            .is_some_and(|it| it.len() > MAX_KEEPERS)
    {
        return Err("the summary is damaged: it has more keepers than scans can give".into());
    }
    let holders = profile.at_peak.iter().chain(&profile.alive);
    let timeline = profile.timeline.iter().flat_map(|timeline| &timeline.paths);
    let failed = profile.failures.iter().flat_map(|failure| &failure.sites.0);
    let since_signal = profile.since_signal.iter().flat_map(|sites| &sites.0);
    let sites = profile.sites.0.iter().chain(failed).chain(since_signal);
    let spaces: HashSet<&str> = sites.clone().map(|site| &*site.space).collect();
    if spaces.len() > MAX_SPACES {
        return Err("the summary is damaged: its sites are in too many spaces".into());
    }
    let lengths = holders
        .filter_map(|holder| holder.path.as_ref())
        .chain(timeline)
        .chain(sites.clone().map(|site| &site.path))
        .map(Vec::len);
    if let Some(length) = lengths.max().filter(|&length| length > MAX_PATH_LENGTH) {
        return Err(format!(
            "the summary is damaged: a path has {length} names, over {MAX_PATH_LENGTH}"
        ));
    }
    let mut known: HashSet<&[String]> = profile.scopes.iter().map(|row| &row.path[..]).collect();
    let mut filled_in = 0;
    for row in &profile.scopes {
        let parents = (1..row.path.len()).rev().map(|length| &row.path[..length]);
        filled_in += parents
            .take_while(|parent| known.insert(parent))
            .map(<[String]>::len)
            .sum::<usize>();
        if filled_in > MAX_FILLED_IN_NAMES {
            return Err(
                "the summary is damaged: its scopes have too many parents that it does not list"
                    .into(),
            );
        }
    }
    Ok(())
}

fn check_paths(profile: &Profile) -> Result<(), String> {
    if profile
        .timeline
        .as_ref()
        .is_some_and(|timeline| !timeline.is_consistent())
    {
        return Err(
            "the summary is damaged: its timeline refers to a path that it does not list".into(),
        );
    }
    match profile
        .scopes
        .iter()
        .find(|row| !(1..=MAX_PATH_LENGTH).contains(&row.path.len()))
    {
        Some(row) => Err(format!(
            "the summary is damaged: a scope's path has {} names, not 1 to {MAX_PATH_LENGTH}",
            row.path.len()
        )),
        None => check_limits(profile),
    }
}

/// Gives a class to each space of a file that is older than classes.
pub(super) fn spaces<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<SpaceSummary>, D::Error> {
    let mut spaces = Vec::<SpaceSummary>::deserialize(from)?;
    if spaces.iter().all(|space| space.class == Class::Custom) {
        spaces
            .iter_mut()
            .for_each(|space| space.class = Class::of_saved_name(&space.name));
    }
    Ok(spaces)
}

/// The digit completes a number cut at its sign, point or exponent, which would be called invalid.
fn is_cut_off(json: &str) -> bool {
    [json, &format!("{json}0")]
        .iter()
        .any(|text| serde_json::from_str::<IgnoredAny>(text).is_err_and(|error| error.is_eof()))
}

/// Inline, as is all that leads here: only a program that reads summaries then compiles the readers,
/// which are a tenth of the crate.
#[inline]
fn parse(json: &str) -> Result<Profile, String> {
    let json = json.trim_start_matches('\u{feff}').trim();
    if json.is_empty() {
        return Err("the summary is empty".into());
    }
    if !json.starts_with('{') {
        return Err("this is not a gpumemprof summary: it is not a JSON object".into());
    }
    let damaged = |error: serde_json::Error| match is_cut_off(json) {
        true => format!("the summary is cut off: {error}"),
        false => format!("the summary is damaged: {error}"),
    };
    // The header is judged alone first, so that a newer file is not called damaged.
    let header: Header = serde_json::from_str(json).map_err(damaged)?;
    check_header(
        header.format.as_ref().and_then(serde_json::Value::as_str),
        header.version,
    )?;
    let profile = serde_json::from_str(json).map_err(damaged)?;
    check_paths(&profile)?;
    Ok(profile)
}

impl Summary {
    #[inline]
    pub(crate) fn parse(json: &str) -> Result<Profile, String> {
        parse(json)
    }

    /// The summary as JSON, in the documented format.
    #[must_use]
    pub fn to_json(&self) -> String {
        // It cannot fail: every map has text keys, and a `String` takes any write.
        serde_json::to_string_pretty(self).unwrap_or_default()
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    ///
    /// # Errors
    /// [`Error::Unreadable`], saying whether the text is empty, cut off, newer or foreign.
    #[inline]
    pub fn from_json(json: &str) -> Result<Self> {
        parse(json)
            .map(|profile| Self::copy_of(&profile))
            .map_err(Error::Unreadable)
    }
}

impl Serialize for Summary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Versioned {
            format: FORMAT.into(),
            version: VERSION,
            profile: self.profile(),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Summary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = Versioned::<Profile>::deserialize(deserializer)?;
        check_header(Some(&read.format), Some(read.version))
            .and_then(|()| check_paths(&read.profile))
            .map_err(de::Error::custom)?;
        Ok(Self::copy_of(&read.profile))
    }
}

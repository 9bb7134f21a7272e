//! How peaks scale with tags, in words.

use serde::Serialize;

use crate::base::units::{format_bytes, format_count};
use crate::record::{Profile, SpaceSummary};
use crate::summary::analysis::{Fit, tagged_rows};

#[derive(Serialize)]
pub(super) struct Prediction {
    pub path: Vec<String>,
    /// The formula, or why there is none.
    pub verdict: String,
    /// How far each tag can go within the space's limit.
    pub headroom: Vec<String>,
}

pub(super) fn of(profile: &Profile, space: &SpaceSummary) -> Vec<Prediction> {
    let predictions = tagged_rows(profile, space).into_iter().map(|row| {
        let (verdict, headroom) = match Fit::of(profile, &row, space) {
            Ok(fit) => (format!("peak ≈ {fit}"), headroom(&fit)),
            Err(why) => (format!("the data allow no prediction: {why}"), Vec::new()),
        };
        Prediction {
            path: row.path,
            verdict,
            headroom,
        }
    });
    predictions.collect()
}

fn headroom(fit: &Fit) -> Vec<String> {
    let sentences = fit.tags().filter_map(|(tag, seen)| {
        let limit = fit.limit_bytes()?;
        let largest = format_count(fit.largest_within(tag, limit)?);
        let mut text = format!("{} fits {tag} up to about {largest}", format_bytes(limit));
        for (other, value) in fit.tags().filter(|(other, _)| *other != tag) {
            text += &format!(" at {other} = {value}");
        }
        Some(format!("{text}; the largest seen is {seen}"))
    });
    sentences.collect()
}

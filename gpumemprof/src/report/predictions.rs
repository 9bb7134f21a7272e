//! How peaks scale with tags, in words.

use serde::Serialize;

use crate::base::units::{format_bytes, format_count};
use crate::record::{Profile, SpaceSummary};
use crate::summary::analysis::{Fit, Forecast, Sizes, tagged_rows};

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
        let (verdict, headroom) = match Forecast::of(profile, &row, space) {
            Ok(forecast) => (verdict(&forecast), headroom(&forecast)),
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

fn verdict(forecast: &Forecast) -> String {
    match (Fit::of(forecast), forecast.hoarder()) {
        (_, Some((tags, bytes))) => {
            let tags: Vec<_> = tags
                .map(|(tag, value)| format!("{tag} = {value}"))
                .collect();
            format!(
                "one call, at {}, took {} and kept it, as an arena that grows does; no other took a quarter of that",
                tags.join(", "),
                format_bytes(bytes)
            )
        }
        (Ok(fit), None) => format!("peak ≈ {fit}"),
        (Err(why), None) => why,
    }
}

fn headroom(forecast: &Forecast) -> Vec<String> {
    let Some(limit) = forecast.limit_bytes() else {
        return Vec::new();
    };
    let room = match forecast.mapping_limit() {
        Some((name, bytes)) => format!(
            "{}, what {name} leaves of {},",
            format_bytes(limit),
            format_bytes(bytes)
        ),
        None => format_bytes(limit),
    };
    let sentences = forecast.tags().filter_map(|(tag, seen)| {
        let others = forecast.tags().filter(|(other, _)| *other != tag);
        let at: String = others
            .map(|(other, value)| format!(" at {other} = {value}"))
            .collect();
        Some(format!(
            "{room} {}",
            range(&forecast.sizes(tag, limit)?, tag, &at, seen)
        ))
    });
    sentences.collect()
}

fn range(sizes: &Sizes, tag: &str, at: &str, seen: f64) -> String {
    let (safe, seen_text) = (
        format_count(sizes.safe),
        format!("the largest seen is {seen}"),
    );
    if sizes.safe == 0 {
        return format!("may be too little for any {tag}{at}; {seen_text}");
    }
    if sizes.is_out_of_reach {
        return format!(
            "fits {tag} up to {safe} at least{at}; {seen_text}, too small to tell how much more. Try {tag} = {safe} next."
        );
    }
    let more = match sizes.likely {
        Some(likely) if likely <= sizes.safe => String::new(),
        Some(likely) => format!(", and {} if the formula holds", format_count(likely)),
        None => ", and perhaps more".into(),
    };
    let is_wide = sizes
        .likely
        .is_none_or(|likely| likely as f64 > 1.1 * sizes.safe as f64);
    let next = match is_wide && sizes.safe as f64 > 1.1 * seen {
        true => format!(". Try {tag} = {safe} next."),
        false => String::new(),
    };
    format!("fits {tag} up to about {safe}{at}{more}; {seen_text}{next}")
}

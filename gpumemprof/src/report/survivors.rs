//! What was made between two moments and still lives.

use std::fmt;

use super::page::{Page, Style};
use super::sites;
use crate::base::units::format_bytes;
use crate::record::{Moment, Sites};

const MOST_ROWS: usize = 12;

/// `since` ends the sentence "Made since".
pub(crate) fn write(page: &mut Page<'_>, survivors: &Sites, since: &str) -> fmt::Result {
    let all = survivors.merged();
    if all.is_empty() {
        page.paragraph(
            Style::Strong,
            "",
            &format!("Nothing that was made since {since} is still alive."),
        )?;
    }
    for (at, sites) in all.chunk_by(|a, b| a.space == b.space).enumerate() {
        let bytes = sites
            .iter()
            .map(|site| site.alive_bytes)
            .fold(0, u64::saturating_add);
        if at > 0 {
            page.gap()?;
        }
        let title = format!(
            "Made since {since} and still alive in {}: {}",
            sites[0].space,
            format_bytes(bytes)
        );
        page.paragraph(Style::Strong, "", &title)?;
        sites::write(page, &sites::leaves(sites, Moment::Now), bytes, MOST_ROWS)?;
    }
    Ok(())
}

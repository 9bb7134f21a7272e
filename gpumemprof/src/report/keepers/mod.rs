//! Who keeps the memory, in a few sentences.

pub(super) mod chains;
pub(crate) mod sentences;

use std::fmt;

use self::sentences::NOTABLE_LOSS;
use super::page::{Page, Style};
use super::sites::label;
use crate::base::units::format_bytes;
use crate::record::{KeeperScan, Profile};

const LABEL_COLUMNS: usize = 84;

pub(crate) const CAVEAT: &str = "An estimate, from a scan for pointers. A stale pointer or a `Weak` makes a figure too low; \
                                 one that is disguised, or that only unmeasured C code has, makes memory seem lost.";

pub(crate) fn write(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    let has_story = |scan: &&KeeperScan| {
        profile.peak_space.as_ref() == Some(&scan.space)
            || scan.lost_bytes >= NOTABLE_LOSS
            || profile.failures.iter().any(|it| it.space == scan.space)
            || (profile.findings.iter()).any(|it| it.space == scan.space && it.kind == "growth")
    };
    let shown: Vec<_> = profile.keeper_scans.iter().filter(has_story).collect();
    for scan in &shown {
        page.heading(&format!("Who keeps {}: {}", scan.space, level(scan)))?;
        for chain in sentences::chains(profile.keepers.as_deref().unwrap_or(&[]), scan) {
            let style = if chain.is_leak {
                Style::Warning
            } else {
                Style::Plain
            };
            page.paragraph(style, "- ", &chain.sentence)?;
            page.paragraph(
                Style::Faint,
                "  in ",
                &label::fitted(&chain.steps, LABEL_COLUMNS),
            )?;
            for detail in &chain.details {
                page.paragraph(Style::Plain, "  ", detail)?;
            }
        }
    }
    if shown.is_empty() {
        return Ok(());
    }
    page.paragraph(Style::Faint, "", CAVEAT)
}

pub(crate) fn level(scan: &KeeperScan) -> String {
    let [all, lost] = [scan.bytes, scan.lost_bytes].map(format_bytes);
    match scan.lost_bytes {
        ..NOTABLE_LOSS => format!("scanned at {all}"),
        _ => format!("scanned at {all}, of which {lost} was lost"),
    }
}

//! Aligned columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::page::{Page, Style, WIDTH, shortened};

const GAP: usize = 2;
const BAR_WIDTH: usize = 8;
const NARROWEST_NAME: usize = 16;

pub(crate) struct Line {
    pub style: Style,
    /// Drawn before the name: the branches of a tree.
    pub indent: String,
    pub name: String,
    /// Drawn after the name, which is cut first.
    pub suffix: &'static str,
    pub cells: Vec<String>,
    /// A share from 0 to 1, drawn as a bar if there is room.
    pub share: Option<f64>,
}

impl Line {
    /// `name` and `cells` must be printable.
    pub fn new(style: Style, name: impl Into<String>, cells: Vec<String>) -> Self {
        Self {
            style,
            indent: String::new(),
            name: name.into(),
            suffix: "",
            cells,
            share: None,
        }
    }

    fn width(&self) -> usize {
        self.indent.width() + self.name.width() + self.suffix.width()
    }

    fn label(&self, columns: usize) -> String {
        // A tree too deep for the page loses its outer branches before it loses its names.
        let most_indent =
            columns.saturating_sub((self.name.width() + self.suffix.width()).min(NARROWEST_NAME));
        let indent = match self.indent.width().checked_sub(most_indent) {
            Some(excess @ 1..) => std::iter::once('…')
                .chain(self.indent.chars().skip(excess + 1))
                .collect(),
            _ => self.indent.clone(),
        };
        let name = shortened(
            &self.name,
            columns.saturating_sub(indent.width() + self.suffix.width()),
        );
        format!("{indent}{name}{}", self.suffix)
    }
}

/// Writes names on the left and cells on the right, within the page's width. A line without cells
/// may take the whole width.
pub(crate) fn write(page: &mut Page<'_>, lines: &[Line]) -> fmt::Result {
    let columns = lines.iter().map(|line| line.cells.len()).max().unwrap_or(0);
    let width_of = |column| {
        lines
            .iter()
            .filter_map(|line| line.cells.get(column))
            .map(|cell: &String| cell.width())
            .max()
    };
    let widths: Vec<usize> = (0..columns)
        .map(|column| GAP + width_of(column).unwrap_or(0))
        .collect();
    let room = WIDTH
        .saturating_sub(widths.iter().sum())
        .max(NARROWEST_NAME);
    let names = lines
        .iter()
        .filter(|line| !line.cells.is_empty())
        .map(Line::width)
        .max()
        .unwrap_or(0)
        .min(room);
    for line in lines {
        let mut text = line.label(if line.cells.is_empty() { WIDTH } else { names });
        let mut padding = names.saturating_sub(text.width());
        for (cell, width) in line.cells.iter().zip(&widths) {
            text.extend(std::iter::repeat_n(
                ' ',
                std::mem::take(&mut padding) + width - cell.width(),
            ));
            text.push_str(cell);
        }
        if let Some(share) = line.share.filter(|_| names + GAP + BAR_WIDTH <= room) {
            text.push_str(&" ".repeat(GAP));
            text.push_str(&bar(share));
        }
        page.line(line.style, &text)?;
    }
    Ok(())
}

fn bar(share: f64) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.clamp(0.0, 1.0) * (8 * BAR_WIDTH) as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}

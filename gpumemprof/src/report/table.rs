//! Aligned columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::page::{Page, Style, WIDTH, shortened};

const GAP: usize = 2;
const BAR_WIDTH: usize = 8;
pub(super) const NARROWEST_NAME: usize = 16;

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

    /// The first of `headings` is that of the names.
    pub fn headings(style: Style, headings: &[&str]) -> Self {
        let cells = headings[1..].iter().map(|&cell| cell.to_owned());
        Self::new(style, headings[0], cells.collect())
    }

    pub fn width(&self) -> usize {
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
        let room = columns.saturating_sub(indent.width() + self.suffix.width());
        format!("{indent}{}{}", shortened(&self.name, room), self.suffix)
    }
}

/// The width of each column of cells, and what they leave of the page for the names.
pub(crate) fn layout(lines: &[Line]) -> (Vec<usize>, usize) {
    let mut widths = Vec::new();
    for line in lines {
        widths.resize(widths.len().max(line.cells.len()), 0);
        for (width, cell) in widths.iter_mut().zip(&line.cells) {
            *width = (GAP + cell.width()).max(*width);
        }
    }
    let room = WIDTH.saturating_sub(widths.iter().sum());
    (widths, room)
}

/// Writes names on the left and cells on the right, within the page's width. A line without cells
/// may take the whole width.
pub(crate) fn write(page: &mut Page<'_>, lines: &[Line]) -> fmt::Result {
    let (widths, room) = layout(lines);
    let room = room.max(NARROWEST_NAME);
    let with_cells = lines.iter().filter(|line| !line.cells.is_empty());
    let names = with_cells.map(Line::width).max().unwrap_or(0).min(room);
    for line in lines {
        let mut text = line.label(if line.cells.is_empty() { WIDTH } else { names });
        let mut padding = names.saturating_sub(text.width());
        for (cell, width) in line.cells.iter().zip(&widths) {
            text.push_str(&" ".repeat(std::mem::take(&mut padding) + width - cell.width()));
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

//! Paragraphs and tables, written for a terminal or as Markdown. Any text given here stays text.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::Precision;
use crate::base::units::format_bytes;
use crate::report::page::{Page, Style, printable, shortened};
use crate::report::table::{self, Line};

pub(super) const UNMEASURED: &str = "–";
const WIDEST_CELL: usize = 24;

pub(super) fn size(bytes: Option<u64>) -> String {
    bytes.map_or_else(|| UNMEASURED.into(), format_bytes)
}

/// A peak, marked as a lower bound if it is one.
pub(super) fn peak(bytes: u64, precision: Precision) -> String {
    match precision {
        Precision::Sampled => format!("≥{}", format_bytes(bytes)),
        _ => format_bytes(bytes),
    }
}

pub(super) fn counted(count: usize, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

pub(super) struct Row {
    pub name: String,
    pub cells: Vec<String>,
    pub is_alarming: bool,
}

enum Block {
    Heading(String),
    Text(String),
    Warning(String),
    Table(Vec<&'static str>, Vec<Row>),
}

#[derive(Default)]
pub(super) struct Sheet(Vec<Block>);

impl Sheet {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.0.push(Block::Heading(text.into()));
    }

    pub fn paragraph(&mut self, text: impl Into<String>) {
        self.0.push(Block::Text(text.into()));
    }

    /// The first `most` of them, and how many more there are.
    pub fn warnings(&mut self, texts: impl IntoIterator<Item = String>, most: usize) {
        let mut texts = texts.into_iter();
        self.0.extend(texts.by_ref().take(most).map(Block::Warning));
        self.more(texts.count());
    }

    /// Likewise. The first heading is that of the names.
    pub fn table(
        &mut self,
        headings: &[&'static str],
        mut rows: impl Iterator<Item = Row>,
        most: usize,
    ) {
        let shown: Vec<Row> = rows.by_ref().take(most).collect();
        if !shown.is_empty() {
            self.0.push(Block::Table(headings.into(), shown));
        }
        self.more(rows.count());
    }

    fn more(&mut self, count: usize) {
        if count > 0 {
            self.paragraph(format!("… and {count} more, which the JSON has."));
        }
    }

    pub fn text(&self, colour: bool) -> String {
        let mut text = String::new();
        // A `String` takes any write.
        let _ = self.write(&mut Page::new(&mut text, colour));
        text
    }

    fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        for (at, block) in self.0.iter().enumerate() {
            let before = at.checked_sub(1).map(|at| &self.0[at]);
            let continues = matches!(
                (before, block),
                (None, _)
                    | (Some(Block::Heading(_) | Block::Text(_)), Block::Text(_))
                    | (Some(Block::Warning(_)), Block::Warning(_))
            );
            if !continues {
                page.gap()?;
            }
            match block {
                Block::Heading(text) => page.paragraph(Style::Strong, "", text)?,
                Block::Text(text) => page.paragraph(Style::Plain, "", text)?,
                Block::Warning(text) => page.paragraph(Style::Warning, "! ", text)?,
                Block::Table(headings, rows) => write_table(page, headings, rows)?,
            }
        }
        Ok(())
    }

    pub fn markdown(&self) -> String {
        let block = |block: &Block| match block {
            Block::Heading(text) => format!("### {}\n", escaped(text)),
            Block::Text(text) => format!("{}\n", escaped(text)),
            Block::Warning(text) => format!("> {}\n", escaped(text)),
            Block::Table(headings, rows) => {
                let (names, rules) = (headings.join(" | "), "--:|".repeat(headings.len() - 1));
                let rows: String = rows.iter().map(markdown_row).collect();
                format!("| {names} |\n|---|{rules}\n{rows}")
            }
        };
        self.0.iter().map(block).collect::<Vec<_>>().join("\n")
    }
}

fn markdown_row(row: &Row) -> String {
    let cell = |text: &String| match escaped(text) {
        text if row.is_alarming && !text.is_empty() => format!(" **{text}** |"),
        text => format!(" {text} |"),
    };
    let cells: String = row.cells.iter().map(cell).collect();
    format!("| {} |{cells}\n", code(&row.name))
}

fn write_table(page: &mut Page<'_>, headings: &[&str], rows: &[Row]) -> fmt::Result {
    let mut lines = vec![Line::headings(Style::Faint, headings)];
    let cell = |text: &String| shortened(&printable(text), WIDEST_CELL);
    for row in rows {
        let style = if row.is_alarming {
            Style::Warning
        } else {
            Style::Plain
        };
        let cells = row.cells.iter().map(cell).collect();
        lines.push(Line::new(style, printable(&row.name), cells));
    }
    let (_, room) = table::layout(&lines);
    // The end of a path says more than its start.
    for Line { name, .. } in &mut lines {
        while name.width() > room
            && let Some((_, rest)) = name.trim_start_matches("… > ").split_once(" > ")
        {
            *name = format!("… > {rest}");
        }
    }
    table::write(page, &lines)
}

fn escaped(text: &str) -> String {
    let text = printable(text);
    let text = text.trim();
    let after_number = text.find(|c: char| !c.is_ascii_digit());
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let starts_list =
            at == 0 && "+-".contains(c) || Some(at) == after_number && ".)".contains(c);
        let is_list_marker =
            starts_list && !text[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        if is_list_marker || "\\`*_[]<>|&~#$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// In a code span, where a host such as GitHub makes no links or mentions of it.
fn code(name: &str) -> String {
    let shown = printable(name);
    // Parsers differ on what these mean inside a span in a table.
    if shown.trim().is_empty() || shown.contains(['|', '`']) || shown.ends_with('\\') {
        escaped(name)
    } else {
        format!("`{shown}`")
    }
}

//! Lines of terminal text: width, wrapping, colour, and names made harmless.

use std::fmt;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub(crate) const WIDTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    Strong,
    Faint,
    Warning,
}

/// `text` with whatever a terminal would act on, rather than show, written as an escape.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders_or_breaks = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders_or_breaks {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The length in bytes of the longest start of `text` that fits in `columns`.
fn fitting(text: &str, columns: usize) -> usize {
    let (mut used, mut end) = (0, 0);
    for c in text.chars() {
        used += c.width().unwrap_or(0);
        if used > columns {
            break;
        }
        end += c.len_utf8();
    }
    // Some sequences, such as emoji with a presentation selector, are wider than their parts.
    while text[..end].width() > columns {
        end -= text[..end].chars().next_back().map_or(0, char::len_utf8);
    }
    end
}

/// `text`, cut with an ellipsis if it is wider than `columns`.
pub(crate) fn shortened(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        text.to_owned()
    } else {
        format!("{}…", &text[..fitting(text, columns.saturating_sub(1))])
    }
}

/// At least one line, broken at spaces where there are any.
pub(crate) fn wrapped(text: &str, columns: usize) -> Vec<String> {
    let (mut rest, mut lines) = (text.trim(), Vec::new());
    while lines.is_empty() || !rest.is_empty() {
        let mut end = fitting(rest, columns.max(8));
        if end < rest.len() && !rest[end..].starts_with(' ') {
            end = rest[..end].rfind(' ').unwrap_or(end);
        }
        lines.push(rest[..end].to_owned());
        rest = rest[end..].trim_start();
    }
    lines
}

/// Where a report is written.
pub(crate) struct Page<'a> {
    out: &'a mut dyn fmt::Write,
    colour: bool,
}

impl<'a> Page<'a> {
    pub fn new(out: &'a mut dyn fmt::Write, colour: bool) -> Self {
        Self { out, colour }
    }

    pub fn line(&mut self, style: Style, text: &str) -> fmt::Result {
        let text = text.trim_end();
        let code = match style {
            Style::Strong if self.colour => 1,
            Style::Faint if self.colour => 2,
            Style::Warning if self.colour => 33,
            _ => return writeln!(self.out, "{text}"),
        };
        writeln!(self.out, "\x1b[{code}m{text}\x1b[0m")
    }

    pub fn gap(&mut self) -> fmt::Result {
        writeln!(self.out)
    }

    pub fn heading(&mut self, text: &str) -> fmt::Result {
        self.gap()?;
        self.paragraph(Style::Strong, "", text)
    }

    /// Writes `text` wrapped, with `lead` before its first line and as many spaces before the rest.
    pub fn paragraph(&mut self, style: Style, lead: &str, text: &str) -> fmt::Result {
        let indent = " ".repeat(lead.width());
        let lines = wrapped(&printable(text), WIDTH.saturating_sub(indent.len()));
        let leads = std::iter::once(lead).chain(std::iter::repeat(&*indent));
        std::iter::zip(leads, lines)
            .try_for_each(|(lead, line)| self.line(style, &format!("{lead}{line}")))
    }
}

//! A footprint as a table.

use std::fmt;

use crate::base::Order;
use crate::base::units::{format_bytes, format_count};
use crate::record::footprint::{FootprintTree, NoteKind};
use crate::report::page::{Page, Style, printable, shortened};
use crate::report::table::{self, Line};

const MOST_NOTES: usize = 12;
const WIDEST_KIND: usize = 24;

impl fmt::Display for FootprintTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = &mut Page::new(f, false);
        let headings = Line::headings(Style::Strong, &["field", "size", "parameters", "kind"]);
        let mut lines = vec![headings, row(std::slice::from_ref(self), self)];
        add_children(&mut lines, self, "", self);
        table::write(page, &lines)?;
        write_parts(page, self)?;
        write_notes(page, self)
    }
}

fn add_children(lines: &mut Vec<Line>, tree: &FootprintTree, indent: &str, root: &FootprintTree) {
    let is_shown = |tree: &FootprintTree| !tree.parts.is_empty() || !tree.notes().is_empty();
    let runs = tree.children.chunk_by(|a, b| {
        let is_index = |tree: &FootprintTree| tree.name.parse::<usize>().is_ok();
        is_index(a) && is_index(b) && are_alike(a, b)
    });
    // Of a run of like layers the first is shown in full, and the rest in one row.
    let rows: Vec<&[FootprintTree]> = runs
        .filter(|run| is_shown(&run[0]))
        .flat_map(|run| [&run[..1], &run[1..]])
        .filter(|run| !run.is_empty())
        .collect();
    for (index, run) in rows.iter().enumerate() {
        let is_last = index + 1 == rows.len();
        let branch = if is_last { "└ " } else { "├ " };
        let below = if is_last { "  " } else { "│ " };
        let mut line = row(run, root);
        line.indent = format!("{indent}{branch}");
        lines.push(line);
        if let [child] = run {
            add_children(lines, child, &format!("{indent}{below}"), root);
        }
    }
}

fn are_alike(a: &FootprintTree, b: &FootprintTree) -> bool {
    let kinds = |tree: &FootprintTree| Vec::from_iter(tree.notes().iter().map(|note| note.kind));
    let mut children = a.children.iter().zip(&b.children);
    a.parts == b.parts
        && kinds(a) == kinds(b)
        && a.children.len() == b.children.len()
        && children.all(|(a, b)| a.name == b.name && are_alike(a, b))
}

/// One row for the sum of like fields.
fn row(run: &[FootprintTree], root: &FootprintTree) -> Line {
    let (first, count) = (&run[0], run.len() as u64);
    let name = match run {
        [_, .., last] => format!("{} to {}, alike", first.name, last.name),
        _ => first.name.clone(),
    };
    let bytes = first.measured_bytes().saturating_mul(count);
    let notes = first.notes();
    let is_shared = notes.iter().any(|note| note.kind == NoteKind::Shared);
    let mut kinds = notes.iter().map(|note| note.kind);
    let is_partial = kinds.any(|kind| !matches!(kind, NoteKind::Shared | NoteKind::View));
    let size = match bytes {
        0 if is_partial => "–".to_owned(),
        0 if is_shared => "shared".to_owned(),
        _ if is_partial => format!("≥{}", format_bytes(bytes)),
        _ => format_bytes(bytes),
    };
    let parameters = match first.parameters().saturating_mul(count) {
        0 => String::new(),
        parameters => format_count(parameters),
    };
    let kind = match first.parts.as_slice() {
        [] => String::new(),
        [part] => format!("{} {}", part.device, part.dtype),
        [part, rest @ ..] if rest.iter().all(|other| other.device == part.device) => {
            format!("{} mixed", part.device)
        }
        _ => "mixed".to_owned(),
    };
    let cells = vec![size, parameters, shortened(&printable(&kind), WIDEST_KIND)];
    let mut line = Line::new(Style::Plain, printable(&name), cells);
    line.share = (bytes > 0).then(|| bytes as f64 / root.measured_bytes() as f64);
    line
}

fn write_parts(page: &mut Page<'_>, tree: &FootprintTree) -> fmt::Result {
    if tree.parts.len() > 1 {
        let headings = ["device and dtype", "size", "parameters"];
        let mut lines = vec![Line::headings(Style::Strong, &headings)];
        lines.extend(tree.parts.iter().map(|part| {
            let name = printable(&format!("{} {}", part.device, part.dtype));
            let cells = vec![format_bytes(part.bytes), format_count(part.parameters)];
            Line::new(Style::Plain, name, cells)
        }));
        page.gap()?;
        table::write(page, &lines)?;
    }
    if tree.handle_bytes > 0 {
        let size = format_bytes(tree.handle_bytes);
        page.gap()?;
        let text = format!("The containers that hold the tensors take another {size} of the heap.");
        page.paragraph(Style::Faint, "", &text)?;
    }
    Ok(())
}

fn write_notes(page: &mut Page<'_>, tree: &FootprintTree) -> fmt::Result {
    let mut notes = tree.notes();
    notes.order_by_key(|note| note.kind);
    for notes in notes.chunk_by(|a, b| a.kind == b.kind) {
        page.heading(match notes[0].kind {
            NoteKind::Graph => "Keeps an autograd graph alive",
            NoteKind::View => "Keeps larger storage alive",
            NoteKind::Unmeasured => "Unmeasured",
            NoteKind::LowerBound => "May hold more",
            NoteKind::Shared => "Shared",
        })?;
        for note in notes.iter().take(MOST_NOTES) {
            let field = match note.path.as_str() {
                "" => &tree.name,
                path => path,
            };
            page.paragraph(Style::Plain, "  ", &format!("{field}: {}", note.message))?;
        }
        if let Some(more @ 1..) = notes.len().checked_sub(MOST_NOTES) {
            page.line(Style::Faint, &format!("  and {more} more"))?;
        }
    }
    Ok(())
}

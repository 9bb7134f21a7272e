//! The text report's list of tracked tensors.

use std::fmt;

use super::page::{Page, Style, printable, shortened};
use super::table::{self, Line};
use crate::base::units::{format_bytes, format_count};
use crate::record::{TrackedAllocator, TrackedGraph, TrackedTensor};

const MOST_SHOWN: usize = 10;

pub(super) fn write(page: &mut Page<'_>, graph: &TrackedGraph) -> fmt::Result {
    let plural = if graph.runs == 1 { "" } else { "s" };
    let (name, runs) = (&graph.name, format_count(graph.runs));
    page.heading(&format!("Tensors of {name}, in {runs} traced run{plural}"))?;
    for allocator in &graph.allocators {
        page.paragraph(Style::Plain, "", &describe(allocator))?;
    }
    if graph.tensors.is_empty() {
        return Ok(());
    }
    let headings = ["node", "op", "device", "dtype", "shape", "size"];
    let mut lines = vec![Line::headings(Style::Faint, &headings)];
    lines.extend(graph.tensors.iter().take(MOST_SHOWN).map(line));
    table::write(page, &lines)?;
    if let Some(more @ 1..) = graph.tensors.len().checked_sub(MOST_SHOWN) {
        let more = format_count(more as u64);
        page.line(Style::Faint, &format!("… and {more} more in the JSON"))?;
    }
    let legend = "(each at its largest; nodes may share a buffer, so sizes do not add up)";
    page.line(Style::Faint, legend)
}

fn describe(allocator: &TrackedAllocator) -> String {
    let (name, held) = (&allocator.name, format_bytes(allocator.run_peak_bytes));
    let mut text = format!("allocator {name}: one run held at least {held}");
    if let Some(bytes) = allocator.in_use_peak_bytes {
        text += &format!("; at least {} was in use in all", format_bytes(bytes));
    }
    text
}

fn line(tensor: &TrackedTensor) -> Line {
    let cell = |text: &str, columns| shortened(&printable(text), columns);
    let name = match tensor.output {
        0 => printable(&tensor.node),
        output => format!("{}:{output}", printable(&tensor.node)),
    };
    let cells = vec![
        cell(&tensor.op, 16),
        cell(&tensor.device, 8),
        cell(&tensor.dtype, 10),
        cell(&format!("{:?}", tensor.shape), 24),
        format_bytes(tensor.bytes),
    ];
    Line::new(Style::Plain, name, cells)
}

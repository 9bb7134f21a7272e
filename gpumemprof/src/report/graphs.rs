//! The text report's list of tracked tensors.

use std::fmt;

use super::page::{Page, Style, printable, shortened};
use super::table;
use super::table::Line;
use crate::base::units::{format_bytes, format_count};
use crate::record::{TrackedAllocator, TrackedGraph, TrackedTensor};

const MOST_SHOWN: usize = 10;

pub(super) fn write(page: &mut Page<'_>, graph: &TrackedGraph) -> fmt::Result {
    let plural = if graph.runs == 1 { "" } else { "s" };
    page.heading(&format!(
        "Tensors of {}, in {} traced run{plural}",
        graph.name,
        format_count(graph.runs)
    ))?;
    for allocator in &graph.allocators {
        page.paragraph(Style::Plain, "", &describe(allocator))?;
    }
    if graph.tensors.is_empty() {
        return Ok(());
    }
    let headings = ["op", "device", "dtype", "shape", "size"].map(String::from);
    let lines: Vec<_> = std::iter::once(Line::new(Style::Faint, "node", headings.into()))
        .chain(graph.tensors.iter().take(MOST_SHOWN).map(line))
        .collect();
    table::write(page, &lines)?;
    if let Some(more @ 1..) = graph.tensors.len().checked_sub(MOST_SHOWN) {
        let more = format_count(more as u64);
        page.line(Style::Faint, &format!("… and {more} more in the JSON"))?;
    }
    page.line(
        Style::Faint,
        "(each at its largest; nodes may share a buffer, so sizes do not add up)",
    )
}

fn describe(allocator: &TrackedAllocator) -> String {
    let in_use = allocator
        .in_use_peak_bytes
        .map_or_else(String::new, |bytes| {
            format!("; at least {} was in use in all", format_bytes(bytes))
        });
    format!(
        "allocator {}: one run held at least {}{in_use}",
        allocator.name,
        format_bytes(allocator.run_peak_bytes)
    )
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

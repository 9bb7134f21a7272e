//! The rows as RFC 4180 CSV: one line for each scope and each space that measured it.

use std::collections::BTreeSet;

use super::joined;
use crate::record::{Memory, Profile};
use crate::report::page::printable;

const HEADER: &str = "path,name,depth,calls,open_calls,total_ns,space,precision,peak_bytes,\
    net_bytes,allocated_bytes,freed_bytes,allocations,process_peak_bytes,process_rise_bytes,\
    reserved_peak_bytes\r\n";
const UNMEASURED: &str = ",unavailable,,,,,,,,";

pub fn render(profile: &Profile) -> Vec<u8> {
    let mut lines = String::from(HEADER);
    for row in &profile.scopes {
        let (path, name) = (text(&joined(&row.path)), text(row.name()));
        let (depth, calls, open, ns) = (row.path.len(), row.calls, row.open_calls, row.total_ns);
        let scope = format!("{path},{name},{depth},{calls},{open},{ns}");
        let spaces: BTreeSet<_> = row.memory.keys().chain(row.open_memory.keys()).collect();
        if spaces.is_empty() {
            lines += &format!("{scope},{UNMEASURED}\r\n");
        }
        for space in spaces {
            if let Some(memory) = row.memory_so_far(space) {
                lines += &format!("{scope},{},{}\r\n", text(space), figures(&memory));
            }
        }
    }
    lines.into()
}

fn figures(memory: &Memory) -> String {
    let optional = |figure: Option<u64>| figure.map(|n| n.to_string()).unwrap_or_default();
    [
        memory.precision.to_string(),
        memory.peak_bytes.to_string(),
        memory.net_bytes.to_string(),
        optional(memory.allocated_bytes),
        optional(memory.freed_bytes),
        optional(memory.allocations),
        memory.process_peak_bytes.to_string(),
        memory.process_rise_bytes.to_string(),
        optional(memory.reserved_peak_bytes),
    ]
    .join(",")
}

/// A quoted cell, with an apostrophe before what a spreadsheet would run as a formula.
fn text(value: &str) -> String {
    let value = printable(value).replace('"', "\"\"");
    let is_formula = value.trim_start().starts_with(['=', '+', '-', '@']);
    format!("\"{}{value}\"", if is_formula { "'" } else { "" })
}

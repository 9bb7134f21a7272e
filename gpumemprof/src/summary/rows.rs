//! From rows by meter to rows by space.

use crate::base::{Order, clock, family};
use crate::meter::probes::Description;
use crate::record::{Branch, Precision, RowPaths, ScopeSummary, Seed, WorstCall};
use crate::scope::{Label, Row};

pub(super) fn scopes(rows: &[Row], sources: &[Description]) -> Vec<ScopeSummary> {
    let to_ns = clock::to_ns();
    let used = rows
        .iter()
        .filter(|row| row.finished.calls + row.open.calls > 0 || !row.finished.cells.is_empty());
    let seeds = used.map(|row| Measured {
        row,
        sources,
        total_ns: to_ns(row.finished.ticks),
    });
    Branch::flatten(Branch::grow(seeds, &|members| {
        members > family::MAX_MEMBERS
    }))
}

#[derive(Clone, Copy)]
struct Measured<'a> {
    row: &'a Row,
    sources: &'a [Description],
    total_ns: u64,
}

impl Seed for Measured<'_> {
    fn path(&self) -> &[String] {
        &self.row.path
    }

    fn add_to(self, row: &mut ScopeSummary) {
        row.merge(&scope(self.row, self.sources, self.total_ns));
    }
}

fn scope(row: &Row, sources: &[Description], total_ns: u64) -> ScopeSummary {
    let mut scope = ScopeSummary::empty(row.path.clone());
    (scope.calls, scope.open_calls, scope.total_ns) =
        (row.finished.calls, row.open.calls, total_ns);
    for source in sources {
        let space = &source.summary.name;
        for cell in source
            .meters
            .iter()
            .filter_map(|meter| row.finished.cell(meter))
        {
            let (memory, labelled) = (cell.figures.memory, cell.labelled.as_deref());
            let is_doubted = memory.precision == Precision::Exact
                && source
                    .doubted_after
                    .is_some_and(|since| cell.figures.last_exit > since);
            let worst = labelled.and_then(|labelled| worst_call(&labelled.worst));
            scope.add_memory(
                space,
                &if is_doubted {
                    memory.as_lower_bound()
                } else {
                    memory
                },
                worst.as_ref(),
            );
            labelled.inspect(|labelled| scope.add_tagged_peaks(space, &labelled.peaks));
        }
        for cell in source
            .meters
            .iter()
            .filter_map(|meter| row.open.cell(meter))
        {
            let memory = cell.figures.memory;
            let is_doubted = memory.precision == Precision::Exact && source.doubted_after.is_some();
            scope.add_open_memory(
                space,
                &if is_doubted {
                    memory.as_lower_bound()
                } else {
                    memory
                },
            );
        }
    }
    scope
}

fn worst_call(label: &Label) -> Option<WorstCall> {
    (!label.is_empty()).then(|| WorstCall {
        name: Some(label.real_name.clone()).filter(|name| !name.is_empty()),
        tags: label
            .tags
            .iter()
            .map(|(key, value)| ((*key).into(), value.to_value()))
            .collect(),
    })
}

/// The innermost scopes that were open when the source reached its peak.
pub(super) fn open_at_peak(
    rows: &[Row],
    source: &Description,
    paths: &RowPaths<'_>,
) -> Vec<Vec<String>> {
    let Some(meter) = source.meters.first() else {
        return Vec::new();
    };
    let peak = meter.peak().sequence;
    let was_open = |row: &&Row| {
        [&row.finished, &row.open]
            .iter()
            .filter_map(|stats| stats.cell(meter))
            .any(|cell| peak > 0 && cell.figures.peak_sequence == peak)
    };
    let mut open: Vec<Vec<String>> = rows
        .iter()
        .filter(was_open)
        .map(|row| paths.of(row.path.clone()))
        .collect();
    // Sorted backwards, a path comes after those that continue it.
    open.order_by(|a, b| b.cmp(a));
    open.dedup_by(|outer, inner| inner.starts_with(outer));
    open.reverse();
    open
}

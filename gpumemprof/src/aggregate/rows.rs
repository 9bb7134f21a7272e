//! From rows by meter to rows by space.

use crate::family;
use crate::probe::{Source, clock};
use crate::record::{Branch, Precision, ScopeSummary, WorstCall};
use crate::scope::Row;

pub(super) fn scopes(rows: &[Row], sources: &[Source]) -> Vec<ScopeSummary> {
    let to_ns = clock::to_ns();
    let used = rows
        .iter()
        .filter(|row| row.finished.calls + row.open.calls > 0 || !row.finished.cells.is_empty());
    let scopes: Vec<ScopeSummary> = used
        .map(|row| scope(row, sources, to_ns(row.finished.ticks)))
        .collect();
    Branch::flatten(Branch::grow(&scopes, &|members| {
        members > family::MAX_MEMBERS
    }))
}

fn scope(row: &Row, sources: &[Source], total_ns: u64) -> ScopeSummary {
    let mut scope = ScopeSummary::empty(row.path.clone());
    (scope.calls, scope.open_calls, scope.total_ns) =
        (row.finished.calls, row.open.calls, total_ns);
    for source in sources {
        let space = &source.summary.name;
        for meter in &source.meters {
            if let Some(Some(cell)) = row.finished.cells.get(meter.index) {
                let is_doubted = cell.memory.precision == Precision::Exact
                    && source
                        .doubted_after
                        .is_some_and(|since| cell.last_exit > since);
                let memory = if is_doubted {
                    cell.memory.as_lower_bound()
                } else {
                    cell.memory
                };
                let worst = cell.worst.as_ref().map(|label| WorstCall {
                    name: Some(label.real_name.clone()),
                });
                scope.add_memory(space, &memory, worst.as_ref());
            }
            if let Some(Some(cell)) = row.open.cells.get(meter.index) {
                scope.add_open_memory(space, &cell.memory);
            }
        }
    }
    scope
}

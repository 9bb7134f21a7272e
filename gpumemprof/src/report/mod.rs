//! Reports: pure functions of a summary.

mod diagnosis;
pub(crate) mod export;
pub(crate) mod format;
mod graphs;
mod html;
mod inverse;
pub(crate) mod page;
mod predictions;
mod scope_table;
pub(crate) mod table;
mod text;

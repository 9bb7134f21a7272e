//! Reports: pure functions of a summary.

mod diagnosis;
pub(crate) mod export;
pub(crate) mod format;
pub(crate) mod page;
mod scope_table;
pub(crate) mod table;
mod text;

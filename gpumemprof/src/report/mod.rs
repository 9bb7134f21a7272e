//! Reports: pure functions of a summary, and where they are written.

pub(crate) mod outputs;
pub(crate) mod page;
mod scope_table;
pub(crate) mod table;
mod text;

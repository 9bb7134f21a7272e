//! Reports: pure functions of a summary, and where they are written.

pub(crate) mod outputs;
mod page;
mod scope_table;
mod table;
mod text;

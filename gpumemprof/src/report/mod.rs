//! Reports: pure functions of a summary.

pub(crate) mod capture;
#[cfg(feature = "cli")]
pub(crate) mod compare;
mod diagnosis;
pub(crate) mod export;
pub(crate) mod files;
mod footprint;
pub(crate) mod format;
mod graphs;
mod html;
mod inverse;
pub(crate) mod page;
mod predictions;
mod scope_table;
pub(crate) mod table;
mod text;

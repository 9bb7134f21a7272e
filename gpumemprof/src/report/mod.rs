//! Reports: pure functions of a summary.

pub(crate) mod capture;
#[cfg(feature = "cli")]
pub(crate) mod compare;
pub(crate) mod diagnosis;
pub(crate) mod export;
mod footprint;
pub(crate) mod format;
mod graphs;
pub(crate) mod holds;
mod html;
mod inverse;
pub(crate) mod keepers;
pub(crate) mod page;
mod predictions;
mod roles;
mod scope_table;
pub(crate) mod sites;
pub(crate) mod survivors;
pub(crate) mod table;
mod text;

use crate::base::family::{self, patterns as family_path};

/// Puts the family's name wherever `other`, a path of the same families, has another member's.
fn widen(path: &mut [String], other: &[String]) {
    for (name, other) in path.iter_mut().zip(other) {
        if name != other {
            *name = family::pattern(other);
        }
    }
}

//! `Footprint` for the standard library's types.

mod collections;
mod scalars;
mod wrappers;

pub(crate) use scalars::{footprints, scalars, weightless};

/// The method of `Footprint` that names layers, for a type that `Holds` them.
macro_rules! names_its_items {
    ($position:literal) => {
        fn __name_layers(&mut self, namer: &mut Namer) {
            Holds::<$position>::open(self, namer, Footprint::__name_layers);
        }
    };
}

use names_its_items;

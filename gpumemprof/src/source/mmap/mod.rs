//! The anonymous mappings that the program or a library makes itself. glibc's own never come here.

#[cfg(can_interpose)]
pub mod hooks;
mod regions;

use super::Source;
use crate::base::{Once, register};
use crate::meter::Spec;
use crate::meter::meters;
use crate::meter::probes::{Description, PROBES, Probe};
use crate::record::{Class, Precision, Space};

const METHOD: &str =
    "every anonymous mapping that can be accessed, touched or not, other than malloc's";

static SOURCE: Once<Option<Source>> = Once::new();

/// Made at the first mapping, since every space makes scopes a little slower.
fn source() -> Option<Source> {
    *SOURCE.get_or_init(|| {
        let spec = Spec::new(Space::MMAP, Class::Mapped, Precision::Exact, METHOD);
        Source::for_probe(spec).inspect(|source| source.set_active(true))
    })
}

struct Mmap;

register!(PROBES, &Mmap);

impl Probe for Mmap {
    fn describe(&self, _: bool) -> Vec<Description> {
        // A program may have a space of its own by this name.
        let has_namesake = meters::added()
            .any(|meter| meter.spec.space.is_custom() && meter.spec.space.is_named("mmap"));
        let source = SOURCE.get().copied().flatten().filter(|_| !has_namesake);
        source.map(Source::describe).into_iter().collect()
    }
}

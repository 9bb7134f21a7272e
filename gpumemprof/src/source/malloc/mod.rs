//! C's `malloc`, which is measured once `install!(native)` has hooked it.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub mod hooks;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod next;

use super::Source;
use super::tallied::Tallied;
use crate::base::{Once, TallyKind, register};
use crate::meter::Spec;
use crate::meter::probes::{Description, PROBES, Probe};
use crate::record::{Class, Precision, Space};

struct Native;

register!(PROBES, &Native);

impl Tallied for Native {
    const KIND: TallyKind = TallyKind::Native;

    #[inline]
    fn source() -> Option<Source> {
        const METHOD: &str = "every C allocation, at its usable size";
        static SOURCE: Once<Option<Source>> = Once::new();
        *SOURCE.get_or_init(|| {
            let spec = Spec::new(Space::NATIVE, Class::Host, Precision::Exact, METHOD);
            Source::for_probe(Spec {
                tally: Some(Self::KIND),
                ..spec
            })
            .inspect(|source| source.set_active(true))
        })
    }
}

/// Whether the program's calls of `malloc` come to the hooks, and go on to glibc.
#[cfg(can_preload)]
pub(crate) fn is_glibc() -> bool {
    next::get().is_some_and(|next| next.has_glibc_headers && next.obstacle.is_none())
}

impl Probe for Native {
    fn describe(&self, _: bool) -> Vec<Description> {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        let (reason, remedy) = match next::if_hooked().map(|next| (next, next.obstacle)) {
            Some((next, None)) => {
                let Some(mut native) = Self::source().map(|source| source.describe()) else {
                    return Vec::new();
                };
                if next.has_own_new {
                    (native.summary.precision, native.doubted_after) =
                        (Precision::Sampled, Some(0));
                    native.summary.reason = Some("the preloaded allocator serves C++'s `new` itself, and that is not counted".into());
                    native.summary.remedy = Some("run without it to count C++ too".into());
                }
                return vec![native];
            }
            Some((_, Some(next::Obstacle::Sanitizer))) => {
                ("a sanitizer serves malloc", "run without it")
            }
            Some((_, Some(_))) if crate::base::role::is_preloaded() => (
                "the program has a malloc of its own, which comes before a preloaded one",
                "see mmap for what that takes from the system",
            ),
            Some((_, Some(_))) => (
                "malloc is hooked only inside one shared library",
                "use install!(native) in the executable",
            ),
            None if !cfg!(can_interpose) => (
                "C's malloc cannot be hooked in this build",
                "link dynamically for x86-64 or AArch64, with no sanitizer",
            ),
            None => (
                "C's malloc is not hooked",
                "for C libraries, use #[gpumemprof::main(native)]",
            ),
        };
        #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
        let (reason, remedy) = (
            "C's malloc can be hooked only on Linux with glibc",
            "see rss",
        );
        vec![Description::unavailable(
            "native",
            Class::Host,
            reason,
            remedy,
        )]
    }
}

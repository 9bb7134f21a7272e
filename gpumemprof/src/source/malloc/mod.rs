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

impl Probe for Native {
    fn describe(&self, _: bool) -> Vec<Description> {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        let (reason, remedy) = match next::is_process_wide()
            .map(|is_so| is_so.then(Self::source).flatten())
        {
            Some(Some(source)) => {
                let mut native = source.describe();
                if next::get().is_some_and(|next| next.has_own_new) {
                    (native.summary.precision, native.doubted_after) =
                        (Precision::Sampled, Some(0));
                    native.summary.reason = Some("the preloaded allocator serves C++'s `new` itself, and that is not counted".into());
                    native.summary.remedy = Some("run without it to count C++ too".into());
                }
                return vec![native];
            }
            Some(None) => (
                "malloc is hooked only inside one shared library",
                "use install!(native) in the executable",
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

//! The frameworks' caches, which their adapters make known so that a cleanup reaches them.

use serde::{Deserialize, Serialize};

use crate::base::{Lock, Registered, internal};

/// Empties one framework's caches. It runs as the program's code, with no lock held.
type Clear = fn() -> Vec<CacheCleanup>;

static FRAMEWORKS: Lock<Vec<(&str, Clear)>> = Lock::new(Vec::new());

crate::base::fork::keep!(Sources, FRAMEWORKS);

/// The frameworks that can fill a cache without any call of their adapter.
pub(crate) static UNANNOUNCED: Registered<(&str, Clear)> = Registered::new();

/// What came back from one cache of a framework.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CacheCleanup {
    /// The name of the cache's space, such as `torch:0`.
    pub space: String,
    /// The fall in reserved bytes; `None` where they are not measured.
    pub released_bytes: Option<i64>,
    /// Why the cache was not emptied, if it was not.
    pub skipped: Option<String>,
}

/// Has every later cleanup call `clear`. A framework is registered once.
pub(crate) fn register(framework: &'static str, clear: Clear) {
    let _own = internal();
    let mut frameworks = FRAMEWORKS.lock();
    if frameworks.iter().all(|(known, _)| *known != framework) {
        frameworks.push((framework, clear));
    }
}

pub(super) fn clear() -> Vec<CacheCleanup> {
    UNANNOUNCED
        .iter()
        .for_each(|(framework, clear)| register(framework, clear));
    let frameworks = FRAMEWORKS.lock().clone();
    frameworks.iter().flat_map(|(_, clear)| clear()).collect()
}

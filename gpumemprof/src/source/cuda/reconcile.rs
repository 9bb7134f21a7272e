//! The terms between a program's tensors and the whole device.

use super::driver::DriverError;
use super::nvml::NvmlReading;
use super::pool::PoolReading;
use crate::meter::Cache;
use crate::record::Term;

/// The live bytes that the hooks have seen.
#[derive(Clone, Copy)]
pub(super) struct Hooked {
    pub in_pool: u64,
    /// Outside the pool, managed memory left out.
    pub outside: u64,
    pub managed: u64,
    /// What the pool holds beyond that, where the hooks have been found to miss some.
    pub missed: Option<u64>,
}

/// Every source of one device at one moment.
#[derive(Clone)]
pub(super) struct Sample {
    pub pool: Result<PoolReading, DriverError>,
    pub hooked: Option<Hooked>,
    /// The live and reserved bytes of a framework's allocator, which takes no memory from the pool.
    pub cache: Option<(Cache, u64, u64)>,
    pub nvml: NvmlReading,
    /// Whether the program's memory stood still while NVML was read.
    pub is_steady: bool,
}

impl Sample {
    /// Orders samples by how much the process held, and then by how much of that was live.
    pub fn size(&self) -> (u64, u64) {
        let used = self.pool.map_or(0, |pool| pool.used.now);
        let reserved = self.pool.map_or(0, |pool| pool.reserved.now);
        let outside = self.hooked.map_or(0, |hooked| hooked.outside);
        let (live, held) = self.cache.map_or((0, 0), |(_, live, held)| (live, held));
        let process = self.nvml.process.clone();
        let taken = process.unwrap_or(reserved + held.max(outside));
        (taken, used + live + outside.saturating_sub(held))
    }

    pub fn terms(&self, shares_host_memory: bool) -> Vec<Term> {
        let mut terms = self.own_terms();
        let process = self.nvml.process.as_ref().map_err(String::as_str);
        let process = process.map(|bytes| bytes.cast_signed());
        let mut rest = "context and libraries".to_owned();
        if terms.iter().any(|term| term.bytes.is_none()) {
            rest += ", and the unmeasured above";
        }
        let known: i64 = terms.iter().filter_map(|term| term.bytes).sum();
        let context = process.and_then(|process| self.difference(process, known));
        terms.push(Term::part("context", &rest, context));
        let label = "this process, as nvidia-smi shows it";
        terms.push(Term::sum("process", label, process));
        // There the device has no total of its own, and the host's is the one limit.
        if !shares_host_memory {
            let device = self.nvml.device.as_ref().map_err(String::as_str);
            let total = device.map(|(total, _)| total.cast_signed());
            let free = device.map(|(_, free)| free.cast_signed());
            let used = total.and_then(|total| Ok(total - free?));
            let others = used.and_then(|used| self.difference(used, process?));
            // NVML leaves managed memory out of a process's figure, and does not say how much is resident.
            let label = if self.hooked.is_some_and(|hooked| hooked.managed > 0) {
                "other processes, the driver, and resident managed memory"
            } else {
                "other processes and the driver"
            };
            terms.push(match process {
                Ok(_) => Term::part("others", label, others),
                Err(_) => Term::sum("used", "all processes and the driver", used),
            });
            terms.push(Term::part("free", "free", free));
            terms.push(Term::sum("total", "the device", total));
        }
        terms
    }

    fn difference(&self, whole: i64, parts: i64) -> Result<i64, &'static str> {
        (self.is_steady && whole >= parts)
            .then_some(whole - parts)
            .ok_or("memory moved while the sources were read")
    }

    /// The terms that the allocators and the hooks give.
    fn own_terms(&self) -> Vec<Term> {
        let mut terms = Vec::new();
        let mut add = |key: &str, label: &str, bytes: Result<u64, &str>| {
            terms.push(Term::part(key, label, bytes.map(u64::cast_signed)));
        };
        if let Some((Cache { key, owner, .. }, live, reserved)) = self.cache {
            let label = format!("live tensors in {owner}");
            add(&format!("{key}_live"), &label, Ok(live));
            let label = format!("{owner}'s cache: reserved, not in use");
            let idle = reserved.saturating_sub(live);
            add(&format!("{key}_cache"), &label, Ok(idle));
        }
        let pool = self.pool.map_err(|failure| failure.to_string());
        let pool = pool.as_ref().map_err(String::as_str);
        let used = pool.map(|pool| pool.used.now);
        let live = match self.hooked {
            Some(hooked) => Ok(hooked.in_pool.min(used.unwrap_or(u64::MAX))),
            None => used,
        };
        // The driver cannot tell a tensor from a page that a framework's own pool has taken.
        add("live", "live blocks in the pool", live);
        let missed = self.hooked.and_then(|hooked| hooked.missed);
        if let Some(missed) = missed {
            add("missed", "in the pool, unseen by the hooks", Ok(missed));
        }
        let taken = live.unwrap_or(0) + missed.unwrap_or(0);
        let slack = pool.map(|pool| pool.reserved.now.saturating_sub(taken));
        add("pool_slack", "pool slack: reserved, not in use", slack);
        // The hooks see the segments that a framework's allocator cuts its blocks from.
        let segments = self.cache.map_or(0, |(.., reserved)| reserved);
        let outside = self.hooked.map(|it| it.outside.saturating_sub(segments));
        let outside = outside.ok_or("only the hooks see allocations outside the pool");
        add("outside_pool", "allocations outside the pool", outside);
        terms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocators_segments_are_counted_once() {
        let cache = Cache {
            key: "own",
            owner: "a framework",
            library: "libframework.so",
        };
        let sample = Sample {
            pool: Ok(PoolReading::empty()),
            hooked: Some(Hooked {
                in_pool: 0,
                outside: 70,
                managed: 0,
                missed: None,
            }),
            cache: Some((cache, 24, 64)),
            nvml: NvmlReading {
                process: Ok(370),
                device: Ok((1000, 630)),
            },
            is_steady: true,
        };
        let terms = sample.terms(false);
        let bytes = |key| terms.iter().find(|term| term.key == key)?.bytes;
        assert_eq!(
            ["own_live", "own_cache", "outside_pool", "context"].map(bytes),
            [24, 40, 6, 300].map(Some)
        );
    }
}

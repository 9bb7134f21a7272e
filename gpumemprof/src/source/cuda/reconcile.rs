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
    /// The live and reserved bytes of a framework's allocator that passes by both pool and hooks.
    pub cache: Option<(Cache, u64, u64)>,
    pub nvml: NvmlReading,
    /// Whether the program's memory stood still while NVML was read.
    pub is_steady: bool,
}

impl Sample {
    /// Orders samples by how much the process held, and then by how much of that was live.
    pub fn size(&self) -> (u64, u64) {
        let (used, reserved) = self
            .pool
            .map_or((0, 0), |pool| (pool.used.now, pool.reserved.now));
        let outside = self.hooked.map_or(0, |hooked| hooked.outside);
        let (used, reserved) = self.cache.map_or((used, reserved), |(_, live, held)| {
            (used + live, reserved + held)
        });
        (
            self.nvml.process.clone().unwrap_or(reserved + outside),
            used + outside,
        )
    }

    pub fn terms(&self, shares_host_memory: bool) -> Vec<Term> {
        let mut terms = self.own_terms();
        let process = self
            .nvml
            .process
            .as_ref()
            .map(|bytes| bytes.cast_signed())
            .map_err(String::as_str);
        // Managed memory may be on the host, so it is not subtracted, and shows here when it is not.
        let rest = [
            "context and libraries",
            if terms.iter().any(|term| term.bytes.is_none()) {
                ", and the unmeasured above"
            } else {
                ""
            },
            if self.hooked.is_some_and(|hooked| hooked.managed > 0) {
                ", and resident managed memory"
            } else {
                ""
            },
        ];
        let known: i64 = terms.iter().filter_map(|term| term.bytes).sum();
        terms.push(Term::part(
            "context",
            &rest.concat(),
            process.and_then(|process| self.difference(process, known)),
        ));
        terms.push(Term::sum(
            "process",
            "this process, as nvidia-smi shows it",
            process,
        ));
        // There the device has no total of its own, and the host's is the one limit.
        if !shares_host_memory {
            let device = self
                .nvml
                .device
                .as_ref()
                .map(|(total, free)| (total.cast_signed(), free.cast_signed()))
                .map_err(String::as_str);
            let used = device.map(|(total, free)| total - free);
            terms.push(match process {
                Ok(process) => Term::part(
                    "others",
                    "other processes and the driver",
                    used.and_then(|used| self.difference(used, process)),
                ),
                Err(_) => Term::sum("used", "all processes and the driver", used),
            });
            terms.push(Term::part("free", "free", device.map(|(_, free)| free)));
            terms.push(Term::sum(
                "total",
                "the device",
                device.map(|(total, _)| total),
            ));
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
        let failure = self
            .pool
            .err()
            .map(|failure| failure.to_string())
            .unwrap_or_default();
        let (live, slack) = match (self.pool, self.hooked) {
            (Ok(pool), hooked) => {
                let missed = hooked.and_then(|hooked| hooked.missed).unwrap_or(0);
                let live = hooked.map_or(pool.used.now, |hooked| hooked.in_pool.min(pool.used.now));
                (
                    Ok(live),
                    Ok(pool.reserved.now.saturating_sub(live + missed)),
                )
            }
            (Err(_), Some(hooked)) => (Ok(hooked.in_pool), Err(&*failure)),
            (Err(_), None) => (Err(&*failure), Err(&*failure)),
        };
        let outside = self
            .hooked
            .map(|hooked| hooked.outside)
            .ok_or("only the hooks see allocations outside the pool");
        let missed = self
            .hooked
            .and_then(|hooked| hooked.missed)
            .map(|bytes| ("missed", "in the pool, unseen by the hooks", Ok(bytes)));
        let cache = self
            .cache
            .into_iter()
            .flat_map(|(Cache { key, owner }, live, reserved)| {
                let term = |kind, label: String, bytes: u64| {
                    Term::part(&format!("{key}_{kind}"), &label, Ok(bytes.cast_signed()))
                };
                [
                    term("live", format!("live tensors in {owner}"), live),
                    term(
                        "cache",
                        format!("{owner}'s cache: reserved, not in use"),
                        reserved.saturating_sub(live),
                    ),
                ]
            });
        let own = [
            Some(("live", "live tensors in the pool", live)),
            missed,
            Some(("pool_slack", "pool slack: reserved, not in use", slack)),
            Some(("outside_pool", "allocations outside the pool", outside)),
        ];
        let own = own.into_iter().flatten();
        cache
            .chain(
                own.map(|(key, label, bytes)| Term::part(key, label, bytes.map(u64::cast_signed))),
            )
            .collect()
    }
}

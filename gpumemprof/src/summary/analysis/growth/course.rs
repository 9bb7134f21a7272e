//! The course of the run, cut into parts that are equal in what the program did.

use std::ops::Range;

use crate::record::evidence::Milestone;

pub(super) const PARTS: usize = 32;
/// With fewer, calls say nothing of a pace.
const FEWEST_CALLS: u64 = 8;

pub(super) struct Course(Vec<Milestone>);

fn between(from: &Milestone, to: &Milestone, share: f64) -> Milestone {
    let mix = |from: u64, to: u64| from + (to.saturating_sub(from) as f64 * share).round() as u64;
    Milestone {
        work: mix(from.work, to.work),
        calls: mix(from.calls, to.calls),
        ns: mix(from.ns, to.ns),
        cpu_ns: mix(from.cpu_ns, to.cpu_ns),
    }
}

impl Course {
    /// There must be a milestone for the start and one for now.
    pub fn new(milestones: &[Milestone]) -> Self {
        let mut all = milestones.to_vec();
        // The last work went at the earlier pace, and whatever took longer came after it.
        if let [.., earlier, _, _, last, now] = all[..] {
            let share = (now.work - last.work) as f64 / (last.work - earlier.work).max(1) as f64;
            let at_pace = between(&earlier, &last, 1.0 + 1.5 * share);
            let worked = Milestone {
                work: now.work,
                calls: at_pace.calls.min(now.calls),
                ns: at_pace.ns.min(now.ns),
                cpu_ns: at_pace.cpu_ns.min(now.cpu_ns),
            };
            all.insert(all.len() - 1, worked);
        }
        Self(all)
    }

    /// The same, as if the program had ended then.
    pub fn until(&self, work: u64) -> Self {
        let earlier = self
            .0
            .iter()
            .copied()
            .take_while(|it| it.work < work.max(1));
        Self(earlier.chain([self.at(work)]).collect())
    }

    pub fn end(&self) -> Milestone {
        self.0[self.0.len() - 1]
    }

    /// The first moment at which `measure` had this value.
    fn find(&self, measure: fn(&Milestone) -> u64, value: f64) -> Milestone {
        let is_before = |it: &Milestone| (measure(it) as f64) < value;
        let after = self.0.partition_point(is_before).clamp(1, self.0.len() - 1);
        let (from, to) = (&self.0[after - 1], &self.0[after]);
        let length = measure(to).saturating_sub(measure(from)).max(1);
        let share = (value - measure(from) as f64) / length as f64;
        between(from, to, share.clamp(0.0, 1.0))
    }

    pub fn at(&self, work: u64) -> Milestone {
        self.find(|it| it.work, work as f64)
    }

    /// From `start` to the end: equal in calls, if there are at least so many, and else in work.
    /// Calls also count the rounds that allocated nothing, as those of a full cache do.
    pub fn parts(&self, start: u64, fewest_calls: u64) -> Parts {
        let (first, end) = (self.at(start), self.end());
        let calls = end.calls - first.calls;
        let edge = |at: usize| {
            let share = at as f64 / PARTS as f64;
            match at {
                0 => start.min(end.work),
                PARTS => end.work + 1,
                _ if calls < fewest_calls.max(FEWEST_CALLS) => between(&first, &end, share).work,
                _ => self
                    .find(|it| it.calls, first.calls as f64 + calls as f64 * share)
                    .work
                    .max(first.work),
            }
        };
        Parts(std::array::from_fn(edge))
    }
}

/// By the work clock. One in which nothing was allocated is empty.
pub(super) struct Parts([u64; PARTS + 1]);

impl Parts {
    pub fn get(&self, at: usize) -> Range<u64> {
        self.0[at]..self.0[at + 1]
    }

    pub fn map<T>(&self, of: impl Fn(Range<u64>) -> T) -> [T; PARTS] {
        std::array::from_fn(|at| of(self.get(at)))
    }
}

/// The share of `work` that lies in `part`.
pub(super) fn overlap(work: &Range<u64>, part: &Range<u64>) -> f64 {
    let common = work
        .end
        .min(part.end)
        .saturating_sub(work.start.max(part.start));
    common as f64 / work.end.saturating_sub(work.start).max(1) as f64
}

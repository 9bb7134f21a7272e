//! How a row's memory has moved over its calls, in a bounded number of steps.

use super::stats::Figures;

const MOST_STEPS: usize = 15;

/// Some consecutive calls, and the levels when the last of them ended.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub ticks: u64,
    pub calls: u64,
    pub net: i64,
    /// They were not read after a thread's latest calls.
    pub levels: Option<Levels>,
}

#[derive(Clone, Copy)]
pub(crate) struct Levels {
    /// The large blocks that the row's family had allocated directly and that were still alive.
    pub held: i64,
    /// The process's memory in small blocks.
    pub unheld: i64,
    /// The process's large blocks that were allocated outside any scope.
    pub unscoped: i64,
}

/// Steps grow longer as calls add up.
#[derive(Clone, Default)]
pub(crate) struct CallSeries {
    pub steps: Vec<Step>,
    /// The clock's ticks when the first call ended.
    pub first_exit: Option<u64>,
    calls_in_step: u32,
    calls_wanted: u32,
    net_at_step: i64,
}

impl CallSeries {
    /// True when a step is due.
    #[inline]
    pub(super) fn count_call(&mut self) -> bool {
        self.calls_in_step += 1;
        self.calls_in_step >= self.calls_wanted
    }

    /// The calls since the last step.
    fn open_step(&self, figures: &Figures, levels: Option<Levels>) -> Step {
        Step {
            ticks: figures.last_exit,
            calls: self.calls_in_step.into(),
            net: figures.memory.net_bytes.wrapping_sub(self.net_at_step),
            levels,
        }
    }

    #[cold]
    pub(super) fn checkpoint(&mut self, figures: &Figures, levels: Levels, is_roomy: bool) {
        self.first_exit.get_or_insert(figures.last_exit);
        if self.steps.is_empty() {
            self.steps
                .reserve_exact(if is_roomy { MOST_STEPS + 1 } else { 1 });
        }
        self.steps.push(self.open_step(figures, Some(levels)));
        (self.calls_in_step, self.net_at_step) = (0, figures.memory.net_bytes);
        let total = self.thin();
        // Uneven, or memory that is cleared every so many calls could look like a slow rise.
        let stride = total / MOST_STEPS as u64;
        let jitter = total.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33;
        self.calls_wanted = (1 + stride / 2 + jitter % (stride + 1))
            .try_into()
            .unwrap_or(u32::MAX);
    }

    /// Joins the shortest neighbours until the steps are few enough, and returns all their calls.
    fn thin(&mut self) -> u64 {
        while self.steps.len() > MOST_STEPS {
            // The first and the last levels stay, since the rise is measured between them.
            let pairs = (1..self.steps.len() - 2)
                .map(|at| (self.steps[at].calls + self.steps[at + 1].calls, at));
            let Some((_, at)) = pairs.min() else { break };
            self.join(at);
        }
        self.steps.iter().map(|step| step.calls).sum()
    }

    /// Makes a step part of the next.
    fn join(&mut self, at: usize) {
        let earlier = self.steps.remove(at);
        let later = &mut self.steps[at];
        (later.calls, later.net) = (
            later.calls + earlier.calls,
            later.net.wrapping_add(earlier.net),
        );
    }

    /// Weaves in the calls of another thread, or of another member of the family.
    pub fn merge(&mut self, other: &Self, its_figures: &Figures) {
        self.first_exit = self.first_exit.into_iter().chain(other.first_exit).min();
        self.steps.extend(&other.steps);
        self.steps
            .extend((other.calls_in_step > 0).then(|| other.open_step(its_figures, None)));
        self.steps.sort_by_key(|step| step.ticks);
        while let Some(at) = self
            .steps
            .iter()
            .rev()
            .skip(1)
            .rposition(|step| step.levels.is_none())
        {
            self.join(self.steps.len() - 2 - at);
        }
        self.thin();
    }
}

//! Runs the body of a `#[memory_test]`, and ends the test as its budget dictates.

use std::any::Any;
use std::panic::resume_unwind;
use std::thread;

use super::drive::{block_on, catching, wait_for_quiet};
use super::judge::Budget;
use super::rerun::{self, Body, Ending, Outcome, Threads};
use crate::{Memory, Precision, Profiler, Space, Summary, scope};

/// The attribute's arguments, and what it knows of the test.
#[doc(hidden)]
pub struct MemoryTest {
    pub module: &'static str,
    pub name: &'static str,
    pub peak: Option<&'static str>,
    pub net: Option<&'static str>,
    pub space: &'static str,
    pub all_threads: bool,
    pub warmup: u32,
    pub should_panic: bool,
}

/// One run of the test in this process.
struct Attempt<T> {
    result: thread::Result<T>,
    /// `None` if the space was not measured, or the body failed and so was not judged.
    usage: Option<Memory>,
    complaint: Option<String>,
}

/// A body's result, its figures in the budget's space, and the summary that they are from.
type Measured<T> = (T, Option<Memory>, Summary);

#[doc(hidden)]
impl MemoryTest {
    pub fn run<T: Outcome>(self, body: fn() -> T) -> T {
        block_on(self.run_async(|| async move { body() }))
    }

    pub async fn run_async<T: Outcome, F: Future<Output = T>>(self, body: impl Fn() -> F) -> T {
        let budget = match Budget::parse(self.space, self.peak, self.net) {
            Ok(budget) => budget,
            Err(why) => return self.fail(&why),
        };
        if let Some(threads) = rerun::requested(&self.path()) {
            rerun::announce_start();
            rerun::finish(&self.attempt(&budget, threads, &body).await.into_ending());
        }
        if self.all_threads {
            return self.run_alone(Threads::All);
        }
        let attempt = self.attempt(&budget, Threads::Own, &body).await;
        if let Some((threads, why)) = attempt.doubt(budget.space) {
            eprintln!("gpumemprof: running the test again, alone, since {why}");
            return self.run_alone(threads);
        }
        self.conclude(attempt.result, attempt.complaint)
    }

    /// The name by which the harness knows the test.
    fn path(&self) -> String {
        match self.module.split_once("::") {
            Some((_crate, module)) => format!("{module}::{}", self.name),
            None => self.name.into(),
        }
    }

    /// Whether the body failed, whatever its memory.
    fn has_failed<T: Outcome>(&self, result: &thread::Result<T>) -> bool {
        let result = result.as_ref();
        result.map_or(!self.should_panic, |value| !value.is_success())
    }

    async fn attempt<T: Outcome, F: Future<Output = T>>(
        &self,
        budget: &Budget,
        threads: Threads,
        body: &impl Fn() -> F,
    ) -> Attempt<T> {
        let unjudged = |result| Attempt {
            result,
            usage: None,
            complaint: None,
        };
        for _ in 0..self.warmup {
            let result = catching(body).await;
            if self.has_failed(&result) {
                return unjudged(result);
            }
        }
        let (result, mut usage, summary) = match threads {
            Threads::Own => self.on_own_threads(budget.space, catching(body)).await,
            Threads::All => self.on_all_threads(budget.space, catching(body)).await,
        };
        if self.has_failed(&result) {
            return unjudged(result);
        }
        if let (Err(payload), Some(usage), Space::HEAP) = (&result, &mut usage, budget.space) {
            usage.net_bytes -= heap_bytes(payload.as_ref());
        }
        let complaint = budget.complaint(usage, &summary);
        Attempt {
            result,
            usage,
            complaint,
        }
    }

    async fn on_own_threads<F: Future>(&self, space: Space, body: F) -> Measured<F::Output> {
        let profiler = Profiler::new();
        let result = scope::scoped(Some(profiler.registry()), self.name, body).await;
        let summary = profiler.get_summary();
        (result, usage(&summary, space), summary)
    }

    async fn on_all_threads<F: Future>(&self, space: Space, body: F) -> Measured<F::Output> {
        let live = |summary: &Summary| summary.space(space)?.live_bytes.map(u64::cast_signed);
        let profiler = Profiler::new();
        wait_for_quiet();
        // An exact space that nothing has used yet is empty.
        let before = live(&profiler.get_summary()).unwrap_or(0);
        // A guard, since what happens between polls counts too.
        let scope = profiler.profile_context(self.name);
        let result = body.await;
        wait_for_quiet();
        drop(scope);
        let summary = profiler.get_summary();
        let usage = usage(&summary, space).and_then(|mut usage| {
            usage.peak_bytes = usage.peak_bytes.max(usage.process_rise_bytes);
            if usage.precision == Precision::Exact {
                usage.net_bytes = live(&summary)? - before;
                // The process's peak may lag by each thread's small blocks; its net does not.
                usage.peak_bytes = usage.peak_bytes.max(usage.net_bytes.max(0).unsigned_abs());
            }
            Some(usage)
        });
        (result, usage, summary)
    }

    fn run_alone<T: Outcome>(&self, threads: Threads) -> T {
        match rerun::alone(&self.path(), threads, self.should_panic) {
            Ok(Ending { body, complaint }) => match body {
                Body::Passed => self.conclude(Ok(T::success()), complaint),
                Body::Panicked(message) => self.conclude(Err(Box::new(message)), complaint),
                Body::ReturnedError => self.fail("the test returned an error"),
            },
            Err(why) => self.fail(&why),
        }
    }

    fn conclude<T: Outcome>(&self, result: thread::Result<T>, complaint: Option<String>) -> T {
        match (result, complaint) {
            (Ok(value), None) => value,
            (Ok(_), Some(complaint)) => panic!("{complaint}"),
            (Err(payload), None) => resume_unwind(payload),
            (Err(_), Some(complaint)) => self.fail(&complaint),
        }
    }

    /// Fails the test, which under `#[should_panic]` takes returning.
    fn fail<T: Outcome>(&self, why: &str) -> T {
        assert!(self.should_panic, "{why}");
        eprintln!("{why}");
        T::success()
    }
}

impl<T: Outcome> Attempt<T> {
    /// Why the figure may not be the test's own, and which threads a second run must count.
    fn doubt(&self, space: Space) -> Option<(Threads, &'static str)> {
        if self.usage?.precision == Precision::Watermark {
            // Other tests can lower it too, by freeing, so a pass is doubted as well.
            return Some((Threads::All, "a watermark includes other tests' memory"));
        }
        let why = if self.complaint.is_none() || space != Space::HEAP {
            return None;
        } else if rerun::output_is_captured() {
            "it is over budget with its captured output counted"
        } else if self.result.is_err() {
            "it is over budget with the report of its panic counted"
        } else {
            return None;
        };
        Some((Threads::Own, why))
    }

    fn into_ending(self) -> Ending {
        let body = match self.result {
            Ok(value) if value.is_success() => Body::Passed,
            Ok(error) => {
                let _printed = error.report();
                Body::ReturnedError
            }
            Err(payload) => Body::Panicked(message(payload.as_ref()).into()),
        };
        let complaint = self.complaint;
        Ending { body, complaint }
    }
}

/// The figures of the test's scope. It is found by its place, since a long name is cut.
fn usage(summary: &Summary, space: Space) -> Option<Memory> {
    summary.scopes().first()?.memory(space)
}

fn message(payload: &dyn Any) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    let borrowed = payload.downcast_ref::<&str>().copied();
    owned.or(borrowed).unwrap_or("the test panicked")
}

/// What a panic's payload holds, which outlives the body and is no leak.
fn heap_bytes(payload: &dyn Any) -> i64 {
    let text = payload.downcast_ref().map_or(0, String::capacity);
    (size_of_val(payload) + text) as i64
}

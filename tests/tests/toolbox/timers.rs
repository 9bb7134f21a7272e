//! Timers on the clock.

use std::time::Instant;

use gpumemprof::{AccumulatingTimer, Timer, timed};
use gpumemprof_tests::Child;

fn counts(timer: &AccumulatingTimer) -> Vec<(String, u64)> {
    timer
        .report()
        .rows
        .into_iter()
        .map(|row| (row.name, row.calls))
        .collect()
}

#[test]
fn a_timer_lies_between_two_readings_of_the_clock() {
    let outer = Instant::now();
    let (inner, milliseconds) = Timer::time(|| {
        let inner = Instant::now();
        std::thread::sleep(std::time::Duration::from_millis(2));
        inner.elapsed()
    });
    assert!(
        (inner.as_secs_f64() * 1e3..=outer.elapsed().as_secs_f64() * 1e3).contains(&milliseconds)
    );
}

#[test]
fn a_guard_prints_once() {
    let output = Child::new().output(|| {
        drop(Timer::guard("dropped"));
        println!("gave {:.3} ms", Timer::guard("stopped").stop());
        Timer::start().stop();
    });
    let after = |prefix| {
        output
            .stdout
            .split(prefix)
            .skip(1)
            .map(|rest| rest.lines().next().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (after("dropped: ").len(), after("stopped: ").len()),
        (1, 1),
        "{}",
        output.stdout
    );
    assert_eq!(
        output.stdout.matches(" ms\n").count(),
        2 + after("gave ").len()
    );
}

#[test]
fn names_nest_by_thread_and_timer() {
    let (timer, other) = (AccumulatingTimer::new(), AccumulatingTimer::new());
    let main = timer.start("main");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..100 {
                    timer.time("outer", || {
                        other.time("apart", || timer.time("inner", || ()))
                    });
                }
            });
        }
    });
    drop(main);
    assert_eq!(
        counts(&timer),
        [
            ("main".into(), 1),
            ("outer".into(), 400),
            ("outer->inner".into(), 400)
        ]
    );
    assert_eq!(counts(&other), [("apart".into(), 400)]);
    assert!(timer.get_total_time("outer") >= timer.get_total_time("outer->inner"));
}

#[test]
fn sums_add_up_and_reset() {
    let timer = AccumulatingTimer::new();
    let total = timer.start("a\nb").stop().unwrap() + timer.start("a\nb").stop().unwrap();
    assert_eq!(
        (timer.get_call_count("a\nb"), timer.get_total_time("a\nb")),
        (2, Some(total))
    );
    let report = timer.report().to_string();
    let row: Vec<_> = report.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        row,
        [
            "2",
            &format!("{total:.3}"),
            &format!("{:.3}", total / 2.0),
            "a\\nb"
        ]
    );

    let (first, second) = (timer.start("first"), timer.start("second"));
    timer.reset();
    assert_eq!(
        (timer.get_call_count("a\nb"), timer.get_total_time("a\nb")),
        (0, None)
    );
    drop((first, second));
    timer.time("after", || ());
    assert_eq!(
        counts(&timer),
        ["after", "first", "first->second"].map(|name| (name.into(), 1))
    );
}

#[test]
fn names_are_bounded_and_calls_add_up() {
    let timer = AccumulatingTimer::new();
    drop((0..1000).map(|_| timer.start("deep")).collect::<Vec<_>>());
    (0..5000).for_each(|request| timer.time(format!("request {request}"), || ()));
    let rows = counts(&timer);
    assert!(rows.len() <= 4097 && rows.iter().all(|(name, _)| name.len() <= 1024));
    assert_eq!(rows.iter().map(|(_, calls)| calls).sum::<u64>(), 6000);
}

#[derive(Default)]
struct Trainer {
    timer: AccumulatingTimer,
    steps: u32,
}

impl Trainer {
    #[timed(timer = self.timer)]
    fn step(&mut self) -> Option<&u32> {
        self.count()?;
        Some(&self.steps)
    }

    #[timed(name = "update", timer = self.timer)]
    fn count(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps > 1).then_some(())
    }
}

#[test]
fn the_attribute_counts_every_way_out() {
    let mut trainer = Trainer::default();
    assert_eq!(trainer.step(), None);
    assert_eq!(trainer.step(), Some(&2));
    assert_eq!(
        counts(&trainer.timer),
        [("step".into(), 2), ("step->update".into(), 2)]
    );

    #[timed]
    fn gives_up() {
        panic!("on purpose");
    }
    assert!(std::panic::catch_unwind(gives_up).is_err());
    assert_eq!(AccumulatingTimer::global().get_call_count("gives_up"), 1);
}

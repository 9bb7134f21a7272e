//! The watchdog on spaces and on the host.

use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpumemprof::AlertLevel::{self, Critical, Warning};
use gpumemprof::{Alert, Error, Space, Watchdog, WatchdogBuilder};
use gpumemprof_tests::{Child, MB, block, isolated};

/// So long that only `check` makes the watchdog look.
pub const NEVER: Duration = Duration::MAX;
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Watched {
    pub watchdog: Watchdog,
    pub alerts: Receiver<Alert>,
}

impl Watched {
    pub fn start(builder: WatchdogBuilder) -> Self {
        let (warnings, alerts) = channel();
        let criticals = warnings.clone();
        let watchdog = builder
            .on_warning(move |alert| warnings.send(*alert).unwrap())
            .on_critical(move |alert| criticals.send(*alert).unwrap())
            .start()
            .unwrap();
        Self { watchdog, alerts }
    }

    pub fn look(&self) -> Vec<Alert> {
        self.watchdog.check();
        self.alerts.try_iter().collect()
    }

    pub fn levels(&self) -> Vec<AlertLevel> {
        self.look().iter().map(|alert| alert.level).collect()
    }
}

/// Replaces the space's one block.
fn set(space: Space, bytes: u64) {
    space.record_alloc(1, bytes);
}

pub fn refusal(builder: WatchdogBuilder) -> String {
    match builder.start() {
        Err(Error::Watchdog(cause)) => cause,
        other => panic!("{other:?}"),
    }
}

#[test]
fn each_threshold_fires_once_per_crossing() {
    let space = Space::custom("crossings");
    let watched = Watched::start(Watchdog::on_space(space, 1000).interval(NEVER));
    let steps: [(u64, &[AlertLevel]); 14] = [
        (799, &[]),
        (800, &[Warning]),
        (949, &[]),
        (770, &[]),
        (810, &[]),
        (950, &[Critical]),
        (2000, &[]),
        (910, &[]),
        (960, &[]),
        (900, &[]),
        (960, &[Critical]),
        (750, &[]),
        (1000, &[Warning, Critical]),
        (1000, &[]),
    ];
    for (bytes, expected) in steps {
        set(space, bytes);
        assert_eq!(watched.levels(), expected, "at {bytes}");
    }
}

#[test]
fn a_spike_between_looks_fires_once_and_one_before_the_start_does_not() {
    let space = Space::custom("spikes");
    set(space, 5000);
    set(space, 10);
    let builder = Watchdog::on_space(space, 1000).thresholds(0.5, 0.9);
    let watched = Watched::start(builder.interval(NEVER));
    assert_eq!(watched.look(), []);
    for _ in 0..2 {
        set(space, 600);
        set(space, 20);
        let [alert] = watched.look()[..] else {
            panic!("not one alert")
        };
        assert_eq!(
            (
                alert.level,
                alert.space,
                alert.peak_bytes,
                alert.used_bytes,
                alert.limit_bytes
            ),
            (Warning, Some(space), 600, 20, 1000)
        );
        assert_eq!(watched.look(), []);
    }
}

#[test]
fn it_looks_by_itself_and_at_a_level_that_was_high_from_the_start() {
    let space = Space::custom("unasked").sample_with(|| Some((850, 850)));
    let watched = Watched::start(Watchdog::on_space(space, 1000));
    assert_eq!(
        watched.alerts.recv_timeout(PATIENCE).unwrap().used_bytes,
        850
    );
}

#[test]
fn dropping_it_takes_a_last_look_and_ends_the_thread() {
    let space = Space::custom("last_look");
    let Watched { watchdog, alerts } =
        Watched::start(Watchdog::on_space(space, 1000).interval(NEVER));
    set(space, 800);
    drop(watchdog);
    assert_eq!(alerts.try_recv().unwrap().level, Warning);
    assert_eq!(alerts.try_recv(), Err(TryRecvError::Disconnected));
}

#[test]
fn a_callback_may_profile_take_a_summary_and_panic() {
    let space = Space::custom("callbacks");
    let (seen, received) = channel();
    let watchdog = Watchdog::on_space(space, 1000)
        .interval(NEVER)
        .on_warning(|_| panic!("on purpose"))
        .on_critical(move |_| {
            let (_, scope) = gpumemprof::measure(|| block(100));
            let own = scope.memory(Space::HEAP).map(|heap| heap.net_bytes);
            let live = gpumemprof::get_summary().space(space).unwrap().live_bytes;
            set(space, 0);
            let thread = std::thread::current().name().map(String::from);
            seen.send((own, live, thread)).unwrap();
        })
        .start()
        .unwrap();
    for _ in 0..2 {
        set(space, 990);
        watchdog.check();
        let expected = (Some(100), Some(990), Some("gpumemprof-watchdog".into()));
        assert_eq!(received.try_recv(), Ok(expected));
        watchdog.check();
    }
}

#[test]
fn a_callback_may_check_and_drop_its_own_watchdog() {
    let space = Space::custom("own_handle");
    let handle = Arc::new(Mutex::new(None::<Watchdog>));
    let (shared, (done, finished)) = (handle.clone(), channel());
    let builder = Watchdog::on_space(space, 1000).on_warning(move |_| {
        shared.lock().unwrap().take().unwrap().check();
        done.send(()).unwrap();
    });
    *handle.lock().unwrap() = Some(builder.start().unwrap());
    set(space, 800);
    finished.recv_timeout(PATIENCE).unwrap();
    let ended = std::sync::mpsc::RecvTimeoutError::Disconnected;
    assert_eq!(finished.recv_timeout(PATIENCE), Err(ended));
}

#[test]
fn by_default_each_alert_is_one_line_on_stderr() {
    let output = Child::new().output(|| {
        let space = Space::custom("cache");
        let watchdog = Watchdog::on_space(space, 100 * MB)
            .interval(NEVER)
            .start()
            .unwrap();
        set(space, 81 * MB);
        watchdog.check();
        set(space, 99 * MB);
        set(space, MB);
    });
    assert_eq!(
        output.stderr,
        "gpumemprof: warning: cache reached 81.00 MB of 100.00 MB (81%, this process)\n\
         gpumemprof: critical: cache reached 99.00 MB of 100.00 MB (99%, this process) and is now at 1.00 MB\n"
    );
}

#[test]
fn the_heap_is_watched_and_looking_leaves_no_trace_in_it() {
    isolated(|| {
        let watched = Watched::start(Watchdog::on_space(Space::HEAP, 100 * MB).interval(NEVER));
        drop(block(85 * MB));
        let [alert] = watched.look()[..] else {
            panic!("not one alert")
        };
        assert!(
            (85 * MB..86 * MB).contains(&alert.peak_bytes) && alert.used_bytes < MB,
            "{alert}"
        );

        let live = || {
            gpumemprof::get_summary()
                .space(Space::HEAP)
                .unwrap()
                .live_bytes
        };
        let after_cycles = |count| {
            for _ in 0..count {
                Watchdog::on_space(Space::HEAP, 100 * MB)
                    .start()
                    .unwrap()
                    .check();
            }
            live().unwrap()
        };
        let (first, later) = (after_cycles(1), after_cycles(50));
        // The other watchdog's thread may still be dropping its last request.
        assert!(first.abs_diff(later) < 2048, "{first} and then {later}");
    });
}

#[test]
fn bad_options_are_refused_with_their_cause() {
    let on_heap = || Watchdog::on_space(Space::HEAP, MB);
    for (builder, cause) in [
        (
            on_heap().thresholds(80.0, 95.0),
            "warning threshold is 80; it must be above 0 and at most 1",
        ),
        (on_heap().thresholds(0.0, 0.9), "warning threshold is 0"),
        (
            on_heap().thresholds(0.5, f64::NAN),
            "critical threshold is NaN",
        ),
        (
            on_heap().thresholds(0.9, 0.8),
            "(0.9) is above the critical one (0.8)",
        ),
        (on_heap().interval(Duration::ZERO), "interval is zero"),
        (Watchdog::on_space(Space::HEAP, 0), "limit on heap is zero"),
        (
            Watchdog::on_space(Space::NATIVE, MB),
            "native is not measured",
        ),
    ] {
        let refusal = refusal(builder);
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_host_is_watched_against_what_the_kernel_allows() {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let machine = meminfo
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        * 1024;
    let watched = Watched::start(Watchdog::on_host().thresholds(1e-9, 1.0).interval(NEVER));
    let alert = watched.look()[0];
    assert_eq!(
        (alert.level, alert.space, alert.includes_other_processes),
        (Warning, None, true)
    );
    assert!(
        MB < alert.used_bytes && alert.limit_bytes <= machine,
        "{alert}"
    );
    assert!(!watched.levels().contains(&Warning));
}

#[cfg(target_os = "linux")]
#[test]
fn a_forked_child_can_drop_the_handle() {
    isolated(|| {
        let watchdog = Watchdog::on_host().start().unwrap();
        let mut status = -1;
        // SAFETY: the child only uses the watchdog and exits, and the parent waits for it.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                watchdog.check();
                drop(watchdog);
                libc::_exit(0);
            }
            libc::waitpid(child, &raw mut status, 0);
        }
        assert_eq!(status, 0);
    });
}

#[cfg(not(target_os = "linux"))]
#[test]
fn an_unknown_host_limit_is_refused() {
    assert!(refusal(Watchdog::on_host()).contains("does not tell the host's limit"));
}

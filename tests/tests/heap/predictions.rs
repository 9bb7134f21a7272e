//! The largest size that fits: never too large, and not uselessly small.

use std::time::Duration;

use fastrand::Rng;
use gpumemprof::{Profiler, Space, Summary, profile_context};
use gpumemprof_tests::{Child, KB, MB, block, isolated};

use crate::named;

/// The report on one line.
fn report(summary: &Summary) -> String {
    let text = summary.to_string();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The largest `n` that the report says will fit.
fn promised(summary: &Summary) -> Option<u64> {
    let text = report(summary).replace("up to about", "up to");
    let number = text.split_once("fits n up to ")?.1.split(' ').next()?;
    Some(number.replace([',', ';'], "").parse().unwrap())
}

fn run(sizes: &[u64], peak: impl Fn(u64) -> u64) -> Summary {
    for &n in sizes {
        profile_context!("call", n = n, { drop(block(peak(n))) });
    }
    gpumemprof::get_summary()
}

#[derive(Debug)]
enum Rounding {
    None,
    Chunks(u64),
    Doubling,
}

#[derive(Debug, PartialEq)]
enum Keeping {
    Nothing,
    /// The working memory stays, and later calls use it again.
    Arena,
    /// Each call leaves a tenth of its peak behind.
    Cache,
}

/// A program whose true cost is known at every size.
#[derive(Debug)]
struct Model {
    /// The constant, linear and quadratic weight of each phase. The peak is the highest phase.
    phases: Vec<[f64; 3]>,
    noise: f64,
    rounding: Rounding,
    keeping: Keeping,
    /// The batch and the length of each call.
    calls: Vec<(u64, u64)>,
}

impl Model {
    fn random(random: &mut Rng) -> Self {
        let (count, first) = (random.u32(4..=8), random.u64(8..100));
        let lengths: Vec<u64> = match random.u8(..3) {
            0 => (0..count).map(|at| first << at).collect(),
            1 => (1..=count).map(|at| first * u64::from(at)).collect(),
            _ => (0..4 * count)
                .map(|_| random.u64(first..20 * first))
                .collect(),
        };
        let longest = *lengths.iter().max().unwrap() as f64;
        let batches: &[u64] = if random.u8(..4) == 0 {
            &[1, 3, 4]
        } else {
            &[1]
        };
        let grid = |&batch| lengths.iter().map(move |&length| (batch, length));
        let mut calls: Vec<_> = batches.iter().flat_map(grid).collect();
        if batches.len() > 1 {
            calls.retain(|_| random.u8(..5) > 0);
        }
        if random.bool() {
            random.shuffle(&mut calls);
        }
        // At the longest length, each term is absent or between 40 KB and 4 MB.
        let phases = (0..random.u8(1..=3)).map(|_| {
            [0, 1, 2].map(|power| {
                let bytes = (4 * MB) as f64 * 0.01f64.powf(random.f64());
                if random.u8(..3) == 0 {
                    0.0
                } else {
                    bytes / longest.powi(power)
                }
            })
        });
        Self {
            phases: phases.collect(),
            noise: [0.0, 0.0, 0.01, 0.05, 0.1][random.usize(..5)],
            rounding: match random.u8(..6) {
                0 => Rounding::Chunks(random.u64(16 * KB..MB)),
                1 => Rounding::Doubling,
                _ => Rounding::None,
            },
            keeping: match random.u8(..5) {
                0 => Keeping::Arena,
                1 => Keeping::Cache,
                _ => Keeping::Nothing,
            },
            calls,
        }
    }

    fn peak(&self, batch: u64, length: u64) -> u64 {
        let (b, n) = (batch as f64, length as f64);
        let phases = self.phases.iter().map(|[c, l, q]| c + b * n * (l + q * n));
        let bytes = phases.fold((8 * KB) as f64, f64::max);
        let draw = Rng::with_seed(bytes.to_bits() ^ length).f64();
        let bytes = (bytes * (1.0 + self.noise * (2.0 * draw - 1.0))) as u64;
        match self.rounding {
            Rounding::None => bytes,
            Rounding::Chunks(chunk) => bytes.next_multiple_of(chunk),
            Rounding::Doubling => bytes.next_power_of_two(),
        }
    }

    /// What a call allocates when earlier ones have kept so much.
    fn rise(&self, kept: u64, batch: u64, length: u64) -> u64 {
        let reused = if self.keeping == Keeping::Arena {
            kept
        } else {
            0
        };
        self.peak(batch, length).saturating_sub(reused)
    }

    /// The predicted and the true largest length, with `room` times the memory that the calls took.
    fn trial(&self, room: f64) -> (Option<u64>, u64) {
        let (profiler, mut blocks) = (Profiler::new(), Vec::with_capacity(self.calls.len()));
        let base = profiler
            .get_summary()
            .space(Space::HEAP)
            .unwrap()
            .live_bytes
            .unwrap();
        let (mut kept, mut highest) = (0, 0);
        for &(batch, n) in &self.calls {
            let rise = self.rise(kept, batch, n);
            let stays = match self.keeping {
                Keeping::Nothing => 0,
                Keeping::Arena => rise,
                Keeping::Cache => rise / 10,
            };
            profile_context!(profiler, "call", batch = batch, n = n, {
                blocks.push(block(stays));
                drop(block(rise - stays));
            });
            (highest, kept) = (highest.max(kept + rise), kept + stays);
        }
        let room = (highest as f64 * room) as u64;
        Space::HEAP.with_capacity(base + room);
        let predicted = promised(&profiler.get_summary());
        let batch = self.calls.iter().map(|(batch, _)| *batch).max().unwrap();
        let fits = |&length: &u64| kept + self.rise(kept, batch, length) <= room;
        let lengths = std::iter::successors(Some(1), |n| Some(n + 1 + n / 2000));
        let largest = lengths.take_while(|&n| n < 1 << 20).filter(fits).last();
        (predicted, largest.map_or(0, |n| n + n / 2000))
    }
}

#[test]
fn no_random_cost_model_is_promised_more_than_fits() {
    Child::new()
        .env("GPUMEMPROF_STACKS", "off")
        .timeout(Duration::from_secs(900))
        .run(|| {
            let seeds = std::env::var("PREDICTION_SEEDS").map_or(200, |text| text.parse().unwrap());
            let (mut shares, mut wrong) = (Vec::new(), Vec::new());
            for seed in 0..seeds {
                let random = &mut Rng::with_seed(seed);
                let (model, room) = (Model::random(random), 0.7 * 100f64.powf(random.f64()));
                let (predicted, truth) = model.trial(room);
                if predicted > Some(truth) {
                    wrong.push(format!(
                        "seed {seed}: {predicted:?} of {truth}, room {room}: {model:?}"
                    ));
                }
                shares.extend(predicted.map(|size| size as f64 / truth as f64));
            }
            shares.sort_by(f64::total_cmp);
            let (count, median) = (shares.len() as u64, shares[shares.len() / 2]);
            let outcome =
                format!("{count} of {seeds} predicted, at a median {median:.2} of the truth");
            assert!(
                wrong.is_empty(),
                "{outcome}; too large:\n{}",
                wrong.join("\n")
            );
            assert!(count > seeds * 3 / 4 && median > 0.4, "{outcome}");
        });
}

#[test]
fn a_square_under_a_linear_phase_is_allowed_for_and_the_advice_converges() {
    isolated(|| {
        Space::HEAP.with_capacity(400 * MB);
        let peak = |n: u64| (20 * KB * n).max(100 * n * n);
        let truth = 2047;
        let summary = run(&[20, 50, 100, 150], peak);
        let fit = summary.fit(&["call"], Space::HEAP).unwrap();
        assert_eq!(fit.to_string(), "20.00 KB × n");
        assert_eq!(fit.largest_within("n", 400 * MB), Some(1200));
        let advice = "400.00 MB fits n up to 1,200 at least; the largest seen is 150, too small to tell how much more. Try n = 1,200 next.";
        assert!(report(&summary).contains(advice), "{summary}");

        let summary = run(&[300, 600, 900, 1200], peak);
        let fit = summary.fit(&["call"], Space::HEAP).unwrap();
        assert_eq!(fit.to_string(), "100 B × n², from n = 300");
        assert_eq!(fit.largest_within("n", 400 * MB), Some(truth));
    });
}

#[test]
fn a_line_gives_a_range() {
    isolated(|| {
        Space::HEAP.with_capacity(401 * MB);
        let summary = run(&[10, 30, 60, 100], |n| n * MB);
        let range = "fits n up to about 200, and 400 if the formula holds; the largest seen is 100. Try n = 200 next.";
        assert!(report(&summary).contains(range), "{summary}");
    });
}

#[test]
fn a_cube_is_not_taken_for_a_square() {
    isolated(|| {
        Space::HEAP.with_capacity(1000 * MB);
        let summary = run(&[100, 150, 200, 250, 300], |n| n * n * n);
        let size = promised(&summary).unwrap();
        assert!((700..=1015).contains(&size), "{summary}");
    });
}

#[test]
fn a_square_that_is_rounded_up_is_promised_only_whole_steps() {
    isolated(|| {
        Space::HEAP.with_capacity(45 * MB);
        let peak = |n: u64| (380 * n * n).next_power_of_two();
        let size = promised(&run(&[12, 24, 48, 96], peak)).unwrap();
        assert_eq!(peak(size), 32 * MB, "{size}");
    });
}

#[test]
fn one_far_point_makes_no_square() {
    isolated(|| {
        let summary = run(&[1, 2, 3, 4, 5, 200], |n| {
            if n < 200 { n * KB } else { 64 * MB }
        });
        assert_eq!(named(&summary, "quadratic"), [""; 0]);
        assert!(summary.fit(&["call"], Space::HEAP).is_err(), "{summary}");
    });
}

#[test]
fn three_sizes_must_lie_exactly_on_their_formula() {
    isolated(|| {
        let summary = run(&[1000, 2000, 3000], |n| 4 * n * n);
        assert!(summary.fit(&["call"], Space::HEAP).is_ok());
        assert_eq!(named(&summary, "quadratic"), [""; 0]);
        let summary = run(&[2000], |n| 4 * n * n + MB / 4);
        assert!(
            report(&summary).contains("three sizes are too few"),
            "{summary}"
        );
    });
}

#[test]
fn an_arena_that_one_call_grew_is_named_as_that() {
    isolated(|| {
        for seed in 0..20 {
            let (profiler, mut random) = (Profiler::new(), Rng::with_seed(seed));
            let (mut arena, mut size) = (Vec::with_capacity(20), 0);
            for call in 0..60 {
                let texts = if call == 5 { 256 } else { random.u64(1..=8) };
                profile_context!(profiler, "embed", texts = texts, {
                    while size < texts * 3 * MB {
                        arena.push(block(size.max(4 * MB)));
                        size += size.max(4 * MB);
                    }
                });
            }
            let summary = profiler.get_summary();
            assert_eq!(named(&summary, "quadratic"), [""; 0]);
            let text = report(&summary);
            assert!(
                text.contains("embed: one call, at texts = 256, took"),
                "{summary}"
            );
        }
    });
}

#[test]
fn an_arena_that_every_size_has_met_full_still_outweighs_a_small_heap() {
    isolated(|| {
        let arena = Space::custom("arena").with_capacity(2000 * MB);
        for (call, n) in [2, 256, 1, 2, 3, 4, 5].into_iter().enumerate() {
            profile_context!("embed", n = n, {
                drop(block(4 * KB * n));
                if call < 2 {
                    arena.record_alloc(call as _, 3 * MB * n);
                }
            });
        }
        let summary = gpumemprof::get_summary();
        let verdict = "in arena embed: one call, at n = 256, took 768.00 MB and kept it";
        assert!(report(&summary).contains(verdict), "{summary}");
        assert!(
            (256..=666).contains(&promised(&summary).unwrap()),
            "{summary}"
        );
    });
}

#[test]
fn only_the_space_that_would_run_out_is_fitted() {
    isolated(|| {
        let device = Space::custom("device").with_capacity(100 * MB);
        for (heap_capacity, expected) in [(1000 * MB, "device"), (50 * MB, "heap")] {
            Space::HEAP.with_capacity(heap_capacity);
            for n in [1, 2, 3, 4, 5] {
                profile_context!("call", n = n, {
                    drop(block(2 * n * MB));
                    device.record_alloc(1, n * MB);
                    device.record_free(1);
                });
            }
            let text = report(&gpumemprof::get_summary());
            assert_eq!(text.matches("How peaks scale").count(), 1, "{text}");
            assert!(
                text.contains(&format!("How peaks scale in {expected}")),
                "{text}"
            );
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn the_predicted_size_fits_under_a_ulimit_and_a_call_that_failed_teaches_nothing() {
    for (resource, name) in [
        (libc::RLIMIT_AS, "RLIMIT_AS"),
        (libc::RLIMIT_DATA, "RLIMIT_DATA"),
    ] {
        isolated(|| {
            let limit = libc::rlimit {
                rlim_cur: 2000 * MB,
                rlim_max: 2000 * MB,
            };
            // SAFETY: the calls touch nothing that exists.
            unsafe {
                assert_eq!(libc::setrlimit(resource, &raw const limit), 0);
                let (access, flags) = (
                    libc::PROT_READ | libc::PROT_WRITE,
                    libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                );
                let weights = libc::mmap(std::ptr::null_mut(), 500 << 20, access, flags, -1, 0);
                assert_ne!(weights, libc::MAP_FAILED);
            }
            let runs = |n: u64| {
                profile_context!("call", n = n, {
                    std::hint::black_box(&mut Vec::<u8>::new())
                        .try_reserve((100 * n * n) as usize)
                        .is_ok()
                })
            };
            assert!([200, 400, 700, 1000].into_iter().all(runs) && !runs(9000));
            let summary = gpumemprof::get_summary();
            let fit = summary.fit(&["call"], Space::HEAP).unwrap();
            assert_eq!(fit.tags().collect::<Vec<_>>(), [("n", 1000.0)]);
            let size = fit.largest_within("n", fit.limit_bytes().unwrap()).unwrap();
            assert!(runs(size) && !runs(size + size / 10), "{size}");
            assert!(
                report(&summary).contains(&format!("what {name} leaves of 1.95 GB")),
                "{summary}"
            );
        });
    }
}

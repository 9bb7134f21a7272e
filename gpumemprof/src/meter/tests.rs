use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Barrier, Mutex};

use super::*;

pub(crate) fn meter(precision: Precision) -> Meter {
    let spec = Spec::new(Space::HEAP, Class::Host, precision, "");
    Meter::new(
        0,
        Spec {
            starts_empty: false,
            ..spec
        },
    )
}

pub(crate) fn tallied() -> Meter {
    let tally = Some(TallyKind::Heap);
    Meter::new(
        0,
        Spec {
            tally,
            ..meter(Precision::Exact).spec
        },
    )
}

pub(crate) fn shift(meter: &Meter, drift: i64, by: i64) {
    meter.step(Step {
        drift,
        by,
        ..Step::default()
    });
}

/// Odd, as no real block's is.
pub(super) fn new_address() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(2, Relaxed)
}

struct Live {
    address: u64,
    bytes: u64,
}

fn alloc(meter: &Meter, holder: Option<&Arc<Holder>>, drift: i64, bytes: u64) -> Live {
    let (by, started) = (
        bytes as i64,
        Some((
            bytes,
            Origin {
                holder,
                trace: None,
            },
        )),
    );
    let key = OriginKey::new(holder.map_or(0, |holder| holder.id), None);
    let address = new_address();
    if meter.alloc_on_credit(drift, address, bytes, key).is_none() {
        let step = Step {
            drift,
            by,
            started,
            ..Step::default()
        };
        meter.keep(address, meter.step(step));
    }
    Live { address, bytes }
}

fn free(meter: &Meter, block: &Live) {
    if let Err(ended) = meter.free_on_credit(0, block.address, block.bytes, false) {
        meter.step(Step {
            by: -(block.bytes as i64),
            ended,
            ..Step::default()
        });
    }
}

fn holder(id: u64) -> Arc<Holder> {
    let holdings = vec![Arc::default()];
    Arc::new(Holder {
        id,
        holdings,
        live_name: AtomicU32::new(0),
    })
}

/// The level at the peak, and the bytes of holders 1 to `N` then.
fn at_peak<const N: usize>(meter: &Meter) -> (i64, [u64; N]) {
    let (([peak, _], holdings), mut bytes) = (meter.held(), [0; N]);
    for holding in holdings {
        bytes[holding.holder.unwrap().id as usize - 1] += holding.at_peak.bytes;
    }
    (peak, bytes)
}

#[test]
fn a_mark_just_after_the_peak_sees_neither_it_nor_a_level_from_before() {
    let meter = meter(Precision::Exact);
    shift(&meter, 0, 100);
    let mut mark = meter.mark(true);
    assert!(!meter.has_changed_since(&mark));
    // The thread has freed this much in small blocks, and not yet said so.
    mark.level -= 30;
    shift(&meter, 0, -40);
    let highs = meter.highs_since(&mark);
    assert_eq!((highs.level, highs.peak_sequence), (70, 0));
    shift(&meter, 90, -50);
    let highs = meter.highs_since(&mark);
    assert_eq!((highs.level, highs.peak_sequence), (150, 3));
}

#[test]
fn the_level_is_large_blocks_and_the_rest() {
    let meter = meter(Precision::Exact);
    alloc(&meter, None, 300, 5000);
    assert_eq!((meter.unscoped_bytes(), meter.unheld_bytes()), (5000, 300));
}

#[test]
#[cfg_attr(miri, ignore = "too long")]
fn only_a_descent_that_is_watched_all_the_way_thins_the_history() {
    for is_watched in [false, true] {
        let meter = meter(Precision::Exact);
        shift(&meter, 0, 1 << 30);
        for _ in 0..9000 {
            is_watched.then(|| meter.mark(true));
            shift(&meter, 0, -4096);
        }
        assert_eq!(meter.shortfall(), if is_watched { 4096 } else { 0 });
    }
}

#[test]
fn a_peak_that_is_only_reached_again_keeps_its_holders() {
    for meter in [meter(Precision::Exact), tallied()] {
        for id in [1, 2] {
            free(&meter, &alloc(&meter, Some(&holder(id)), 0, 1000));
        }
        assert_eq!(meter.peak().sequence, 1);
        assert_eq!(at_peak(&meter), (1000, [1000, 0]));
    }
}

#[test]
fn highs_are_those_of_a_full_list_over_stretches_of_any_length() {
    let (meter, mut random) = (meter(Precision::Exact), fastrand::Rng::with_seed(1));
    let (mut levels, mut marks) = (vec![0], Vec::<Mark>::new());
    for _ in 0..if cfg!(miri) { 200 } else { 2000 } {
        if random.u8(..8) == 0 {
            marks.push(meter.mark(true));
        }
        let by = random.i64(-1000..990);
        shift(&meter, 0, by);
        levels.push(levels.last().unwrap() + by);
        for mark in marks.iter().rev().step_by(3).take(10) {
            let truth = levels[mark.sequence as usize..].iter().max();
            assert_eq!(Some(&meter.highs_since(mark).level), truth);
        }
    }
}

#[test]
fn a_block_that_follows_a_free_of_its_size_leaves_the_common_level_alone() {
    let meter = tallied();
    free(&meter, &alloc(&meter, None, 0, 16_384));
    let mark = meter.mark(true);
    let block = alloc(&meter, None, 0, 16_384);
    assert_eq!((mark.level, meter.level()), (0, 16_384));
    free(&meter, &block);
    assert!(!meter.has_changed_since(&mark));
    meter.reset_peak();
    assert_eq!((meter.level(), meter.peak().level), (0, 0));
}

/// Threads take turns, so the truth is known, and each leaves credit for the others to call in.
#[test]
fn the_peak_and_its_holders_are_those_of_one_list_whichever_threads_act() {
    for seed in 0..if cfg!(miri) { 1 } else { 50 } {
        let (meter, holders) = (tallied(), [1, 2, 3].map(holder));
        let truth = Mutex::new((
            fastrand::Rng::with_seed(seed),
            Vec::new(),
            [0u64; 3],
            [0u64; 3],
        ));
        let turn = Barrier::new(3);
        let act = |thread: usize| {
            let (random, live, now, then) = &mut *truth.lock().unwrap();
            if random.bool() && !live.is_empty() {
                let (block, of): (Live, usize) = live.swap_remove(random.usize(..live.len()));
                free(&meter, &block);
                now[of] -= block.bytes;
            } else {
                let bytes = random.u64(4096..40_000);
                live.push((alloc(&meter, Some(&holders[thread]), 0, bytes), thread));
                now[thread] += bytes;
            }
            let sum = |held: &[u64; 3]| held.iter().sum::<u64>() as i64;
            *then = if sum(now) > sum(then) { *now } else { *then };
            let holdings = holders
                .each_ref()
                .map(|holder| holder.holdings[0].bytes(0) as u64);
            (meter.level(), holdings, at_peak(&meter)) == (sum(now), *now, (sum(then), *then))
        };
        std::thread::scope(|scope| {
            for thread in 0..3 {
                let (act, turn) = (&act, &turn);
                scope.spawn(move || {
                    let rounds = (0..30).map(|_| (turn.wait(), act(thread)).1);
                    assert_eq!(rounds.filter(|agrees| !agrees).count(), 0, "seed {seed}");
                });
            }
        });
    }
}

#[test]
fn the_holders_add_up_to_the_peak_while_threads_race() {
    let meter = tallied();
    let race = |id: u64| {
        let (holder, mut random, mut live) = (holder(id), fastrand::Rng::with_seed(id), Vec::new());
        for round in 0..if cfg!(miri) { 60 } else { 50_000 } {
            if random.u8(..100) < 49
                && let Some(block) = live.pop()
            {
                free(&meter, &block);
            } else {
                live.push(alloc(&meter, Some(&holder), 0, random.u64(4096..40_000)));
            }
            if round % 16 == 0 {
                let (peak, held) = at_peak::<4>(&meter);
                assert_eq!(peak, held.iter().sum::<u64>() as i64);
            }
        }
        live.iter().for_each(|block| free(&meter, block));
    };
    std::thread::scope(|scope| (1..=4).for_each(|id| _ = scope.spawn(move || race(id))));
    assert_eq!((meter.level(), meter.unheld_bytes()), (0, 0));
}

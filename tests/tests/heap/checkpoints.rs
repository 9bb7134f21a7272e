//! What was made between two moments and still lives.

use gpumemprof::{Space, assert_leaves_at_most, checkpoint, profile_context};
use gpumemprof_tests::{Child, KB, MB, block, isolated};

#[inline(never)]
fn make_entry(bytes: u64) -> Vec<u8> {
    std::hint::black_box(block(bytes))
}

#[test]
fn survivors_are_exactly_the_blocks_made_since_whatever_their_size() {
    isolated(|| {
        let (older, mut kept) = (block(3 * MB), Vec::with_capacity(100));
        // So many that few would be sampled.
        (0..200_000).for_each(|_| drop(block(1000)));
        let moment = checkpoint();
        for bytes in [1, 24, 1000, 10 * KB, MB] {
            profile_context!("request", {
                kept.push(make_entry(bytes));
                block(2 * bytes);
            });
        }
        drop(older);
        let survivors = moment.survivors();
        assert_eq!(survivors.bytes(Space::HEAP), Some(1025 + 10 * KB + MB));
        assert_eq!(survivors.bytes(Space::RSS), None);
        kept.clear();
        assert_eq!(moment.survivors().bytes(Space::HEAP), Some(0));
        let text = survivors.to_string();
        assert!(
            text.contains("request") && text.contains("make_entry"),
            "{text}"
        );
    });
}

#[test]
fn each_checkpoint_has_its_own_survivors_on_any_thread_and_in_any_exact_space() {
    isolated(|| {
        let device = Space::custom("device");
        device.record_alloc(1, 100);
        let first = checkpoint();
        device.record_alloc(2, 20);
        let second = checkpoint();
        std::thread::spawn(move || device.record_alloc(3, 3))
            .join()
            .unwrap();
        let left = [first, second].map(|moment| moment.survivors().bytes(device));
        assert_eq!(left, [Some(23), Some(3)]);
    });
}

#[test]
fn the_assertion_fails_with_the_site_and_is_not_offset_by_older_memory() {
    let older = block(MB);
    let leak = || {
        drop(older);
        profile_context!("lookup", { std::mem::forget(make_entry(40)) });
    };
    let failure = std::panic::catch_unwind(|| assert_leaves_at_most(39, leak)).unwrap_err();
    let message = failure.downcast_ref::<String>().unwrap();
    assert!(
        ["40 B", "lookup", "make_entry"]
            .iter()
            .all(|part| message.contains(part)),
        "{message}"
    );
    assert_leaves_at_most(40, || std::mem::forget(make_entry(40)));
}

#[test]
fn the_assertion_ignores_other_threads() {
    let turns = std::sync::Barrier::new(2);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            turns.wait();
            std::mem::forget(block(MB));
            turns.wait();
        });
        assert_leaves_at_most(0, || {
            turns.wait();
            block(MB);
            turns.wait();
        });
    });
}

#[test]
fn small_survivors_are_seen_without_stacks() {
    Child::new().env("GPUMEMPROF_STACKS", "off").run(|| {
        for _ in 0..2 {
            let moment = checkpoint();
            let kept = [1, 100, 10 * KB].map(make_entry);
            let survivors = moment.survivors();
            assert_eq!(survivors.bytes(Space::HEAP), Some(101 + 10 * KB));
            assert!(!survivors.to_string().contains("make_entry"), "{survivors}");
            drop(moment);
            drop((kept, [100, MB, 100].map(block)));
        }
    });
}

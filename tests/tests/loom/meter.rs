use std::sync::Arc;

use loom::thread;

use crate::blocks::{Addresses, Block, BlockTable};
use crate::level::{Change, Level};
use crate::model;

const ADDRESSES: Addresses = Addresses {
    id: 0,
    region_bits: 0,
};

fn block(address: u64, bytes: u64) -> Block {
    Block {
        address,
        bytes,
        birth: 0,
        note: 0,
        addresses: ADDRESSES,
        meter: 0,
        ledger: 0,
        row: None,
    }
}

/// Runs two functions of one value at once.
fn race<T: Send + Sync + 'static, R: 'static>(
    value: T,
    ours: fn(&T) -> R,
    theirs: fn(&T) -> R,
) -> (Arc<T>, [R; 2]) {
    let value = Arc::new(value);
    let shared = value.clone();
    let other = thread::spawn(move || theirs(&shared));
    let results = [ours(&value), other.join().unwrap()];
    (value, results)
}

#[test]
fn each_block_is_taken_once_while_others_come_and_go_in_its_shard() {
    fn work<const OWN: u64>(table: &BlockTable<1>) -> [Option<u64>; 2] {
        assert_eq!(table.insert(block(OWN, 10 * OWN)), Ok(None));
        [9, OWN].map(|address| table.take(ADDRESSES, address).map(|block| block.bytes))
    }
    model(|| {
        let table = BlockTable::<1>::new();
        assert_eq!(table.insert(block(9, 90)), Ok(None));
        let (table, [[first, ours], [second, theirs]]) = race(table, work::<1>, work::<2>);
        assert_eq!(
            (first.xor(second), ours, theirs),
            (Some(90), Some(10), Some(20))
        );
        assert_eq!(
            [1, 2, 9].map(|address| table.take(ADDRESSES, address)),
            [None; 3]
        );
    });
}

#[test]
fn of_two_blocks_at_one_address_one_stays_and_the_other_is_handed_back() {
    model(|| {
        let insert = [
            |table: &BlockTable<2>| table.insert(block(1, 10)),
            |table: &BlockTable<2>| table.insert(block(1, 20)),
        ];
        let (table, [first, second]) = race(BlockTable::new(), insert[0], insert[1]);
        let kept = table.take_all(ADDRESSES, |_| true);
        assert_eq!(kept.len(), 1);
        assert_eq!(
            kept[0].bytes + first.unwrap().xor(second.unwrap()).unwrap().bytes,
            30
        );
    });
}

/// The change's sequence number, the level that it left, and its epoch.
fn change(level: &Level, by: i64, creditors: i8) -> Option<(u64, i64, u64)> {
    let changed = level.try_change(Change {
        by,
        creditors,
        ..Change::default()
    })?;
    Some((changed.to.sequence, changed.to.level, changed.epoch))
}

#[test]
fn changes_have_one_order_and_each_knows_the_peak_before_it() {
    model(|| {
        let there_and_back = |level: &Level| vec![change(level, 10, 0), change(level, -10, 0)];
        let (level, changes) = race(Level::new(), there_and_back, |level| {
            vec![change(level, 7, 0)]
        });
        let mut changes: Vec<_> = changes.into_iter().flatten().flatten().collect();
        changes.sort_unstable();
        let (mut peak, mut peak_sequence) = (0, 0);
        for (&(sequence, reached, epoch), expected) in changes.iter().zip(1..) {
            assert_eq!((sequence, epoch), (expected, peak_sequence));
            if reached > peak {
                (peak, peak_sequence) = (reached, sequence);
            }
        }
        assert_eq!((level.latest(), level.peak().level), ((3, 7), peak));
        assert_eq!(level.highs_after(0, 0).level, peak);
    });
}

#[test]
fn no_peak_is_reached_while_credit_is_out() {
    model(|| {
        let level = Level::new();
        change(&level, 10, 0);
        let (level, [credit, rise]) = race(
            level,
            |level| change(level, 0, 1),
            |level| change(level, 5, 0),
        );
        let (credit, .., epoch) = credit.unwrap();
        assert!(rise.is_none_or(|(rise, ..)| rise < credit));
        assert_eq!(level.peak().sequence, epoch);
    });
}

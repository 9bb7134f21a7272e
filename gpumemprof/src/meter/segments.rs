//! The pieces of a source's reserve, and the room that its blocks leave in them.

use super::Meter;
use super::meters::BLOCKS;
use crate::base::Lock;
use crate::record::Room;

/// With more blocks than this, the gaps between them are not measured.
const MOST_BLOCKS: usize = 1 << 16;

/// An address and a size.
type Span = (u64, u64);

/// Where blocks are sorted when there may be no memory left. It takes none until then.
pub(super) static SORTED: Lock<[Span; MOST_BLOCKS]> = Lock::new([(0, 0); _]);

pub(super) struct Segments {
    /// By address.
    pub all: Vec<Span>,
    /// Whether there was no memory to note one.
    is_lost: bool,
}

impl Segments {
    pub const fn new() -> Self {
        Self {
            all: Vec::new(),
            is_lost: false,
        }
    }

    fn are_known(&self) -> bool {
        !self.all.is_empty() && !self.is_lost
    }
}

impl Meter {
    pub fn add_segment(&self, address: u64, bytes: u64) {
        let mut segments = self.segments.lock();
        if segments.all.try_reserve(1).is_ok() {
            let at = segments.all.partition_point(|&(other, _)| other < address);
            segments.all.insert(at, (address, bytes));
        } else {
            segments.is_lost = true;
        }
    }

    /// Returns its size.
    pub fn remove_segment(&self, address: u64) -> Option<u64> {
        let all = &mut self.segments.lock().all;
        let at = all.binary_search_by_key(&address, |&(start, _)| start);
        Some(all.remove(at.ok()?).1)
    }

    /// What is free within the reserve, for a request that has failed. `reserved` serves where the
    /// segments are not known. Allocates nothing.
    pub fn room_for(&self, requested_bytes: u64, reserved: Option<u64>) -> Option<Room> {
        // A meter that has been put aside has missed blocks, which would pass for free.
        if !self.is_active() || !self.spec.is_on_device() {
            return None;
        }
        self.room_in_segments(requested_bytes).or_else(|| {
            let free = reserved?.checked_sub(self.level().max(0).unsigned_abs())?;
            Some(Room::new(requested_bytes, reserved?, free, None))
        })
    }

    fn room_in_segments(&self, requested_bytes: u64) -> Option<Room> {
        if !self.segments.lock().are_known() {
            return None;
        }
        let (mut sorted, mut count) = (SORTED.lock(), 0);
        BLOCKS.each_block(|block| {
            if usize::from(block.meter) == self.index {
                if let Some(place) = sorted.get_mut(count) {
                    *place = (block.address, block.bytes);
                }
                count += 1;
            }
        });
        let blocks = sorted.get_mut(..count)?;
        blocks.sort_unstable();
        let segments = self.segments.lock();
        let reserved = segments.all.iter().map(|&(_, bytes)| bytes);
        let reserved = reserved.fold(0, u64::saturating_add);
        let (free, largest) = gaps(&segments.all, blocks);
        Some(Room::new(requested_bytes, reserved, free, Some(largest)))
    }
}

/// Their sum, and the largest. Both lists are by address, and blocks may overlap.
fn gaps(segments: &[Span], blocks: &[Span]) -> (u64, u64) {
    let (mut sum, mut largest) = (0u64, 0);
    let mut gap = |bytes: u64| (sum, largest) = (sum.saturating_add(bytes), bytes.max(largest));
    for &(start, bytes) in segments {
        let (end, mut reached) = (start.saturating_add(bytes), start);
        let from_start = &blocks[blocks.partition_point(|&(address, _)| address < start)..];
        for &(address, bytes) in from_start.iter().take_while(|block| block.0 < end) {
            gap(address.saturating_sub(reached));
            reached = reached.max(address.saturating_add(bytes));
        }
        gap(end.saturating_sub(reached));
    }
    (sum, largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_end_with_their_segments_and_overlaps_count_once() {
        let segments = [(100, 100), (200, 100), (400, 10)];
        assert_eq!(gaps(&segments, &[]), (210, 100));
        // 60 at the end of one and 50 at the start of the next are not 110.
        assert_eq!(gaps(&segments, &[(100, 40), (250, 50)]), (120, 60));
        let aliased = [(100, 90), (110, 10), (150, 45), (200, 100), (350, 5)];
        assert_eq!(gaps(&segments, &aliased), (15, 10));
    }
}

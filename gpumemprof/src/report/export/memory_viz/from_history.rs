//! A space's blocks and segments as they were recorded.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{ALLOC_WITH_SEGMENT, Actions, FREE_WITH_SEGMENT, Piece, Replay};
use crate::base::units::format_count;
use crate::record::block_history::{BlockHistory, Event, Placement};
use crate::report::export::stacks::site_frames;

const AS_RECORDED: &str = "Blocks, their order and their stacks are as recorded.";
const NO_SEGMENTS: &str = "Some blocks lie in a pool that does not tell its segments. They are in none here, so only the Active Memory Timeline shows them.";
const NO_ADDRESS: &str = "Some blocks have no address of their own, and are put above all others.";

/// What is alive, by address.
type Alive = BTreeMap<u64, (Piece, Placement)>;

/// Where its highest block or segment ends.
pub(super) fn end(history: &BlockHistory) -> u64 {
    let placed = history
        .all_events()
        .filter(|event| !event.action.is_free() && event.placement != Placement::NoAddress);
    let ends = placed.map(|event| event.address.saturating_add(event.bytes));
    ends.max().unwrap_or(0)
}

fn actions(event: &Event, placement: Placement) -> Actions {
    let is_free = event.action.is_free();
    match (event.action.is_of_segment(), placement.is_in_reserve()) {
        (true, _) if is_free => &["segment_free"],
        (true, _) => &["segment_alloc"],
        (false, true) if is_free => &["free_requested", "free_completed"],
        (false, true) => &["alloc"],
        (false, false) if is_free => FREE_WITH_SEGMENT,
        (false, false) => ALLOC_WITH_SEGMENT,
    }
}

fn segment_at(segments: &Alive, address: u64) -> Option<u64> {
    let (&start, (segment, _)) = segments.range(..=address).next_back()?;
    (address < segment.end()).then_some(start)
}

pub(super) fn replay(
    history: &BlockHistory,
    paths: &[Vec<String>],
    next_address: &mut u64,
) -> Replay {
    let (mut blocks, mut segments, mut changes) = (Alive::new(), Alive::new(), Vec::new());
    let (mut lacks_segments, mut lacks_address) = (false, false);
    // What is older than the events is allocated first, since the viewer has no other way to show
    // a block that is in no segment.
    for event in history.all_events() {
        let is_pooled = !event.action.is_of_segment() && event.placement.is_in_reserve();
        lacks_segments |=
            is_pooled && !event.action.is_free() && segment_at(&segments, event.address).is_none();
        let alive = match event.action.is_of_segment() {
            true => &mut segments,
            false => &mut blocks,
        };
        let changed = if event.action.is_free() {
            alive.remove(&event.address)
        } else if let Entry::Vacant(place) = alive.entry(event.address) {
            let mut piece = Piece {
                address: event.address,
                bytes: event.bytes,
                stack: event.site.unwrap_or(history.sites.len()),
            };
            if event.placement == Placement::NoAddress {
                (piece.address, lacks_address) = (*next_address, true);
                *next_address = piece.end();
            }
            Some(*place.insert((piece, event.placement)))
        } else {
            // It was allocated just as the history began, which has it twice.
            None
        };
        let ns = event.ns.unwrap_or(0);
        changes.extend(changed.map(|(piece, placement)| (actions(event, placement), piece, ns)));
    }

    let sites = history.sites.iter();
    let stacks = sites.map(|site| site_frames(&paths[site.path], &site.stack));
    let dropped = (history.dropped_events > 0).then(|| {
        let count = format_count(history.dropped_events);
        format!("{count} older events were dropped. What they left alive comes first.")
    });
    let notes = [
        (true, AS_RECORDED),
        (lacks_segments, NO_SEGMENTS),
        (lacks_address, NO_ADDRESS),
    ];
    let notes = notes.into_iter().filter(|(applies, _)| *applies);
    Replay {
        changes,
        segments: with_blocks(&segments, &blocks),
        // The last is for what has no site.
        stacks: stacks.chain([Vec::new()]).collect(),
        notes: notes.map(|(_, note)| note.into()).chain(dropped).collect(),
    }
}

fn with_blocks(segments: &Alive, blocks: &Alive) -> Vec<(Piece, Vec<Piece>)> {
    let (mut within, mut alone) = (BTreeMap::<u64, Vec<Piece>>::new(), Vec::new());
    for &(block, placement) in blocks.values() {
        if !placement.is_in_reserve() {
            alone.push((block, vec![block]));
        } else if let Some(start) = segment_at(segments, block.address) {
            within.entry(start).or_default().push(block);
        }
    }
    let told = segments
        .iter()
        .map(|(start, &(segment, _))| (segment, within.remove(start).unwrap_or_default()));
    told.chain(alone).collect()
}

//! A device's block history as rectangles of time and address, for the page.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::base::Order;
use crate::record::Profile;
use crate::record::block_history::Placement;
use crate::report::sites::label::Labels;

#[derive(Serialize)]
pub(super) struct Blocks {
    /// No block before this time is known, unless it lived until then.
    start_ns: u64,
    dropped_events: u64,
    sites: Vec<String>,
    /// The span of all offsets.
    bytes: u64,
    pieces: Vec<Piece>,
}

/// A block or a segment.
#[derive(Serialize)]
struct Piece {
    from_ns: u64,
    /// `None` if it was never freed.
    to_ns: Option<u64>,
    /// Its address, less the ranges below it that were never used.
    offset: u64,
    bytes: u64,
    is_segment: bool,
    site: Option<usize>,
}

impl Blocks {
    pub fn of(profile: &Profile, space: &str) -> Option<Self> {
        let timeline = profile.timeline.as_ref()?;
        let history = timeline
            .block_histories
            .iter()
            .find(|it| it.space == space)?;
        let (mut pieces, mut alive) = (Vec::<Piece>::new(), FxHashMap::default());
        let mut unplaced = Unplaced::default();
        for event in history.all_events() {
            let (is_segment, ns) = (event.action.is_of_segment(), event.ns.unwrap_or(0));
            if let Some(ended) = alive.remove(&(is_segment, event.address)) {
                let ended: &mut Piece = &mut pieces[ended];
                ended.to_ns = Some(ns);
                unplaced.give_back(ended);
            }
            if !event.action.is_free() {
                alive.insert((is_segment, event.address), pieces.len());
                pieces.push(Piece {
                    from_ns: ns,
                    to_ns: None,
                    offset: match event.placement {
                        Placement::NoAddress => unplaced.take(event.bytes),
                        _ => event.address,
                    },
                    bytes: event.bytes,
                    is_segment,
                    site: event.site,
                });
            }
        }
        let (mut labels, first) = (Labels::default(), history.events.first());
        let sites = history.sites.iter();
        Some(Self {
            start_ns: first
                .filter(|_| history.dropped_events > 0)
                .and_then(|it| it.ns)
                .unwrap_or(0),
            dropped_events: history.dropped_events,
            sites: sites
                .map(|it| labels.line(&timeline.paths[it.path], &it.stack))
                .collect(),
            bytes: close_gaps(&mut pieces),
            pieces,
        })
    }
}

/// Places above all true addresses, for the pieces that have none.
#[derive(Default)]
struct Unplaced {
    end: u64,
    free_by_size: FxHashMap<u64, Vec<u64>>,
}

impl Unplaced {
    const START: u64 = 1 << 63;

    fn take(&mut self, bytes: u64) -> u64 {
        let reused = self.free_by_size.get_mut(&bytes).and_then(Vec::pop);
        reused.unwrap_or_else(|| {
            let address = Self::START.saturating_add(self.end);
            self.end = self.end.saturating_add(bytes);
            address
        })
    }

    fn give_back(&mut self, piece: &Piece) {
        if piece.offset >= Self::START {
            self.free_by_size
                .entry(piece.bytes)
                .or_default()
                .push(piece.offset);
        }
    }
}

/// Turns addresses into offsets, and returns their end.
fn close_gaps(pieces: &mut [Piece]) -> u64 {
    let mut by_address: Vec<_> = pieces.iter_mut().collect();
    by_address.order_by_key(|piece| piece.offset);
    let (mut address_end, mut offset_end) = (0u64, 0u64);
    for piece in by_address {
        let address = piece.offset;
        piece.offset = offset_end.saturating_sub(address_end.saturating_sub(address));
        address_end = address_end.max(address.saturating_add(piece.bytes));
        offset_end = offset_end.max(piece.offset.saturating_add(piece.bytes));
    }
    offset_end
}

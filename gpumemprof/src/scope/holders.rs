//! Scopes as the holders of blocks. Meters know a holder by its number, and this knows its scopes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::names::Node;
use super::registry::Registry;
use super::stack::{Role, Stack};
use crate::base::{Lock, fork};
use crate::meter::Holder;
use crate::meter::live::{self, LiveSection, NameRef};

const FIRST_SWEEP: usize = 64;

/// The innermost open scope of each profiler, the innermost of all first.
type Scopes = Vec<Arc<Node>>;

struct Holders {
    /// By the addresses of their scopes.
    by_scopes: FxHashMap<Vec<usize>, Weak<Holder>>,
    by_id: FxHashMap<u64, (Weak<Holder>, Scopes)>,
    latest_id: u64,
    sweep_at: usize,
}

static HOLDERS: Lock<Holders> = Lock::new(Holders {
    by_scopes: FxHashMap::with_hasher(FxBuildHasher),
    by_id: FxHashMap::with_hasher(FxBuildHasher),
    latest_id: 0,
    sweep_at: FIRST_SWEEP,
});

fork::keep!(Holders, HOLDERS);

impl Holders {
    fn sweep(&mut self) {
        self.by_id
            .retain(|_, (holder, _)| holder.strong_count() > 0);
        self.by_scopes.retain(|_, holder| holder.strong_count() > 0);
        self.sweep_at = FIRST_SWEEP.max(2 * self.by_id.len());
    }
}

/// Forgets the holders that nothing refers to, and gives their room back. Call it as internal work.
pub(crate) fn trim_holders() {
    let mut all = HOLDERS.lock();
    all.sweep();
    all.by_id.shrink_to_fit();
    all.by_scopes.shrink_to_fit();
}

fn addresses(scopes: &Scopes) -> Vec<usize> {
    scopes.iter().map(|node| Arc::as_ptr(node).addr()).collect()
}

#[cold]
fn holder_of(scopes: Scopes) -> Arc<Holder> {
    let (key, mut all) = (addresses(&scopes), HOLDERS.lock());
    if let Some(holder) = all.by_scopes.get(&key).and_then(Weak::upgrade) {
        return holder;
    }
    if all.by_id.len() >= all.sweep_at {
        all.sweep();
    }
    all.latest_id += 1;
    let holder = Arc::new(Holder {
        id: all.latest_id,
        holdings: scopes.iter().map(|node| node.holding.clone()).collect(),
        live_name: live::get()
            .map_or(0, |section| name_in(section, &scopes).0)
            .into(),
    });
    all.by_scopes.insert(key, Arc::downgrade(&holder));
    all.by_id
        .insert(holder.id, (Arc::downgrade(&holder), scopes));
    holder
}

/// A capture is the global profiler's.
fn name_in(section: LiveSection, scopes: &Scopes) -> NameRef {
    let global = scopes
        .iter()
        .find(|node| node.profiler == Registry::global().id);
    global.map_or(NameRef::ROOT, |node| node.name_in(section))
}

/// Names the holders that are older than the live section.
pub(crate) fn name_holders(section: LiveSection) {
    for (holder, scopes) in HOLDERS.lock().by_id.values() {
        if let Some(holder) = holder.upgrade() {
            holder.live_name.store(name_in(section, scopes).0, Relaxed);
        }
    }
}

/// The holder's scope in the profiler with this id, or without one the innermost.
pub(crate) fn node_of(holder: &Holder, profiler: Option<u64>) -> Option<Arc<Node>> {
    let is_wanted = |node: &&Arc<Node>| profiler.is_none_or(|profiler| node.profiler == profiler);
    HOLDERS
        .lock()
        .by_id
        .get(&holder.id)?
        .1
        .iter()
        .find(is_wanted)
        .cloned()
}

/// What a thread remembers of holders that took a search to find.
#[derive(Default)]
pub(super) struct KnownHolders {
    /// That of the frame with this id.
    latest: Option<(u64, Arc<Holder>)>,
    by_scopes: FxHashMap<Vec<usize>, Arc<Holder>>,
}

impl KnownHolders {
    const MOST: usize = 1024;

    fn of(&mut self, scopes: Scopes) -> Arc<Holder> {
        if self.by_scopes.len() >= Self::MOST {
            self.by_scopes.clear();
        }
        let known = self.by_scopes.entry(addresses(&scopes));
        known.or_insert_with(|| holder_of(scopes)).clone()
    }
}

impl Stack {
    /// Who holds a block that this thread allocates now.
    #[inline]
    pub fn holder(&mut self) -> Option<&Arc<Holder>> {
        let top = self.open_frames().last()?;
        let (id, place) = (top.id, top.place);
        if self.tables.0.len() == 1 && !self.is_sharing() {
            let row = self.tables.row(place);
            return Some(
                row.holder
                    .get_or_insert_with(|| holder_of(vec![row.node.clone()])),
            );
        }
        if self
            .holders
            .latest
            .as_ref()
            .is_none_or(|(frame, _)| *frame != id)
        {
            self.holders.latest = Some((id, self.holders.of(self.innermost_of_each_profiler())));
        }
        self.holders.latest.as_ref().map(|(_, holder)| holder)
    }

    #[inline(never)]
    fn innermost_of_each_profiler(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<Arc<Node>> = Vec::new();
        let mut add = |node: &Arc<Node>| {
            if nodes.iter().all(|inner| inner.profiler != node.profiler) {
                nodes.push(node.clone());
            }
        };
        for frame in self.open_frames().iter().rev() {
            add(self.tables.node(frame.place));
            if frame.role == Role::Attachment {
                frame
                    .call
                    .shared
                    .iter()
                    .flat_map(|shared| shared.chain())
                    .for_each(|call| add(&call.node));
                break;
            }
        }
        nodes
    }
}

//! What one profiler shares between threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::limits::Reached;
use super::names::{Names, Node};
use super::slices::Slices;
use super::stats::Stats;
use super::threads;
use crate::base::{Lock, Once, fork, internal};
use crate::meter::{series, work};
use crate::record::{Focus, Footprints, Tracking};

/// Kept outside the registry, so that a scope can test it with one load.
static GLOBAL_ENABLED: AtomicBool = AtomicBool::new(true);

pub(crate) struct Registry {
    pub id: u64,
    pub focus: Focus,
    pub is_global: bool,
    pub tracks_tensors: AtomicBool,
    enabled: AtomicBool,
    timeline: AtomicBool,
    /// Set once no handle is left, so nothing recorded can ever be read.
    abandoned: AtomicBool,
    resets: AtomicU64,
    /// The work clock when it was made or last reset.
    pub since: AtomicU64,
    pub(super) reached: Reached,
    pub(super) common: Lock<Common>,
}

pub(super) struct Common {
    pub names: Names,
    /// The calls of ended threads, by node.
    pub ended: Vec<Stats>,
    pub slices: Slices,
    footprints: Footprints,
    tracking: Tracking,
}

impl Common {
    fn new(profiler: u64) -> Self {
        Self {
            names: Names::new(profiler),
            ended: Vec::new(),
            slices: Slices::default(),
            footprints: Footprints::default(),
            tracking: Tracking::default(),
        }
    }
}

impl Registry {
    /// Call it as internal work.
    pub fn new(focus: Focus, enabled: bool) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Self {
            id,
            focus,
            is_global: false,
            tracks_tensors: AtomicBool::new(false),
            enabled: AtomicBool::new(enabled),
            timeline: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            resets: AtomicU64::new(0),
            since: work::now().into(),
            reached: Reached::new(),
            common: Lock::new(Common::new(id)),
        }
    }

    #[inline]
    pub fn global() -> &'static Arc<Self> {
        static GLOBAL: Once<Arc<Registry>> = Once::new();
        GLOBAL.get_or_init(|| {
            let _own = internal();
            Arc::new(Self {
                is_global: true,
                since: 0.into(),
                ..Self::new(Focus::Any, true)
            })
        })
    }

    #[inline]
    pub fn global_is_enabled() -> bool {
        GLOBAL_ENABLED.load(Relaxed)
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        !crate::base::OFF && self.enabled.load(Relaxed)
    }

    pub fn set_enabled(&self, enabled: bool) {
        self.enabled.store(enabled, Relaxed);
        if self.is_global {
            GLOBAL_ENABLED.store(enabled, Relaxed);
        }
    }

    /// Call it as internal work.
    pub fn start_timeline(&self) {
        self.timeline.store(true, Relaxed);
        series::start();
    }

    #[inline]
    pub fn has_timeline(&self) -> bool {
        self.timeline.load(Relaxed)
    }

    /// How often it has been reset. A summary between two equal readings is of that generation.
    pub fn resets(&self) -> u64 {
        self.resets.load(Relaxed)
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    pub(super) fn child(&self, parent: &Arc<Node>, name: &str) -> Arc<Node> {
        self.common.lock().names.child(parent, name, &self.reached)
    }

    pub(super) fn adopt(&self, node: &Arc<Node>) -> Arc<Node> {
        self.common.lock().names.adopt(node, &self.reached)
    }

    /// Call it as internal work.
    pub fn with_footprints<T>(&self, work: impl FnOnce(&mut Footprints) -> T) -> T {
        // `fork` waits for this lock, and knows nothing of the registry's.
        let _threads = threads::all();
        work(&mut self.common.lock().footprints)
    }

    /// Call it as internal work.
    pub fn with_tracking<T>(&self, work: impl FnOnce(&mut Tracking) -> T) -> T {
        // As for footprints.
        let _threads = threads::all();
        work(&mut self.common.lock().tracking)
    }

    /// Forgets all names and finished calls. Open calls stay open, and are recorded whole.
    pub fn reset(self: &Arc<Self>) {
        if fork::is_torn() {
            return;
        }
        let _own = internal();
        let mut threads = threads::all();
        let mut common = self.common.lock();
        *common = Common {
            footprints: std::mem::take(&mut common.footprints),
            ..Common::new(self.id)
        };
        drop(common);
        self.resets.fetch_add(1, Relaxed);
        self.since.store(work::now(), Relaxed);
        self.reached.clear();
        threads.change_each(|stack| stack.start_table_again(self));
    }

    /// Lets go of what threads keep for this registry, because its last handle is gone.
    pub fn abandon(&self) {
        let _own = internal();
        self.abandoned.store(true, Relaxed);
        if !fork::is_torn() {
            threads::all().change_each(super::stack::Stack::drop_abandoned_tables);
        }
    }
}

//! One thread's open scopes.

use std::sync::Arc;

use super::call::{Call, Lull};
use super::holders::KnownHolders;
use super::limits::{Limit, MAX_DEPTH, MAX_FRAMES, MAX_ORPHANS};
use super::registry::Registry;
use super::rows::{Place, ROOT, RowTable, RowTables};
use super::shared::SharedCall;
use super::stats::slot;
use crate::base::{Flow, Tally, TallyKind};
use crate::meter::meters::HEAP_INDEX;
use crate::meter::probes::Edge;
use crate::meter::work;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// A call that is on this stack for as long as it is open.
    #[default]
    Call,
    /// An async call that has been suspended before, and that its node counts as open.
    Resumed,
    /// Work for a call on another stack. None of it passes to the frames below.
    Attachment,
}

/// How a new call stands to those around it. `Call` explains the fields.
struct Recursion {
    is_recursive: bool,
    cycle_rows: u64,
}

#[derive(Default)]
pub(super) struct Frame {
    pub id: u64,
    pub role: Role,
    pub place: Place,
    /// The clock's ticks when it was put on the stack.
    pub pushed: u64,
    /// Boxed, since each poll swaps it with its task's.
    pub call: Box<Call>,
}

fn row_bit(row: usize) -> u64 {
    1 << (row % 64)
}

#[derive(Default)]
pub(super) struct Stack {
    /// The first `depth` are open. The rest wait to be reused.
    pub frames: Vec<Frame>,
    pub depth: usize,
    /// Calls whose guards outlive their parents'. They go on measuring, and parent nothing.
    pub orphans: Vec<Frame>,
    pub tables: RowTables,
    /// Whether an open frame or an orphan has a shared call.
    sharing: bool,
    /// What has not yet been added to the shared calls, by meter.
    pub unshared: Vec<Flow>,
    /// The thread's tallies, for a summary to see what it has done since its last edge.
    pub tally: Option<&'static Tally>,
    pub native_tally: Option<&'static Tally>,
    pub latest_id: u64,
    calls: work::Pending,
    /// Other than in the heap.
    charges: u64,
    /// The thread's number on timelines.
    pub number: u32,
    pub live_slot: Option<usize>,
    pub holders: KnownHolders,
    /// All that the thread has done in exact spaces other than the heap, by meter.
    pub totals: Vec<Flow>,
}

impl Stack {
    #[inline]
    pub fn open_frames(&self) -> &[Frame] {
        &self.frames[..self.depth]
    }

    #[inline]
    pub fn top(&mut self) -> Option<&mut Frame> {
        self.frames.get_mut(self.depth.wrapping_sub(1))
    }

    pub fn is_idle(&self) -> bool {
        self.depth == 0 && self.orphans.is_empty()
    }

    #[inline]
    pub fn is_sharing(&self) -> bool {
        self.sharing
    }

    /// Ask after the cut.
    #[inline(always)]
    pub fn lull(&self, edge: &Edge) -> Lull {
        Lull {
            revision: edge.revision,
            charges: self.charges,
        }
    }

    /// Charges something that this thread did to the scopes that are open on it.
    #[inline(always)]
    pub fn charge(&mut self, meter: usize, flow: &Flow) {
        self.charges += u64::from(meter != HEAP_INDEX);
        if let Some(top) = self.top() {
            top.call.running(meter).extend(flow);
        }
        if self.sharing || !self.orphans.is_empty() {
            self.charge_others(meter, flow);
        }
    }

    #[inline(never)]
    fn charge_others(&mut self, meter: usize, flow: &Flow) {
        for orphan in &mut self.orphans {
            orphan.call.running(meter).extend(flow);
        }
        if self.sharing {
            slot(&mut self.unshared, meter).extend(flow);
        }
    }

    /// Charges what the thread's tallies have counted since the last edge.
    #[inline(always)]
    pub fn cut(&mut self) {
        self.find_tallies();
        if let Some(flow) = crate::base::cut(TallyKind::Heap) {
            self.charge(HEAP_INDEX, &flow);
        }
        if let Some(flow) = crate::base::cut(TallyKind::Native) {
            self.charge_native(&flow);
        }
    }

    #[inline(always)]
    pub fn find_tallies(&mut self) {
        self.tally = crate::base::tally(TallyKind::Heap);
        self.native_tally = crate::base::tally(TallyKind::Native);
    }

    #[inline(never)]
    fn charge_native(&mut self, flow: &Flow) {
        if let Some(meter) = crate::meter::meters::of_tally(TallyKind::Native) {
            self.charge(meter.index, flow);
        }
    }

    /// Adds what the thread has done to every shared call that it works for.
    #[inline]
    pub fn flush(&mut self) {
        if !self.unshared.is_empty() {
            self.flush_unshared();
        }
    }

    fn flush_unshared(&mut self) {
        let frames = &self.frames[..self.depth];
        let at = frames
            .iter()
            .rposition(|frame| frame.role == Role::Attachment);
        let attached = at.and_then(|at| frames[at].call.shared.as_deref());
        let chain = || attached.into_iter().flat_map(SharedCall::chain);
        // The attachment's call is in the chain, and an orphan or a task that is being polled may be.
        let own = frames[at.unwrap_or(0)..]
            .iter()
            .chain(&self.orphans)
            .filter_map(|frame| frame.call.shared.as_deref())
            .filter(|&own| !chain().any(|call| std::ptr::eq(call, own)));
        for call in own.chain(chain()) {
            call.add(&self.unshared, &mut self.tables);
        }
        self.unshared.clear();
    }

    fn refresh_sharing(&mut self) {
        self.sharing = self
            .open_frames()
            .iter()
            .rev()
            .chain(&self.orphans)
            .any(|frame| frame.call.shared.is_some());
    }

    /// The row under which a new scope goes, unless its profiler is stopped.
    #[inline]
    fn parent(&mut self, registry: Option<&Arc<Registry>>) -> Option<Place> {
        let parent = match (self.top().map(|top| top.place), registry) {
            (Some(top), None) => top,
            (Some(top), Some(registry)) if Arc::ptr_eq(self.tables.registry(top), registry) => top,
            (Some(_), Some(registry)) => self.innermost_of(registry),
            (None, registry) => Place {
                table: self
                    .tables
                    .open(registry.unwrap_or_else(|| Registry::global())),
                row: ROOT,
            },
        };
        self.tables.registry(parent).is_enabled().then_some(parent)
    }

    /// The innermost open scope of one profiler, among those of others.
    fn innermost_of(&mut self, registry: &Arc<Registry>) -> Place {
        let table = self.tables.open(registry);
        for frame in self.frames[..self.depth].iter().rev() {
            if frame.place.table == table {
                return frame.place;
            }
            if let (Role::Attachment, Some(shared)) = (frame.role, &frame.call.shared) {
                let found = shared
                    .chain()
                    .find(|call| Arc::ptr_eq(&call.registry, registry));
                return Place {
                    table,
                    row: found.map_or(ROOT, |call| self.tables.0[table].row_of(&call.node)),
                };
            }
        }
        Place { table, row: ROOT }
    }

    #[inline]
    fn push(&mut self, role: Role, place: Place, edge: &Edge) -> &mut Frame {
        self.latest_id += 1;
        self.depth += 1;
        let frame = slot(&mut self.frames, self.depth - 1);
        (frame.id, frame.role, frame.place) = (self.latest_id, role, place);
        frame.pushed = edge.ticks;
        frame
    }

    /// Opens a scope, unless it is not to be recorded.
    #[inline]
    pub fn open(
        &mut self,
        registry: Option<&Arc<Registry>>,
        name: &str,
        edge: &Edge,
    ) -> Option<u64> {
        let cycle_rows = self.top().map_or(0, |top| top.call.cycle_rows);
        let parent = self.parent(registry)?;
        let table = &mut self.tables.0[parent.table];
        let plain = |cycle_rows| Recursion {
            is_recursive: false,
            cycle_rows,
        };
        let expected = table.expected_child(parent.row, name);
        let (row, is_renamed, recursion) = match expected.filter(|_| self.depth < MAX_FRAMES) {
            Some(row) if cycle_rows == 0 => (row, false, plain(0)),
            Some(row) if !self.may_be_open(row, cycle_rows) => {
                (row, false, plain(cycle_rows | row_bit(row)))
            }
            _ => self.unusual_row(parent, name, cycle_rows != 0)?,
        };
        self.tables
            .row(Place { row, ..parent })
            .stats
            .note_entry(work::now());
        self.calls.add_call();
        self.cut();
        let lull = self.lull(edge);
        let frame = self.push(Role::Call, Place { row, ..parent }, edge);
        frame.call.start(edge, lull, recursion.is_recursive);
        frame.call.cycle_rows = recursion.cycle_rows;
        if is_renamed {
            frame.call.label.real_name.push_str(name);
        }
        self.top_changed();
        Some(self.latest_id)
    }

    /// Spares most calls inside a recursion a search of the stack.
    #[inline]
    fn may_be_open(&self, row: usize, cycle_rows: u64) -> bool {
        self.sharing || !self.orphans.is_empty() || cycle_rows & row_bit(row) != 0
    }

    /// The `cycle_rows` of a call of this row that is about to be pushed.
    fn cycle_rows(&self, is_in_cycle: bool, row: usize) -> u64 {
        let bits = |frames: &[Frame]| match frames.last() {
            Some(top) if top.call.cycle_rows != 0 => top.call.cycle_rows,
            _ => (frames.iter()).fold(0, |bits, frame| bits | row_bit(frame.place.row)),
        };
        match is_in_cycle {
            true => bits(self.open_frames()) | row_bit(row),
            false => 0,
        }
    }

    /// The row for a name that was not expected, and whether it goes by another name.
    #[inline(never)]
    fn unusual_row(
        &mut self,
        parent: Place,
        name: &str,
        is_in_cycle: bool,
    ) -> Option<(usize, bool, Recursion)> {
        let table = &mut self.tables.0[parent.table];
        let is_too_deep =
            table.rows[parent.row].node.depth >= MAX_DEPTH || self.depth >= MAX_FRAMES;
        let (row, is_renamed) = match is_too_deep.then(|| table.enclosing(parent.row, name)) {
            None => table.child(parent.row, name),
            Some(Some(row)) => (row, false),
            Some(None) => {
                table.registry.reached.note(Limit::Depth);
                return None;
            }
        };
        let depth = |row: usize| table.rows[row].node.depth;
        let returns = depth(row) <= depth(parent.row);
        let is_recursive = returns || is_in_cycle && self.is_summing(Place { row, ..parent });
        // Deep in a recursion a call is only counted: the outer ones have its memory.
        if is_recursive && !is_renamed && self.depth >= MAX_DEPTH as usize {
            self.tables.row(Place { row, ..parent }).stats.calls += 1;
            return None;
        }
        let recursion = Recursion {
            is_recursive,
            cycle_rows: self.cycle_rows(is_in_cycle || returns && row != parent.row, row),
        };
        Some((row, is_renamed, recursion))
    }

    /// Takes a frame off the stack. It stays readable, at the returned index, until the next push.
    #[inline(always)]
    pub fn take(&mut self, id: u64, edge: &Edge) -> Option<usize> {
        self.cut();
        match self.top() {
            Some(top) if top.id == id && top.call.shared.is_none() => self.pop(edge),
            _ => self.take_unusual(id, edge)?,
        }
        if !self.orphans.is_empty() {
            self.end_orphan_recursions(edge);
        }
        Some(self.depth)
    }

    #[inline(always)]
    fn pop(&mut self, edge: &Edge) {
        if let [.., outer, top] = &mut self.frames[..self.depth]
            && top.role != Role::Attachment
        {
            top.call.pass_to(&mut outer.call, self.charges);
        }
        self.depth -= 1;
        self.popped(edge.ticks);
    }

    #[inline(never)]
    fn take_unusual(&mut self, id: u64, edge: &Edge) -> Option<()> {
        self.flush();
        if let Some(at) = self.open_frames().iter().rposition(|frame| frame.id == id) {
            while self.depth > at + 1 {
                self.pop(edge);
                self.make_orphan(edge);
            }
            self.pop(edge);
        } else {
            let orphan = self
                .orphans
                .remove(self.orphans.iter().position(|orphan| orphan.id == id)?);
            *slot(&mut self.frames, self.depth) = orphan;
        }
        self.refresh_sharing();
        Some(())
    }

    /// Whether some call here adds the thread's work to this row's sums.
    fn is_summing(&self, place: Place) -> bool {
        let orphans = self
            .orphans
            .iter()
            .filter(|orphan| !orphan.call.is_recursive);
        // Those below an attachment see nothing of the work.
        let open = self.open_frames();
        let first = open
            .iter()
            .rposition(|frame| frame.role == Role::Attachment);
        let attached = first.and_then(|at| open[at].call.shared.as_deref());
        let mut chain = attached.into_iter().flat_map(SharedCall::chain);
        let mut frames = open[first.unwrap_or(0)..].iter().chain(orphans);
        frames.any(|frame| frame.place == place)
            || chain.any(|call| Arc::ptr_eq(&call.node, self.tables.node(place)))
    }

    /// Where the outermost call of a recursion has ended, the next takes over the sums.
    #[inline(never)]
    fn end_orphan_recursions(&mut self, edge: &Edge) {
        for at in (0..self.orphans.len()).rev() {
            if self.orphans[at].call.is_recursive && !self.is_summing(self.orphans[at].place) {
                let (lull, call) = (self.lull(edge), &mut self.orphans[at].call);
                call.suspend(edge, lull);
                call.outlive_recursion(edge);
                call.resume(edge, lull);
            }
        }
    }

    fn make_orphan(&mut self, edge: &Edge) {
        let frame = std::mem::take(&mut self.frames[self.depth]);
        if frame.role == Role::Attachment {
            return;
        }
        self.orphans.push(frame);
        if self.orphans.len() > MAX_ORPHANS {
            let mut oldest = self.orphans.remove(0);
            self.tables
                .registry(oldest.place)
                .reached
                .note(Limit::Orphans);
            oldest
                .call
                .finish(edge, self.lull(edge), self.tables.row(oldest.place));
        }
    }

    /// Ends the call or attachment with this id.
    #[inline(always)]
    pub fn close(&mut self, id: u64, edge: &Edge) {
        let Some(at) = self.take(id, edge) else {
            return;
        };
        let (lull, frame) = (self.lull(edge), &mut self.frames[at]);
        match frame.role {
            Role::Attachment => frame.call.shared = None,
            _ => frame.call.finish(edge, lull, self.tables.row(frame.place)),
        }
    }

    /// Puts a suspended call back. The frame's spare call is left in its place.
    pub fn resume(&mut self, place: Place, call: &mut Box<Call>, edge: &Edge) -> u64 {
        self.cut();
        if call.shared.is_some() {
            self.flush();
            self.sharing = true;
        }
        if call.is_recursive && !self.is_summing(place) {
            call.outlive_recursion(edge);
        }
        call.resume(edge, self.lull(edge));
        call.cycle_rows = self.cycle_rows(call.cycle_rows != 0, place.row);
        let frame = self.push(Role::Resumed, place, edge);
        std::mem::swap(&mut frame.call, call);
        self.top_changed();
        self.latest_id
    }

    /// Makes the thread work for `shared` until the returned frame is closed.
    pub fn attach(&mut self, shared: &Arc<SharedCall>, edge: &Edge) -> Option<u64> {
        if self.depth >= MAX_FRAMES {
            shared.registry.reached.note(Limit::Depth);
            return None;
        }
        self.cut();
        self.flush();
        self.sharing = true;
        let place = self.tables.place_of(&shared.registry, &shared.node);
        let cycle_rows = self.cycle_rows(shared.is_in_cycle, place.row);
        let lull = self.lull(edge);
        let frame = self.push(Role::Attachment, place, edge);
        frame.call.start(edge, lull, false);
        frame.call.cycle_rows = cycle_rows;
        frame.call.shared = Some(shared.clone());
        self.top_changed();
        Some(self.latest_id)
    }

    /// Lets other threads attach to the innermost open scope, and so to those around it.
    pub fn share(&mut self) -> Option<Arc<SharedCall>> {
        self.cut();
        self.flush();
        let first = self
            .open_frames()
            .iter()
            .rposition(|frame| frame.role == Role::Attachment)
            .unwrap_or(0);
        let frames = &mut self.frames[first..self.depth];
        let mut flows_so_far = flows_with_inner(frames, Vec::new());
        let mut outer: Option<Arc<SharedCall>> = None;
        for Frame { place, call, .. } in frames {
            let (node, inner) = (
                self.tables.node(*place),
                flows_so_far.pop().unwrap_or_default(),
            );
            // Work handed from thread to thread for ever must not make the chain grow for ever.
            let is_covered = |outer: &Arc<SharedCall>| {
                Arc::ptr_eq(&outer.node, node) || outer.chain_length >= MAX_FRAMES
            };
            if call.shared.is_none() && !outer.as_ref().is_some_and(is_covered) {
                let mut flows = call.own_flows();
                flows
                    .iter_mut()
                    .zip(&inner)
                    .for_each(|(own, inner)| own.extend(inner));
                let registry = self.tables.registry(*place).clone();
                call.shared = Some(SharedCall::new(
                    registry,
                    node.clone(),
                    call.label.clone(),
                    outer.clone(),
                    call.is_recursive,
                    flows,
                ));
            }
            outer = call.shared.clone().or(outer);
        }
        self.sharing |= outer.is_some();
        outer
    }

    /// Starts a profiler's table again after a reset, with rows for the calls that are open.
    pub fn start_table_again(&mut self, registry: &Arc<Registry>) {
        let Some(table) = self.tables.position(registry) else {
            return;
        };
        self.holders = KnownHolders::default();
        // The rows get new numbers.
        self.frames
            .iter_mut()
            .filter(|frame| frame.call.cycle_rows != 0)
            .for_each(|frame| frame.call.cycle_rows = u64::MAX);
        let old = std::mem::replace(&mut self.tables.0[table], RowTable::new(registry.clone()));
        for frame in self.frames[..self.depth]
            .iter_mut()
            .chain(&mut self.orphans)
            .filter(|frame| frame.place.table == table)
        {
            frame.place.row = self.tables.0[table].row_of(&old.rows[frame.place.row].node);
            // The new node does not count this task yet.
            if frame.role == Role::Resumed {
                frame.role = Role::Call;
            }
        }
    }

    pub fn drop_abandoned_tables(&mut self) {
        for table in (0..self.tables.0.len()).rev() {
            let frames = &mut self.frames[..self.depth];
            let in_use = || {
                frames
                    .iter()
                    .chain(&self.orphans)
                    .any(|frame| frame.place.table == table)
            };
            if self.tables.0[table].registry.is_abandoned() && !in_use() {
                self.tables.0.remove(table);
                self.holders = KnownHolders::default();
                for frame in frames
                    .iter_mut()
                    .chain(&mut self.orphans)
                    .filter(|frame| frame.place.table > table)
                {
                    frame.place.table -= 1;
                }
            }
        }
    }
}

/// For each of `frames`, innermost first: what the frames above it have done and not yet passed
/// down, by meter. `latest` is what the thread has done since its last edge.
pub(super) fn flows_with_inner(frames: &mut [Frame], latest: Vec<Flow>) -> Vec<Vec<Flow>> {
    let mut inner = latest;
    let step = |frame: &mut Frame| {
        let mut passed = if frame.role == Role::Attachment {
            Vec::new()
        } else {
            frame.call.running_flows()
        };
        passed
            .iter_mut()
            .zip(&inner)
            .for_each(|(own, inner)| own.extend(inner));
        std::mem::replace(&mut inner, passed)
    };
    frames.iter_mut().rev().map(step).collect()
}

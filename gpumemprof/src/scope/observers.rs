//! Telling the timeline and the capture of each change to a stack. Both are off by default.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use super::failures::{Detail, details};
use super::names::Node;
use super::rows::RowTable;
use super::slices::{BATCH, Slice};
use super::stack::{Frame, Role, Stack};
use super::tags::Inline;
use crate::base::OsThread;
use crate::base::fixed_text::FixedText;
use crate::meter::live::{LiveSection, NameRef};
use crate::meter::{live, series};
use crate::record::live_layout::LABEL_BYTES;

impl Node {
    /// Where the live section has this node's name, which is written at first use.
    pub(super) fn name_in(&self, section: LiveSection) -> NameRef {
        let Some(parent) = &self.parent else {
            return NameRef::ROOT;
        };
        let known = self.live_name.load(Relaxed);
        if known != 0 {
            return NameRef(known);
        }
        let name = section.add_name(parent.name_in(section), &self.name);
        self.live_name.store(name.0, Relaxed);
        name
    }
}

impl Frame {
    pub(super) fn slice(
        &self,
        table: &RowTable,
        thread: u32,
        end: u64,
        is_open: bool,
    ) -> Option<Slice> {
        (self.role != Role::Attachment && table.registry.has_timeline()).then(|| Slice {
            node: table.rows[self.place.row].node.id as u32,
            thread,
            start: self.pushed,
            end: end.max(self.pushed),
            real_name: Some(&*self.call.label.real_name)
                .filter(|name| !name.is_empty())
                .map(Into::into),
            is_open,
            is_poll: self.role == Role::Resumed || self.call.has_past,
        })
    }
}

impl RowTable {
    /// Hands the thread's slices to the registry.
    pub(super) fn flush_slices(&mut self) {
        if !self.slices.is_empty() {
            let mut common = self.registry.common.lock();
            let has_room = common.slices.kept.try_reserve(self.slices.len()).is_ok();
            // Those from just before a reset have the ids of another tree.
            let is_current = std::sync::Arc::ptr_eq(common.names.root(), &self.rows[0].node);
            common.slices.add(
                self.slices.drain(..).filter(|_| is_current && has_room),
                || OsThread::current().name(),
            );
            common.slices.thin();
            self.shortest_slice = common.slices.shortest;
        }
    }
}

impl Stack {
    /// The top frame has just been put on the stack, or given a tag.
    #[inline]
    pub fn top_changed(&mut self) {
        if let Some(section) = live::get() {
            let has_label = self
                .top()
                .is_some_and(|top| !top.call.label.is_empty() || top.role != Role::Call);
            self.show_on(section, has_label);
        }
    }

    /// The frame just above the open ones has been taken off the stack.
    #[inline]
    pub fn popped(&mut self, ticks: u64) {
        if series::is_wanted() {
            self.observe_pop(ticks);
        }
    }

    #[inline(never)]
    fn observe_pop(&mut self, ticks: u64) {
        let frame = &self.frames[self.depth];
        let table = &mut self.tables.0[frame.place.table];
        if ticks.saturating_sub(frame.pushed) >= table.shortest_slice
            || series::latest_peak() >= frame.pushed
        {
            let slice = frame.slice(table, self.number, ticks, false);
            table.slices.extend(slice);
            if table.slices.len() >= BATCH {
                table.flush_slices();
            }
        }
        // A capture always has a timeline, so one test on the fast path serves both.
        if let Some(section) = live::get() {
            let had_label = !frame.call.label.is_empty() || frame.role != Role::Call;
            self.show_on(section, had_label);
        }
    }

    #[inline(never)]
    pub fn show_on(&mut self, section: LiveSection, labels_changed: bool) {
        if self.live_slot.is_none() {
            self.live_slot = section.take_thread_slot();
        }
        let Some(slot) = self.live_slot else { return };
        let node = self
            .open_frames()
            .last()
            .map(|top| self.tables.node(top.place));
        section.set_scope(
            slot,
            node.map_or(NameRef::ROOT, |node| node.name_in(section)),
        );
        if labels_changed {
            let mut text = FixedText::<LABEL_BYTES>::new();
            for (depth, detail) in details(self) {
                let _ = match detail {
                    Detail::RealName(name) => write!(text, "{depth}\0\0\0{}\0", name.as_str()),
                    Detail::Tag((key, Inline::Number(number))) => {
                        write!(text, "{depth}\0n\0{key}\0{number}\0")
                    }
                    Detail::Tag((key, Inline::Text(value))) => {
                        write!(text, "{depth}\0t\0{key}\0{}\0", value.as_str())
                    }
                };
            }
            section.set_labels(slot, text.as_str());
        }
    }
}

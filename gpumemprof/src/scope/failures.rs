//! The first and the latest allocation that failed, kept without allocating.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::holders::node_of;
use super::names::Node;
use super::shared::SharedCall;
use super::stack::{Role, Stack};
use super::tags::Tag;
use super::threads;
use crate::base::fixed_text::FixedText;
use crate::base::{Lock, LockGuard, fork};
use crate::meter::{Holder, Meter};
use crate::record::stack::StackId;
use crate::record::{Amount, Room, Trace};

const MOST_LABELS: usize = 16;
const MOST_HOLDERS: usize = 5;
const MOST_SITES: usize = 32;

static FAILURES: Lock<Failures> = Lock::new(Failures {
    first: None,
    latest: None,
});

fork::keep!(Lists, FAILURES);
crate::meter::scan::leave_unread!(FAILURES);

/// For a signal handler, which cannot take the lock.
static ANY: AtomicBool = AtomicBool::new(false);

pub(crate) struct Failures {
    pub first: Option<Failure>,
    /// Only from the second on.
    pub latest: Option<Failure>,
}

/// What was known of the open call at one depth of the path.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    RealName(FixedText<64>),
    Tag(Tag),
}

pub(crate) struct Failure {
    pub meter: &'static Meter,
    pub requested_bytes: u64,
    pub level_bytes: u64,
    pub room: Option<Room>,
    /// The innermost open scope of the thread that asked.
    pub scope: Option<Arc<Node>>,
    /// By depth, innermost first.
    pub details: [Option<(u32, Detail)>; MOST_LABELS],
    /// Largest first, a family's members together. No node means outside any scope.
    pub holders: [Option<LargeHolder>; MOST_HOLDERS],
    /// That of the request.
    pub stack: Option<StackId>,
    /// Those that held the most, in no order.
    pub sites: [Option<LargeSite>; MOST_SITES],
}

pub(crate) struct LargeSite {
    pub holder: Option<Arc<Holder>>,
    pub trace: Trace,
    pub amount: Amount,
}

pub(crate) struct LargeHolder {
    pub node: Option<Arc<Node>>,
    pub bytes: u64,
    /// Whether the bytes are those of the scope's whole family.
    pub is_family: bool,
}

pub(crate) fn record(
    meter: &'static Meter,
    requested_bytes: u64,
    reserved: Option<u64>,
    trace: Option<Trace>,
) {
    let mut failure = Failure {
        meter,
        requested_bytes,
        level_bytes: meter.level().max(0).unsigned_abs(),
        room: meter.room_for(requested_bytes, reserved),
        scope: None,
        details: [None; _],
        holders: largest_holders(meter),
        stack: trace.map(Trace::stack),
        sites: largest_sites(meter),
    };
    if threads::has_open_scopes() {
        threads::with_stack(|stack| note_open_scopes(stack, &mut failure));
    }
    let mut failures = FAILURES.lock();
    *(if failures.first.is_none() {
        &mut failures.first
    } else {
        &mut failures.latest
    }) = Some(failure);
    ANY.store(true, Relaxed);
}

/// Call it as internal work.
pub(crate) fn forget() {
    let mut failures = FAILURES.lock();
    (failures.first, failures.latest) = (None, None);
    ANY.store(false, Relaxed);
}

pub(crate) fn any() -> bool {
    ANY.load(Relaxed)
}

fn note_open_scopes(stack: &mut Stack, failure: &mut Failure) -> Option<()> {
    failure.scope = Some(stack.tables.node(stack.open_frames().last()?.place).clone());
    failure
        .details
        .iter_mut()
        .zip(details(stack))
        .for_each(|(place, detail)| *place = Some(detail));
    Some(())
}

/// The real names and tags of the open calls on the innermost one's path, by depth, innermost first.
/// Those that the thread is attached to are among them.
pub(super) fn details(stack: &Stack) -> impl Iterator<Item = (u32, Detail)> {
    let innermost = stack
        .open_frames()
        .last()
        .map(|top| stack.tables.node(top.place));
    let calls = stack.open_frames().iter().rev().flat_map(|frame| {
        let is_attachment = frame.role == Role::Attachment;
        let own = (!is_attachment).then(|| (stack.tables.node(frame.place), &frame.call.label));
        let parent = frame.call.shared.as_deref().filter(|_| is_attachment);
        let elsewhere = parent.into_iter().flat_map(SharedCall::chain);
        own.into_iter()
            .chain(elsewhere.map(|call| (&call.node, &call.label)))
    });
    let labelled = calls.filter(|(_, label)| !label.is_empty());
    labelled.flat_map(move |(node, label)| {
        let name = (!label.real_name.is_empty())
            .then(|| Detail::RealName(FixedText::of(&label.real_name)));
        let is_on_path = innermost
            .is_some_and(|scope| scope.lineage().any(|outer| std::ptr::eq(outer, &**node)));
        name.into_iter()
            .chain(label.tags.iter().copied().map(Detail::Tag))
            .filter(move |_| is_on_path)
            .map(|detail| (node.depth, detail))
    })
}

fn largest_holders(meter: &Meter) -> [Option<LargeHolder>; MOST_HOLDERS] {
    let mut largest: [Option<(Option<Arc<Holder>>, u64)>; MOST_HOLDERS] = [const { None }; _];
    let mut offer = |holder: Option<&Arc<Holder>>| {
        let family =
            |holder: Option<&Arc<Holder>>| holder.map(|holder| Arc::as_ptr(&holder.holdings[0]));
        let bytes = holder.map_or_else(
            || meter.unscoped_bytes(),
            |holder| holder.holdings[0].bytes(meter.index),
        );
        let bytes = bytes.max(0).unsigned_abs();
        let is_listed = largest
            .iter()
            .flatten()
            .any(|(listed, _)| family(listed.as_ref()) == family(holder));
        let place = largest
            .iter()
            .position(|listed| listed.as_ref().map_or(0, |(_, bytes)| *bytes) < bytes);
        if let Some(at) = place.filter(|_| !is_listed) {
            largest[at..].rotate_right(1);
            largest[at] = Some((holder.cloned(), bytes));
        }
    };
    meter.each_row(|row| row.holder.iter().for_each(|holder| offer(Some(holder))));
    offer(None);
    largest.map(|listed| {
        let ((holder, bytes), mut own) = (listed?, 0);
        let id = |holder: &Option<Arc<Holder>>| holder.as_ref().map(|holder| holder.id);
        meter.each_row(|row| {
            own += if row.is_exact() && id(&row.holder) == id(&holder) {
                row.now.bytes
            } else {
                0
            }
        });
        Some(LargeHolder {
            is_family: holder.is_some() && bytes != own,
            node: holder.and_then(|holder| node_of(&holder, None)),
            bytes,
        })
    })
}

fn largest_sites(meter: &Meter) -> [Option<LargeSite>; MOST_SITES] {
    let mut largest = [const { None }; _];
    let size = |site: &Option<LargeSite>| site.as_ref().map_or(0, |it| it.amount.weighted_bytes);
    meter.each_row(|row| {
        if let Some(trace) = row.trace
            && let Some(least) = largest.iter_mut().min_by_key(|site| size(site))
            && size(least) < row.now.weighted_bytes
        {
            *least = Some(LargeSite {
                holder: row.holder.clone(),
                trace,
                amount: row.now,
            });
        }
    });
    largest
}

pub(crate) fn lock() -> LockGuard<'static, Failures> {
    FAILURES.lock()
}

//! Spans of the `tracing` crate as scopes.
//!
//! The layer keeps its own table of spans. A span's extensions would not do: the registry frees
//! them as the program's memory. Scopes refuse to open inside the profiler's own work, so calls are
//! taken out of the table to be entered and left.

mod kept;
mod positions;
mod spans;

use std::fmt;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use self::positions::Position;
use self::spans::{Entry, Numbers, Span, Spans, Thread};
use crate::Profiler;
use crate::scope::Waiting;

/// A [`Layer`] that makes each span a scope, with its numeric fields as tags.
///
/// A span is one call, however often it is entered, as an instrumented future needs. The exception
/// is a span at level `TRACE` without fields, of the kind that candle's layers keep and enter on
/// each forward pass: there each entry is a call. [`each_entry_is_a_call`](Self::each_entry_is_a_call)
/// changes the rule.
///
/// The layers of a model whose spans have one name get positions: `block[0]`, `block[1]` and so on.
/// [`Summary::scope`](crate::Summary::scope) takes `block` for all of them together.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(gpumemprof::TracingLayer::new()).init();
///
/// tracing::info_span!("load").in_scope(|| vec![0u8; 1 << 20].len());
/// assert_eq!(gpumemprof::get_summary().scope(&["load"]).unwrap().calls, 1);
/// ```
///
/// # Which spans get positions
/// | Spans | Have positions | Do not |
/// |---|---|---|
/// | Kept by the layers, and each entry a call, as candle's | From the first pass, where 2 to 256 of one name may share a parent. Two live models with no span around them are numbered on from one another. | Inside one of more than four numbered layers |
/// | Made at each call and entered at once | From the third call of the enclosing scope on that thread, if each had the same number, from 2 to 128. The first two passes stay in the row without a position. | With numeric fields; outside any scope; once their number has varied; where, with the positions inside them, a row would become more than 256 |
///
/// # Unusual cases
/// | Case | Result |
/// |---|---|
/// | A model is built inside a span | Its layers' spans keep that span from closing, so the call ends at its exit instead. This holds while one of them is candle's or has not been entered. |
/// | A second thread enters a span at the same time | That entry is a call of its own. |
/// | Spans exit out of order | As for a guard that outlives its parent |
/// | A span exits on another thread, as when its guard is held over an `await` | The call goes on measuring the thread that entered it, until that thread next enters or exits a span. Use `instrument`. |
///
/// The layer's own memory is in no scope; that of the registry and of other layers is the program's.
/// It is not safe in a child that was forked while another thread was entering or leaving a span.
#[must_use]
pub struct TracingLayer {
    profiler: Option<Profiler>,
    is_reused: fn(&Metadata<'_>) -> bool,
    has_positions: bool,
    spans: Spans,
}

impl TracingLayer {
    /// A layer whose scopes join the profiler of the innermost open scope, or else the global one.
    pub fn new() -> Self {
        Self {
            profiler: None,
            is_reused: |span| *span.level() == Level::TRACE && span.fields().is_empty(),
            has_positions: true,
            spans: Spans::new(),
        }
    }

    /// Records into `profiler`.
    pub fn profiler(mut self, profiler: &Profiler) -> Self {
        self.profiler = Some(profiler.clone());
        self
    }

    /// Says of which spans each entry is a call. Any other span is one call, which ends when the
    /// span closes.
    pub fn each_entry_is_a_call(mut self, rule: fn(&Metadata<'_>) -> bool) -> Self {
        self.is_reused = rule;
        self
    }

    /// Gives the spans of one name one row, even where they are a model's layers.
    pub fn without_positions(mut self) -> Self {
        self.has_positions = false;
        self
    }

    /// Tells the spans around `id` that it has begun or ceased to keep them from closing.
    fn pin_ancestors<S>(&self, id: &Id, change: isize, context: &Context<'_, S>)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let pin = |span: &mut Span| span.pins = span.pins.saturating_add_signed(change);
        for ancestor in context.span_scope(id).into_iter().flatten().skip(1) {
            self.spans.with(&ancestor.id(), pin);
        }
    }

    fn end_waiting(call: Option<Waiting>, numbers: &Numbers) {
        if let Some(call) = call.and_then(Waiting::enter) {
            call.tag(numbers.iter());
            call.end();
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if spans::is_inactive() {
            return;
        }
        let is_reused = (self.is_reused)(attributes.metadata());
        let mut span = Span::new(attributes.metadata(), is_reused);
        attributes.record(&mut span.numbers);
        let name = attributes.metadata().name();
        span.position = self.has_positions.then(|| Position::new(name, is_reused));
        self.spans.insert(id, span);
        if is_reused {
            self.pin_ancestors(id, 1, &context);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        let mut recorded = Numbers::default();
        values.record(&mut recorded);
        self.spans.with(id, |span| span.numbers.extend(&recorded));
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(thread) = Thread::current() else {
            return;
        };
        thread.end_orphans();
        let Some(mut plan) = self.spans.with(id, |span| span.enter(&thread)) else {
            return;
        };
        if plan.unpins {
            self.pin_ancestors(id, -1, &context);
        }
        let registry = self.profiler.as_ref().map(Profiler::registry);
        let has_tags = plan.numbers.iter().next().is_some();
        let at = plan.position.as_mut().and_then(|it| it.enter(has_tags));
        let new = || Waiting::new(registry, plan.name, at);
        let waiting = (!plan.is_repeat).then(|| plan.waiting.unwrap_or_else(new));
        let call = waiting.and_then(Waiting::enter);
        // Tagged now for the report of a failure inside it, and again at its end for later values.
        call.as_ref().inspect(|call| call.tag(plan.numbers.iter()));
        let entry = Entry {
            thread,
            call,
            may_wait: plan.may_wait,
        };
        self.spans.with(id, |span| {
            span.position = plan.position;
            span.entries.push(entry);
        });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        let thread = Thread::current();
        thread.as_ref().inspect(|thread| thread.end_orphans());
        let exit =
            |span: &mut Span| Some((span.exit(thread.as_ref())?, span.numbers, span.position));
        let Some((entry, numbers, position)) = self.spans.with(id, exit).flatten() else {
            return;
        };
        position.inspect(Position::exit);
        let may_wait = entry.may_wait;
        let Some(call) = entry.into_call_on(thread.as_ref()) else {
            return;
        };
        if may_wait {
            let waiting = call.suspend();
            let swap = |span: &mut Span| std::mem::replace(&mut span.waiting, waiting);
            Self::end_waiting(self.spans.with(id, swap).flatten(), &numbers);
        } else {
            call.tag(numbers.iter());
            call.end();
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(mut span) = self.spans.remove(&id) else {
            return;
        };
        span.position.inspect(Position::close);
        if span.is_pinning {
            self.pin_ancestors(&id, -1, &context);
        }
        Self::end_waiting(span.waiting.take(), &span.numbers);
        // Only a guard that was forgotten leaves an entry behind.
        while let Some(entry) = span.entries.pop() {
            if let Some(call) = entry.into_call_on(Thread::current().as_ref()) {
                call.end();
            }
        }
    }
}

impl Default for TracingLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for TracingLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TracingLayer").finish_non_exhaustive()
    }
}

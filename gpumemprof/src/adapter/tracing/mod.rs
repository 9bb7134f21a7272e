//! Spans of the `tracing` crate as scopes.
//!
//! The layer keeps its own table of spans. A span's extensions would not do: the registry frees
//! them as the program's memory. Scopes refuse to open inside the profiler's own work, so calls are
//! taken out of the table to be entered and left.

mod spans;

use std::fmt;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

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
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(gpumemprof::TracingLayer::new()).init();
///
/// tracing::info_span!("load").in_scope(|| vec![0u8; 1 << 20].len());
/// assert_eq!(gpumemprof::get_summary().scope(&["load"]).unwrap().calls, 1);
/// ```
#[must_use]
pub struct TracingLayer {
    profiler: Option<Profiler>,
    is_reused: fn(&Metadata<'_>) -> bool,
    spans: Spans,
}

impl TracingLayer {
    /// A layer whose scopes join the profiler of the innermost open scope, or else the global one.
    pub fn new() -> Self {
        Self {
            profiler: None,
            is_reused: |span| *span.level() == Level::TRACE && span.fields().is_empty(),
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
        if crate::base::OFF {
            return;
        }
        let is_reused = (self.is_reused)(attributes.metadata());
        let mut span = Span::new(attributes.metadata(), is_reused);
        attributes.record(&mut span.numbers);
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
        let Some(plan) = self.spans.with(id, |span| span.enter(&thread)) else {
            return;
        };
        if plan.unpins {
            self.pin_ancestors(id, -1, &context);
        }
        let registry = self.profiler.as_ref().map(Profiler::registry);
        let new = || Waiting::new(registry, plan.name);
        let waiting = (!plan.is_repeat).then(|| plan.waiting.unwrap_or_else(new));
        let call = waiting.and_then(Waiting::enter);
        // Tagged now for the report of a failure inside it, and again at its end for later values.
        call.as_ref().inspect(|call| call.tag(plan.numbers.iter()));
        let entry = Entry {
            thread,
            call,
            may_wait: plan.may_wait,
        };
        self.spans.with(id, |span| span.entries.push(entry));
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        let thread = Thread::current();
        thread.as_ref().inspect(|thread| thread.end_orphans());
        let exit = |span: &mut Span| Some((span.exit(thread.as_ref())?, span.numbers));
        let Some((entry, numbers)) = self.spans.with(id, exit).flatten() else {
            return;
        };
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

//! The part of a call that other threads add to.

use std::sync::Arc;

use super::names::Node;
use super::registry::Registry;
use super::rows::RowTables;
use super::stats::{ExactCall, Label, slot};
use crate::base::{Flow, Lock, clock};

/// A call to which threads can attach. Its own thread adds here too, so the peak is the joint one.
pub(super) struct SharedCall {
    pub registry: Arc<Registry>,
    pub node: Arc<Node>,
    /// As it was when the call was first shared, so that a failing thread reads it without a lock.
    pub label: Label,
    /// The call that this one ran inside when it was first shared.
    outer: Option<Arc<SharedCall>>,
    is_recursive: bool,
    /// Whether a recursion has returned to an outer row on the way to it.
    pub is_in_cycle: bool,
    pub chain_length: usize,
    state: Lock<State>,
}

struct State {
    /// By meter.
    flows: Vec<Flow>,
    closed: bool,
}

impl SharedCall {
    pub fn new(
        registry: Arc<Registry>,
        node: Arc<Node>,
        label: Label,
        outer: Option<Arc<Self>>,
        is_recursive: bool,
        flows: Vec<Flow>,
    ) -> Arc<Self> {
        let chain_length = outer.as_ref().map_or(1, |outer| outer.chain_length + 1);
        let is_in_cycle = (outer.as_ref())
            .is_some_and(|outer| outer.is_in_cycle || outer.node.depth > node.depth);
        Arc::new(Self {
            is_in_cycle,
            registry,
            node,
            label,
            outer,
            is_recursive,
            chain_length,
            state: Lock::new(State {
                flows,
                closed: false,
            }),
        })
    }

    /// This call and those around it.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |call| call.outer.as_deref())
    }

    pub fn flows(&self) -> Vec<Flow> {
        self.state.lock().flows.clone()
    }

    /// Ends the call, and returns what it did.
    pub fn close(&self) -> Vec<Flow> {
        let mut state = self.state.lock();
        state.closed = true;
        state.flows.clone()
    }

    /// Adds a thread's work. If the call has ended, the work goes straight to its row in `tables`.
    pub fn add(&self, work: &[Flow], tables: &mut RowTables) {
        for (meter, flow) in work.iter().enumerate().filter(|(_, flow)| !flow.is_empty()) {
            let mut state = self.state.lock();
            let total = slot(&mut state.flows, meter);
            total.extend(flow);
            let late = Flow {
                peak: total.peak,
                ..if self.is_recursive {
                    Flow::default()
                } else {
                    *flow
                }
            };
            if state.closed {
                drop(state);
                let place = tables.place_of(&self.registry, &self.node);
                let late = ExactCall {
                    flow: late,
                    exit: clock::now(),
                    ..ExactCall::default()
                };
                tables.row(place).stats.add(meter, &late.figures(), None);
            }
        }
    }
}

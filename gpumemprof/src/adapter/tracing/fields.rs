//! A span's numeric fields, held without the heap.

use std::fmt;

use tracing_core::field::{Field, Visit};

/// One more than a call takes as tags, so that the profiler can report its limit as reached.
const MOST_FIELDS: usize = 9;

#[derive(Clone, Copy, Default)]
pub struct Numbers([Option<(&'static str, f64)>; MOST_FIELDS]);

impl Numbers {
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.0.iter().map_while(|field| *field)
    }

    pub fn extend(&mut self, later: &Self) {
        later.iter().for_each(|(name, value)| self.set(name, value));
    }

    fn set(&mut self, name: &'static str, value: f64) {
        let mut slots = self.0.iter_mut();
        if let Some(slot) = slots.find(|slot| slot.is_none_or(|(known, _)| known == name)) {
            *slot = Some((name, value));
        }
    }
}

impl Visit for Numbers {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value as f64);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value as f64);
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        self.set(field.name(), value as f64);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.set(field.name(), value as f64);
    }

    /// Text is left out: it may be a prompt or a secret, and formatting it runs the program's code.
    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

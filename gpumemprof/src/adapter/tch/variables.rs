//! What tch's collections of named tensors weigh, as a tree of their dotted names.

use std::collections::HashSet;
use std::sync::TryLockError;

use tch::nn::VarStore;
use tch::{CModule, Tensor};

use super::storage::Storage;
use crate::{Footprint, NoteKind, Scale};

struct Variable<'a> {
    path: Vec<&'a str>,
    tensor: &'a Tensor,
    is_parameter: bool,
}

impl Footprint for VarStore {
    fn weigh(&self, scale: &mut Scale) {
        let variables = match self.variables_.try_lock() {
            Ok(variables) => variables,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return scale.unmeasured("it is locked"),
        };
        // The list holds other handles to the same tensors, even while the store is frozen.
        let place = |tensor| Storage::of(tensor).map(|storage| (storage.address, storage.offset));
        let trainable = variables.trainable_variables.iter();
        let trainable: HashSet<_> = trainable.map(|variable| place(&variable.tensor)).collect();
        weigh_named(scale, &variables.named_variables, |tensor| {
            trainable.contains(&place(tensor))
        });
    }
}

impl Footprint for CModule {
    fn weigh(&self, scale: &mut Scale) {
        match self.named_parameters() {
            Ok(parameters) if !parameters.is_empty() => {
                let named = parameters.iter().map(|(name, tensor)| (name, tensor));
                weigh_named(scale, named, |_| true);
                let message = "tch gives a module's parameters, but not its buffers or constants";
                scale.note(NoteKind::LowerBound, message);
            }
            _ => scale.unmeasured("tch gives no parameters for it; a frozen module has none"),
        }
    }
}

fn weigh_named<'a>(
    scale: &mut Scale,
    named: impl IntoIterator<Item = (&'a String, &'a Tensor)>,
    is_parameter: impl Fn(&'a Tensor) -> bool,
) {
    let variable = |(name, tensor): (&'a String, _)| Variable {
        path: name.split('.').collect(),
        tensor,
        is_parameter: is_parameter(tensor),
    };
    let mut variables: Vec<_> = named.into_iter().map(variable).collect();
    // Layer 2 comes before layer 10.
    variables.sort_by_cached_key(|variable| {
        let steps = variable.path.iter();
        let keys = steps.map(|&step| (step.parse::<u64>().ok(), step));
        keys.collect::<Vec<_>>()
    });
    weigh_level(scale, &variables, 0);
}

/// The variables are sorted, and agree in the first `depth` steps of their paths.
fn weigh_level(scale: &mut Scale, variables: &[Variable<'_>], depth: usize) {
    for group in variables.chunk_by(|a, b| a.path.get(depth) == b.path.get(depth)) {
        let first = &group[0];
        match first.path.get(depth) {
            Some(step) => scale.group(step, |scale| weigh_level(scale, group, depth + 1)),
            None if first.is_parameter => first.tensor.weigh(scale),
            None => scale.state(|scale| first.tensor.weigh(scale)),
        }
    }
}

//! What tch's collections of named tensors weigh, as a tree of their dotted names.

use std::collections::HashSet;
use std::sync::TryLockError;

use tch::nn::VarStore;
use tch::{CModule, Tensor};

use super::tensor::Storage;
use crate::{Footprint, NoteKind, Scale};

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
    let variable = |(name, tensor): (&'a String, _)| {
        let path: Vec<&str> = name.split('.').collect();
        (path, (tensor, is_parameter(tensor)))
    };
    let mut variables: Vec<_> = named.into_iter().map(variable).collect();
    // Layer 2 comes before layer 10.
    variables.sort_by_cached_key(|(path, _)| {
        let keys = path.iter().map(|&step| (step.parse::<u64>().ok(), step));
        keys.collect::<Vec<_>>()
    });
    scale.by_paths(&variables, 0, |variable, scale| match *variable {
        (tensor, true) => tensor.weigh(scale),
        (tensor, false) => scale.state(|scale| tensor.weigh(scale)),
    });
}

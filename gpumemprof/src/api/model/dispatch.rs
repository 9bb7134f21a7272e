//! What the derive expands to.
//!
//! A method of [`Probe`] exists only where the field's type has the trait that it needs. Elsewhere
//! the compiler derefs to [`Foreign`] and then to [`Unknown`], and finds a method of the same name.

#![allow(missing_docs)]

use std::marker::PhantomData;
use std::ops::Deref;

use super::scale::MAX_POINTERS;
use super::{Footprint, Scale};

/// The field path at which `profiled` has arrived.
#[derive(Debug, Default)]
pub struct Namer {
    pub(super) path: String,
    depth: usize,
}

impl Namer {
    pub fn group(&mut self, name: &str, visit: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        if length > 0 {
            self.path.push('.');
        }
        self.path.push_str(name);
        self.follow(visit);
        self.path.truncate(length);
    }

    /// Goes one level down, unless a long linked list has made that a risk to the stack.
    pub(super) fn follow(&mut self, visit: impl FnOnce(&mut Self)) {
        if self.depth < MAX_POINTERS {
            self.depth += 1;
            visit(self);
            self.depth -= 1;
        }
    }
}

/// A container of values of its `N`th type argument.
pub trait Holds<const N: usize> {
    type Item: ?Sized;

    fn open(&mut self, namer: &mut Namer, visit: impl FnMut(&mut Self::Item, &mut Namer));
}

pub struct Probe<T: ?Sized, const N: usize>(PhantomData<T>);

impl<T: ?Sized, const N: usize> Probe<T, N> {
    pub fn of(_: &T) -> Self {
        Self(PhantomData)
    }
}

impl<T: Footprint + ?Sized, const N: usize> Probe<T, N> {
    pub fn weigh(&self, value: &T, scale: &mut Scale) {
        value.weigh(scale);
    }

    pub fn name(&self, value: &mut T, namer: &mut Namer) -> Option<()> {
        value.__name_layers(namer);
        Some(())
    }
}

impl<T: Holds<N> + ?Sized, const N: usize> Probe<T, N> {
    pub fn open(
        &self,
        value: &mut T,
        namer: &mut Namer,
        visit: impl FnMut(&mut T::Item, &mut Namer),
    ) {
        value.open(namer, visit);
    }
}

impl<T: ?Sized, const N: usize> Deref for Probe<T, N> {
    type Target = Foreign<T>;

    fn deref(&self) -> &Foreign<T> {
        &Foreign(PhantomData)
    }
}

/// An adapter gives it `weigh` for the types of a framework's trait, for which coherence allows no
/// `Footprint`.
pub struct Foreign<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Deref for Foreign<T> {
    type Target = Unknown;

    fn deref(&self) -> &Unknown {
        &Unknown
    }
}

pub struct Unknown;

impl Unknown {
    pub fn weigh<T: ?Sized>(&self, _: &T, scale: &mut Scale) {
        let name = std::any::type_name::<T>();
        scale.unmeasured(&format!("`{name}` is not known to implement `Footprint`"));
    }

    pub fn name<T: ?Sized>(&self, _: &mut T, _: &mut Namer) -> Option<()> {
        None
    }

    pub fn open<T: ?Sized>(&self, _: &mut T, _: &mut Namer, _: impl FnMut(&mut (), &mut Namer)) {}
}

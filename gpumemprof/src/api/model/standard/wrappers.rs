//! Pointers, cells and options, which add no step to a path.

use std::alloc::Layout;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, TryLockError, TryLockResult};

use super::names_its_items;
use crate::api::model::dispatch::{Holds, Namer};
use crate::api::model::scale::address;
use crate::{Footprint, Scale};

/// For each wrapper, how to reach what it wraps when nothing else can.
macro_rules! holds {
    ($([$($bound:tt)*] $ty:ty: |$this:ident| $item:expr;)*) => {$(
        impl<T: $($bound)*> Holds<0> for $ty {
            type Item = T;

            fn open(&mut self, namer: &mut Namer, mut visit: impl FnMut(&mut T, &mut Namer)) {
                let $this = self;
                if let Some(item) = $item {
                    namer.follow(|namer| visit(item, namer));
                }
            }
        }
    )*};
}

holds! {
    [?Sized] &mut T: |this| Some(&mut **this);
    [?Sized] Box<T>: |this| Some(&mut **this);
    [?Sized] Rc<T>: |this| Rc::get_mut(this);
    [?Sized] Arc<T>: |this| Arc::get_mut(this);
    [?Sized] RefCell<T>: |this| Some(this.get_mut());
    [?Sized] Mutex<T>: |this| Some(this.get_mut().unwrap_or_else(PoisonError::into_inner));
    [?Sized] RwLock<T>: |this| Some(this.get_mut().unwrap_or_else(PoisonError::into_inner));
    [Sized] Option<T>: |this| this.as_mut();
    [Sized] OnceCell<T>: |this| this.get_mut();
    [Sized] OnceLock<T>: |this| this.get_mut();
}

macro_rules! pointers {
    ($($ty:ty: $weigh:ident $(, names item $position:literal)?;)*) => {$(
        impl<T: Footprint + ?Sized> Footprint for $ty {
            fn weigh(&self, scale: &mut Scale) {
                $weigh::<T>(self, scale);
            }

            fn __name(&self) -> String {
                T::__name(self)
            }

            fn __key(&self) -> Option<String> {
                T::__key(self)
            }

            $(names_its_items!($position);)?
        }
    )*};
}

pointers! {
    &T: weigh_borrowed;
    &mut T: weigh_borrowed, names item 0;
    Box<T>: weigh_boxed, names item 0;
    Rc<T>: weigh_counted, names item 0;
    Arc<T>: weigh_counted, names item 0;
}

fn weigh_borrowed<T: Footprint + ?Sized>(value: &T, scale: &mut Scale) {
    // Neither text nor a number holds anything, so two references to one share nothing.
    let is_text = std::any::type_name::<T>() == std::any::type_name::<str>();
    if size_of_val(value) == 0 || value.__scalar().is_some() || is_text {
        value.weigh(scale);
    } else {
        scale.once(value, |scale| value.weigh(scale));
    }
}

fn weigh_boxed<T: Footprint + ?Sized>(value: &T, scale: &mut Scale) {
    let (start, bytes) = (address(value), size_of_val(value));
    scale.block(start, bytes, |scale| value.weigh(scale));
}

/// `Rc` and `Arc` keep two counts before the value.
fn weigh_counted<T: Footprint + ?Sized>(value: &T, scale: &mut Scale) {
    let counts = Layout::new::<[usize; 2]>();
    let Ok((block, offset)) = counts.extend(Layout::for_value(value)) else {
        return scale.unmeasured("its size overflows");
    };
    let start = address(value).saturating_sub(offset);
    scale.block(start, block.pad_to_align().size(), |scale| {
        scale.once(value, |scale| value.weigh(scale));
    });
}

macro_rules! optional {
    ($($ty:ident: $get:ident),*) => {$(
        impl<T: Footprint> Footprint for $ty<T> {
            fn weigh(&self, scale: &mut Scale) {
                if let Some(value) = self.$get() {
                    value.weigh(scale);
                }
            }

            names_its_items!(0);
        }
    )*};
}

optional!(Option: as_ref, OnceCell: get, OnceLock: get);

/// What is `Copy` owns nothing.
impl<T: Copy> Footprint for Cell<T> {
    fn weigh(&self, _: &mut Scale) {}
}

impl<T: Footprint + ?Sized> Footprint for RefCell<T> {
    fn weigh(&self, scale: &mut Scale) {
        match self.try_borrow() {
            Ok(value) => T::weigh(&value, scale),
            Err(_) => scale.unmeasured("it is mutably borrowed"),
        }
    }

    names_its_items!(0);
}

impl<T: Footprint + ?Sized> Footprint for Mutex<T> {
    fn weigh(&self, scale: &mut Scale) {
        weigh_locked(self.try_lock(), scale);
    }

    names_its_items!(0);
}

impl<T: Footprint + ?Sized> Footprint for RwLock<T> {
    fn weigh(&self, scale: &mut Scale) {
        weigh_locked(self.try_read(), scale);
    }

    names_its_items!(0);
}

/// Never waits, since the caller may be the one that holds the lock.
fn weigh_locked(lock: TryLockResult<impl std::ops::Deref<Target: Footprint>>, scale: &mut Scale) {
    match lock {
        Ok(value) => (*value).weigh(scale),
        Err(TryLockError::Poisoned(poisoned)) => (*poisoned.into_inner()).weigh(scale),
        Err(TryLockError::WouldBlock) => scale.unmeasured("it is locked"),
    }
}

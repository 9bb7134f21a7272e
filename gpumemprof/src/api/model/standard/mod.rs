//! `Footprint` for the standard library's types. Numbers, text and others with no fields are here.

mod collections;
mod wrappers;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::atomic;
use std::{num, rc, sync, time};

use crate::api::model::scale::address;
use crate::{Footprint, Scale};

/// The method of `Footprint` that names layers, for a type that `Holds` them.
macro_rules! names_its_items {
    ($position:literal) => {
        fn __name_layers(&mut self, namer: &mut Namer) {
            Holds::<$position>::open(self, namer, Footprint::__name_layers);
        }
    };
}

macro_rules! scalars {
    (are_parameters = $are_parameters:literal: $($ty:ident)*) => {$(
        impl Footprint for $ty {
            fn weigh(&self, _: &mut Scale) {}

            fn __key(&self) -> Option<String> {
                Some(self.to_string())
            }

            fn __scalar(&self) -> Option<(&'static str, bool)> {
                Some((stringify!($ty), $are_parameters))
            }
        }
    )*};
}

/// For types that hold nothing outside themselves.
macro_rules! weightless {
    ($($ty:ty),* $(,)?) => {$(
        impl Footprint for $ty {
            fn weigh(&self, _: &mut Scale) {}
        }
    )*};
}

#[allow(unused_macros, reason = "only adapters use it, and each is optional")]
macro_rules! footprints {
    ($($($ty:ty),+ => |$this:ident, $scale:ident| $body:expr;)*) => {$($(
        impl $crate::Footprint for $ty {
            fn weigh(&self, $scale: &mut $crate::Scale) {
                let $this = self;
                $body
            }
        }
    )+)*};
}

pub(crate) use footprints;
use names_its_items;
pub(crate) use scalars;
pub(crate) use weightless;

scalars!(are_parameters = true: f32 f64);
scalars!(are_parameters = false: u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize bool char);

weightless! {
    (), OsStr, Path, time::Duration, time::Instant, time::SystemTime,
    num::NonZeroU8, num::NonZeroU16, num::NonZeroU32, num::NonZeroU64, num::NonZeroUsize,
    atomic::AtomicBool, atomic::AtomicI32, atomic::AtomicU32, atomic::AtomicIsize,
    atomic::AtomicUsize,
}

#[cfg(target_has_atomic = "64")]
weightless!(atomic::AtomicI64, atomic::AtomicU64);

impl<T: ?Sized> Footprint for PhantomData<T> {
    fn weigh(&self, _: &mut Scale) {}
}

impl<T: ?Sized> Footprint for rc::Weak<T> {
    fn weigh(&self, _: &mut Scale) {}
}

impl<T: ?Sized> Footprint for sync::Weak<T> {
    fn weigh(&self, _: &mut Scale) {}
}

impl Footprint for str {
    fn weigh(&self, _: &mut Scale) {}

    fn __key(&self) -> Option<String> {
        Some(self.to_owned())
    }
}

impl Footprint for String {
    fn weigh(&self, scale: &mut Scale) {
        scale.claim(self.as_ptr().addr(), self.capacity());
    }

    fn __key(&self) -> Option<String> {
        Some(self.clone())
    }
}

impl Footprint for OsString {
    fn weigh(&self, scale: &mut Scale) {
        scale.claim(address(self.as_os_str()), self.capacity());
    }
}

impl Footprint for PathBuf {
    fn weigh(&self, scale: &mut Scale) {
        scale.claim(address(self.as_path()), self.capacity());
    }
}

impl<T: Footprint + ToOwned<Owned: Footprint> + ?Sized> Footprint for Cow<'_, T> {
    fn weigh(&self, scale: &mut Scale) {
        match self {
            Cow::Borrowed(borrowed) => Footprint::weigh(borrowed, scale),
            Cow::Owned(owned) => owned.weigh(scale),
        }
    }

    fn __key(&self) -> Option<String> {
        T::__key(self)
    }
}

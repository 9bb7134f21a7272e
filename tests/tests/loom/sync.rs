//! The product's atomics, on loom's.
//!
//! Loom's own cannot be made in a `const fn`, and making one counts as a write. So the first thread
//! makes a stock, from which each takes one at its first use. All start at zero.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use loom::sync::{Mutex, atomic};

macro_rules! stocked {
    ($($name:ident($value:ty): $count:literal of $model:ty;)*) => {
        #[derive(Default)]
        #[expect(non_snake_case)]
        struct Stock {
            $($name: Vec<$model>,)*
        }

        pub fn make_atomics() {
            STOCK.set(Stock {
                $($name: (0..$count).map(|_| Default::default()).collect(),)*
            });
        }

        $(
            #[derive(Default)]
            pub struct $name(OnceLock<$model>);

            impl $name {
                pub const fn new(_: $value) -> Self {
                    Self(OnceLock::new())
                }
            }

            impl std::ops::Deref for $name {
                type Target = $model;

                fn deref(&self) -> &$model {
                    self.0.get_or_init(|| STOCK.with_borrow_mut(|stock| stock.$name.pop().unwrap()))
                }
            }
        )*
    };
}

stocked! {
    AtomicBool(bool): 8 of atomic::AtomicBool;
    AtomicU8(u8): 4 of atomic::AtomicU8;
    AtomicI64(i64): 16 of atomic::AtomicI64;
    AtomicU64(u64): 8 of atomic::AtomicU64;
    AtomicU128(u128): 2 of Wide;
}

thread_local!(static STOCK: RefCell<Stock> = RefCell::default());

/// Loom has none of this width. The processors' own are sequentially consistent, as this is.
#[derive(Default)]
pub struct Wide(Mutex<u128>);

impl Wide {
    pub fn load(&self, _: Ordering) -> u128 {
        *self.0.lock().unwrap()
    }

    pub fn store(&self, value: u128, _: Ordering) {
        *self.0.lock().unwrap() = value;
    }

    pub fn compare_exchange(
        &self,
        old: u128,
        new: u128,
        set: Ordering,
        fetch: Ordering,
    ) -> Result<u128, u128> {
        self.fetch_update(set, fetch, |now| (now == old).then_some(new))
    }

    pub fn fetch_update(
        &self,
        _: Ordering,
        _: Ordering,
        update: impl Fn(u128) -> Option<u128>,
    ) -> Result<u128, u128> {
        let mut value = self.0.lock().unwrap();
        let new = update(*value).ok_or(*value)?;
        Ok(std::mem::replace(&mut *value, new))
    }
}

pub fn must_wait_for_fork() -> bool {
    false
}

pub fn back_off(_: u32) {
    loom::thread::yield_now();
}

//! Lists that later rooms add to, which is how a room hears of them without naming them.

use std::sync::OnceLock;

const MOST: usize = 48;

pub(crate) struct Registered<T>([OnceLock<T>; MOST]);

impl<T: Copy> Registered<T> {
    pub const fn new() -> Self {
        Self([const { OnceLock::new() }; _])
    }

    /// For [`register!`].
    pub fn add(&self, value: T) {
        let is_added = self.0.iter().any(|slot| slot.set(value).is_ok());
        debug_assert!(is_added);
    }

    /// In no set order.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.0.iter().map_while(OnceLock::get).copied()
    }
}

/// Runs a statement as the program is loaded. Feature `off` leaves it out, unless `always`.
///
/// Crates such as `ctor` and `inventory` do the same, but perhaps after the program's own
/// constructors, which may open scopes.
macro_rules! at_load {
    (always $work:expr) => {
        const _: () = {
            extern "C" fn run() {
                $work;
                // No tail call: `dlsym` goes by its return address, and crashes on the loader's own.
                std::hint::black_box(());
            }
            // SAFETY: each section holds pointers to such functions, and this one needs no runtime.
            #[used]
            #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
            #[cfg_attr(windows, unsafe(link_section = ".CRT$XCT"))]
            #[cfg_attr(all(unix, not(target_vendor = "apple"), not(miri)), unsafe(link_section = ".init_array.00100"))]
            #[cfg_attr(all(target_os = "linux", miri), unsafe(link_section = ".init_array"))]
            static RUN: extern "C" fn() = run;
        };
    };
    ($work:expr) => {
        #[cfg(not(feature = "off"))]
        $crate::base::at_load!(always $work);
        #[cfg(feature = "off")]
        const _: fn() = || {
            $work;
        };
    };
}

/// Adds a value to a list as the program is loaded.
macro_rules! register {
    (always $list:path, $value:expr) => {
        $crate::base::at_load!(always $list.add($value));
    };
    ($list:path, $value:expr) => {
        $crate::base::at_load!($list.add($value));
    };
}

pub(crate) use at_load;
pub(crate) use register;

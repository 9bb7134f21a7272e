//! The C entry points. Their callers keep the contracts of `cuda.h` and `nvml.h`.

use std::ffi::{CStr, c_char};

use crate::error::{INVALID_VALUE, NOT_INITIALIZED, Result, require};
use crate::journal::Function;
use crate::state::{self, State};

/// Defines entry points as `name | alias (state, arguments) { body }`. Each counts the call, takes
/// the lock, passes `$gate` and returns the body's `Result` as a code.
macro_rules! exports {
    ($gate:path; $($name:ident $(| $alias:ident)* ($($parameters:tt)*) $body:block)*) => {
        exports!(@all $gate; $([$name $($alias)*] ($($parameters)*) $body)*);
    };
    (@all $gate:path; $([$($name:ident)*] $parameters:tt $body:block)*) => {
        $($(exports!(@one $gate; $name $parameters $body);)*)*

        pub fn address_of(name: &str) -> Option<usize> {
            match name {
                $($(stringify!($name) => Some($name as *const () as usize),)*)*
                _ => None,
            }
        }
    };
    (@one $gate:path; $name:ident ($state:pat $(, $argument:ident: $type:ty)*) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            static FUNCTION: $crate::journal::Function = $crate::journal::Function::new(
                $crate::error::c_str(concat!(stringify!($name), "\0")),
            );
            $crate::api::enter(&FUNCTION, $gate, |$state| $body)
        }
    };
}

mod control;
mod device;
mod execution;
mod loader;
mod memory;
mod nvml;

fn enter(
    function: &Function,
    gate: impl FnOnce(&State) -> Result,
    body: impl FnOnce(&mut State) -> Result,
) -> u32 {
    let mut state = state::lock();
    state.journal.enter(function);
    let outcome = gate(&state).and_then(|()| body(&mut state));
    outcome.err().unwrap_or(0)
}

fn always(_: &State) -> Result {
    Ok(())
}

fn after_init(state: &State) -> Result {
    require(state.initialised, NOT_INITIALIZED)
}

/// A pointer argument. Only a C caller makes one, so it is null or valid for what its header says.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Pointer<T>(*mut T);

impl<T: Copy> Pointer<T> {
    fn is_null(self) -> bool {
        self.0.is_null()
    }

    fn cast<U>(self) -> Pointer<U> {
        Pointer(self.0.cast())
    }

    fn at(self, index: usize) -> Self {
        if self.is_null() {
            self
        } else {
            Self(self.0.wrapping_add(index))
        }
    }

    fn get(self) -> Result<T> {
        require(!self.is_null(), INVALID_VALUE)?;
        // SAFETY: the type's invariant; it is not null.
        Ok(unsafe { self.0.read_unaligned() })
    }

    fn set(self, value: T) -> Result {
        self.fill(|| Ok(value))
    }

    /// Does not run `make` if its value would be lost.
    fn fill(self, make: impl FnOnce() -> Result<T>) -> Result {
        require(!self.is_null(), INVALID_VALUE)?;
        let value = make()?;
        // SAFETY: the type's invariant; it is not null.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    fn set_optional(self, value: T) -> Result {
        if self.is_null() {
            Ok(())
        } else {
            self.set(value)
        }
    }

    fn zero(self, count: usize) -> Result {
        if count > 0 {
            require(!self.is_null(), INVALID_VALUE)?;
            // SAFETY: the type's invariant; the caller passed `count` with it.
            unsafe { self.0.write_bytes(0, count) };
        }
        Ok(())
    }
}

impl Pointer<c_char> {
    fn text(&self) -> Option<&CStr> {
        // SAFETY: the type's invariant; the headers ask for a terminated string.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    /// Writes as much of `text` as fits with a terminator.
    fn set_text(self, capacity: usize, text: &str) -> Result {
        let room = capacity.checked_sub(1).ok_or(INVALID_VALUE)?;
        let mut bytes = text.bytes().take(room).chain([0]).enumerate();
        bytes.try_for_each(|(index, byte)| self.at(index).set(byte as c_char))
    }
}

//! Impl blocks, traits, and functions that need `unsafe`.

#![deny(warnings, clippy::pedantic)]

use std::fmt::{self, Display};

use crate::support::{block_on, profile_function, scopes_of};

struct Trainer<T>(T);

macro_rules! generated_method {
    () => {
        fn generated() {}
    };
}

#[profile_function]
impl<T: Copy> self::Trainer<T> {
    #![allow(non_snake_case)]

    const HOOK: fn() = {
        fn hook() {}
        hook
    };

    const fn new(value: T) -> Self {
        Self(value)
    }

    fn Run(&self) -> T {
        self.r#loop()
    }

    fn r#loop(&self) -> T {
        self.0
    }

    #[profile_function(name = "renamed")]
    fn named() {}

    #[profile_function(skip)]
    fn skipped() {}

    #[cfg_attr(test, profile_function(skip))]
    fn skipped_by_condition() {}

    #[cfg(any())]
    fn chosen() -> Missing {}

    #[cfg(test)]
    fn chosen() {}

    generated_method!();
}

#[profile_function]
impl<T> Display for Trainer<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("trainer")
    }
}

#[test]
fn methods_are_named_after_their_type() {
    const TRAINER: Trainer<u8> = Trainer::new(1);
    let scopes = scopes_of(|| {
        assert_eq!(TRAINER.Run(), 1);
        assert_eq!(TRAINER.to_string(), "trainer");
        Trainer::<u8>::named();
        Trainer::<u8>::chosen();
    });
    let expected = [
        "Trainer::Run",
        "Trainer::Run/Trainer::loop",
        "Trainer::chosen",
        "Trainer::fmt",
        "renamed",
    ];
    assert_eq!(scopes, expected);
}

#[test]
fn skipped_const_and_generated_methods_open_no_scope() {
    #[profile_function(skip)]
    const fn alone() {}

    let scopes = scopes_of(|| {
        alone();
        Trainer::new(1_u8);
        Trainer::<u8>::skipped();
        Trainer::<u8>::skipped_by_condition();
        Trainer::<u8>::generated();
        Trainer::<u8>::HOOK();
    });
    assert_eq!(scopes, [""; 0]);
}

#[test]
fn traits_and_their_implementations() {
    #[profile_function]
    trait Layer {
        fn required(&self);

        fn provided(&self) {
            self.required();
        }
    }

    trait Marked: Sized {
        #[profile_function]
        fn consumed(self) {}

        #[profile_function]
        async fn later(&self) {}
    }

    #[profile_function]
    impl Layer for [(u8, String)] {
        fn required(&self) {}
    }

    #[profile_function(name = "Text")]
    impl Layer for String {
        fn required(&self) {}
    }

    impl Marked for u8 {}

    let scopes = scopes_of(|| {
        String::new().provided();
        [(1, String::new())].required();
        1.consumed();
        block_on(1.later());
    });
    let expected = [
        "Layer::provided",
        "Layer::provided/Text::required",
        "[(u8, String)]::required",
        "consumed",
        "later",
    ];
    assert_eq!(scopes, expected);
}

#[test]
fn unsafe_and_extern_functions() {
    #[profile_function]
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn read(pointer: *const u8) -> u8 {
        *pointer
    }

    #[profile_function]
    #[allow(unsafe_op_in_unsafe_fn)]
    async unsafe fn read_later(pointer: *const u8) -> u8 {
        *pointer
    }

    #[profile_function]
    extern "C" fn callback(value: std::ffi::c_int) -> std::ffi::c_int {
        value + 1
    }

    let scopes = scopes_of(|| {
        let (byte, pointer): (u8, extern "C" fn(i32) -> i32) = (7, callback);
        assert_eq!(pointer(1), 2);
        // SAFETY: `byte` outlives both calls.
        let read = unsafe { (read(&raw const byte), block_on(read_later(&raw const byte))) };
        assert_eq!(read, (7, 7));
    });
    assert_eq!(scopes, ["callback", "read", "read_later"]);
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn a_naked_method_is_left_out() {
    struct Raw;

    #[profile_function]
    impl Raw {
        // SAFETY: returning at once is a valid function of the C ABI.
        #[unsafe(naked)]
        extern "C" fn nothing() {
            std::arch::naked_asm!("ret")
        }
    }

    assert_eq!(scopes_of(|| Raw::nothing()), [""; 0]);
}

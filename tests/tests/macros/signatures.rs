//! Annotated code compiles as it did, does what it did, and raises no lint.

#![forbid(unsafe_code)]
#![deny(warnings, clippy::pedantic)]

use std::error::Error;
use std::fmt::{Debug, Display};
use std::num::ParseIntError;
use std::panic::Location;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use crate::support::{block_on, profile_function, scopes_of};

#[test]
fn generics_and_impl_trait() {
    #[profile_function]
    fn joined<'a, T, const N: usize>(items: [T; N], separator: impl Into<&'a str>) -> String
    where
        T: Display,
    {
        items.map(|item| item.to_string()).join(separator.into())
    }

    #[profile_function]
    fn doubled(items: impl IntoIterator<Item = u8>) -> impl Iterator<Item = u8> {
        items.into_iter().map(|item| item * 2)
    }

    #[profile_function]
    fn trimmer() -> impl Fn(&str) -> &str {
        |text| text.trim()
    }

    #[profile_function]
    async fn async_trimmer() -> impl Fn(&str) -> &str {
        str::trim
    }

    let scopes = scopes_of(|| {
        assert_eq!(joined([1, 2], "-"), "1-2");
        assert_eq!(doubled([1, 2]).sum::<u8>(), 6);
        assert_eq!(trimmer()(" a "), "a");
        assert_eq!(block_on(async_trimmer())(" a "), "a");
    });
    assert_eq!(scopes, ["async_trimmer", "doubled", "joined", "trimmer"]);
}

#[derive(Clone, Debug, Default)]
struct Pair {
    left: String,
    right: String,
}

fn pair() -> Pair {
    Pair {
        left: "l".into(),
        right: "r".into(),
    }
}

macro_rules! is_self {
    (self) => {
        true
    };
    ($other:tt) => {
        false
    };
}

#[profile_function]
impl Pair {
    fn shared(&self) -> &str {
        &self.left
    }

    fn exclusive(&mut self, right: bool) -> &mut String {
        if right {
            return &mut self.right;
        }
        &mut self.left
    }

    async fn exclusive_later(&mut self) -> &mut String {
        &mut self.left
    }

    fn partial(self) -> String {
        self.right
    }

    fn changed(mut self) -> Self {
        self.left.push('!');
        self
    }

    async fn changed_later(mut self) -> Self {
        self.left.push('?');
        self
    }

    fn boxed(self: Box<Self>) -> String {
        self.left
    }

    fn counted(self: Rc<Self>) -> Rc<Self> {
        self
    }

    fn atomic(self: &Arc<Self>) -> usize {
        Arc::strong_count(self)
    }

    fn pinned(self: Pin<&mut Self>) -> &mut String {
        &mut self.get_mut().left
    }

    fn shown(self) -> (String, bool, &'static str) {
        (format!("{self:?}"), is_self!(self), stringify!(self))
    }

    fn appended(self, to: &mut String) -> &mut String {
        to.push_str(&format!("{}{}", self.left, self.right).repeat(2));
        to
    }

    fn erased(self, early: bool) -> Box<dyn Debug> {
        if early {
            return Box::new(1);
        }
        Box::new(format!("{0}{0}", self.left))
    }

    fn stripper(self) -> impl Fn(&str) -> &str {
        assert!(!self.left.is_empty());
        move |text| text.trim_start_matches(&self.left)
    }

    fn fail(self) -> ! {
        panic!("{self:?}")
    }

    fn with_items(self) -> String {
        use std::convert::{self};
        struct Inner(String);
        impl Inner {
            fn take(self) -> String {
                self.0
            }
        }
        convert::identity(Inner(self.left).take()) + &self::pair().right
    }

    #[track_caller]
    fn located(self) -> (u32, String) {
        assert!(self.left.len() < 2);
        (
            Location::caller().line(),
            format!("{{self}} {self:?} {}", self.right),
        )
    }
}

#[test]
fn receivers() {
    let scopes = scopes_of(|| {
        let mut value = pair();
        value.exclusive(true).push('1');
        block_on(value.exclusive_later()).push('2');
        Pin::new(&mut value).pinned().push('3');
        assert_eq!(value.shared(), "l23");
        assert_eq!(value.partial(), "r1");
        assert_eq!(block_on(pair().changed().changed_later()).left, "l!?");
        assert_eq!(Box::new(pair()).boxed(), "l");
        assert_eq!(Rc::strong_count(&Rc::new(pair()).counted()), 1);
        assert_eq!(Arc::new(pair()).atomic(), 1);
        assert_eq!(pair().with_items(), "lr");
    });
    assert_eq!(scopes.len(), 11, "{scopes:?}");
}

#[test]
fn self_inside_macros() {
    let shown = format!("{:?}", pair());
    assert_eq!(pair().shown(), (shown.clone(), true, "self"));
    assert_eq!(pair().appended(&mut String::new()), "lrlr");
    assert_eq!(format!("{:?}", pair().erased(true)), "1");
    assert_eq!(pair().stripper()("llama"), "ama");
    let panic = std::panic::catch_unwind(|| pair().fail()).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&shown));
}

#[test]
fn track_caller() {
    #[profile_function]
    #[track_caller]
    fn line(_owned: String) -> u32 {
        Location::caller().line()
    }

    assert_eq!(line(String::new()), line!());
    let expected = format!("{{self}} {:?} r", pair());
    assert_eq!(pair().located(), (line!(), expected));
    let panic = std::panic::catch_unwind(|| pair().changed().located()).unwrap_err();
    assert_eq!(
        panic.downcast_ref(),
        Some(&"assertion failed: self.left.len() < 2")
    );
}

#[test]
fn patterns() {
    struct Marker;

    #[profile_function]
    fn all(
        Pair { left, .. }: Pair,
        (mut first, ref mut second): (String, String),
        &(text, _): &(&str, u8),
        _: String,
        Marker: Marker,
        whole @ [_, _]: [String; 2],
    ) -> String {
        second.push_str(text);
        first += second;
        left + &first + &whole.concat()
    }

    let text = String::from;
    let joined = all(
        pair(),
        (text("a"), text("b")),
        &("c", 0),
        text("-"),
        Marker,
        [text("d"), text("e")],
    );
    assert_eq!(joined, "labcde");
}

#[test]
fn conditional_and_unused_parameters() {
    #[profile_function]
    fn chosen(#[cfg(any())] absent: Missing, #[cfg(test)] present: String) -> String {
        present
    }

    #[profile_function]
    async fn later(
        #[cfg(any())] absent: Missing,
        #[cfg(any())] (a, b): Missing,
        #[expect(unused_variables)] unused: String,
        present: String,
    ) -> String {
        #[cfg(any())]
        drop(absent);
        present
    }

    #[profile_function]
    #[expect(unused_variables)]
    fn still_warns(unused: String) {}

    assert_eq!(chosen("a".into()), "a");
    assert_eq!(block_on(later("a".into(), "b".into())), "b");
    assert_eq!(scopes_of(|| still_warns(String::new())), ["still_warns"]);
}

#[test]
fn question_mark_and_coercions() {
    #[profile_function]
    fn parse(text: &str) -> Result<Box<dyn Debug>, Box<dyn Error>> {
        Ok(Box::new(text.parse::<u8>()?))
    }

    #[profile_function]
    async fn parse_later(text: &str) -> Result<Box<dyn Debug>, Box<dyn Error>> {
        if text.is_empty() {
            return Ok(Box::new(()));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }

    #[profile_function]
    async fn opaque(text: &str) -> Result<impl Debug, ParseIntError> {
        Ok(text.parse::<u8>()? + 1)
    }

    #[profile_function]
    async fn slice(items: &[u8; 2]) -> &[u8] {
        items
    }

    assert_eq!(format!("{:?}", parse("1")), "Ok(1)");
    assert_eq!(format!("{:?}", block_on(parse_later(""))), "Ok(())");
    assert_eq!(format!("{:?}", block_on(opaque("1"))), "Ok(2)");
    assert!(parse("x").is_err() && block_on(parse_later("x")).is_err());
    assert_eq!(block_on(slice(&[1, 2])), [1, 2]);
}

#[test]
fn diverging() {
    #[profile_function]
    fn never(message: String) -> ! {
        std::panic::panic_any(message)
    }

    #[profile_function]
    async fn never_later() -> ! {
        panic!("later")
    }

    #[profile_function]
    async fn uninhabited() -> std::convert::Infallible {
        panic!("uninhabited")
    }

    let scopes = scopes_of(|| {
        assert!(std::panic::catch_unwind(|| never(String::new())).is_err());
        assert!(std::panic::catch_unwind(|| block_on(never_later())).is_err());
        assert!(std::panic::catch_unwind(|| block_on(uninhabited())).is_err());
    });
    assert_eq!(scopes, ["never", "never_later", "uninhabited"]);
}

#[test]
fn inner_attributes_and_raw_identifiers() {
    #[profile_function]
    fn r#match(r#in: String) -> String {
        //! An inner doc comment.
        #![allow(non_snake_case)]
        let Loud = r#in + "!";
        Loud + "!"
    }

    assert_eq!(
        scopes_of(|| assert_eq!(r#match("a".into()), "a!!")),
        ["match"]
    );
}

#[test]
fn inside_macro_rules() {
    macro_rules! define {
        ($name:ident, $label:literal, $ty:ty, $sum:expr, $argument:ident, $body:block) => {
            #[profile_function(name = $label)]
            fn $name($argument: $ty) -> $ty $body

            #[profile_function]
            impl Number {
                fn plain() -> u8 {
                    $sum * 2
                }

                fn consuming(self) -> u8 {
                    $sum * self.0
                }

                fn with_inner_attribute() -> u8 {
                    #![allow(non_snake_case)]
                    $sum * 2
                }
            }
        };
    }
    struct Number(u8);
    define!(generated, "label", String, 1 + 2, text, { text + "!" });

    assert_eq!(
        scopes_of(|| assert_eq!(generated("a".into()), "a!")),
        ["label"]
    );
    assert_eq!(
        [
            Number::plain(),
            Number(2).consuming(),
            Number::with_inner_attribute()
        ],
        [6; 3]
    );
}

#[test]
fn generated_names_do_not_collide() {
    #[profile_function]
    async fn collide(arg1: String, (future, value): (String, String), profiler: String) -> String {
        arg1 + &future + &value + &profiler
    }

    let text = String::from;
    assert_eq!(
        block_on(collide(text("a"), (text("b"), text("c")), text("d"))),
        "abcd"
    );
}

/// Hygiene hides variables from one another, but not these from a generated pattern.
#[test]
#[allow(non_upper_case_globals)]
fn statics_and_constants_do_not_collide() {
    use crate::runtime::{Profiler, cleanup_on_oom, timed};

    static profiler: std::sync::LazyLock<Profiler> = std::sync::LazyLock::new(Profiler::new);
    static future: usize = 1;
    static arg0: usize = 2;
    static _scope: usize = 0;
    static _call: usize = 0;
    const value: usize = 4;
    const result: usize = 8;
    const kept0: usize = 16;

    #[profile_function(profiler = profiler)]
    async fn later((text, _): (String, u8)) -> usize {
        text.len() + future + arg0 + value
    }

    #[profile_function(profiler = profiler)]
    #[timed]
    #[cleanup_on_oom]
    fn now(text: String) -> Result<usize, ParseIntError> {
        Ok(text.parse::<usize>()? + result + kept0)
    }

    assert_eq!(block_on(later((String::new(), 0))), 7);
    assert_eq!(now("1".into()), Ok(25));
    let recorded = crate::support::paths(&profiler.get_summary());
    assert_eq!(recorded, ["later", "now"]);
}

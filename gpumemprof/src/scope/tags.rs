//! Tags: values that tell one call of a scope from another.

use super::guard::ScopeGuard;
use super::limits::{Limit, MAX_TAG_BYTES, MAX_TAGS};
use super::stack::{Frame, Role, Stack};
use super::threads;
use crate::base::fixed_text::FixedText;
use crate::base::internal;
use crate::record::TagValue;

/// A tag's value, held without the heap.
#[derive(Clone, Copy)]
pub enum Inline {
    Number(f64),
    #[expect(private_interfaces, reason = "this enum cannot be named from outside")]
    Text(FixedText<MAX_TAG_BYTES>),
}

pub(crate) type Tag = (&'static str, Inline);

impl Inline {
    pub(crate) fn to_value(self) -> TagValue {
        match self {
            Self::Number(number) => TagValue::Number(number),
            Self::Text(text) => TagValue::Text(text.as_str().into()),
        }
    }
}

/// What a tag's value may be: a number, a `bool` or text.
pub trait ToTag {
    #[doc(hidden)]
    fn to_tag(&self) -> Inline;
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl ToTag for $type {
            fn to_tag(&self) -> Inline {
                // JSON has no way to write the others as numbers.
                let number = *self as f64;
                if number.is_finite() { Inline::Number(number) } else { Inline::Text(FixedText::of(number)) }
            }
        }
    )*};
}

macro_rules! texts {
    ($($type:ty)*) => {$(
        impl ToTag for $type {
            fn to_tag(&self) -> Inline {
                Inline::Text(FixedText::of(self))
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64);
texts!(bool str String);

impl<T: ToTag + ?Sized> ToTag for &T {
    fn to_tag(&self) -> Inline {
        (**self).to_tag()
    }
}

/// Tags the innermost open scope's current call, or does nothing outside any scope.
///
/// The call with the highest peak keeps its tags. With one or two that are numbers, the report
/// fits the peak against them: see [`Summary::fit`](crate::Summary::fit).
///
/// ```
/// #[gpumemprof::profile_function]
/// fn forward(tokens: &[u32]) {
///     gpumemprof::tag("seq_len", tokens.len());
/// }
/// ```
#[inline]
pub fn tag(key: &'static str, value: impl ToTag) {
    tag_where(key, &value, |stack| {
        let place = stack.top()?.place;
        stack
            .tables
            .registry(place)
            .is_enabled()
            .then(|| stack.depth - 1)
    });
}

/// Tags the innermost scope if it has this name, which it has not if it went unrecorded.
#[inline(always)]
pub fn tag_scope(name: &str, key: &'static str, value: impl ToTag) {
    if crate::base::OFF {
        return;
    }
    tag_where(key, &value, |stack| {
        let top = stack.open_frames().last()?;
        (*stack.tables.node(top.place).name == *name || top.call.label.real_name == name)
            .then(|| stack.depth - 1)
    });
}

impl ScopeGuard {
    /// Tags this call, as [`tag`] does.
    ///
    /// ```
    /// let _scope = gpumemprof::profile_context("forward").tag("batch", 32).tag("dtype", "f16");
    /// ```
    #[inline]
    pub fn tag(self, key: &'static str, value: impl ToTag) -> Self {
        if !crate::base::OFF
            && let Some(id) = self.frame()
        {
            tag_where(key, &value, |stack| {
                stack.open_frames().iter().rposition(|frame| frame.id == id)
            });
        }
        self
    }
}

#[inline]
fn tag_where(key: &'static str, value: &dyn ToTag, find: impl FnOnce(&mut Stack) -> Option<usize>) {
    if crate::base::OFF || !threads::has_open_scopes() {
        return;
    }
    let (value, own) = (value.to_tag(), internal());
    if !own.is_nested() {
        threads::with_stack(|stack| {
            let at = find(stack)?;
            let Frame {
                call, place, role, ..
            } = &mut stack.frames[at];
            let tags = &mut call.label.tags;
            match tags.iter().position(|(other, _)| *other == key) {
                _ if *role == Role::Attachment => {}
                Some(known) => tags[known].1 = value,
                None if tags.len() < MAX_TAGS => tags.push((key, value)),
                None => stack.tables.registry(*place).reached.note(Limit::Tags),
            }
            crate::meter::live::get().map(|section| stack.show_on(section, true))
        });
    }
}

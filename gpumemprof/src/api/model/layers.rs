//! Writing `Footprint` for a framework's many layers.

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

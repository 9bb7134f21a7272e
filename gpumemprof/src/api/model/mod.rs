//! Models: their forward passes as scopes, and what they weigh.

pub(crate) mod dispatch;
pub(crate) mod forward;
pub(crate) mod name;
mod profiled;
pub(crate) mod scale;
pub(crate) mod standard;
pub(crate) mod watch;

pub use forward::{Forward, ForwardMut};
/// Implements [`Footprint`] for a struct or enum, which gives it `.footprint()` and `.profiled()`.
///
/// ```
/// use gpumemprof::Profiled;
/// use gpumemprof::prelude::*;
///
/// #[derive(Profiled)]
/// #[profiled(name = "tiny")] // instead of `tiny_net`
/// struct TinyNet {
///     #[profiled(name = "blocks")]
///     layers: Vec<Profiled<Vec<f32>>>,
///     log: std::io::Stdout, // has no `Footprint`, so it is listed as unmeasured
///     #[profiled(skip)]
///     scratch: Vec<u8>,
/// }
///
/// let layers = vec![vec![0.0; 256].into()];
/// let model = TinyNet { layers, log: std::io::stdout(), scratch: Vec::new() }.profiled();
/// assert_eq!(model.inner().layers[0].name(), "blocks.0");
///
/// let footprint = model.footprint();
/// assert_eq!(footprint.get("blocks.0").unwrap().measured_bytes(), 1024);
/// assert_eq!(footprint.unmeasured()[0].path, "log");
/// ```
///
/// No bound is added to a type parameter: a field of type `T` is weighed if the type itself
/// declares `T: Footprint`.
///
/// | Attribute | On the type | On a field | On a variant |
/// |---|---|---|---|
/// | `#[profiled(name = "…")]` | Names the model | Renames its step in a path | Adds a step |
/// | `#[profiled(skip)]` | An error | Neither weighed nor named | The same for all its fields |
///
/// Items are named by position, and a map's values by their keys if those are strings or numbers.
/// Pointers, cells, `Option`, variants and newtypes add no step. Unions and packed structs need
/// `Footprint` written by hand.
pub use gpumemprof_macros::Profiled;
pub use profiled::{Profiled, ProfiledModule};
pub use scale::Scale;

use self::dispatch::Namer;
use crate::FootprintTree;

/// A value that knows what memory it holds. [Derive](macro@crate::Profiled) it, or write
/// [`weigh`](Self::weigh):
///
/// ```
/// use gpumemprof::{Footprint, Scale};
///
/// struct DeviceMatrix { rows: u64, columns: u64, labels: Vec<u32> }
///
/// impl Footprint for DeviceMatrix {
///     fn weigh(&self, scale: &mut Scale) {
///         let elements = self.rows * self.columns;
///         scale.tensor("cuda:0", "f16", 2 * elements, elements);
///         scale.field("labels", &self.labels);
///     }
/// }
///
/// let footprint = DeviceMatrix { rows: 4, columns: 8, labels: vec![0; 4] }.footprint();
/// assert_eq!((footprint.bytes_on("cuda:0"), footprint.bytes_on("cpu")), (64, 16));
/// ```
///
/// | Type | Counted |
/// |---|---|
/// | `Vec`, `VecDeque`, `String`, `PathBuf`, `Box`, `Arc`, `Rc` | What the allocator gave, spare capacity included |
/// | Arrays, slices, tuples of up to 6, `Option`, `Cow`, references, cells | What they hold. An array or slice of numbers counts wherever it lies; a lone number or a borrowed `str` does not. |
/// | `Mutex`, `RwLock`, `RefCell` | What they hold. Weighing never waits: one that is locked is unmeasured. |
/// | `HashMap`, `BTreeMap` and their sets | The entries, as a lower bound |
///
/// A container is weighed only if its items are `Footprint`s. More than 4,096 items share one row,
/// `*`. What lies more than 48 fields or 128 pointers deep is unmeasured.
pub trait Footprint {
    /// Puts what this value holds on the scale.
    ///
    /// Memory is recognised by its address, so pass on the value's own fields, not temporaries.
    fn weigh(&self, scale: &mut Scale);

    /// What each field weighs, by device and dtype. No device is touched.
    fn footprint(&self) -> FootprintTree {
        let mut scale = Scale::new();
        self.weigh(&mut scale);
        scale.into_tree(self.__name())
    }

    /// Wraps the model under its name in snake case, and names each `Profiled<_>` inside it by its
    /// field path, such as `blocks.3.attn`.
    ///
    /// A layer keeps the name that it had if it is added later, or lies behind `&`, behind an `Arc` or
    /// `Rc` that has other owners, or in a type whose `Footprint` is written by hand.
    fn profiled(mut self) -> Profiled<Self>
    where
        Self: Sized,
    {
        self.__name_layers(&mut Namer::default());
        let name = self.__name();
        Profiled::new(self, name)
    }

    #[doc(hidden)]
    fn __name(&self) -> String {
        name::snake_case(name::of_type::<Self>())
    }

    #[doc(hidden)]
    fn __name_layers(&mut self, _: &mut Namer) {}

    /// The step in a path that this value makes as a map's key.
    #[doc(hidden)]
    fn __key(&self) -> Option<String> {
        None
    }

    /// The dtype of a scalar, and whether it counts as a parameter. A slice of scalars is weighed
    /// without a visit to each.
    #[doc(hidden)]
    fn __scalar(&self) -> Option<(&'static str, bool)> {
        None
    }
}

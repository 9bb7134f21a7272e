//! The trait of what can be weighed.

use super::dispatch::Namer;
use super::{Profiled, Scale, name};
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
    fn profiled(mut self) -> Profiled<Self>
    where
        Self: Sized,
    {
        self.__name_layers(&mut Namer::new());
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

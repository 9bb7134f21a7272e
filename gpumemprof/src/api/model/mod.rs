//! Models: their forward passes as scopes, and what they weigh.

pub(crate) mod dispatch;
mod footprint;
mod forward;
pub(crate) mod layers;
pub(crate) mod name;
mod profiled;
pub(crate) mod ranges;
pub(crate) mod scale;
pub(crate) mod standard;
pub(crate) mod training;
pub(crate) mod watch;

pub use footprint::Footprint;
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
pub use gpumemprof_macros::Profiled;
pub use profiled::{Profiled, ProfiledModule};
pub use scale::Scale;

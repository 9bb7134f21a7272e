//! The wrapper that makes each forward pass a scope.

use std::fmt;

use super::dispatch::{Holds, Namer};
use super::name::{self, Name};
use super::watch::{Use, Watch};
use super::{Footprint, Forward, ForwardMut, Scale};
use crate::{Profiler, ScopeGuard, scope};

/// A model whose forward passes are scopes.
///
/// ```
/// use gpumemprof::Profiled;
/// use gpumemprof::prelude::*;
///
/// struct Doubler;
///
/// impl Forward<&[f32]> for Doubler {
///     type Output = Vec<f32>;
///
///     fn forward(&self, input: &[f32]) -> Vec<f32> {
///         input.iter().map(|x| 2.0 * x).collect()
///     }
/// }
///
/// let profiler = gpumemprof::Profiler::new();
/// let model = Profiled::new(Doubler, "my_model").with_profiler(&profiler);
/// assert_eq!(model.forward(&[1.0]), [2.0]);
/// assert_eq!(profiler.get_summary().scope(&["my_model_forward"]).unwrap().calls, 1);
/// ```
///
/// It does not deref to the model, which would let an inherent `forward` run unrecorded: use
/// [`call`](Self::call) for that, and [`inner`](Self::inner) for the rest.
///
/// It is `Send`, `Sync` and `Clone` if the model is, and adds no allocation to a pass. A pass that
/// returns a future is measured only until it returns: use [`in_scope`](crate::FutureExt::in_scope).
#[derive(Clone)]
pub struct Profiled<M> {
    /// Before the model, so that a session is forgotten before it is freed.
    pub(crate) watch: Watch,
    model: M,
    name: Name,
    profiler: Option<Profiler>,
}

/// Another name for [`Profiled`](struct@Profiled).
pub type ProfiledModule<M> = Profiled<M>;

impl<M> Profiled<M> {
    /// Records each forward pass of `model` as `{name}_forward`.
    pub fn new(model: M, name: impl AsRef<str>) -> Self {
        Self::named(model, Name::given(name.as_ref(), "_forward"))
    }

    fn named(model: M, name: Name) -> Self {
        Self {
            watch: Watch::of(&model),
            model,
            name,
            profiler: None,
        }
    }

    /// Records in `profiler`, rather than in that of the innermost open scope or the global one.
    #[must_use]
    pub fn with_profiler(mut self, profiler: &Profiler) -> Self {
        self.profiler = Some(profiler.clone());
        self
    }

    /// The model's name, or its field path if it is a layer of a
    /// [`profiled`](Footprint::profiled) model.
    pub fn name(&self) -> &str {
        self.name.model()
    }

    /// Records `pass` as one forward pass: `model.call(|m| m.forward(&tokens, 0))`.
    #[inline]
    pub fn call<'a, R>(&'a self, pass: impl FnOnce(&'a M) -> R) -> R {
        let _scope = self.enter();
        pass(&self.model)
    }

    /// As [`call`](Self::call), for a pass that changes the model.
    #[inline]
    pub fn call_mut<'a, R>(&'a mut self, pass: impl FnOnce(&'a mut M) -> R) -> R {
        let _run = self.watch.run();
        let _scope = self.enter();
        pass(&mut self.model)
    }

    /// The model. What is called on it is not recorded.
    pub fn inner(&self) -> &M {
        &self.model
    }

    /// The model, to change. What is called on it is not recorded.
    pub fn inner_mut(&mut self) -> &mut M {
        self.watch.tell(Use::Lent);
        &mut self.model
    }

    /// Unwraps the model.
    pub fn into_inner(self) -> M {
        self.model
    }

    /// As `call_mut`, for a pass that is a future.
    pub(crate) async fn call_async<'a, F: Future>(
        &'a mut self,
        pass: impl FnOnce(&'a mut M) -> F,
    ) -> F::Output {
        let _run = self.watch.run();
        let registry = self.profiler.as_ref().map(Profiler::registry);
        scope::scoped_as(registry, self.name.scope(), pass(&mut self.model)).await
    }

    /// The same name and profiler around another model, which `make` makes of this one.
    pub(crate) fn rewrap(self, make: impl FnOnce(M) -> M) -> Self {
        Self {
            model: make(self.model),
            ..self
        }
    }

    /// As `rewrap`, leaving this one as it is.
    pub(crate) fn wrap_alike(&self, model: M) -> Self {
        Self {
            profiler: self.profiler.clone(),
            ..Self::named(model, self.name.clone())
        }
    }

    #[inline(always)]
    fn enter(&self) -> ScopeGuard {
        if crate::base::OFF {
            return ScopeGuard::NONE;
        }
        scope::enter(self.registry(), self.name.scope())
    }

    #[inline]
    pub(crate) fn registry(&self) -> Option<&std::sync::Arc<scope::Registry>> {
        self.profiler.as_ref().map(Profiler::registry)
    }
}

/// For a layer, which `profiled` will name by its path. Until then its scope is its type's name.
impl<M> From<M> for Profiled<M> {
    fn from(model: M) -> Self {
        Self::named(model, Name::Type(name::of_type::<M>()))
    }
}

impl<M: Default> Default for Profiled<M> {
    fn default() -> Self {
        M::default().into()
    }
}

impl<M: fmt::Debug> fmt::Debug for Profiled<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiled")
            .field("name", &self.name())
            .field("model", &self.model)
            .finish()
    }
}

impl<M: Forward<Input>, Input> Forward<Input> for Profiled<M> {
    type Output = M::Output;

    fn forward(&self, input: Input) -> Self::Output {
        self.call(|model| model.forward(input))
    }
}

impl<M: ForwardMut<Input>, Input> ForwardMut<Input> for Profiled<M> {
    type Output = M::Output;

    fn forward_mut(&mut self, input: Input) -> Self::Output {
        self.call_mut(|model| model.forward_mut(input))
    }
}

impl<M: Footprint> Footprint for Profiled<M> {
    fn weigh(&self, scale: &mut Scale) {
        self.model.weigh(scale);
    }

    fn __name(&self) -> String {
        self.name().to_owned()
    }

    fn __name_layers(&mut self, namer: &mut Namer) {
        self.open(namer, M::__name_layers);
    }
}

impl<M> Holds<0> for Profiled<M> {
    type Item = M;

    fn open(&mut self, namer: &mut Namer, mut visit: impl FnMut(&mut M, &mut Namer)) {
        if !namer.path.is_empty() {
            self.name = Name::given(&namer.path, "");
        }
        visit(&mut self.model, namer);
    }
}

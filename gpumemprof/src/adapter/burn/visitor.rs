//! What any burn module weighs, through its visitor.

use burn_core::module::{DisplaySettings, Module, ModuleDisplay, ModuleVisitor, Param, Parameter};
use burn_core::tensor::kind::Autodiff;
use burn_core::tensor::{Bool, Int, Tensor};

use super::tensor::AnyTensor;
use crate::api::model::dispatch::Foreign;
use crate::api::model::name::snake_case;
use crate::{Footprint, FootprintTree, Scale};

/// What each field of a burn module weighs. It initialises no parameter.
///
/// A module of your own can instead derive [`Profiled`](macro@crate::Profiled) beside `Module`,
/// which also names its layers and finds the tensors that are not parameters.
pub fn burn_footprint<M: Module + ModuleDisplay>(module: &M) -> FootprintTree {
    Parameters::of_whole(module).footprint()
}

// The derive's way to a field that is a module.
#[allow(missing_docs)]
impl<M: Module + ModuleDisplay> Foreign<M> {
    pub fn weigh(&self, module: &M, scale: &mut Scale) {
        Parameters::of_whole(module).weigh(scale);
    }
}

enum Held {
    Tensor(Box<AnyTensor>),
    Uninitialised { elements: usize },
}

/// A module's parameters, in the order of its fields.
#[derive(Default)]
pub(super) struct Parameters {
    type_name: Option<String>,
    path: Vec<String>,
    found: Vec<(Vec<String>, Held)>,
    constants: usize,
}

impl Parameters {
    pub fn of(module: &impl Module) -> Self {
        let mut parameters = Self::default();
        module.visit(&mut parameters);
        parameters
    }

    /// A plain `Tensor` in a module is not shown to visitors, only displayed.
    fn of_whole(module: &(impl Module + ModuleDisplay)) -> Self {
        let mut parameters = Self::of(module);
        let is_initialised = |(_, held): &(_, Held)| matches!(held, Held::Tensor(_));
        // Displaying a parameter would initialise it.
        if parameters.found.iter().all(is_initialised) {
            let text = module.format(DisplaySettings::new().with_show_all_attributes(true));
            let count = |pattern| text.matches(pattern).count();
            let (all, shown) = (count("Tensor {rank"), count("ParamTensor {rank"));
            parameters.constants = all.saturating_sub(shown);
        }
        parameters
    }

    fn add<const D: usize, K: Autodiff>(&mut self, param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
    {
        let held = if param.is_initialized() {
            Held::Tensor(Box::new(AnyTensor::of(param, true)))
        } else {
            let elements = param.lazy_shape().num_elements();
            Held::Uninitialised { elements }
        };
        self.found.push((self.path.clone(), held));
    }
}

impl ModuleVisitor for Parameters {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.add(param);
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        self.add(param);
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        self.add(param);
    }

    fn enter_module(&mut self, name: &str, container: &str) {
        // A container is `Struct:Linear`, or `Vec`.
        let type_name = container.rsplit(':').next().unwrap_or(container);
        self.type_name.get_or_insert_with(|| snake_case(type_name));
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }
}

impl Footprint for Parameters {
    fn weigh(&self, scale: &mut Scale) {
        scale.by_paths(&self.found, 0, Held::weigh);
        if let count @ 1.. = self.constants {
            let why = format!("burn shows only parameters, and {count} of its tensors are none");
            scale.unmeasured(&why);
        }
    }

    fn __name(&self) -> String {
        self.type_name.as_deref().unwrap_or("model").to_owned()
    }
}

impl Held {
    fn weigh(&self, scale: &mut Scale) {
        match self {
            Self::Tensor(tensor) => tensor.weigh(scale),
            Self::Uninitialised { elements } => {
                let why = format!("burn will allocate its {elements} elements at their first use");
                scale.state(|scale| scale.unmeasured(&why));
            }
        }
    }
}

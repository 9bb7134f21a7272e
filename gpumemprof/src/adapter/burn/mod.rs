//! burn: its modules as scopes, what they weigh, and CubeCL's pools as spaces.

mod backends;
mod pools;
mod reader;
mod tensor;
mod visitor;

use std::fmt;

use burn_core::module::{
    Content, Devices, DisplaySettings, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper,
    ModuleVisitor,
};
use burn_core::tensor::Device;
pub use pools::watch_burn_device;
pub use visitor::burn_footprint;

use crate::Profiled;

// It adds no step to a parameter's path, so a model saves and loads alike with and without it.
impl<M: Module> Module for Profiled<M> {
    fn collect_devices(&self, devices: Devices) -> Devices {
        self.inner().collect_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        self.rewrap(|model| model.fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        self.rewrap(|model| model.to_device(device))
    }

    fn train(self) -> Self {
        self.rewrap(M::train)
    }

    fn valid(&self) -> Self {
        self.wrap_alike(self.inner().valid())
    }

    fn materialize(self) -> Self {
        self.rewrap(M::materialize)
    }

    fn num_params(&self) -> usize {
        self.inner().num_params()
    }

    fn visit<Visitor: ModuleVisitor>(&self, visitor: &mut Visitor) {
        self.inner().visit(visitor);
    }

    fn map<Mapper: ModuleMapper>(self, mapper: &mut Mapper) -> Self {
        self.rewrap(|model| model.map(mapper))
    }
}

impl<M: ModuleDisplayDefault> ModuleDisplayDefault for Profiled<M> {
    fn content(&self, content: Content) -> Option<Content> {
        self.inner().content(content)
    }

    fn num_params(&self) -> usize {
        self.inner().num_params()
    }
}

impl<M: ModuleDisplay> ModuleDisplay for Profiled<M> {
    fn format(&self, settings: DisplaySettings) -> String {
        self.inner().format(settings)
    }
}

// burn's `Learner` asks it of a model.
impl<M: ModuleDisplay> fmt::Display for Profiled<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format(DisplaySettings::default()))
    }
}

//! Stands in where the CUDA probe is not built: no value of these types can exist.

use super::gpu::{Fill, Occupancy, Properties, Sensors};
use crate::base::error::{Error, Result};
use crate::base::register;
use crate::meter::Meter;
use crate::meter::meters::Fresh;
use crate::meter::probes::{Description, PROBES, Probe};
use crate::record::{Class, Space};

const REASON: &str = if cfg!(target_os = "linux") {
    "gpumemprof was built without its `cuda` feature"
} else {
    "CUDA is measured on Linux only"
};

pub(crate) struct Cuda;

register!(PROBES, &Cuda);

impl Probe for Cuda {
    fn describe(&self, _: bool) -> Vec<Description> {
        let remedy = if cfg!(target_os = "linux") {
            "turn the feature on"
        } else {
            "feed a `Space::custom` from your framework's counters"
        };
        let stand_in = Description::unavailable("cuda", Class::Device, REASON, remedy);
        vec![stand_in]
    }
}

pub(crate) fn visible_devices() -> Result<Option<usize>, &'static str> {
    Err("GPUs are measured only on Linux, with feature `cuda`")
}

pub(crate) fn fills() -> impl Iterator<Item = (Space, Result<Fill, &'static str>)> {
    std::iter::empty()
}

#[derive(Clone, Copy)]
pub(crate) enum Gpu {}

pub(crate) enum Stopwatch {}

impl Gpu {
    pub fn count() -> Result<u32> {
        Err(Error::CudaUnavailable(REASON.into()))
    }

    pub fn open(_: Option<u32>) -> Result<Self> {
        Self::count().map(|_| unreachable!())
    }

    pub fn in_use() -> impl Iterator<Item = Self> {
        std::iter::empty()
    }

    pub fn current() -> Option<Self> {
        None
    }

    pub fn ordinal(self) -> u32 {
        match self {}
    }

    pub fn cuda_version(self) -> Option<String> {
        match self {}
    }

    pub fn properties(self) -> Result<Properties> {
        match self {}
    }

    pub fn sensors(self) -> Option<Sensors> {
        match self {}
    }

    pub fn occupancy(self) -> Occupancy {
        match self {}
    }

    pub fn total_and_free_by_driver(self) -> Option<(u64, u64)> {
        match self {}
    }

    pub fn refresh(self, _: &mut Fresh) {
        match self {}
    }

    pub fn is_whole_process(self, _: &Meter) -> bool {
        match self {}
    }

    pub fn trim(self) -> Result<(), String> {
        match self {}
    }

    pub fn wait(self) {
        match self {}
    }

    pub fn start_stopwatch(self) -> Option<Stopwatch> {
        match self {}
    }
}

impl Stopwatch {
    pub fn milliseconds(&self) -> Option<f64> {
        match *self {}
    }
}

//! Stands in where the CUDA probe is not built: no value of these types can exist.

use super::{Occupancy, Properties, Sensors};
use crate::probe::meter::Meter;
use crate::probe::meters::Fresh;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Gpu {}

pub(crate) enum Stopwatch {}

impl Gpu {
    pub fn count() -> Result<u32> {
        Err(Error::CudaUnavailable(if cfg!(target_os = "linux") {
            "gpumemprof was built without its `cuda` feature".into()
        } else {
            "CUDA is measured on Linux only".into()
        }))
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

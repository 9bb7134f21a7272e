//! What the profiler knows of each framework. Each is behind the feature of its name.

#[cfg(feature = "burn")]
pub(crate) mod burn;
#[cfg(feature = "candle")]
mod candle;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
#[cfg(feature = "ort")]
pub(crate) mod ort;
#[cfg(feature = "tch")]
pub(crate) mod tch;
#[cfg(feature = "tensorflow")]
mod tensorflow;
#[cfg(feature = "tracing")]
pub(crate) mod tracing;

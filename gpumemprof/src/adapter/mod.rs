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

/// Defines the two functions to which libtorch's CUDA allocator reports as jumps to their hooks.
#[cfg(all(can_interpose, feature = "tch"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_adapters {
    () => {
        const _: () = {
            mod gpumemprof_torch {
                $crate::__define_jumps!(
                    _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE =>
                    $crate::__private::torch::report_memory_usage,
                    ""
                );
                $crate::__define_jumps!(
                    _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE =>
                    $crate::__private::torch::report_out_of_memory,
                    ""
                );
            }
        };
    };
}

#[cfg(not(all(can_interpose, feature = "tch")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_adapters {
    () => {};
}

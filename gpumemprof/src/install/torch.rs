//! The names of libtorch that the executable takes over.

/// Defines the two functions to which libtorch's CUDA allocator reports as jumps to their hooks.
#[cfg(all(can_interpose, feature = "tch"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_torch {
    () => {
        const _: () = {
            mod gpumemprof_torch {
                $crate::__define_jump!(
                    _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE,
                    $crate::__private::torch::report_memory_usage,
                    ""
                );
                $crate::__define_jump!(
                    _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE,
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
macro_rules! __install_torch {
    () => {};
}

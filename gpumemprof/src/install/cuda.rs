//! The names of the CUDA driver that the executable takes over.

/// Defines each hooked name as a jump to its hook. The symbols are weak, so that a program which
/// defines one itself still links, and `dlsym` is hidden, so that no shared library binds to it.
#[cfg(all(can_interpose, feature = "cuda"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_cuda {
    () => {
        const _: () = {
            mod gpumemprof_hooks {
                $crate::__define_jump!(dlsym, $crate::__private::cuda::symbols::dlsym, ".hidden dlsym");
                $crate::__install_cuda!(@each
                    cuMemAllocAsync cuMemAllocAsync_ptsz cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz
                    cuMemAlloc_v2 cuMemAllocPitch_v2 cuMemAllocManaged cuMemAllocHost_v2 cuMemHostAlloc
                    cuMemFreeAsync cuMemFreeAsync_ptsz cuMemFree_v2 cuMemFreeHost cuMemCreate
                    cuMemRetainAllocationHandle cuMemMap cuMemUnmap cuMemRelease cuDevicePrimaryCtxRetain
                    cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2 cuCtxDestroy_v2
                    cuDeviceSetMemPool cuMemPoolDestroy cuStreamSynchronize cuStreamSynchronize_ptsz cuCtxSynchronize
                );
            }
        };
    };
    (@each $($name:ident)*) => {
        $($crate::__define_jump!($name, $crate::__private::cuda::hooks::$name, "");)*
    };
}

#[cfg(not(all(can_interpose, feature = "cuda")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_cuda {
    () => {};
}

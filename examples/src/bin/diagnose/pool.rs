//! One long prompt fills the driver's pool, which then keeps that memory from other processes.

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, result, sys};
use gpumemprof::profile_context;

const MB: usize = 1 << 20;

pub fn run(fixed: bool) -> Result<()> {
    // With that feature the driver is linked, and the program would not have started without it.
    #[cfg(feature = "cuda")]
    let has_driver = true;
    #[cfg(not(feature = "cuda"))]
    // SAFETY: this only tries to load the driver's library.
    let has_driver = unsafe { sys::is_culib_present() };
    ensure!(has_driver, "this case needs an NVIDIA GPU and its driver");
    let context = CudaContext::new(0)?;
    let stream = context.default_stream();

    // The usual tuning for speed: the pool never hands memory back by itself.
    let mut threshold = u64::MAX;
    // SAFETY: the device is a live context's, and the attribute is a 64-bit integer.
    unsafe {
        let pool = result::device::get_default_mem_pool(context.cu_device())?;
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast()).result()?;
    }

    let _weights = profile_context!("load", { stream.alloc_zeros::<u8>(256 * MB)? });
    profile_context!("prefill", {
        drop(stream.alloc_zeros::<u8>(1536 * MB)?);
        stream.synchronize()?;
    });
    if fixed {
        gpumemprof::clear_cuda_cache();
    }
    for _ in 0..20 {
        profile_context!("decode", {
            drop(stream.alloc_zeros::<u8>(8 * MB)?);
            stream.synchronize()?;
        });
    }
    Ok(())
}

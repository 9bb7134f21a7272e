//! A program that links the driver, as candle does, and prints a scope's precision, peak and net.

#[cfg(target_os = "linux")]
gpumemprof::install!();

#[cfg(target_os = "linux")]
fn main() {
    // `build.rs` links it.
    unsafe extern "C" {
        safe fn cuInit(flags: u32) -> u32;
        safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> u32;
        fn cuCtxSetCurrent(context: usize) -> u32;
        fn cuMemAllocAsync(address: &mut u64, bytes: usize, stream: usize) -> u32;
        fn cuMemFreeAsync(address: u64, stream: usize) -> u32;
    }
    let (mut context, mut address) = (0, 0);
    let statuses = gpumemprof::profile_context!("work", {
        // SAFETY: every handle and address came from the driver.
        unsafe {
            [
                cuInit(0),
                cuDevicePrimaryCtxRetain(&mut context, 0),
                cuCtxSetCurrent(context),
                cuMemAllocAsync(&mut address, 1000, 0),
                cuMemAllocAsync(&mut address, 2000, 0),
                cuMemFreeAsync(address, 0),
            ]
        }
    });
    assert_eq!(statuses, [0; 6]);
    let work = gpumemprof::get_summary().scope(&["work"]).unwrap();
    let memory = work.memory(gpumemprof::Space::cuda(0)).unwrap();
    println!(
        "{:?} {} {}",
        memory.precision, memory.peak_bytes, memory.net_bytes
    );
}

#[cfg(not(target_os = "linux"))]
fn main() {}

//! The harness, and the simulated driver as the real cudarc and nvml-wrapper see it.
#![cfg(target_os = "linux")]

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DriverError, result};
use gpumemprof_tests::sim::{self, CAPACITY_BYTES, CONTEXT_BYTES, Reason};
use gpumemprof_tests::{Child, Sim, is_child, isolated};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;

const MB: u64 = 1 << 20;
const USED: Attribute = Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
const USED_HIGH: Attribute = Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;
const RESERVED: Attribute = Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
const THRESHOLD: Attribute = Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;

/// Calls the driver; `out` stands for a zeroed result, which is returned.
macro_rules! driver {
    ($function:ident(out $(, $argument:expr)*)) => {{
        let mut out = Default::default();
        driver!($function(&raw mut out $(, $argument)*)).map(|()| out)
    }};
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the tests pass valid pointers, and the simulator checks handles.
        unsafe { sys::$function($($argument),*) }.result()
    };
}

fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings.
    let address = unsafe {
        libc::dlsym(
            libc::dlopen(c"libcuda.so".as_ptr(), libc::RTLD_NOW),
            name.as_ptr(),
        )
    };
    assert!(!address.is_null());
    address
}

fn stream(device: usize) -> Arc<CudaStream> {
    CudaContext::new(device).unwrap().new_stream().unwrap()
}

fn allocate(stream: &Arc<CudaStream>, bytes: u64) -> CudaSlice<u8> {
    stream.alloc_zeros(bytes as usize).unwrap()
}

fn pool(device: i32) -> sys::CUmemoryPool {
    driver!(cuDeviceGetMemPool(out, device)).unwrap()
}

fn try_read(attribute: Attribute) -> Result<u64, DriverError> {
    let mut value = 0_u64;
    driver!(cuMemPoolGetAttribute(
        pool(0),
        attribute,
        (&raw mut value).cast()
    ))
    .map(|()| value)
}

fn read(attribute: Attribute) -> u64 {
    try_read(attribute).unwrap()
}

fn write(attribute: Attribute, mut value: u64) -> Result<(), DriverError> {
    driver!(cuMemPoolSetAttribute(
        pool(0),
        attribute,
        (&raw mut value).cast()
    ))
}

fn code<T>(outcome: Result<T, DriverError>) -> CUresult {
    outcome
        .err()
        .map_or(CUresult::CUDA_SUCCESS, |error| error.0)
}

fn reasons() -> Vec<Reason> {
    sim::forbidden_calls()
        .iter()
        .map(|call| call.reason)
        .collect()
}

fn processes(nvml: &Nvml, gpu: u32) -> Vec<(u32, UsedGpuMemory)> {
    let list = nvml
        .device_by_index(gpu)
        .unwrap()
        .running_compute_processes()
        .unwrap();
    list.into_iter()
        .map(|it| (it.pid, it.used_gpu_memory))
        .collect()
}

#[test]
fn each_use_runs_its_own_closure_in_its_own_process() {
    for round in ["a", "b", "c"] {
        let output = Child::new().env("ROUND", round).output(|| {
            print!("{round}{}", std::env::var("ROUND").unwrap());
            eprint!("!");
            std::process::exit(7);
        });
        assert_eq!(output.status.code(), Some(7));
        assert_eq!(
            (output.stdout, output.stderr),
            (round.repeat(2), "!".into())
        );
    }
    isolated(|| assert!(is_child()));
    assert!(!is_child());
}

#[test]
#[should_panic(expected = "the child's own words")]
fn a_failing_child_fails_the_test() {
    isolated(|| panic!("the child's own words"));
}

#[test]
#[should_panic(expected = "never reached the closure")]
fn a_child_that_runs_no_closure_fails_the_test() {
    if !is_child() {
        isolated(|| {});
    }
}

#[test]
#[should_panic(expected = "hung and was killed")]
fn a_hung_child_fails_the_test() {
    Child::new()
        .timeout(std::time::Duration::from_millis(50))
        .run(|| {
            loop {
                std::thread::park()
            }
        });
}

#[test]
fn loading_nvml_initialises_no_driver() {
    Sim::new().run(|| {
        assert!(!sim::is_loaded());
        assert_eq!(Nvml::init().unwrap().device_count().unwrap(), 2);
        assert_eq!(
            code(result::device::get_count()),
            CUresult::CUDA_ERROR_NOT_INITIALIZED
        );
        assert_eq!(reasons(), []);
    });
}

#[test]
fn the_pool_follows_each_unknown() {
    assert_eq!(Sim::each_unknown().count(), 12);
    for machine in Sim::each_unknown() {
        machine.run(|| {
            let (unknowns, stream) = (sim::unknowns(), stream(0));
            let (small, large) = (unknowns.round(1000), unknowns.round(40 * MB + 1));
            let _kept = allocate(&stream, 1000);
            drop(allocate(&stream, 40 * MB + 1));
            assert_eq!(
                read(USED),
                if unknowns.deferred_free {
                    small + large
                } else {
                    small
                }
            );
            assert_eq!((read(USED_HIGH), read(RESERVED)), (small + large, 64 * MB));
            stream.synchronize().unwrap();
            assert_eq!((read(USED), read(RESERVED)), (small, 32 * MB));
            assert_eq!(
                code(write(USED_HIGH, 1)),
                CUresult::CUDA_ERROR_INVALID_VALUE
            );
            write(USED_HIGH, 0).unwrap();
            assert_eq!(
                read(USED_HIGH),
                if unknowns.mark_resets_to_current {
                    small
                } else {
                    0
                }
            );

            let ledger = sim::ledger(0);
            assert_eq!(
                (ledger.live_bytes, ledger.peak_bytes),
                (1000, 40 * MB + 1001)
            );
            assert_eq!(
                (ledger.allocations, ledger.frees, ledger.high_mark_resets),
                (2, 1, 1)
            );
            assert_eq!(ledger.process_bytes, CONTEXT_BYTES + 32 * MB);
            sim::reset_peak(0);
            assert_eq!(sim::ledger(0).peak_bytes, 1000);
            assert_eq!(sim::ledger(1), sim::Ledger::default());
        });
    }
}

#[test]
fn intrusive_calls_are_logged_and_queries_are_not() {
    Sim::new().run(|| {
        let stream = stream(0);
        assert_eq!(
            reasons(),
            [Reason::Init, Reason::ContextCreation, Reason::Synchronise]
        );
        sim::clear_log();
        drop(allocate(&stream, 100 * MB));
        write(USED_HIGH, 0).unwrap();
        let (mut flags, mut active) = (0, 1);
        driver!(cuDevicePrimaryCtxGetState(
            1,
            &raw mut flags,
            &raw mut active
        ))
        .unwrap();
        assert_eq!((active, reasons()), (0, vec![]));

        write(THRESHOLD, u64::MAX).unwrap();
        stream.synchronize().unwrap();
        assert_eq!(read(RESERVED), 128 * MB);
        driver!(cuMemPoolTrimTo(pool(0), 1)).unwrap();
        let (free, _) = result::mem_get_info().unwrap();
        assert_eq!(free as u64, CAPACITY_BYTES - CONTEXT_BYTES - 32 * MB);
        pool(1);
        use Reason::*;
        assert_eq!(
            reasons(),
            [ThresholdChange, Synchronise, Trim, MemGetInfo, NoContext]
        );
        let last = sim::forbidden_calls()[4];
        assert_eq!(
            (last.function, last.device, last.thread),
            ("cuDeviceGetMemPool", Some(1), sim::thread_id())
        );
    });
}

#[test]
fn calls_are_counted_by_name_and_thread() {
    Sim::new().run(|| {
        result::init().unwrap();
        std::thread::spawn(|| result::init().and(result::device::get(0)))
            .join()
            .unwrap()
            .unwrap();
        assert_eq!((sim::calls(), sim::thread_calls()), (3, 1));
        assert_eq!(
            (sim::calls_to("cuInit"), sim::thread_calls_to("cuInit")),
            (2, 1)
        );
        assert!(std::panic::catch_unwind(|| sim::calls_to("cuMisspelt")).is_err());
    });
}

#[test]
fn the_end_of_a_context_frees_all_but_pooled_memory() {
    Sim::new().run(|| {
        let context = CudaContext::new(0).unwrap();
        let first = driver!(cuMemAlloc_v2(out, 8 << 30)).unwrap();
        driver!(cuMemFreeAsync(first, std::ptr::null_mut())).unwrap();
        assert_eq!(driver!(cuMemAllocManaged(out, 8 << 30, 1)), Ok(first));
        let mut pitch = 0;
        driver!(cuMemAllocPitch_v2(out, &raw mut pitch, 1000, 10, 4)).unwrap();
        let pinned = driver!(cuMemHostAlloc(out, 4096, 0)).unwrap();
        // SAFETY: the driver has just given out 4096 bytes there.
        unsafe { pinned.write_bytes(1, 4096) };
        let pooled = driver!(cuMemAllocAsync(out, 100, std::ptr::null_mut())).unwrap();
        let ledger = sim::ledger(0);
        assert_eq!(
            (pitch, ledger.outside_pool_bytes, ledger.pinned_bytes),
            (1024, (8 << 30) + 10_240, 4096)
        );

        let mut owner: sys::CUmemoryPool = std::ptr::null_mut();
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
        driver!(cuPointerGetAttribute(
            (&raw mut owner).cast(),
            attribute,
            pooled + 99
        ))
        .unwrap();
        assert_eq!(owner, pool(0));

        drop(context);
        let ledger = sim::ledger(0);
        assert_eq!(
            (ledger.live_bytes, ledger.pinned_bytes, ledger.process_bytes),
            (100, 0, 32 * MB)
        );
        assert_eq!(
            code(driver!(cuMemAlloc_v2(out, 1))),
            CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED
        );
    });
}

#[test]
fn virtual_memory_lives_until_released_and_unmapped() {
    Sim::new().run(|| {
        let _context = CudaContext::new(1).unwrap();
        // The fields of `CUmemAllocationProp`, whose Rust form varies: pinned, on device 1.
        let properties = [1_u32, 0, 1, 1, 0, 0, 0, 0];
        let handle = driver!(cuMemCreate(out, 4 << 20, properties.as_ptr().cast(), 0)).unwrap();
        let start = driver!(cuMemAddressReserve(out, 1 << 30, 0, 0, 0)).unwrap();
        driver!(cuMemMap(start, 4 << 20, 0, handle, 0)).unwrap();
        driver!(cuMemRelease(handle)).unwrap();
        assert_eq!(sim::ledger(1).live_bytes, 4 * MB);
        assert!(driver!(cuMemUnmap(start, 2 << 20)).is_err());
        driver!(cuMemUnmap(start, 4 << 20)).unwrap();
        assert_eq!(sim::ledger(1).live_bytes, 0);
        driver!(cuMemAddressFree(start, 1 << 30)).unwrap();
    });
}

#[test]
fn a_full_device_refuses_but_deferred_frees_do_not_fill_it() {
    Sim::new().capacity(1024 * MB).deferred_free(true).run(|| {
        let stream = stream(0);
        for _ in 0..10 {
            drop(allocate(&stream, 512 * MB));
        }
        sim::set_other_process(0, 512 * MB);
        for bytes in [512 << 20, usize::MAX] {
            driver!(cuMemPoolTrimTo(pool(0), 0)).unwrap();
            stream.synchronize().unwrap();
            assert_eq!(
                code(stream.alloc_zeros::<u8>(bytes)),
                CUresult::CUDA_ERROR_OUT_OF_MEMORY
            );
        }
        assert_eq!(
            (
                sim::ledger(0).allocations,
                sim::ledger(0).failed_allocations
            ),
            (10, 2)
        );
    });
}

#[test]
fn a_capture_takes_no_memory_and_is_invalidated_unless_the_reader_is_relaxed() {
    use sys::CUstreamCaptureMode::*;
    Sim::new().run(|| {
        let stream = stream(0);
        stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        driver!(cuMemAllocAsync(out, 1 << 20, stream.cu_stream())).unwrap();
        sim::clear_log();
        let read_in = |mut mode| {
            let reader = std::thread::spawn(move || {
                driver!(cuThreadExchangeStreamCaptureMode(&raw mut mode)).unwrap();
                try_read(USED)
            });
            reader.join().unwrap()
        };
        assert_eq!(read_in(CU_STREAM_CAPTURE_MODE_RELAXED), Ok(0));
        assert_eq!(
            code(read_in(CU_STREAM_CAPTURE_MODE_GLOBAL)),
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
        );
        assert_eq!(reasons(), [Reason::CaptureInvalidation]);
        let mut graph = std::ptr::null_mut();
        let ended = driver!(cuStreamEndCapture(stream.cu_stream(), &raw mut graph));
        assert_eq!(code(ended), CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        assert_eq!(read(USED), 0);
    });
}

#[test]
fn copies_give_zeros_and_events_keep_order() {
    Sim::new().run(|| {
        let stream = stream(0);
        let record = || {
            stream
                .record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT))
                .unwrap()
        };
        let start = record();
        let mut host = [7_u32; 4];
        let device = stream.clone_htod(&host).unwrap();
        stream.memcpy_dtoh(&device, &mut host).unwrap();
        assert_eq!(host, [0; 4]);
        assert!(start.elapsed_ms(&record()).unwrap() > 0.0);
    });
}

#[test]
fn nvml_keeps_physical_order_whatever_is_visible() {
    for list in ["1,0", "1,7,0", "GPU-a001"] {
        let machine = Sim::new().visible_devices(list).other_process(5 * MB);
        machine.driver_reserved(MB).run(|| {
            let stream = stream(0);
            let _block = allocate(&stream, MB);
            assert_eq!(
                result::device::get_count(),
                Ok(if list == "1,0" { 2 } else { 1 })
            );
            let nvml = Nvml::init().unwrap();
            let gpu = nvml.device_by_index(1).unwrap();
            let uuid = stream
                .context()
                .uuid()
                .unwrap()
                .bytes
                .map(|byte| format!("{byte:02x}"));
            assert_eq!(
                gpu.uuid().unwrap().replace('-', ""),
                format!("GPU{}", uuid.concat())
            );
            assert_eq!(gpu.name().unwrap(), stream.context().name().unwrap());
            assert_eq!(gpu.pci_info().unwrap().bus_id, "00000000:11:00.0");

            let (own, memory) = (CONTEXT_BYTES + 32 * MB, gpu.memory_info().unwrap());
            assert_eq!((memory.used, memory.reserved), (own + 5 * MB, MB));
            assert_eq!(memory.used + memory.free + memory.reserved, memory.total);
            assert_eq!(
                processes(&nvml, 1)[1],
                (std::process::id(), UsedGpuMemory::Used(own))
            );
            assert_eq!(processes(&nvml, 0).len(), 1);
        });
    }
}

#[test]
fn unusual_machines_show_their_symptoms() {
    Sim::new().container(true).wsl(true).run(|| {
        let _stream = stream(0);
        let (pid, used) = processes(&Nvml::init().unwrap(), 0).remove(0);
        assert_ne!(pid, std::process::id());
        assert_eq!(used, UsedGpuMemory::Unavailable);
    });
    Sim::new().mig(true).visible_devices("MIG-b101").run(|| {
        assert_eq!(stream(0).context().name().unwrap(), "Simulated GPU 1");
        let nvml = Nvml::init().unwrap();
        let uuid = "b101c0de-0a1b-4c2d-8e3f-0123456789ab";
        assert!(matches!(
            nvml.device_by_uuid(format!("GPU-{uuid}")),
            Err(NvmlError::NotFound)
        ));
        let instance = nvml.device_by_uuid(format!("MIG-{uuid}")).unwrap();
        assert_eq!(instance.memory_info().unwrap().total, CAPACITY_BYTES);
    });
    Sim::new().unified_memory(true).run(|| {
        let integrated = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED;
        assert_eq!(stream(0).context().attribute(integrated), Ok(1));
        let memory = Nvml::init()
            .unwrap()
            .device_by_index(0)
            .unwrap()
            .memory_info();
        assert!(matches!(memory, Err(NvmlError::NotSupported)));
    });
    Sim::new().pools(false).run(|| {
        let _block = allocate(&stream(0), MB);
        assert_eq!(
            (
                sim::ledger(0).outside_pool_bytes,
                sim::ledger(0).pool_reserved_bytes
            ),
            (MB, 0)
        );
    });
    Sim::new()
        .nvml_mismatch(true)
        .run(|| assert!(matches!(Nvml::init(), Err(NvmlError::LibRmVersionMismatch))));
    Sim::new()
        .devices(0)
        .run(|| assert_eq!(code(result::init()), CUresult::CUDA_ERROR_NO_DEVICE));
}

#[test]
fn libraries_and_symbols_can_be_missing() {
    Sim::new().without_nvml().versioned_name_only().run(|| {
        let _stream = stream(0);
        assert!(matches!(Nvml::init(), Err(NvmlError::LibloadingError(_))));
        // SAFETY: the name is a C string.
        assert!(unsafe { libc::dlopen(c"libcuda.so".as_ptr(), libc::RTLD_NOW) }.is_null());
    });
    let machine = Sim::new()
        .without_symbol("cuDeviceGetMemPool")
        .without_symbol("nvmlDeviceGetName");
    machine.run(|| {
        let _stream = stream(0);
        assert!(std::panic::catch_unwind(|| pool(0)).is_err());
        let nvml = Nvml::init().unwrap();
        assert!(matches!(
            nvml.device_by_index(0).unwrap().name(),
            Err(NvmlError::FailedToLoadSymbol(_))
        ));
        assert_eq!(processes(&nvml, 0).len(), 1);
    });
}

#[test]
fn the_ledger_file_lists_events_in_order() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = Sim::new().ledger_file(file.path()).output(|| {
        let stream = CudaContext::new(1).unwrap().default_stream();
        sim::mark("step\tone");
        drop(allocate(&stream, 1000));
        print!("{}", sim::thread_id());
    });
    let events = [
        "-1\tlog\tInit\tcuInit",
        "1\tlog\tContextCreation\tcuDevicePrimaryCtxRetain",
        "-1\tmark\tstep one",
        "1\talloc\tpool\t1000",
        "1\tfree\tpool\t1000",
        "1\tlog\tContextDestruction\tcuDevicePrimaryCtxRelease_v2",
    ];
    let lines = events
        .iter()
        .enumerate()
        .map(|(index, event)| format!("{index}\t{}\t{event}\n", output.stdout));
    assert_eq!(
        std::fs::read_to_string(file.path()).unwrap(),
        lines.collect::<String>()
    );
}

#[test]
fn a_wrong_switch_stops_the_program() {
    let output = Sim::new()
        .env("SIM_CAPACITY", "40 GB")
        .output(|| result::init().unwrap());
    assert!(!output.status.success());
    assert!(
        output
            .stderr
            .contains("SIM_CAPACITY must be a whole number"),
        "{output:?}"
    );
}

#[test]
fn explicit_contexts_stack_and_own_their_memory() {
    Sim::new().run(|| {
        let primary = CudaContext::new(0).unwrap();
        let mut second = std::ptr::null_mut();
        // SAFETY: the signature is that of `cuda.h`. cudarc binds it for some CUDA versions only.
        let create: extern "C" fn(&mut sys::CUcontext, u32, i32) -> u32 =
            unsafe { std::mem::transmute(symbol(c"cuCtxCreate_v2")) };
        assert_eq!(create(&mut second, 0, 1), 0);
        driver!(cuMemAlloc_v2(out, 1000)).unwrap();
        assert_eq!(sim::ledger(1).process_bytes, CONTEXT_BYTES + 1000);
        assert_eq!(driver!(cuCtxPopCurrent_v2(out)), Ok(second));
        assert_eq!(driver!(cuCtxGetCurrent(out)), Ok(primary.cu_ctx()));
        let elsewhere = std::thread::spawn(|| code(driver!(cuCtxGetDevice(out))));
        assert_eq!(
            elsewhere.join().unwrap(),
            CUresult::CUDA_ERROR_INVALID_CONTEXT
        );
        driver!(cuCtxDestroy_v2(second)).unwrap();
        assert_eq!(sim::ledger(1).process_bytes, 0);
    });
}

#[test]
fn an_explicit_pool_lasts_until_its_last_free() {
    Sim::new().run(|| {
        let (stream, default) = (stream(0), pool(0));
        // The fields of `CUmemPoolProps`, whose Rust form varies: pinned, on device 0.
        let mut properties = [0_u32; 22];
        properties[..3].copy_from_slice(&[1, 0, 1]);
        let explicit = driver!(cuMemPoolCreate(out, properties.as_ptr().cast())).unwrap();
        let block = driver!(cuMemAllocFromPoolAsync(
            out,
            1000,
            explicit,
            stream.cu_stream()
        ))
        .unwrap();
        assert_eq!(read(USED), 0);
        driver!(cuDeviceSetMemPool(0, explicit)).unwrap();
        assert_eq!(read(USED), 1000);
        driver!(cuMemPoolDestroy(explicit)).unwrap();
        assert_eq!(
            (pool(0), sim::ledger(0).pool_reserved_bytes),
            (default, 32 * MB)
        );
        driver!(cuMemFree_v2(block)).unwrap();
        assert_eq!(sim::ledger(0).pool_reserved_bytes, 0);
    });
}

#[test]
fn get_proc_address_picks_the_revision() {
    type Resolve = extern "C" fn(*const c_char, &mut usize, i32, u64, &mut u32) -> u32;
    Sim::new().run(|| {
        // SAFETY: the signature is that of `cuda.h`.
        let resolve: Resolve = unsafe { std::mem::transmute(symbol(c"cuGetProcAddress_v2")) };
        for (name, flags, revision) in [
            (c"cuMemAlloc", 0, c"cuMemAlloc_v2"),
            (c"cuMemAllocAsync", 2, c"cuMemAllocAsync_ptsz"),
        ] {
            let mut address = 0;
            assert_eq!(
                resolve(name.as_ptr(), &mut address, 13000, flags, &mut 0),
                0
            );
            assert_eq!(address, symbol(revision) as usize);
        }
    });
}

//! Safe wrappers of the simulator's `sim_*` exports.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null};
use std::sync::OnceLock;

use super::abi::{Ledger, LogEntry, Reason};

const DRIVER: &CStr = c"libcuda.so.1";

struct Exports {
    ledger: extern "C" fn(i32, &mut Ledger) -> bool,
    reset_peak: extern "C" fn(i32) -> bool,
    set_other_process: extern "C" fn(u32, u64) -> bool,
    calls: unsafe extern "C" fn(*const c_char, bool) -> i64,
    log_entry: extern "C" fn(usize, &mut MaybeUninit<LogEntry>) -> bool,
    clear_log: extern "C" fn(),
    mark: unsafe extern "C" fn(*const c_char),
}

fn exports() -> &'static Exports {
    static EXPORTS: OnceLock<Exports> = OnceLock::new();
    EXPORTS.get_or_init(|| {
        let library = open(0).expect("no driver loads: call this inside `Sim::run`");
        // SAFETY: the fields have the signatures of the simulator's `api/control.rs`, and the
        // library is never closed.
        unsafe {
            Exports {
                ledger: function(library, c"sim_ledger"),
                reset_peak: function(library, c"sim_reset_peak"),
                set_other_process: function(library, c"sim_set_other_process"),
                calls: function(library, c"sim_calls"),
                log_entry: function(library, c"sim_log_entry"),
                clear_log: function(library, c"sim_clear_log"),
                mark: function(library, c"sim_mark"),
            }
        }
    })
}

fn open(flags: i32) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a C string, and loading the driver has no preconditions.
    NonNull::new(unsafe { libc::dlopen(DRIVER.as_ptr(), libc::RTLD_NOW | flags) })
}

/// # Safety
/// `F` must be the function pointer type of the symbol.
unsafe fn function<F>(library: NonNull<c_void>, name: &CStr) -> F {
    // SAFETY: the handle is open and the name is a C string.
    let address = unsafe { libc::dlsym(library.as_ptr(), name.as_ptr()) };
    assert!(
        !address.is_null(),
        "the driver is not the simulator: call this inside `Sim::run`"
    );
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}

/// The driver's own function, by the C library's `dlsym` and so past any hook.
pub fn own_function(name: &CStr) -> *mut c_void {
    type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
    let driver = open(0).expect("no driver loads: call this inside `Sim::run`");
    // SAFETY: the names are C strings, the handle is open, and that is the signature of `dlsym`.
    unsafe {
        let dlsym = [c"GLIBC_2.34", c"GLIBC_2.17", c"GLIBC_2.2.5"]
            .iter()
            .find_map(|version| {
                let address = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr());
                std::mem::transmute::<*mut c_void, Option<Dlsym>>(address)
            });
        dlsym.expect("glibc's dlsym")(driver.as_ptr(), name.as_ptr())
    }
}

/// Loads the driver without initialising it.
pub fn load() {
    exports();
}

/// Whether anything has loaded the library, as the driver or as NVML.
pub fn is_loaded() -> bool {
    open(libc::RTLD_NOLOAD).is_some()
}

/// The simulator's own account of `cuda:<device>`. Allocates nothing on the Rust heap.
#[track_caller]
pub fn ledger(device: usize) -> Ledger {
    let mut ledger = Ledger::default();
    assert!(
        (exports().ledger)(device as i32, &mut ledger),
        "there is no cuda:{device}"
    );
    ledger
}

/// Lowers the ledger's peaks of `cuda:<device>` to the current levels. The pools' marks stay.
#[track_caller]
pub fn reset_peak(device: usize) {
    assert!(
        (exports().reset_peak)(device as i32),
        "there is no cuda:{device}"
    );
}

/// Sets what another process holds on a GPU, which is numbered as in NVML.
#[track_caller]
pub fn set_other_process(physical_gpu: u32, bytes: u64) {
    assert!(
        (exports().set_other_process)(physical_gpu, bytes),
        "there is no GPU {physical_gpu}"
    );
}

/// Driver and NVML calls so far, by all threads.
pub fn calls() -> u64 {
    count(None, false)
}

/// Driver and NVML calls so far, by this thread.
pub fn thread_calls() -> u64 {
    count(None, true)
}

/// Calls of one exported symbol so far, by all threads. Fails if it is not simulated.
#[track_caller]
pub fn calls_to(function: &str) -> u64 {
    count(Some(function), false)
}

/// Calls of one exported symbol so far, by this thread. Fails if it is not simulated.
#[track_caller]
pub fn thread_calls_to(function: &str) -> u64 {
    count(Some(function), true)
}

#[track_caller]
fn count(function: Option<&str>, this_thread: bool) -> u64 {
    let name = function.map(|name| CString::new(name).expect("a name without NUL"));
    // SAFETY: the name is null or a C string.
    let count =
        unsafe { (exports().calls)(name.as_deref().map_or(null(), CStr::as_ptr), this_thread) };
    assert!(
        count >= 0,
        "the simulator does not export {}",
        function.unwrap_or_default()
    );
    count as u64
}

/// A call that a passive profiler must not make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ForbiddenCall {
    /// The exported symbol.
    pub function: &'static str,
    /// What is wrong with it.
    pub reason: Reason,
    /// The caller's [`thread_id`].
    pub thread: i32,
    /// The CUDA ordinal, if the call concerns a device.
    pub device: Option<usize>,
}

/// The forbidden calls since the last [`clear_log`], the test's own included.
pub fn forbidden_calls() -> Vec<ForbiddenCall> {
    let read = |index| {
        let mut entry = MaybeUninit::uninit();
        (exports().log_entry)(index, &mut entry).then(|| {
            // SAFETY: the simulator filled the entry.
            let entry = unsafe { entry.assume_init() };
            // SAFETY: it is a static C string of a library that is never unloaded.
            let function = unsafe { CStr::from_ptr(entry.function) };
            ForbiddenCall {
                function: function.to_str().expect("symbols are ASCII"),
                reason: entry.reason,
                thread: entry.thread,
                device: entry.device.try_into().ok(),
            }
        })
    };
    (0..).map_while(read).collect()
}

/// Forgets the forbidden calls so far, such as those that set the test up.
pub fn clear_log() {
    (exports().clear_log)();
}

/// Adds a marker line to the ledger file.
pub fn mark(label: &str) {
    let label = CString::new(label).expect("a label without NUL");
    // SAFETY: the label is a C string.
    unsafe { (exports().mark)(label.as_ptr()) }
}

/// The id by which the log and the ledger file know this thread.
pub fn thread_id() -> i32 {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::gettid() }
}

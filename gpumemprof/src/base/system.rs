//! Calling the system so that the program cannot tell.

use std::time::Duration;

/// Puts `errno` back as it was when this is dropped.
pub(crate) struct KeepErrno(#[cfg(target_os = "linux")] libc::c_int);

impl KeepErrno {
    #[inline]
    pub fn new() -> Self {
        // SAFETY: the pointer is to this thread's `errno`.
        Self(
            #[cfg(target_os = "linux")]
            unsafe {
                *libc::__errno_location()
            },
        )
    }
}

impl Drop for KeepErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: as above.
        #[cfg(target_os = "linux")]
        unsafe {
            *libc::__errno_location() = self.0
        };
    }
}

/// Sleeps for at most so long. Unlike the C library's, it is no point at which a thread can be
/// cancelled, and is safe in a signal handler.
pub(crate) fn sleep(time: Duration) {
    let _errno = KeepErrno::new();
    #[cfg(all(target_os = "linux", target_pointer_width = "64", not(miri)))]
    {
        let time = libc::timespec {
            tv_sec: time.as_secs().cast_signed(),
            tv_nsec: time.subsec_nanos().into(),
        };
        // SAFETY: the call only reads `time`.
        unsafe { libc::syscall(libc::SYS_nanosleep, &raw const time, 0usize) };
    }
    #[cfg(not(all(target_os = "linux", target_pointer_width = "64", not(miri))))]
    std::thread::sleep(time);
}

/// Starts a thread that runs until the process ends, and on which none of the program's signals land.
///
/// Not `std::thread`, whose start-up would show in the heap's totals and call `malloc` on the thread.
#[cfg(unix)]
pub(crate) fn spawn(name: &'static std::ffi::CStr, stack_bytes: usize, run: fn()) -> bool {
    use std::mem::MaybeUninit;
    use std::ptr::null_mut;

    extern "C" fn entry(run: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: it is the function that `spawn` was given.
        let run = unsafe { std::mem::transmute::<*mut libc::c_void, fn()>(run) };
        #[cfg(has_unwinder)]
        own_threads::add_this();
        run();
        null_mut()
    }

    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let _ = name;
    // SAFETY: each value is written by one call before the next reads it, and `thread` is read only
    // if it was created.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack_bytes);
        // The thread inherits the mask.
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let mut create = |attributes| {
            libc::pthread_create(thread.as_mut_ptr(), attributes, entry, run as _) == 0
        };
        // The program's thread-locals are a part of each stack, and may not fit a small one.
        let is_created = create(attributes.as_ptr()) || create(std::ptr::null());
        if is_created {
            #[cfg(target_os = "linux")]
            libc::pthread_setname_np(thread.assume_init(), name.as_ptr());
            libc::pthread_detach(thread.assume_init());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        is_created
    }
}

/// The threads that [`spawn`] has started.
#[cfg(has_unwinder)]
pub(crate) mod own_threads {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicI32, AtomicUsize};

    static LATEST: [AtomicI32; 8] = [const { AtomicI32::new(0) }; _];

    pub(super) fn add_this() {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        LATEST[COUNT.fetch_add(1, Relaxed) % LATEST.len()].store(super::thread_id(), Relaxed);
    }

    pub fn contains(id: i32) -> bool {
        LATEST.iter().any(|own| own.load(Relaxed) == id)
    }
}

#[cfg(has_unwinder)]
pub(crate) fn thread_id() -> i32 {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// Sleeps while the word has this value, or wakes so many who do.
#[cfg(all(target_os = "linux", not(miri)))]
pub(crate) fn futex(word: &std::sync::atomic::AtomicU32, operation: libc::c_int, value: u32) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word outlives the call, and there is no timeout to read.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, 0usize) };
}

#[cfg(not(unix))]
pub(crate) fn spawn(name: &'static std::ffi::CStr, stack_bytes: usize, run: fn()) -> bool {
    let builder = std::thread::Builder::new().name(name.to_string_lossy().into());
    builder.stack_size(stack_bytes).spawn(run).is_ok()
}

/// The library or executable that has this address.
#[cfg(unix)]
pub(crate) fn object_of(address: *const libc::c_void) -> Option<libc::Dl_info> {
    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills `info` when it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

/// Where the library or executable that has this address is loaded.
#[cfg(target_os = "linux")]
pub(crate) fn base_of(address: *const libc::c_void) -> Option<*mut libc::c_void> {
    object_of(address).map(|object| object.dli_fbase)
}

// Threads, their exit hooks and `fork`'s handlers all point into this code, so a library that has
// it must never be unloaded.
#[cfg(all(unix, not(miri)))]
super::at_load!({
    #[cfg(target_os = "linux")]
    // SAFETY: the call only reads what the kernel passed to the process.
    let executable =
        object_of(std::ptr::without_provenance(
            unsafe { libc::getauxval(libc::AT_PHDR) } as usize,
        ));
    #[cfg(not(target_os = "linux"))]
    let executable: Option<libc::Dl_info> = None;
    let is_library = |own: &libc::Dl_info| {
        executable.is_none_or(|executable| executable.dli_fbase != own.dli_fbase)
    };
    if let Some(own) = object_of(object_of as *const libc::c_void).filter(is_library) {
        // SAFETY: the name is the loader's own, and with `RTLD_NOLOAD` no library's code runs.
        unsafe {
            libc::dlopen(
                own.dli_fname,
                libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
            )
        };
    }
});

/// One of the system's clocks.
#[cfg(unix)]
pub(crate) fn clock_ns(clock: libc::clockid_t) -> u64 {
    // SAFETY: all zeros is a valid time, and the call only writes to it.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &raw mut time);
        time
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Reads a variable of the environment, which is empty if it is not set. Unlike `std::env`, this
/// neither allocates nor takes the lock that the allocator's caller may hold.
pub(crate) fn with_variable<R>(name: &std::ffi::CStr, read: impl FnOnce(&[u8]) -> R) -> R {
    #[cfg(any(unix, windows))]
    // SAFETY: the name is terminated, and so is a value. Whoever sets a variable must know that no thread reads any.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        if !value.is_null() {
            return read(std::ffi::CStr::from_ptr(value).to_bytes());
        }
    }
    let _ = name;
    read(&[])
}

/// What a variable that turns something on or off says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Switch {
    Unset,
    On,
    Off,
    Other,
}

/// Allocates nothing.
pub(crate) fn switch(name: &std::ffi::CStr) -> Switch {
    with_variable(name, |value| {
        let is = |word: &str| value.trim_ascii().eq_ignore_ascii_case(word.as_bytes());
        match () {
            () if is("") => Switch::Unset,
            () if ["1", "on", "true", "yes"].into_iter().any(is) => Switch::On,
            () if ["0", "off", "false", "no"].into_iter().any(is) => Switch::Off,
            () => Switch::Other,
        }
    })
}

/// The executable's program headers.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
pub(crate) fn executable_headers() -> &'static [libc::Elf64_Phdr] {
    // SAFETY: the kernel says where they are mapped, for the life of the process.
    unsafe {
        let first = std::ptr::with_exposed_provenance(libc::getauxval(libc::AT_PHDR) as usize);
        std::slice::from_raw_parts(first, libc::getauxval(libc::AT_PHNUM) as usize)
    }
}

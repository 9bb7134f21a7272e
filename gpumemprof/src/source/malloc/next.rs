//! Finding the C allocator behind the program's own `malloc`.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use crate::base::role::{self, Role};
use crate::base::system::base_of;

type Allocate = unsafe extern "C" fn(usize) -> *mut c_void;
type AllocateTwo = unsafe extern "C" fn(usize, usize) -> *mut c_void;

pub(crate) struct Next {
    pub malloc: Allocate,
    pub calloc: AllocateTwo,
    pub memalign: AllocateTwo,
    pub aligned_alloc: AllocateTwo,
    pub valloc: Allocate,
    pub pvalloc: Allocate,
    pub posix_memalign: unsafe extern "C" fn(*mut *mut c_void, usize, usize) -> c_int,
    pub realloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    pub free: unsafe extern "C" fn(*mut c_void),
    malloc_usable_size: unsafe extern "C" fn(*mut c_void) -> usize,
    /// Whether a block's size can be read from glibc's header before it, which saves a call.
    pub has_glibc_headers: bool,
    /// Why the hooks only forward, if they do.
    pub obstacle: Option<Obstacle>,
    /// Whether the allocator serves C++'s `new` itself, without `malloc`.
    pub has_own_new: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    /// The hooks are in a shared library, and would see only its own calls.
    Library,
    /// It calls `malloc` while it starts, and aborts if it is asked those blocks' sizes.
    Sanitizer,
    /// The hooks are in a preloaded library that is not wanted.
    Bystander,
}

static NEXT: OnceLock<Next> = OnceLock::new();

thread_local!(static IS_LOOKING: Cell<bool> = const { Cell::new(false) });

/// `None` while this thread is looking it up, since `dlsym` may allocate.
#[inline(always)]
pub(crate) fn get() -> Option<&'static Next> {
    NEXT.get().or_else(look_up)
}

/// `None` if the C allocator was never hooked.
pub(super) fn if_hooked() -> Option<&'static Next> {
    NEXT.get()
}

#[cold]
fn look_up() -> Option<&'static Next> {
    let _errno = crate::base::system::KeepErrno::new();
    if IS_LOOKING.replace(true) {
        return None;
    }
    let next = NEXT.get_or_init(Next::find);
    glibc::IS_IN_USE.store(next.has_glibc_headers, std::sync::atomic::Ordering::Relaxed);
    IS_LOOKING.set(false);
    Some(next)
}

fn address_of(handle: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the name is terminated, and the handle is one of the two that need no opening.
    unsafe { libc::dlsym(handle, name.as_ptr()) }
}

/// Whether the program's calls of `malloc` are bound to the hooks.
fn comes_first() -> bool {
    const SYMBOL_ENTRY: c_int = 1;
    let first = address_of(libc::RTLD_DEFAULT, c"malloc");
    // An executable at a fixed address gives its own stub for a function whose address it takes.
    let is_stub = || {
        let (mut object, mut symbol) = (std::mem::MaybeUninit::uninit(), std::ptr::null_mut());
        // SAFETY: the call takes any address, and gives that of an entry of a symbol table, or null.
        unsafe {
            libc::dladdr1(first, object.as_mut_ptr(), &raw mut symbol, SYMBOL_ENTRY);
            symbol
                .cast::<libc::Elf64_Sym>()
                .as_ref()
                .is_some_and(|symbol| symbol.st_shndx == 0)
        }
    };
    base_of(first) == base_of(Next::find as *const c_void) || role::is_preloaded() && is_stub()
}

impl Next {
    fn find() -> Self {
        /// `F` must be the type of a pointer to the function, which glibc always has.
        unsafe fn function<F>(name: &CStr) -> F {
            // SAFETY: the caller vouches for the type.
            unsafe { std::mem::transmute_copy(&address_of(libc::RTLD_NEXT, name)) }
        }
        // SAFETY: the fields have these functions' signatures.
        let mut next = unsafe {
            Self {
                malloc: function(c"malloc"),
                calloc: function(c"calloc"),
                memalign: function(c"memalign"),
                aligned_alloc: function(c"aligned_alloc"),
                valloc: function(c"valloc"),
                pvalloc: function(c"pvalloc"),
                posix_memalign: function(c"posix_memalign"),
                realloc: function(c"realloc"),
                free: function(c"free"),
                malloc_usable_size: function(c"malloc_usable_size"),
                has_glibc_headers: false,
                has_own_new: false,
                obstacle: (!comes_first()).then_some(Obstacle::Library),
            }
        };
        // Preloaded allocators define `__libc_malloc` too, but not this.
        let glibc = base_of(address_of(libc::RTLD_NEXT, c"gnu_get_libc_version"));
        let in_use = [
            next.malloc as *const c_void,
            next.calloc as _,
            next.free as _,
        ];
        let quick = [
            glibc::__libc_malloc as *const c_void,
            glibc::__libc_calloc as _,
            glibc::__libc_free as _,
        ];
        if base_of(in_use[0]) != glibc {
            next.has_own_new = base_of(address_of(libc::RTLD_NEXT, c"_Znwm")) == base_of(in_use[0]);
            if base_of(address_of(
                libc::RTLD_NEXT,
                c"__sanitizer_get_allocated_size",
            )) == base_of(in_use[0])
            {
                next.obstacle = Some(Obstacle::Sanitizer);
            }
            // SAFETY: it only clears a miss, which the program's `dlerror` would take for its own.
            unsafe { libc::dlerror() };
        }
        if role::get() == Role::Bystander {
            next.obstacle = Some(Obstacle::Bystander);
        }
        let is_glibc =
            cfg!(target_arch = "x86_64") && base_of(in_use[0]) == glibc && in_use == quick;
        // SAFETY: each block is checked, comes from glibc, and is freed once.
        next.has_glibc_headers = is_glibc
            && [1, 100, 5001].into_iter().all(|bytes| unsafe {
                let block = (next.malloc)(bytes);
                let usable = (next.malloc_usable_size)(block);
                // Valgrind takes glibc's place unseen, gives what was asked, and objects to the read.
                let agrees = !block.is_null() && usable > bytes && glibc::size(block) == usable;
                (next.free)(block);
                agrees
            });
        next
    }

    /// Runs a call of the allocator. Any but glibc's may serve one hooked function by calling another.
    #[inline(always)]
    pub fn forward<R>(&self, call: impl FnOnce() -> R) -> R {
        if self.has_glibc_headers {
            call()
        } else {
            crate::base::local::shielded(call)
        }
    }

    /// `block` must be live, and from this allocator.
    #[inline(always)]
    pub unsafe fn usable_size(&self, block: *mut c_void) -> usize {
        // SAFETY: the caller vouches for the block.
        unsafe {
            if self.has_glibc_headers {
                glibc::size(block)
            } else {
                (self.malloc_usable_size)(block)
            }
        }
    }
}

/// The word before one of glibc's blocks is its chunk's size, with three flags. Each function here
/// takes a live block of glibc's.
pub(crate) mod glibc {
    use std::ffi::c_void;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    unsafe extern "C" {
        pub fn __libc_malloc(bytes: usize) -> *mut c_void;
        pub fn __libc_calloc(items: usize, each: usize) -> *mut c_void;
        pub fn __libc_free(block: *mut c_void);
    }

    pub(super) static IS_IN_USE: AtomicBool = AtomicBool::new(false);

    /// Whether glibc is known to be the next allocator.
    #[inline(always)]
    pub fn is_in_use() -> bool {
        IS_IN_USE.load(Relaxed)
    }

    const WORD: usize = size_of::<usize>();
    const FLAGS: usize = 7;
    const IS_MAPPED: usize = 2;

    #[inline(always)]
    unsafe fn header(block: *mut c_void) -> usize {
        // SAFETY: the caller vouches for the block, and every such block has the header.
        unsafe { block.cast::<usize>().sub(1).read_volatile() }
    }

    /// A mapped chunk cannot borrow a word from the next.
    #[inline(always)]
    pub unsafe fn size(block: *mut c_void) -> usize {
        // SAFETY: the caller vouches for the block.
        let header = unsafe { header(block) };
        (header & !FLAGS) - WORD * if header & IS_MAPPED == 0 { 1 } else { 2 }
    }

    /// The size, if one test shows it to be small.
    #[inline(always)]
    pub unsafe fn small_size(block: *mut c_void) -> Option<usize> {
        const { assert!(crate::base::LARGE_BLOCK_BYTES.is_power_of_two()) };
        // SAFETY: the caller vouches for the block.
        let header = unsafe { header(block) };
        (header & (!(crate::base::LARGE_BLOCK_BYTES - 1) | IS_MAPPED) == 0)
            .then(|| (header & !FLAGS) - WORD)
    }
}

/// A little zeroed memory for what `dlsym` asks for before the real allocator is known. It is never
/// reused.
pub(crate) mod bootstrap {
    use std::ffi::c_void;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicU8, AtomicUsize};

    const BYTES: usize = 8192;
    const ALIGNMENT: usize = 16;

    #[repr(align(16))]
    struct Memory([AtomicU8; BYTES]);

    static MEMORY: Memory = Memory([const { AtomicU8::new(0) }; _]);
    static USED: AtomicUsize = AtomicUsize::new(0);

    #[cold]
    pub fn allocate(bytes: usize, alignment: usize) -> *mut c_void {
        let end = |used: usize| {
            (used + ALIGNMENT)
                .checked_add(bytes.max(1).checked_next_multiple_of(ALIGNMENT)?)
                .filter(|&end| end <= BYTES && alignment <= ALIGNMENT)
        };
        USED.fetch_update(Relaxed, Relaxed, end)
            .map_or(std::ptr::null_mut(), |start| {
                // A header that `free` cannot take for that of a small block of glibc's.
                let (header, block) = MEMORY.0[start..].split_at(ALIGNMENT);
                header.iter().for_each(|byte| byte.store(u8::MAX, Relaxed));
                block.as_ptr().cast_mut().cast()
            })
    }

    #[inline(always)]
    pub fn owns(block: *mut c_void) -> bool {
        block.addr().wrapping_sub(MEMORY.0.as_ptr().addr()) < BYTES
    }

    /// How much can be read from one of these blocks onwards.
    pub fn bytes_from(block: *mut c_void) -> usize {
        MEMORY.0.as_ptr().addr() + BYTES - block.addr()
    }
}

//! What the library that `gpumemprof run` preloads has, beyond a linked program's hooks.
#![expect(
    clippy::missing_safety_doc,
    reason = "each has the contract of its namesake in C"
)]

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use dlmalloc::Dlmalloc;

use super::session::preloaded::{Ending, finish};
use crate::base::{Lock, fork, internal};

/// The library's heap. The program's allocator may be the caller of a hook, with its locks held.
pub struct OwnHeap;

static HEAP: Lock<Dlmalloc> = Lock::new(Dlmalloc::new());

fork::keep!(Reserve, HEAP);

// SAFETY: every call goes to one allocator, under its lock.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // So that its mappings are not counted.
        let _own = internal();
        // SAFETY: a layout's alignment is a power of two.
        unsafe { HEAP.lock().malloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let _own = internal();
        // SAFETY: the heap gave it out with this layout.
        unsafe { HEAP.lock().free(block, layout.size(), layout.align()) }
    }
}

type Strings = *const *const c_char;

/// Defines the functions by which a program ends without its exit handlers.
macro_rules! endings {
    ($($ending:ident: $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("Finishes the capture before `", stringify!($name), "`.")]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            static NEXT: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
            fn next() -> *mut libc::c_void {
                if NEXT.load(Relaxed).is_null() {
                    // SAFETY: the name is terminated.
                    NEXT.store(unsafe { libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()) }, Relaxed);
                }
                NEXT.load(Relaxed)
            }
            // The call may come in a signal handler or after `vfork`, where `dlsym` is not safe.
            crate::base::at_load!(if crate::base::role::get() != crate::base::role::Role::Linked {
                next();
            });
            finish(Ending::$ending);
            // SAFETY: it is glibc's function of this name, and the caller keeps its contract.
            unsafe { std::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn($($type),*) -> $result>(next())($($argument),*) }
        }
    )*};
}

endings! {
    Exit: _exit(status: c_int) -> !;
    Exec: execve(path: *const c_char, arguments: Strings, variables: Strings) -> c_int;
    Exec: execv(path: *const c_char, arguments: Strings) -> c_int;
    Exec: execvp(file: *const c_char, arguments: Strings) -> c_int;
    Exec: execvpe(file: *const c_char, arguments: Strings, variables: Strings) -> c_int;
    Exec: fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int;
}

pub use _exit as _Exit;

/// The whole of the library's crate.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_library {
    () => {
        #[global_allocator]
        static ALLOCATOR: $crate::Allocator<$crate::__private::library::OwnHeap> =
            $crate::Allocator::new($crate::__private::library::OwnHeap);

        $crate::__install_malloc!();
        $crate::__hooked_names!(cuda => $crate::__define_jumps, cuda:);
        $crate::__install_dlsym!();
        $crate::__define_jumps!(dlclose => $crate::__private::dlclose, "");
        $crate::__define_jumps!(library: _exit _Exit execve execv execvp execvpe fexecve);

        ::core::arch::global_asm!(
            ".pushsection .tbss, \"awT\", @nobits",
            "gpumemprof_anchor: .zero 1",
            ".popsection",
            ".pushsection .text",
            // The loader's own calls `malloc` and `free` after a `dlopen`, which would come back here
            // without end. A preloaded library's thread-locals are at a fixed offset, so none is needed.
            ".globl __tls_get_addr",
            ".hidden __tls_get_addr",
            "__tls_get_addr:",
            "mov rax, qword ptr fs:[0]",
            "add rax, qword ptr [rip + gpumemprof_anchor@GOTTPOFF]",
            "sub rax, qword ptr [rip + gpumemprof_anchor_offset]",
            "add rax, qword ptr [rdi + 8]",
            "ret",
            // Cargo installs it among the programs, where someone may run it.
            ".globl gpumemprof_entry",
            "gpumemprof_entry:",
            "mov eax, 1",
            "mov edi, 2",
            "lea rsi, [rip + gpumemprof_is_library]",
            "lea rdx, [rip + 2f]",
            "sub rdx, rsi",
            "syscall",
            "mov eax, 231",
            "syscall",
            ".popsection",
            ".pushsection .rodata",
            ".globl gpumemprof_is_library",
            ".hidden gpumemprof_is_library",
            "gpumemprof_is_library: .ascii \"This is the library that `gpumemprof run` preloads.\\n\"",
            "2: .balign 8",
            "gpumemprof_anchor_offset: .quad gpumemprof_anchor@DTPOFF",
            ".popsection",
        );
    };
}

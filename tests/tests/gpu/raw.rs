//! Driver calls that cudarc's safe layer does not make, with plain integers for every type.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

pub const OUT_OF_MEMORY: u32 = 2;

/// A driver function. Arguments are passed in registers, so all can have this type.
pub struct Function(unsafe extern "C" fn(u64, u64, u64, u64, u64) -> u32);

impl Function {
    /// As a framework that loads the driver finds it.
    pub fn named(name: &str) -> Self {
        let name = CString::new(name).unwrap();
        // SAFETY: the names are terminated.
        Self::at(unsafe {
            let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            libc::dlsym(driver, name.as_ptr())
        })
    }

    /// Past the hooks, by the C library's own `dlsym`.
    pub fn unhooked(name: &str) -> Self {
        let name = CString::new(name).unwrap();
        Self::at(gpumemprof_tests::sim::own_function(&name))
    }

    /// As the CUDA runtime finds it.
    pub fn resolved(name: &str, version: u64, flags: u64) -> Self {
        let (name, mut address) = (CString::new(name).unwrap(), null_mut());
        let (name, out) = (name.as_ptr() as u64, (&raw mut address) as u64);
        Self::named("cuGetProcAddress_v2").run(&[name, out, version, flags]);
        Self::at(address)
    }

    pub fn address(&self) -> usize {
        self.0 as usize
    }

    fn at(address: *mut c_void) -> Self {
        assert!(!address.is_null());
        // SAFETY: it is a function of the simulator that takes integers and pointers.
        unsafe { std::mem::transmute(address) }
    }

    pub fn status(&self, arguments: &[u64]) -> u32 {
        let at = |index| arguments.get(index).copied().unwrap_or(0);
        // SAFETY: the tests pass what `cuda.h` asks for.
        unsafe { self.0(at(0), at(1), at(2), at(3), at(4)) }
    }

    #[track_caller]
    pub fn run(&self, arguments: &[u64]) {
        assert_eq!(self.status(arguments), 0);
    }

    /// Calls a function whose first parameter is its result.
    pub fn try_make(&self, arguments: &[u64]) -> Result<u64, u32> {
        let mut made = 0u64;
        match self.status(&[&[(&raw mut made) as u64], arguments].concat()) {
            0 => Ok(made),
            failure => Err(failure),
        }
    }

    #[track_caller]
    pub fn make(&self, arguments: &[u64]) -> u64 {
        self.try_make(arguments).unwrap()
    }
}

#[track_caller]
pub fn run(name: &str, arguments: &[u64]) {
    Function::named(name).run(arguments);
}

#[track_caller]
pub fn make(name: &str, arguments: &[u64]) -> u64 {
    Function::named(name).make(arguments)
}

/// The address of a `CUmemPoolProps` or `CUmemAllocationProp` for `cuda:0` or `cuda:1`.
pub fn on_device(ordinal: usize) -> u64 {
    static PROPERTIES: [[u32; 4]; 2] = [[1, 0, 1, 0], [1, 0, 1, 1]];
    PROPERTIES[ordinal].as_ptr() as u64
}

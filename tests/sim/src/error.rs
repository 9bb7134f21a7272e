//! The `CUresult` codes that the simulator returns.

use std::ffi::CStr;

/// The error is a `CUresult` or an `nvmlReturn_t`.
pub type Result<T = ()> = std::result::Result<T, u32>;

macro_rules! codes {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        $(pub const $name: u32 = $code;)*

        /// The name and the description of a code.
        pub fn describe(code: u32) -> Result<(&'static CStr, &'static CStr)> {
            match code {
                0 => Ok((c"CUDA_SUCCESS", c"no error")),
                $($code => Ok((c_str(concat!("CUDA_ERROR_", stringify!($name), "\0")), $text)),)*
                _ => Err(INVALID_VALUE),
            }
        }
    };
}

codes! {
    INVALID_VALUE = 1, c"invalid argument";
    OUT_OF_MEMORY = 2, c"out of memory";
    NOT_INITIALIZED = 3, c"initialization error";
    NO_DEVICE = 100, c"no CUDA-capable device is detected";
    INVALID_DEVICE = 101, c"invalid device ordinal";
    INVALID_CONTEXT = 201, c"invalid device context";
    INVALID_HANDLE = 400, c"invalid resource handle";
    ILLEGAL_STATE = 401, c"the operation cannot be performed in the present state";
    NOT_FOUND = 500, c"named symbol not found";
    CONTEXT_IS_DESTROYED = 709, c"context is destroyed";
    NOT_SUPPORTED = 801, c"operation not supported";
    STREAM_CAPTURE_UNSUPPORTED = 900, c"operation not permitted when stream is capturing";
    STREAM_CAPTURE_INVALIDATED = 901, c"operation failed due to a previous error during capture";
    STREAM_CAPTURE_IMPLICIT = 906, c"the legacy stream would depend on a capturing stream";
    STREAM_CAPTURE_WRONG_THREAD = 908, c"the capture was begun on another thread";
}

pub fn require(condition: bool, code: u32) -> Result {
    if condition { Ok(()) } else { Err(code) }
}

pub const fn c_str(terminated: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(terminated.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("not a C string"),
    }
}

//! Recognising out-of-memory errors, and trying again after a cleanup.

use std::error::Error;
use std::io::{self, Write};

/// On an out-of-memory error, warns on standard error, runs [`ultra_memory_cleanup`] and calls the
/// function once more. Other errors, and a second failure, are returned as they are.
///
/// ```
/// #[gpumemprof::cleanup_on_oom]
/// fn buffer(length: usize) -> Result<Vec<f32>, Box<dyn std::error::Error>> {
///     let mut buffer = Vec::new();
///     buffer.try_reserve_exact(length)?;
///     Ok(buffer)
/// }
/// assert!(buffer(1024).is_ok());
/// ```
///
/// The function may be `async`, and returns a `Result` whose error is an [`AnyError`]. Each attempt
/// gets a clone of every argument that is passed by value, so pass large ones by reference. An
/// argument that is not `Clone`, or `self` by value, is a compile error. What the first attempt
/// changed through a reference stays changed.
/// It cannot return a borrow of a `&mut` argument. Panics are not caught.
pub use gpumemprof_macros::cleanup_on_oom;

use super::ultra_memory_cleanup;
use crate::report::page::printable;

/// What libraries write when memory runs out. Types would tie this to their versions, and several
/// keep only the text of the error that they wrap.
const SIGNS: &[&str] = &[
    // NVIDIA's codes, as cudarc and so candle show them.
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
    "CUFFT_ALLOC_FAILED",
    "CURAND_STATUS_ALLOCATION_FAILED",
    "CUSOLVER_STATUS_ALLOC_FAILED",
    "CUSPARSE_STATUS_ALLOC_FAILED",
    "NVRTC_ERROR_OUT_OF_MEMORY",
    // libtorch.
    "CUDA out of memory",
    "CUDA error: out of memory",
    "HIP out of memory",
    "MPS backend out of memory",
    "DefaultCPUAllocator: can't allocate memory",
    "DefaultCPUAllocator: not enough memory",
    // ONNX Runtime, and C++ at large.
    "Failed to allocate memory for requested buffer of size",
    "is smaller than requested bytes of",
    "CUDA failure 2: out of memory",
    "std::bad_alloc",
    // burn. Its older versions report a full device as a buffer that is too big.
    "An out-of-memory error happened",
    "out of device memory allocating",
    "can't allocate buffer of size",
    // TensorFlow.
    "OOM when allocating tensor",
    // The standard library, displayed and debugged. A capacity overflow is not a want of memory.
    "memory allocation failed because the memory allocator returned",
    "TryReserveError { kind: AllocError",
    "Cannot allocate memory (os error 12)",
    "kind: OutOfMemory",
    "Kind(OutOfMemory)",
];

/// Ends the walk of a chain that loops.
const MAX_CHAIN: usize = 100;

/// An error that [`is_out_of_memory`] can look into: any `std::error::Error`, a `Box<dyn Error>`,
/// `anyhow::Error`, `eyre::Report` or a `String`.
///
/// `Kind` only keeps these implementations apart, and is always inferred.
#[diagnostic::on_unimplemented(
    message = "gpumemprof cannot tell whether `{Self}` is an out-of-memory error",
    note = "it takes a `std::error::Error + 'static`, a `Box<dyn Error>`, `anyhow::Error` or a `String`"
)]
pub trait AnyError<Kind> {
    /// The line of the error's text that says that memory ran out.
    #[doc(hidden)]
    fn out_of_memory_line(&self, _: kind::Sealed) -> Option<String>;
}

mod kind {
    pub struct Sealed;
    pub struct Standard;
    pub struct Report;
    pub struct Other;
}

#[diagnostic::do_not_recommend]
impl<E: Error + 'static> AnyError<kind::Standard> for E {
    fn out_of_memory_line(&self, _: kind::Sealed) -> Option<String> {
        in_chain(self)
    }
}

// Both bounds, since a `Box` or an `Arc` has only one.
#[diagnostic::do_not_recommend]
impl<E: AsRef<dyn Error + Send + Sync> + AsRef<dyn Error>> AnyError<kind::Report> for E {
    fn out_of_memory_line(&self, _: kind::Sealed) -> Option<String> {
        in_chain(AsRef::<dyn Error>::as_ref(self))
    }
}

macro_rules! trait_objects {
    ($($object:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl AnyError<kind::Other> for $object {
            fn out_of_memory_line(&self, _: kind::Sealed) -> Option<String> {
                in_chain(self)
            }
        }

        #[diagnostic::do_not_recommend]
        impl AnyError<kind::Other> for Box<$object> {
            fn out_of_memory_line(&self, _: kind::Sealed) -> Option<String> {
                in_chain(&**self)
            }
        }
    )*};
}

trait_objects!(dyn Error, dyn Error + Send, dyn Error + Send + Sync);

#[diagnostic::do_not_recommend]
impl AnyError<kind::Other> for String {
    fn out_of_memory_line(&self, _: kind::Sealed) -> Option<String> {
        in_text(self)
    }
}

fn in_chain(error: &(dyn Error + 'static)) -> Option<String> {
    let chain = std::iter::successors(Some(error), |&error| {
        // The `source` of an I/O error passes over the error that it wraps.
        let io_error = error.downcast_ref::<io::Error>();
        match io_error.and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped),
            None => error.source(),
        }
    });
    let line = |error: &(dyn Error + 'static)| match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::OutOfMemory => Some(error.to_string()),
        _ => in_text(&error.to_string()),
    };
    chain.take(MAX_CHAIN).find_map(line)
}

fn in_text(text: &str) -> Option<String> {
    // The bare words are an I/O error's, or the CUDA runtime's. Within a sentence they prove nothing.
    let is_sign =
        |line: &&str| *line == "out of memory" || SIGNS.iter().any(|sign| has_phrase(line, sign));
    text.lines().find(is_sign).map(Into::into)
}

/// Whether the phrase occurs other than as a part of a word or of a file's name.
fn has_phrase(line: &str, phrase: &str) -> bool {
    let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '/' | '\\');
    line.match_indices(phrase).any(|(start, _)| {
        let (before, after) = (&line[..start], &line[start + phrase.len()..]);
        let after_dot = after.strip_prefix('.').unwrap_or(after);
        // A debugged string has its line breaks as `\n`.
        (before.ends_with("\\n") || !before.ends_with(in_name))
            && !after_dot.starts_with(|c| c != '\\' && in_name(c))
    })
}

/// Whether the error, or any in its chain of sources, says that device or host memory ran out.
///
/// It knows the errors of cudarc in any version, cuBLAS, cuDNN, candle, tch, ort, burn, TensorFlow
/// and the standard library, with no feature needed.
pub fn is_out_of_memory<Kind>(error: &(impl AnyError<Kind> + ?Sized)) -> bool {
    error.out_of_memory_line(kind::Sealed).is_some()
}

/// The closure form of [`cleanup_on_oom`].
///
/// ```
/// let mut buffer = Vec::<u8>::new();
/// gpumemprof::retry_on_oom(|| buffer.try_reserve(1024)).unwrap();
/// ```
///
/// # Errors
/// The first error unless it is an out-of-memory error, and else the second.
#[track_caller]
pub fn retry_on_oom<T, E: AnyError<Kind>, Kind>(
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    let mut retry = Retry::new("");
    loop {
        if let Some(result) = retry.settle(attempt()) {
            return result;
        }
    }
}

/// The state of one call under `#[cleanup_on_oom]`.
pub struct Retry {
    function: &'static str,
    is_spent: bool,
}

impl Retry {
    /// The name is empty for a closure.
    #[must_use]
    pub const fn new(function: &'static str) -> Self {
        Self {
            function,
            is_spent: false,
        }
    }

    /// Gives the result back, or cleans up for another attempt.
    #[track_caller]
    pub fn settle<T, E: AnyError<Kind>, Kind>(
        &mut self,
        result: Result<T, E>,
    ) -> Option<Result<T, E>> {
        let error = result.as_ref().err().filter(|_| !self.is_spent);
        let Some(line) = error.and_then(|error| error.out_of_memory_line(kind::Sealed)) else {
            return Some(result);
        };
        self.is_spent = true;
        // The error may own memory.
        drop(result);
        let place = match self.function {
            "" => format!("at {}", std::panic::Location::caller()),
            function => format!("in {function}"),
        };
        let _ = writeln!(
            io::stderr(),
            "gpumemprof: out of memory {place}; cleaning up and trying once more: {}",
            printable(&line)
        );
        ultra_memory_cleanup();
        None
    }
}

#[diagnostic::on_unimplemented(
    message = "`#[cleanup_on_oom]` may run the function twice, but an argument of type `{Self}` can be used only once",
    label = "the first attempt would consume this",
    note = "take it by reference, or make it `Clone`"
)]
pub trait UsableTwice {
    fn again(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Clone> UsableTwice for T {
    fn again(&self) -> Self {
        self.clone()
    }
}

/// An argument for one attempt.
pub fn again<T: UsableTwice>(argument: &T) -> T {
    argument.again()
}

//! Which errors are taken for out-of-memory, and what the attribute accepts.

use std::collections::TryReserveError;
use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use gpumemprof::{cleanup_on_oom, is_out_of_memory, retry_on_oom};

/// Shows nothing of its source, in either format.
struct Opaque(Box<dyn Error + Send + Sync>);

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the step failed")
    }
}

impl fmt::Debug for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for Opaque {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

fn refused(bytes: usize) -> TryReserveError {
    std::hint::black_box(&mut Vec::<u8>::new())
        .try_reserve(bytes)
        .unwrap_err()
}

fn oom() -> io::Error {
    io::Error::new(io::ErrorKind::OutOfMemory, "no room")
}

#[test]
fn the_standard_errors_through_every_wrapper() {
    let (real, overflow) = (refused(isize::MAX as usize), refused(usize::MAX));
    assert!(is_out_of_memory(&real) && is_out_of_memory(&format!("{real:?}")));
    assert!(!is_out_of_memory(&overflow) && !is_out_of_memory(&format!("{overflow:?}")));
    let plain = io::Error::from(io::ErrorKind::OutOfMemory);
    assert!(
        [
            plain.to_string(),
            format!("{plain:?}"),
            format!("{:?}", oom())
        ]
        .iter()
        .all(is_out_of_memory)
    );

    for (make, expected) in [
        (oom as fn() -> _, true),
        (|| io::Error::other("no room"), false),
    ] {
        let hidden = || Opaque(Opaque(io::Error::other(make()).into()).into());
        let answers = [
            is_out_of_memory(&hidden()),
            is_out_of_memory(&Arc::new(hidden())),
            is_out_of_memory(&anyhow::Error::new(hidden()).context("training")),
            is_out_of_memory(&Box::<dyn Error>::from(hidden())),
            is_out_of_memory(&Box::<dyn Error + Send + Sync>::from(hidden())),
            is_out_of_memory(&hidden() as &dyn Error),
        ];
        assert_eq!(answers, [expected; 6]);
    }
}

#[test]
fn the_texts_of_frameworks() {
    for text in [
        "DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")\n   0: candle_core::error::Error::bt",
        "loading\nCublasError(CUBLAS_STATUS_ALLOC_FAILED)",
        "Internal torch error: CUDA out of memory. Tried to allocate 2.00 GiB",
        "Torch(\"failed\\nCUDA error: out of memory\\nCompile with\")",
        "[enforce fail at alloc_cpu.cpp:117] err == 0. DefaultCPUAllocator: can't allocate memory: you tried",
        "bfc_arena.cc:376 Failed to allocate memory for requested buffer of size 643840",
        "Available memory of 0 is smaller than requested bytes of 2048",
        "out of device memory allocating 1024 bytes",
        "can't allocate buffer of size: 10909384704",
    ] {
        assert!(is_out_of_memory(&anyhow::anyhow!(text)), "{text}");
    }
    for text in [
        "DriverError(CUDA_ERROR_ILLEGAL_ADDRESS, \"an illegal memory access was encountered\")",
        "DriverError(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, \"too many resources requested for launch\")",
        "CublasError(CUBLAS_STATUS_NOT_INITIALIZED)",
        "shape mismatch in matmul",
        "index 9 is out of memory bank range",
        "unknown label \"out of memory\"",
        "cannot open logs/CUDA_ERROR_OUT_OF_MEMORY",
        "cannot open CUDA_ERROR_OUT_OF_MEMORY.txt",
        "no room in the BLOOM vocabulary",
        "",
    ] {
        assert!(!is_out_of_memory(&anyhow::anyhow!(text)), "{text}");
    }
}

#[test]
fn only_out_of_memory_is_retried_and_only_once() {
    let other = || io::Error::other("bad shape");
    for (outcomes, expected, left) in [
        ([Ok(1), Ok(2), Ok(3)], Ok(1), 2),
        ([Err(other()), Ok(2), Ok(3)], Err("bad shape"), 2),
        ([Err(oom()), Ok(2), Ok(3)], Ok(2), 1),
        ([Err(oom()), Err(other()), Ok(3)], Err("bad shape"), 1),
        ([Err(oom()), Err(oom()), Ok(3)], Err("no room"), 1),
    ] {
        let mut outcomes = outcomes.into_iter();
        let result = retry_on_oom(|| outcomes.next().unwrap());
        assert_eq!(
            result.map_err(|error| error.to_string()),
            expected.map_err(String::from)
        );
        assert_eq!(outcomes.len(), left);
    }
}

/// Fails at every other call.
#[derive(Default)]
struct Flaky(u32);

impl Flaky {
    fn poke(&mut self) -> io::Result<()> {
        self.0 += 1;
        if self.0 % 2 == 1 { Err(oom()) } else { Ok(()) }
    }

    #[cleanup_on_oom]
    fn extend<T: Clone>(
        &mut self,
        mut items: Vec<T>,
        (item, _): (T, u8),
    ) -> Result<Vec<T>, Box<dyn Error>> {
        items.push(item);
        self.poke()?;
        Ok(items)
    }

    #[cleanup_on_oom]
    async fn later(&mut self, name: String) -> anyhow::Result<Box<dyn fmt::Display + Send>> {
        tokio::task::yield_now().await;
        self.poke()?;
        Ok(Box::new(name))
    }
}

#[cleanup_on_oom]
#[gpumemprof::profile_function]
fn words<'a>(
    flaky: &mut Flaky,
    mut text: &'a str,
) -> io::Result<impl Iterator<Item = &'a str> + use<'a>> {
    text = &text[1..];
    if let Err(error) = flaky.poke() {
        return Err(io::Error::other(error));
    }
    Ok(text.split(' '))
}

#[tokio::test]
async fn each_attempt_gets_the_arguments_as_they_were_passed() {
    let mut flaky = Flaky::default();
    assert_eq!(flaky.extend(vec![1], (2, 0)).unwrap(), [1, 2]);
    assert_eq!(
        words(&mut flaky, "_a b").unwrap().collect::<Vec<_>>(),
        ["a", "b"]
    );
    let task =
        tokio::spawn(async move { (flaky.later("x".into()).await.unwrap().to_string(), flaky.0) });
    assert_eq!(task.await.unwrap(), ("x".into(), 6));
}

//! The real ONNX Runtime, with a stand-in for the CUDA provider's allocator.

use std::ffi::{CStr, c_void};
use std::ptr;

use gpumemprof::prelude::*;
use gpumemprof::{Space, get_summary};
use gpumemprof_tests::{MB, isolated};
use ort::AsPointer;
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::sys::{OrtAllocator, OrtKeyValuePairs, OrtMemoryInfo, OrtStatusPtr};
use ort::value::{DynTensor, TensorElementType};

use crate::models::{ENVIRONMENT, filler, run, sharing_session};
use crate::{clear, levels};

const STATS: [(&CStr, &CStr); 4] = [
    (c"InUse", c"3145728"),
    (c"TotalAllocated", c"8388608"),
    (c"MaxInUse", c"4194304"),
    (c"NumAllocs", c"2"),
];

fn second_gpu() -> MemoryInfo<'static> {
    let (device, kind) = (AllocationDevice::CUDA, AllocatorType::Device);
    MemoryInfo::new(device, 1, kind, MemoryType::Default).unwrap()
}

fn register_stand_in() {
    extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
        Box::leak(Box::new(second_gpu())).ptr()
    }
    // Reading it would crash, as reading a GPU's memory would.
    extern "system" fn allocate(_: *mut OrtAllocator, _: usize) -> *mut c_void {
        ptr::without_provenance_mut(256)
    }
    extern "system" fn free(_: *mut OrtAllocator, _: *mut c_void) {}
    unsafe extern "system" fn stats(
        _: *const OrtAllocator,
        out: *mut *mut OrtKeyValuePairs,
    ) -> OrtStatusPtr {
        // SAFETY: `out` is for pairs that the caller will own, and they copy the strings.
        unsafe {
            (ort::api().CreateKeyValuePairs)(out);
            for (key, value) in STATS {
                (ort::api().AddKeyValuePair)(*out, key.as_ptr(), value.as_ptr());
            }
        }
        OrtStatusPtr(ptr::null_mut())
    }
    // SAFETY: the allocator has the functions that it needs, and is never freed.
    let status = unsafe {
        let allocator = Box::leak(Box::new(OrtAllocator {
            Alloc: Some(allocate),
            Free: Some(free),
            Info: Some(info),
            GetStats: Some(stats),
            ..OrtAllocator::default()
        }));
        (ort::api().RegisterAllocator)(ENVIRONMENT.ptr().cast_mut(), allocator)
    };
    assert!(status.0.is_null());
}

#[test]
fn a_gpus_arena_is_a_space_within_that_gpu() {
    isolated(|| {
        register_stand_in();
        let mut session = sharing_session(&filler());
        let (summary, space) = (get_summary(), Space::custom("ort:1"));
        assert_eq!(
            summary.space(space).unwrap().within.as_deref(),
            Some("cuda:1")
        );
        assert!(summary.space(Space::custom("ort:0")).is_none());
        assert_eq!(levels(space), (3 * MB, 8 * MB));

        assert!(clear(space).0.skipped.unwrap().contains("CUDA graph"));
        run(&mut session, 4);
        // ONNX Runtime shrinks only arenas of its own, which the stand-in is not.
        let skipped = clear(space).0.skipped.unwrap();
        assert!(
            skipped.contains("arena") && skipped.contains("gpu:1"),
            "{skipped}"
        );

        let allocator = Allocator::new(session.inner(), second_gpu()).unwrap();
        let tensor = DynTensor::new(&allocator, TensorElementType::Float16, [1000_usize]).unwrap();
        assert_eq!(tensor.footprint().bytes_on("cuda:1"), 2000);
    });
}

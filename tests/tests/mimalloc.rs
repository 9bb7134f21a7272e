//! mimalloc as the inner allocator.

mod inner;

use mimalloc::MiMalloc;

gpumemprof::install!(allocator = MiMalloc);

#[test]
fn blocks_come_from_mimalloc() {
    unsafe extern "C" {
        fn mi_is_in_heap_region(block: *const u8) -> bool;
    }
    // SAFETY: the function takes any pointer.
    assert!(unsafe { mi_is_in_heap_region(gpumemprof_tests::block(100).as_ptr()) });
}

#[test]
#[cfg(target_os = "linux")]
fn slack_comes_from_mimallocs_own_statistics() {
    inner::assert_slack_is_what_was_freed();
}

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
fn slack_is_not_made_up() {
    let summary = gpumemprof::get_summary();
    let terms = summary
        .space(gpumemprof::Space::RSS)
        .unwrap()
        .reconciliation
        .as_ref()
        .unwrap();
    assert_eq!(terms.bytes("allocator_slack"), None);
}

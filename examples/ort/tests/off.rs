//! The adapter with the feature `off`.

#[allow(dead_code)]
#[path = "ort/models.rs"]
mod models;

#[test]
fn a_cleanup_still_shrinks_a_sessions_arena() {
    let mut session = models::session(&models::filler());
    // The first region is never given back.
    for bytes in [4, 64 << 20] {
        models::run(&mut session, bytes);
    }
    let caches = gpumemprof::clear_cuda_cache().caches;
    let [cache] = caches.as_slice() else {
        panic!("{caches:?}")
    };
    assert!(cache.released_bytes >= Some(64 << 20), "{cache:?}");
    let summary = gpumemprof::get_summary();
    assert!(summary.scope(&["model_forward"]).is_none());
}

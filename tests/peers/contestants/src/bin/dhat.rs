//! dhat, whose figures are the whole process's.

use dhat::HeapStats;
use work::cases::Figures;

#[global_allocator]
static ALLOCATOR: dhat::Alloc = dhat::Alloc;

struct Dhat;

impl work::Contestant for Dhat {
    fn scope(_name: &'static str, body: &mut dyn FnMut()) -> Figures {
        let before = HeapStats::get();
        body();
        let after = HeapStats::get();
        let rise = |level: usize| level as i64 - before.curr_bytes as i64;
        Figures {
            // The one peak says something of a scope only if that scope set it.
            peak: (after.max_bytes > before.max_bytes).then(|| rise(after.max_bytes)),
            net: Some(rise(after.curr_bytes)),
            allocated: Some((after.total_bytes - before.total_bytes) as i64),
            ..Figures::default()
        }
    }
}

fn main() {
    let _profiler = dhat::Profiler::new_heap();
    work::run::<Dhat>();
}

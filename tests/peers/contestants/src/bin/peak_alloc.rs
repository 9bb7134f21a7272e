//! peak_alloc, whose figures are the whole process's.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use peak_alloc::PeakAlloc;
use work::cases::Figures;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

static OPEN: AtomicU32 = AtomicU32::new(0);

struct Peak;

impl work::Contestant for Peak {
    fn scope(_name: &'static str, body: &mut dyn FnMut()) -> Figures {
        // An inner reset would wipe the outer scope's peak.
        let is_outermost = OPEN.fetch_add(1, Relaxed) == 0;
        if is_outermost {
            ALLOCATOR.reset_peak_usage();
        }
        let (level, earlier_peak) = (ALLOCATOR.current_usage(), ALLOCATOR.peak_usage());
        body();
        OPEN.fetch_sub(1, Relaxed);
        let (peak, rise) = (ALLOCATOR.peak_usage(), |to| to as i64 - level as i64);
        Figures {
            peak: (is_outermost || peak > earlier_peak).then(|| rise(peak)),
            net: Some(rise(ALLOCATOR.current_usage())),
            ..Figures::default()
        }
    }
}

fn main() {
    work::run::<Peak>();
}

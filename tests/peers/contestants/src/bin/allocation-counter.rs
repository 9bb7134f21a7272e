//! allocation-counter, which installs its allocator itself.

use work::cases::Figures;

struct Counter;

impl work::Contestant for Counter {
    const PER_THREAD: bool = true;

    fn scope(_name: &'static str, body: &mut dyn FnMut()) -> Figures {
        let info = allocation_counter::measure(body);
        Figures {
            peak: Some(info.bytes_max as i64),
            net: Some(info.bytes_current),
            allocated: Some(info.bytes_total as i64),
            ..Figures::default()
        }
    }
}

fn main() {
    work::run::<Counter>();
}

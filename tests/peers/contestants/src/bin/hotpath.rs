//! hotpath in allocation mode. Its figures are in the report that it writes at exit.

use work::cases::{Figures, hold, interleave};
use work::{Contestant, Work};

struct Hotpath;

impl Contestant for Hotpath {
    const WORK: &[Work<'static>] = &[
        ("scope", &fixed),
        ("poll", &|repeats| work::poll(repeats, pending())),
    ];
    const PER_THREAD: bool = true;

    fn scope(name: &'static str, body: &mut dyn FnMut()) -> Figures {
        hotpath::measure_block!(name, body());
        Figures::default()
    }

    fn tasks() {
        interleave(small(), large());
    }
}

fn fixed(repeats: u32) {
    for _ in 0..repeats {
        hotpath::measure_block!("fixed", {});
    }
}

#[hotpath::measure]
async fn pending() {
    std::future::pending::<()>().await;
}

#[hotpath::measure]
async fn small() {
    hold(8).await;
}

#[hotpath::measure]
async fn large() {
    hold(64).await;
}

#[hotpath::main]
fn profiled() {
    work::run::<Hotpath>();
}

fn main() {
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("HOTPATH_METRICS_SERVER_OFF", "true") };
    profiled();
}

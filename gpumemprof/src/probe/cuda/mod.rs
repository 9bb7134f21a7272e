//! NVIDIA GPUs, watched passively: nothing here loads the driver, initialises it, makes a context,
//! synchronises or trims.

mod describe;
mod device;
mod devices;
mod driver;
mod loader;
mod options;
mod pool;

pub(crate) use describe::describe;
pub(crate) use devices::after_fork_in_child;
pub(crate) use loader::freeze;
pub(super) use loader::look_for_driver;

use super::meters::Fresh;

pub(super) fn needs_edges() -> bool {
    devices::driver().is_some()
}

pub(super) fn at_edge(fresh: &mut Fresh) {
    read_now(fresh);
}

pub(super) fn in_background() {
    look_for_driver();
    read_now(&mut Fresh::default());
}

pub(super) fn read_now(fresh: &mut Fresh) {
    for device in devices::with_context() {
        device.read(fresh);
    }
}

//! The adapter on the real burn: on Flex, its CPU back end, and on wgpu.

mod endings;
mod footprint;
mod module;
mod pools;
mod program;
mod scopes;

use std::sync::{Mutex, MutexGuard, PoisonError};

use burn::prelude::{Device, Tensor, TensorData};
use burn::tensor::DeviceKind;
use gpumemprof::{Memory, Profiler, Space};

gpumemprof::install!();

const MB: u64 = 1 << 20;

/// A device's pools are the whole process's, so tests take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A device, and the space of its tensors.
fn flex() -> (Device, Space) {
    (Device::flex(), Space::HEAP)
}

fn wgpu() -> (Device, Space) {
    let device = Device::wgpu(DeviceKind::DefaultDevice);
    let space = gpumemprof::watch_burn_device(&device).expect("wgpu has pools");
    // What the test before this one dropped is let go of only now.
    device.sync().unwrap();
    (device, space)
}

/// A tensor that needs no kernel.
fn tensor(bytes: u64, device: &Device) -> Tensor<1> {
    let elements = bytes as usize / 4;
    Tensor::from_data(TensorData::new(vec![1f32; elements], [elements]), device)
}

fn figures(profiler: &Profiler, path: &[&str], space: Space) -> Memory {
    let summary = profiler.get_summary();
    let memory = summary.scope(path).and_then(|scope| scope.memory(space));
    memory.unwrap_or_else(|| panic!("{path:?} has no {space}:\n{summary}"))
}

/// Allows for shapes and handles on the heap, and for wgpu's uniform buffers.
#[track_caller]
fn assert_near(found: impl Into<i128>, expected: impl Into<i128>) {
    let (found, expected) = (found.into(), expected.into());
    assert!(
        (found - expected).abs() <= 4096,
        "{found} is not {expected}"
    );
}

//! burn's CUDA back end on the simulated driver, with tensors that need no kernel.

use burn::prelude::{Device, Tensor, TensorData};
use gpumemprof::{Precision, Space, get_summary, profile_context};
use gpumemprof_tests::{MB, Sim, figures, sim};

gpumemprof::install!();

#[test]
fn the_pools_lie_within_a_device_that_equals_the_drivers_ledger() {
    Sim::new().run(|| {
        let device = Device::cuda(0);
        let pools = gpumemprof::watch_burn_device(&device).unwrap();
        let elements = 4 * MB as usize;
        let weights = profile_context!("load", {
            let data = TensorData::new(vec![1f32; elements], [elements]);
            let weights = Tensor::<1>::from_data(data, &device);
            device.sync().unwrap();
            weights
        });

        let (summary, ledger) = (get_summary(), sim::ledger(0));
        let [gpu, inner] = [Space::cuda(0), pools].map(|space| summary.space(space).unwrap());
        assert_eq!(gpu.precision, Precision::Exact, "{summary}");
        assert_eq!(gpu.live_bytes, Some(ledger.live_bytes));
        assert_eq!(gpu.peak_bytes, Some(ledger.peak_bytes));
        assert_eq!(inner.name, "burn:cuda:0");
        assert_eq!(inner.within.as_deref(), Some("cuda:0"));
        assert_eq!(inner.reserved_bytes, Some(ledger.live_bytes));
        let loaded = figures(&summary, &["load"], pools).net_bytes;
        assert_eq!(loaded, (16 * MB).cast_signed());

        drop(weights);
        device.sync().unwrap();
        gpumemprof::clear_cuda_cache();
        let left = sim::ledger(0).live_bytes;
        assert!(left + 16 * MB <= ledger.live_bytes, "{left} bytes are left");
        let summary = get_summary();
        assert_eq!(
            summary.space(Space::cuda(0)).unwrap().live_bytes,
            Some(left)
        );
    });
}

//! Who keeps device memory.

use cudarc::driver::CudaSlice;
use gpumemprof::get_summary;
use gpumemprof_tests::{KEEPERS, Keepers, MB, Sim};

use crate::{stream, tensor};

#[inline(never)]
fn remember(list: &mut Vec<CudaSlice<u8>>, tensor: CudaSlice<u8>) {
    list.push(tensor);
}

#[test]
fn a_list_of_handles_keeps_their_device_blocks() {
    Sim::new().env(KEEPERS.0, KEEPERS.1).run(|| {
        let (stream, mut list) = (stream(0), Vec::new());
        let _weights = tensor(&stream, 64 * MB);
        for _ in 0..100 {
            remember(&mut list, tensor(&stream, MB));
        }
        drop(list);
        let keepers = Keepers::of(&get_summary(), "cuda:0");
        keepers.assert_keeps("::remember", 100 * MB, 100 * MB);
        keepers.assert_says(&["the `Vec` grown at"]);
    });
}

#[test]
fn a_block_whose_address_only_a_driver_may_have_is_not_called_lost() {
    Sim::new().env(KEEPERS.0, KEEPERS.1).run(|| {
        let stream = stream(0);
        (0..100).for_each(|_| _ = tensor(&stream, MB).leak());
        let keepers = Keepers::of(&get_summary(), "cuda:0");
        assert_eq!(
            keepers.assert_keeps("::tensor", 100 * MB, 100 * MB)["held_by"],
            "unknown"
        );
    });
}

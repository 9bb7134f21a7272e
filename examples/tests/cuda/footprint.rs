//! Footprints of tensors on the device.

use candle_core::Device;
use gpumemprof::{Footprint, NoteKind};
use gpumemprof_examples::encoder::SentenceEncoder;
use gpumemprof_tests::Sim;

use crate::common::{model, weight_bytes};
use crate::ledger::Ledger;

#[test]
fn the_model_weighs_what_the_driver_gave_it_and_weighing_leaves_the_device_alone() {
    let (folder, ledgers) = (model(), tempfile::tempdir().unwrap());
    Sim::new()
        .ledger_file(ledgers.path().join("ledger"))
        .run(|| {
            let file = std::path::PathBuf::from(std::env::var_os("SIM_LEDGER").unwrap());
            let device = Device::new_cuda(0).unwrap();
            let encoder = SentenceEncoder::load(folder, &device).unwrap();
            let before = std::fs::read(&file).unwrap();
            let tree = encoder.bert.footprint();
            assert_eq!(std::fs::read(&file).unwrap(), before);
            assert_eq!(tree.bytes_on("cuda:0") as i64, weight_bytes(), "\n{tree}");
            assert_eq!(
                Ledger::read(&file).changes.iter().sum::<i64>(),
                weight_bytes()
            );
            assert!(tree.notes().is_empty(), "\n{tree}");

            let matrix = candle_core::Tensor::new(&[[0_f32; 8]; 4], &device).unwrap();
            let row = matrix.get(1).unwrap().footprint();
            assert_eq!((row.bytes_on("cuda:0"), row.parameters()), (128, 8));
            assert_eq!(row.notes()[0].kind, NoteKind::View);
        });
}

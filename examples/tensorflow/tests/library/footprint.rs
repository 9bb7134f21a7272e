//! What tensors weigh.

use gpumemprof::Footprint;
use gpumemprof_tensorflow::resnet;
use safetensors::{Dtype, SafeTensors};
use tensorflow::{BFloat16, SessionRunArgs, Tensor};

use crate::{Filler, MB, shape_of, with_settings};

#[test]
fn the_weights_weigh_what_the_checkpoint_says() {
    with_settings(&[], || {
        let checkpoint = resnet::download().unwrap();
        let file = std::fs::read(&checkpoint).unwrap();
        let views = SafeTensors::deserialize(&file).unwrap().tensors();
        let floats = views.iter().filter(|(_, view)| view.dtype() == Dtype::F32);
        let bytes: u64 = floats.map(|(_, view)| view.data().len() as u64).sum();

        let footprint = resnet::read_weights(&checkpoint).unwrap().footprint();
        assert_eq!(footprint.bytes_on("cpu"), bytes);
        // ResNet-18's parameters, and a mean and a variance for each of 4,800 channels.
        assert_eq!(footprint.parameters(), 11_689_512 + 2 * 4800);
    });
}

#[test]
fn a_buffer_that_was_fetched_twice_counts_once() {
    with_settings(&[], || {
        let (filler, shape) = (Filler::warm(), shape_of(2));
        let mut args = SessionRunArgs::new();
        args.add_feed(&filler.shape, 0, &shape);
        let tokens = [0; 2].map(|output| args.request_fetch(&filler.filled, output));
        filler.session.run(&mut args).unwrap();
        let mut tensors = Vec::from(tokens.map(|token| args.fetch::<f32>(token).unwrap()));
        assert_eq!(tensors[0].as_ptr(), tensors[1].as_ptr());
        assert_eq!(tensors.footprint().measured_bytes(), 2 * MB);

        tensors.push(tensors[0].clone());
        assert_eq!(tensors.footprint().measured_bytes(), 4 * MB);
    });
}

#[test]
fn other_types_and_empty_tensors_are_weighed_or_listed() {
    with_settings(&[], || {
        let halves = Tensor::<BFloat16>::new(&[3, 5]).footprint();
        assert_eq!(halves.measured_bytes(), 30);
        assert!(halves.to_json().contains("bf16"));

        let filler = Filler::warm();
        let empty = filler.fetch(&filler.filled, 0).unwrap();
        assert_eq!(empty.footprint().measured_bytes(), 0);

        let strings = Tensor::<String>::new(&[4]).footprint();
        assert_eq!(strings.unmeasured().len(), 1);
    });
}

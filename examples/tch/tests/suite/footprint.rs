//! What tensors, layers and stores weigh.

use gpumemprof::prelude::*;
use gpumemprof::{FootprintTree, NoteKind, Profiled};
use serde_json::{Map, Value};
use tch::{Device, Kind, Tensor, nn};

const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);

/// Bytes, parameters and the kinds of notes.
fn weight(value: &impl Footprint) -> (u64, u64, Vec<NoteKind>) {
    let tree = value.footprint();
    let notes = tree.notes().iter().map(|note| note.kind).collect();
    (tree.measured_bytes(), tree.parameters(), notes)
}

#[test]
fn resnet_weighs_what_its_checkpoint_says() {
    let weights = resnet::weights().unwrap();
    let file = std::fs::read(&weights).unwrap();
    let length = u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let mut header: Map<String, Value> = serde_json::from_slice(&file[8..8 + length]).unwrap();
    // tch's batch norm keeps no count of batches.
    header.retain(|name, _| name != "__metadata__" && !name.ends_with("num_batches_tracked"));

    let (mut variables, network) = resnet::load(&weights).unwrap();
    variables.freeze();
    let store = variables.footprint();
    let (mut bytes, mut parameters) = (0, 0);
    for (name, entry) in &header {
        let offset = |end: usize| entry["data_offsets"][end].as_u64().unwrap();
        let size = offset(1) - offset(0);
        assert_eq!(
            store.get(name).map(FootprintTree::measured_bytes),
            Some(size)
        );
        bytes += size;
        parameters += if name.contains("running_") {
            0
        } else {
            size / 4
        };
    }
    println!("{bytes} bytes, {parameters} parameters");
    assert_eq!(weight(&variables), (bytes, parameters, vec![]));
    assert_eq!(weight(&network), (bytes, parameters, vec![]));
    assert_eq!((&variables, &network).footprint().measured_bytes(), bytes);
}

#[test]
fn a_view_keeps_its_whole_storage() {
    let whole = Tensor::zeros([100, 10], FLOAT);
    let view = vec![NoteKind::View];
    assert_eq!(weight(&whole.tr()), (4000, 1000, vec![]));
    assert_eq!(weight(&whole.narrow(0, 50, 2)), (4000, 20, view.clone()));
    assert_eq!(weight(&whole.select(1, 3)), (4000, 100, view.clone()));
    assert_eq!(weight(&whole.narrow(0, 50, 0)), (4000, 0, view));
    let broadcast = Tensor::zeros([10], FLOAT).expand([1000, 10], false);
    assert_eq!(weight(&broadcast), (40, 10, vec![]));
    let shared = vec![NoteKind::Shared];
    assert_eq!(weight(&whole.chunk(2, 1)), (4000, 1000, shared.clone()));
    let as_bytes = (&whole, whole.view_dtype(Kind::Uint8));
    assert_eq!(weight(&as_bytes), (4000, 1000, shared));
}

#[test]
fn tied_weights_count_once() {
    #[derive(Profiled)]
    struct Model {
        embedding: nn::Embedding,
        head: nn::Linear,
    }
    let variables = nn::VarStore::new(Device::Cpu);
    let embedding = nn::embedding(variables.root(), 100, 8, Default::default());
    let ws = embedding.ws.shallow_clone();
    let head = nn::Linear { ws, bs: None };
    let model = Model { embedding, head };
    assert_eq!(weight(&model), (3200, 800, vec![NoteKind::Shared]));
}

#[test]
fn gradients_are_counted_and_graphs_noted() {
    let leaf = Tensor::ones([1000], FLOAT).set_requires_grad(true);
    assert_eq!(weight(&leaf), (4000, 1000, vec![]));
    let loss = leaf.exp().sum(None);
    assert_eq!(weight(&loss), (4, 1, vec![NoteKind::Graph]));
    assert_eq!(weight(&loss.detach()), (4, 1, vec![]));
    loss.backward();
    assert_eq!(weight(&leaf), (8000, 1000, vec![]));
    assert_eq!(leaf.footprint().get("grad").unwrap().measured_bytes(), 4000);
}

#[test]
fn every_kind_of_layer_weighs_what_its_store_does() {
    let variables = nn::VarStore::new(Device::Cpu);
    let root = variables.root();
    let layers = (
        nn::conv1d(&root / 0, 2, 3, 5, Default::default()),
        nn::conv_transpose2d(&root / 1, 2, 3, 5, Default::default()),
        nn::layer_norm(&root / 2, vec![7], Default::default()),
        nn::group_norm(&root / 3, 2, 6, Default::default()),
        nn::batch_norm1d(&root / 10, 9, Default::default()),
    );
    let parameters = 33 + 153 + 14 + 12 + 18;
    let expected = (4 * (parameters + 18), parameters, vec![]);
    assert_eq!(weight(&layers), expected);
    assert_eq!(weight(&variables), expected);
    assert_eq!(variables.footprint().children[4].name, "10");
}

#[test]
fn odd_tensors_are_weighed_or_said_not_to_be() {
    assert_eq!(weight(&Tensor::new()), (0, 0, vec![]));
    assert_eq!(weight(&Tensor::zeros([0], FLOAT)), (0, 0, vec![]));
    let half = Tensor::zeros([10], (Kind::BFloat16, Device::Cpu)).footprint();
    assert_eq!((&*half.parts[0].dtype, half.parts[0].bytes), ("bf16", 20));

    let indices = Tensor::from_slice2(&[[0i64, 5, 9], [1, 2, 3]]);
    let values = Tensor::ones([3], FLOAT);
    let sparse = Tensor::sparse_coo_tensor_indices_size(&indices, &values, [10, 10], FLOAT, false);
    assert_eq!(weight(&sparse), (6 * 8 + 3 * 4, 3, vec![]));

    let unmeasured = (0, 0, vec![NoteKind::Unmeasured]);
    let eye = Tensor::eye(4, FLOAT);
    assert_eq!(weight(&eye.to_mkldnn()), unmeasured);
    assert_eq!(weight(&eye.to_sparse_csr(None)), unmeasured);
    let row_lengths = Tensor::from_slice2(&[[1i64], [2], [3], [4]]);
    let nested = Tensor::internal_nested_from_padded(&eye, &row_lengths, false);
    assert_eq!(weight(&nested), unmeasured);
    assert_eq!(weight(&nn::seq()), unmeasured);
    let variables = nn::VarStore::new(Device::Cpu);
    let _lock = variables.variables_.lock();
    assert_eq!(weight(&variables), unmeasured);
}

//! `#[derive(Profiled)]`: the names that it gives and the fields that it weighs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::runtime::{Footprint, FootprintTree, Profiled};

/// Has no `Footprint`.
#[derive(Default)]
struct Foreign;

fn layer() -> Profiled<Foreign> {
    Profiled::default()
}

fn unmeasured(tree: &FootprintTree) -> Vec<&str> {
    let notes = tree.unmeasured();
    notes.iter().map(|note| note.path.as_str()).collect()
}

#[test]
fn a_model_takes_its_types_name_in_snake_case() {
    #[derive(Profiled)]
    struct GPT2LMHead<T>(T);
    #[derive(Profiled)]
    struct ResNet50;
    #[derive(Profiled)]
    #[profiled(name = "My net")]
    struct Renamed;

    assert_eq!(GPT2LMHead(vec![Foreign]).profiled().name(), "gpt2_lm_head");
    assert_eq!(ResNet50.profiled().name(), "res_net50");
    assert_eq!(Box::new(Renamed).profiled().name(), "My net");
    assert_eq!(Renamed.footprint().name, "My net");
    assert_eq!((1, 2).profiled().name(), "model");
}

#[test]
fn layers_are_named_through_containers_of_types_that_cannot_be_weighed() {
    type Alias = Profiled<Foreign>;

    #[derive(Default, Profiled)]
    struct Block {
        attn: Profiled<Foreign>,
    }

    #[derive(Profiled)]
    struct Net<T> {
        blocks: Vec<Profiled<Block>>,
        pairs: [(Foreign, Option<Box<Alias>>); 1],
        experts: BTreeMap<&'static str, Profiled<T>>,
        #[profiled(name = "lock")]
        locked: Arc<Mutex<Profiled<Foreign>>>,
        r#type: Profiled<Box<dyn Fn()>>,
        shared: Arc<Profiled<Foreign>>,
        #[profiled(skip)]
        skipped: Profiled<Foreign>,
    }

    let shared = Arc::new(layer());
    let net = Net {
        // The outermost call has the last word.
        blocks: (0..4).map(|_| Block::default().profiled()).collect(),
        pairs: [(Foreign, Some(Box::new(layer())))],
        experts: BTreeMap::from([("code", layer())]),
        locked: Arc::new(Mutex::new(layer())),
        r#type: Profiled::new(Box::new(|| ()), "closure"),
        shared: shared.clone(),
        skipped: layer(),
    };
    let net = net.profiled().into_inner();
    assert_eq!(net.blocks[3].name(), "blocks.3");
    assert_eq!(net.blocks[3].inner().attn.name(), "blocks.3.attn");
    assert_eq!(net.pairs[0].1.as_ref().unwrap().name(), "pairs.0.1");
    assert_eq!(net.experts["code"].name(), "experts.code");
    assert_eq!(net.locked.lock().unwrap().name(), "lock");
    assert_eq!(net.r#type.name(), "type");
    assert_eq!([net.shared.name(), net.skipped.name()], ["Foreign"; 2]);
}

#[test]
fn a_generic_field_is_weighed_only_where_it_is_bounded() {
    #[derive(Profiled)]
    struct Net<A, B>
    where
        A: Footprint,
    {
        bounded: A,
        unbounded: B,
        foreign: Foreign,
        #[profiled(skip)]
        _skipped: Vec<f32>,
        #[cfg(any())]
        absent: Missing,
    }

    let weights = || vec![0_f32; 10];
    let net = Net {
        bounded: weights(),
        unbounded: weights(),
        foreign: Foreign,
        _skipped: weights(),
    };
    let tree = net.footprint();
    assert_eq!((tree.measured_bytes(), tree.parameters()), (40, 10));
    assert_eq!(unmeasured(&tree), ["unbounded", "foreign"]);
    assert!(tree.unmeasured()[1].message.contains("Foreign"));
    assert!(tree.get("_skipped").is_none());
}

#[test]
fn an_enum_shows_the_fields_of_its_variant() {
    #[derive(Profiled)]
    enum Norm {
        None,
        Newtype(Vec<f32>),
        Pair(Vec<f32>, Vec<f64>),
        Named {
            gain: Profiled<Vec<f32>>,
        },
        #[profiled(name = "rms")]
        Renamed(Vec<f32>),
        #[profiled(skip)]
        Skipped(#[allow(dead_code)] Vec<f32>),
    }

    let one = || vec![0_f32];
    let norms = [
        Norm::None,
        Norm::Newtype(one()),
        Norm::Pair(one(), vec![0.0]),
        Norm::Named { gain: one().into() },
        Norm::Renamed(one()),
        Norm::Skipped(one()),
    ]
    .profiled();
    let tree = norms.footprint();
    let bytes = |path| tree.get(path).unwrap().measured_bytes();
    let paths = ["0", "1", "2.0", "2.1", "3.gain", "4.rms", "5"];
    assert_eq!(paths.map(bytes), [0, 4, 4, 8, 4, 4, 0]);
    assert!(tree.get("1").unwrap().children.is_empty());
    assert!(matches!(&norms.inner()[3], Norm::Named { gain } if gain.name() == "3.gain"));
}

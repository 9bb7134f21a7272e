//! Footprints of the standard library's types, against the counting allocator.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use gpumemprof::{Footprint, FootprintTree, NoteKind, Profiled, Profiler, Scale};
use unicode_width::UnicodeWidthStr;

use crate::heap;

/// What `build` makes, and the bytes that the allocator says it holds.
fn counted<T>(build: impl FnOnce() -> T) -> (T, u64) {
    let profiler = Profiler::new();
    let value = gpumemprof::profile_context!(profiler, "build", { build() });
    let net = heap(&profiler.get_summary(), &["build"]).net_bytes;
    (value, net.try_into().unwrap())
}

#[track_caller]
fn assert_exact<T: Footprint>(build: impl FnOnce() -> T) -> FootprintTree {
    let (value, bytes) = counted(build);
    let tree = value.footprint();
    assert!(bytes > 0);
    assert_eq!(tree.measured_bytes(), bytes, "\n{tree}");
    assert!(
        tree.notes()
            .iter()
            .all(|note| note.kind == NoteKind::Shared)
    );
    tree
}

fn notes(tree: &FootprintTree) -> Vec<(&str, NoteKind)> {
    let notes = tree.notes().into_iter();
    notes.map(|note| (note.path.as_str(), note.kind)).collect()
}

#[test]
fn containers_weigh_what_the_allocator_gave_them() {
    #[derive(Profiled)]
    #[repr(align(64))]
    struct Aligned([f32; 5], String);

    assert_exact(|| Vec::<u16>::with_capacity(100));
    assert_exact(|| {
        (
            String::with_capacity(9),
            PathBuf::from("a/b"),
            Box::<str>::from("abc"),
        )
    });
    assert_exact(|| vec![vec![1_f32; 3], Vec::with_capacity(7), Vec::new()]);
    assert_exact(|| vec![[0_f32; 4]; 5000]);
    assert_exact(|| {
        (
            Arc::<str>::from("odd"),
            Rc::<[u16]>::from([1, 2, 3]),
            Arc::new(()),
        )
    });
    assert_exact(|| Arc::new(Aligned([0.0; 5], "text".into())));
    assert_exact(|| Box::new(vec![0_u8; 3]) as Box<dyn Footprint>);
    assert_exact(|| {
        (
            Some(Box::new(1)),
            Cow::<str>::Owned("a".into()),
            Cow::Borrowed("static"),
        )
    });
    assert_exact(|| (RefCell::new(vec![1]), OnceLock::from(vec![2]), vec![(); 3]));
    assert_exact(|| {
        let mut wrapped = VecDeque::with_capacity(8);
        wrapped.push_back(String::from("back"));
        wrapped.push_front(String::from("front"));
        Arc::new(wrapped)
    });
}

#[derive(Profiled)]
enum Value {
    Floats(Vec<f32>),
    Text(String),
    List(Vec<Value>),
    Queue(VecDeque<Value>),
    Boxed { inner: Box<Value>, inline: [u16; 3] },
    Shared(Rc<Value>),
}

fn random_value(rng: &mut fastrand::Rng, depth: u32, pool: &mut Vec<Rc<Value>>) -> Value {
    let length = rng.usize(..5);
    let kind = rng.u8(..if depth == 0 { 2 } else { 7 });
    let mut child = |pool: &mut _| random_value(rng, depth - 1, pool);
    match kind {
        0 => Value::Floats(std::iter::repeat_n(0.0, length).filter(|_| true).collect()),
        1 => Value::Text("x".repeat(length)),
        2 => Value::List((0..length).map(|_| child(pool)).collect()),
        3 => Value::Queue((0..length).map(|_| child(pool)).collect()),
        4 => Value::Boxed {
            inner: Box::new(child(pool)),
            inline: [0; 3],
        },
        5 if !pool.is_empty() => Value::Shared(pool[length % pool.len()].clone()),
        _ => {
            let shared = Rc::new(child(pool));
            pool.push(shared.clone());
            Value::Shared(shared)
        }
    }
}

#[test]
fn random_structures_with_sharing_match_the_allocator() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        assert_exact(|| Box::new(random_value(&mut rng, 5, &mut Vec::new())));
    }
}

#[test]
fn overlapping_slices_count_their_union() {
    let data = [0_f32; 64];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut range = || {
            let start = rng.usize(..56);
            start..start + rng.usize(..9)
        };
        let ranges = [(); 6].map(|()| range());
        let union: HashSet<_> = ranges.iter().cloned().flatten().collect();
        let tree = ranges.map(|range| &data[range]).footprint();
        let expected = union.len() as u64;
        assert_eq!(
            (tree.parameters(), tree.measured_bytes()),
            (expected, 4 * expected)
        );
    }
}

#[test]
fn a_cycle_counts_once() {
    #[derive(Profiled)]
    struct Node {
        data: Vec<f64>,
        next: RefCell<Option<Rc<Node>>>,
    }

    let node = |next| {
        Rc::new(Node {
            data: vec![0.0; 10],
            next: RefCell::new(next),
        })
    };
    let tree = assert_exact(|| {
        let first = node(None);
        first.next.replace(Some(node(Some(first.clone()))));
        first
    });
    assert_eq!(tree.parameters(), 20);
    assert_eq!(notes(&tree), [("next.next", NoteKind::Shared)]);
}

#[test]
fn maps_are_lower_bounds_and_say_so() {
    fn assert_bounded<T: Footprint>(build: impl FnOnce() -> T, share: f64) -> FootprintTree {
        let (value, bytes) = counted(build);
        let tree = value.footprint();
        let measured = tree.measured_bytes();
        assert!(
            measured <= bytes && measured as f64 > share * bytes as f64,
            "{bytes}\n{tree}"
        );
        assert_eq!(notes(&tree), [("", NoteKind::LowerBound)]);
        tree
    }

    let entries = || (0..100).map(|i| (format!("layer.{i}"), vec![0_f32; i]));
    let tree = assert_bounded(|| entries().collect::<HashMap<_, _>>(), 0.9);
    assert_eq!(tree.get("layer.7").unwrap().measured_bytes(), 28);
    assert_eq!(tree.children.len(), 100);
    assert_bounded(|| Arc::new(entries().collect::<BTreeMap<_, _>>()), 0.9);
    assert_bounded(|| (0..1000_u64).collect::<HashSet<_>>(), 0.7);
    assert_bounded(
        || (0..1000_u64).map(|i| (i, i)).collect::<BTreeSet<_>>(),
        0.7,
    );
}

#[test]
fn many_items_share_one_row() {
    let tree = assert_exact(|| vec![(String::from("ab"), vec![0_f32; 2]); 10_000]);
    assert_eq!(tree.children.len(), 1);
    assert_eq!(tree.get("*.1").unwrap().parameters(), 20_000);
}

#[test]
fn what_is_locked_is_unmeasured_rather_than_awaited() {
    let data = || vec![0_u8; 5];
    let cells = (
        Mutex::new(data()),
        RwLock::new(data()),
        RefCell::new(data()),
    );
    let held = (cells.0.lock(), cells.1.write(), cells.2.borrow_mut());
    assert_eq!(cells.footprint().unmeasured().len(), 3);
    drop(held);
    assert_eq!(cells.footprint().measured_bytes(), 15);
}

#[test]
fn a_long_chain_is_cut_rather_than_overflowing_the_stack() {
    #[derive(Profiled)]
    struct Named {
        next: Option<Box<Named>>,
    }
    #[derive(Profiled)]
    struct Newtype(Option<Box<Newtype>>);

    let named = (0..100_000).fold(None, |next, _| Some(Box::new(Named { next })));
    let newtype = (0..100_000).fold(None, |next, _| Some(Box::new(Newtype(next))));
    // Their own destructors would overflow it.
    let chains = std::mem::ManuallyDrop::new((named, newtype).profiled());
    let tree = chains.footprint();
    assert_eq!(tree.unmeasured().len(), 2);
    assert_eq!(
        serde_json::from_str::<FootprintTree>(&tree.to_json()).unwrap(),
        tree
    );
}

struct OnDevice(u64);

impl Footprint for OnDevice {
    fn weigh(&self, scale: &mut Scale) {
        scale.tensor("cuda:0", "f16", 2 * self.0, self.0);
    }
}

#[test]
fn containers_of_tensors_are_handles_apart_from_the_total() {
    let (layers, bytes) = counted(|| {
        let tied = Arc::new(OnDevice(100));
        (vec![tied.clone()], vec![tied])
    });
    let tree = layers.footprint();
    assert_eq!((tree.measured_bytes(), tree.bytes_on("cuda:0")), (200, 200));
    assert_eq!(tree.handle_bytes, bytes);
}

#[test]
fn the_table_reads_as_documented() {
    #[derive(Profiled)]
    struct Block {
        attn: OnDevice,
        heads: usize,
    }
    #[derive(Profiled)]
    struct Net {
        embedding: Rc<OnDevice>,
        blocks: [Block; 4],
        head: Rc<OnDevice>,
        scales: Vec<f32>,
        log: std::io::Sink,
    }

    let embedding = Rc::new(OnDevice(1 << 20));
    let net = Net {
        head: embedding.clone(),
        embedding,
        blocks: [(); 4].map(|()| Block {
            attn: OnDevice(1 << 18),
            heads: 8,
        }),
        scales: vec![0.0; 256],
        log: std::io::sink(),
    };
    let text = net.footprint().to_string();
    let table = text.split("\n\n").next().unwrap();
    assert!(
        include_str!("../../../docs/reference/models.md").contains(table),
        "{text}"
    );
    assert!(
        text.contains("Shared\n  head: counted under embedding\n"),
        "{text}"
    );
    assert!(text.contains("Unmeasured\n  log: `"), "{text}");
}

#[test]
fn the_table_fits_the_page_whatever_the_names() {
    let names = [
        "\x1b[2J\n".to_owned(),
        "宽".repeat(200),
        "\u{202e}".to_owned(),
    ];
    let shared = Rc::new(OnDevice(u64::MAX / 2));
    let map = BTreeMap::from(names.map(|name| (name, (shared.clone(), OnDevice(1)))));
    for line in map.footprint().to_string().lines() {
        assert!(line.width() <= 100, "{line}");
        assert!(!line.contains(['\x1b', '\u{202e}']), "{line:?}");
    }
}

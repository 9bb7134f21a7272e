//! Who keeps memory, with `GPUMEMPROF_KEEPERS=1`.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod graphs;
mod threads;

use std::cell::RefCell;
use std::collections::HashMap;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Mutex, mpsc};

use gpumemprof::{Summary, get_summary, profile_context};
use gpumemprof_tests::{Child, KB, KEEPERS, Keepers, MB, block, isolated};

gpumemprof::install!();

fn with_keepers(body: impl FnOnce()) {
    Child::new().env(KEEPERS.0, KEEPERS.1).run(body);
}

/// A frame of its own would inherit the pointers that earlier calls have left on the stack.
#[inline(always)]
fn keepers() -> Keepers {
    Keepers::of(&get_summary(), "heap")
}

const PAYLOAD: u64 = 16 * KB;
const ROUNDS: u64 = 200;
const LEAKED: u64 = ROUNDS * PAYLOAD;
const MOST: u64 = LEAKED + 100 * KB;

#[inline(never)]
fn payload() -> Vec<u8> {
    black_box(Vec::with_capacity(PAYLOAD as usize))
}

/// Returns its line.
#[inline(never)]
fn remember<T>(list: &mut Vec<T>, item: T) -> u32 {
    (list.push(item), line!()).1
}

#[test]
fn a_list_that_is_dropped_before_the_summary_is_named_at_its_line() {
    with_keepers(|| {
        let (mut list, mut line) = (Vec::new(), 0);
        for _ in 0..ROUNDS {
            line = profile_context!("step", { remember(&mut list, Box::new(payload())) });
        }
        drop(list);
        let summary = get_summary();
        let keepers = Keepers::of(&summary, "heap");
        let keeper = keepers.assert_keeps("::remember", LEAKED, MOST);
        assert_eq!(keeper, &keepers.all[0]);
        assert_eq!(
            (&keeper["stack"][0]["line"], &keeper["path"][0]),
            (&line.into(), &"step".into())
        );
        assert_eq!(
            (&keeper["cycle"], &keeper["held_by"]),
            (&false.into(), &"stack".into())
        );
        keepers.assert_says(&[
            "the `Vec` grown at",
            &format!("main.rs:{line} keeps 3."),
            "MB made in `payload`",
        ]);
        assert_eq!(Summary::from_json(&summary.to_json()).unwrap(), summary);
    });
}

#[test]
fn without_the_variable_there_are_none_and_a_leak_says_to_set_it() {
    let leak = || {
        let _list = Vec::from_iter((0..ROUNDS).map(|_| payload()));
        let summary = get_summary();
        assert!(!summary.to_json().contains("\"keepers\""));
        assert!(
            summary.findings()[0]
                .remedy
                .contains("GPUMEMPROF_KEEPERS=1"),
            "{summary}"
        );
        summary
    };
    isolated(|| assert_eq!(leak().limits(), [""; 0]));
    Child::new()
        .env(KEEPERS.0, "of course")
        .run(|| assert!(leak().limits()[0].contains("neither 1 nor 0")));
}

#[test]
fn a_map_in_a_static_and_a_list_in_a_thread_local() {
    static CACHE: LazyLock<Mutex<HashMap<u64, Vec<u8>>>> = LazyLock::new(Mutex::default);
    thread_local!(static LOG: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });
    #[inline(never)]
    fn cache(key: u64) {
        CACHE.lock().unwrap().insert(key, payload());
    }
    with_keepers(|| {
        (0..ROUNDS).for_each(cache);
        let keepers = keepers();
        keepers.assert_keeps("::cache", LEAKED, MOST);
        assert!(!keepers.text.contains("run again with"));
        keepers.assert_says(&["the `HashMap` grown at", "held from a static"]);
    });
    with_keepers(|| {
        (0..ROUNDS).for_each(|_| _ = LOG.with_borrow_mut(|log| remember(log, payload())));
        let keepers = keepers();
        keepers.assert_keeps("::remember", LEAKED, MOST);
        keepers.assert_says(&["the `Vec` grown at", "held from a thread-local"]);
    });
}

#[test]
fn an_unbounded_channel_is_named_where_it_is_filled() {
    #[inline(never)]
    fn enqueue(sender: &mpsc::Sender<Vec<u8>>) {
        sender.send(payload()).unwrap();
    }
    with_keepers(|| {
        let (sender, _receiver) = mpsc::channel();
        (0..ROUNDS).for_each(|_| enqueue(&sender));
        let keepers = keepers();
        keepers.assert_keeps("::enqueue", LEAKED, MOST);
        keepers.assert_says(&["`channel` blocks made at", "made in `payload`", "enqueue"]);
    });
}

#[test]
fn stuck_tasks_are_named_where_they_are_spawned() {
    #[inline(never)]
    fn start_request(runtime: &tokio::runtime::Runtime) {
        let body = payload();
        runtime.spawn(async move {
            std::future::pending::<()>().await;
            drop(body);
        });
    }
    with_keepers(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).build().unwrap();
        (0..ROUNDS).for_each(|_| start_request(&runtime));
        let keepers = keepers();
        keepers.assert_keeps("::start_request", LEAKED, MOST);
        keepers.assert_says(&["made in `payload`", "start_request"]);
    });
}

#[test]
fn a_cycle_is_a_cycle_and_what_was_forgotten_is_lost() {
    struct Node(RefCell<Option<Rc<Node>>>, #[expect(dead_code)] Vec<u8>);
    #[inline(never)]
    fn tie() {
        let first = Rc::new(Node(RefCell::new(None), Vec::new()));
        *first.0.borrow_mut() = Some(Rc::new(Node(RefCell::new(Some(first.clone())), payload())));
    }
    #[inline(never)]
    fn forget() {
        std::mem::forget(black_box(Box::new(payload())));
    }
    with_keepers(|| {
        (0..ROUNDS).for_each(|_| tie());
        let keepers = keepers();
        assert_eq!(keepers.assert_keeps("::tie", LEAKED, MOST)["cycle"], true);
        keepers.assert_says(&[
            "cycle: the",
            "`Rc` blocks made at",
            "made in `payload`",
            "tie",
        ]);
    });
    with_keepers(|| {
        (0..ROUNDS).for_each(|_| forget());
        let keepers = keepers();
        let keeper = keepers.assert_keeps("::forget", LEAKED, MOST);
        assert_eq!(
            (&keeper["cycle"], &keeper["held_by"]),
            (&false.into(), &"nothing".into())
        );
        keepers.assert_says(&["lost: the", "nothing refers to it"]);
    });
}

#[test]
fn what_two_lists_share_goes_to_what_holds_both() {
    type Shared = Vec<Arc<Vec<u8>>>;
    #[inline(never)]
    fn both() -> Box<(Shared, Shared)> {
        black_box(Box::default())
    }
    #[inline(never)]
    fn index(list: &mut Shared, item: Arc<Vec<u8>>) {
        list.push(item);
    }
    with_keepers(|| {
        let mut lists = both();
        for item in (0..ROUNDS).map(|_| Arc::new(payload())) {
            index(&mut lists.0, item.clone());
            remember(&mut lists.1, item);
        }
        let keepers = keepers();
        keepers.assert_keeps("::both", LEAKED, MOST);
        keepers.assert_keeps("::index", 256 * 8, 256 * 8);
        keepers.assert_keeps("::remember", 256 * 8, 256 * 8);
        keepers.assert_says(&["the `Box` made at", "both"]);
    });
}

struct Model {
    _embedding: Vec<u8>,
    _layers: Vec<Vec<u8>>,
    history: Vec<Vec<u8>>,
}

impl Model {
    #[inline(never)]
    fn load() -> Box<Self> {
        black_box(Box::new(Self {
            _embedding: block(20 * MB),
            _layers: Vec::from_iter((0..8).map(|_| block(5 * MB))),
            history: Vec::new(),
        }))
    }
}

#[test]
fn a_healthy_model_names_its_own_struct_and_a_small_leak_in_it_comes_first() {
    with_keepers(|| {
        let _model = Model::load();
        (0..ROUNDS).for_each(|_| drop(payload()));
        let keepers = keepers();
        keepers.assert_keeps("Model::load", 60 * MB, 60 * MB + KB);
        keepers.assert_says(&[
            "the `Box` made at",
            "keeps 60.00 MB made in `Model::load`",
            "Model::load",
        ]);
        assert_eq!(keepers.lost_bytes(), 0);
    });
    with_keepers(|| {
        let mut model = Model::load();
        // The peak is now before the leak, which no scan at the highest level would have.
        drop(block(100 * MB));
        for _ in 0..ROUNDS {
            let _working = block(MB);
            remember(&mut model.history, payload());
        }
        let keepers = keepers();
        keepers.assert_keeps("::remember", LEAKED, MOST);
        keepers.assert_says(&["growing: the `Vec` grown at", "held by the `Box` made at"]);
    });
}

#[test]
fn pointers_left_by_a_blocks_earlier_user_keep_nothing() {
    with_keepers(|| {
        let (mut list, mut buffers) = (Vec::new(), Vec::with_capacity(ROUNDS as usize));
        for _ in 0..ROUNDS {
            remember(&mut list, payload());
            drop(black_box(vec![list.last().unwrap().as_ptr(); 64]));
            buffers.push(block(64 * 8));
        }
        keepers().assert_keeps("::remember", LEAKED, MOST);
    });
}

#[test]
fn a_failed_allocation_is_scanned_for() {
    with_keepers(|| {
        let _model = Model::load();
        let mut list = Vec::new();
        (0..20).for_each(|_| _ = remember(&mut list, payload()));
        assert!(
            black_box(&mut Vec::<u8>::new())
                .try_reserve(1 << 50)
                .is_err()
        );
        drop(list);
        keepers().assert_keeps("::remember", 20 * PAYLOAD, 21 * PAYLOAD);
    });
}

#[test]
fn a_protected_page_is_passed_over_and_untouched_ones_stay_untouched() {
    with_keepers(|| {
        let (guarded, sparse) = (block(MB), black_box(Vec::<usize>::with_capacity(1 << 28)));
        let page = guarded
            .as_ptr()
            .map_addr(|it| it.next_multiple_of(4096))
            .cast_mut();
        // SAFETY: the page is within the block, which is never used or freed.
        let refused = unsafe { libc::mprotect(page.cast(), 4096, libc::PROT_NONE) };
        assert_eq!(refused, 0);
        let mut list = Vec::new();
        (0..ROUNDS).for_each(|_| _ = remember(&mut list, payload()));
        // SAFETY: the word is within the block, after the page.
        unsafe { page.add(4096).cast::<Vec<Vec<u8>>>().write(list) };
        let summary = get_summary();
        assert_eq!(Keepers::of(&summary, "heap").lost_bytes(), 0);
        assert!(summary.peak_bytes(gpumemprof::Space::RSS).unwrap() < sparse.capacity() as u64);
        std::mem::forget(guarded);
    });
}

#[test]
fn a_reset_forgets_the_scans_before_it() {
    with_keepers(|| {
        drop(Model::load());
        assert!(keepers().text.contains("Model::load"));
        gpumemprof::global().reset();
        let mut list = Vec::new();
        (0..ROUNDS).for_each(|_| _ = remember(&mut list, payload()));
        keepers().assert_keeps("::remember", LEAKED, MOST);
    });
}

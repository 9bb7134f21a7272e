//! Random object graphs, against what dropping each site's objects really frees.

use std::sync::Mutex;

use gpumemprof::get_summary;
use gpumemprof_tests::Keepers;
use gpumemprof_tests::sites::functions;

use super::with_keepers;

const OBJECTS: usize = 600;
const SLOTS: usize = 4;

macro_rules! sites {
    ($($name:ident)*) => {
        $(#[inline(never)]
        fn $name(words: usize) -> &'static mut [usize] {
            std::hint::black_box(stringify!($name));
            vec![0; words].leak()
        })*
        const SITES: &[(&str, fn(usize) -> &'static mut [usize])] = &[$((stringify!($name), $name)),*];
    };
}
sites!(s0 s1 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11);

static ROOTS: Mutex<[usize; 3]> = Mutex::new([0; 3]);

/// It has places, not addresses.
struct Object {
    site: usize,
    words: usize,
    targets: Vec<usize>,
}

/// A tree under the first three, with more edges in any direction.
fn plan(random: &mut fastrand::Rng) -> Vec<Object> {
    let (mut objects, extra_edges) = (Vec::<Object>::new(), random.usize(..OBJECTS / 2));
    for at in 0..OBJECTS {
        let open = Vec::from_iter((0..at).filter(|&it| objects[it].targets.len() < SLOTS));
        let near = &open[open.len().saturating_sub(random.usize(1..40))..];
        if at >= 3 {
            objects[*random.choice(near).unwrap()].targets.push(at);
        }
        objects.push(Object {
            site: random.usize(..SITES.len()).min(random.usize(..SITES.len())),
            words: random.usize(SLOTS + 1..2000),
            targets: Vec::new(),
        });
    }
    for _ in 0..extra_edges {
        let targets = &mut objects[random.usize(..OBJECTS)].targets;
        targets.extend((targets.len() < SLOTS).then(|| random.usize(..OBJECTS)));
    }
    objects
}

fn bytes_left_without(objects: &[Object], site: Option<usize>) -> u64 {
    let (mut is_seen, mut pending, mut words) = ([false; OBJECTS], vec![0, 1, 2], 0);
    while let Some(at) = pending.pop() {
        if Some(objects[at].site) != site && !std::mem::replace(&mut is_seen[at], true) {
            words += objects[at].words as u64;
            pending.extend(&objects[at].targets);
        }
    }
    8 * words
}

/// Each pointer is to some word within its target.
fn build(objects: &[Object], random: &mut fastrand::Rng) {
    let mut built = Vec::from_iter(objects.iter().map(|it| SITES[it.site].1(it.words)));
    for (at, object) in objects.iter().enumerate() {
        for (slot, &target) in object.targets.iter().enumerate() {
            let word = random.usize(..objects[target].words);
            built[at][slot] = (&raw const built[target][word]).addr();
        }
    }
    *ROOTS.lock().unwrap() = [0, 1, 2].map(|at| built[at].as_ptr().addr());
}

#[test]
fn each_site_keeps_exactly_what_would_go_with_it() {
    for seed in 0..4 {
        with_keepers(|| {
            let mut random = fastrand::Rng::with_seed(seed);
            let objects = plan(&mut random);
            // On a thread that ends, so that no stack has a pointer.
            std::thread::scope(|threads| {
                threads
                    .spawn(|| build(&objects, &mut random))
                    .join()
                    .unwrap()
            });
            gpumemprof::global().reset();
            let keepers = Keepers::of(&get_summary(), "heap");
            for (site, (name, _)) in SITES.iter().enumerate() {
                let truth =
                    bytes_left_without(&objects, None) - bytes_left_without(&objects, Some(site));
                let found = keepers
                    .all
                    .iter()
                    .filter(|it| functions(it)[0].ends_with(&format!("::{name}")));
                let found = Vec::from_iter(found.map(|it| it["bytes"].as_u64().unwrap()));
                assert_eq!(
                    found,
                    Vec::from_iter((truth > 0).then_some(truth)),
                    "seed {seed}, {name}"
                );
            }
        });
    }
}

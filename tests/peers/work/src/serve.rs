//! Answers the driver. A request is a line `WORK THREADS DEPTH REPEATS`, and its reply is the
//! nanoseconds that one repeat took on the slower thread, or of a core if there are more than two.

use std::hint::spin_loop;
use std::io::stdin;
use std::sync::Barrier;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Scope};
use std::time::Instant;

use core_affinity::CoreId;

/// A name, and a function that does the work so many times.
pub type Work<'a> = (&'static str, &'a (dyn Fn(u32) + Sync));

type Enclose = fn(&'static str, &mut dyn FnMut());

#[derive(Clone, Copy)]
struct Round<'a> {
    work: &'a (dyn Fn(u32) + Sync),
    enclose: Enclose,
    threads: u32,
    depth: u32,
    repeats: u32,
}

static READY: AtomicU32 = AtomicU32::new(0);

impl Round<'_> {
    fn run(self) -> f64 {
        if self.depth == 0 {
            READY.fetch_add(1, SeqCst);
            while READY.load(SeqCst) < self.threads {
                spin_loop();
            }
            let started = Instant::now();
            timed_work(self.work, self.repeats);
            return started.elapsed().as_nanos() as f64 / f64::from(self.repeats);
        }
        let (depth, mut time) = (self.depth - 1, 0.0);
        // Two names, since direct recursion may be folded into one scope.
        let name = ["even", "odd"][depth as usize % 2];
        (self.enclose)(name, &mut || time = Self { depth, ..self }.run());
        time
    }
}

/// Callgrind counts inside this function.
#[unsafe(no_mangle)]
#[inline(never)]
fn timed_work(work: &dyn Fn(u32), repeats: u32) {
    work(repeats);
    // No tail call, which would hide the return.
    std::hint::black_box(());
}

/// Serves requests until standard input ends. `enclose` runs a closure in a scope.
pub fn serve(works: &[Work<'_>], enclose: Enclose) {
    let ids = core_affinity::get_core_ids();
    let cores = || match ids.as_deref() {
        Some(&[first, .., last]) => [first, last],
        _ => panic!("threads need two cores"),
    };
    thread::scope(|scope| {
        // Not started until needed, because glibc's malloc is faster in a process with one thread.
        let mut second = None;
        for line in stdin().lines().map(Result::unwrap) {
            let mut words = line.split(' ');
            let name = words.next().unwrap();
            let found = works.iter().find(|work| work.0 == name);
            let mut number = || words.next().unwrap().parse().unwrap();
            let round = Round {
                work: found.unwrap_or_else(|| panic!("no work {name}")).1,
                enclose,
                threads: number(),
                depth: number(),
                repeats: number(),
            };
            READY.store(0, SeqCst);
            let time = match round.threads {
                1 => round.run(),
                2 => {
                    let (rounds, times) =
                        second.get_or_insert_with(|| second_thread(scope, cores()));
                    rounds.send(round).unwrap();
                    round.run().max(times.recv().unwrap())
                }
                _ => crowd(round, cores()),
            };
            println!("{time}");
        }
    });
}

/// Gives each thread a core, or the two might take turns and never contend.
fn second_thread<'s, 'w: 's>(
    scope: &'s Scope<'s, '_>,
    [first, last]: [CoreId; 2],
) -> (Sender<Round<'w>>, Receiver<f64>) {
    let ((ask, rounds), (answer, times)) = (channel::<Round<'w>>(), channel());
    scope.spawn(move || {
        assert!(core_affinity::set_for_current(last));
        for round in rounds {
            answer.send(round.run()).unwrap();
        }
    });
    assert!(core_affinity::set_for_current(first));
    (ask, times)
}

/// More threads than cores, each for so long that it is preempted in the middle of its work.
fn crowd(round: Round<'_>, cores: [CoreId; 2]) -> f64 {
    let (start, repeats) = (Barrier::new(round.threads as usize), round.repeats * 8);
    let run = |core| {
        assert!(core_affinity::set_for_current(core));
        start.wait();
        let started = Instant::now();
        Round {
            threads: 0,
            repeats,
            ..round
        }
        .run();
        (started, Instant::now())
    };
    let (starts, ends): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let cores = cores.into_iter().cycle().take(round.threads as usize);
        let threads: Vec<_> = cores.map(|core| scope.spawn(move || run(core))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .unzip()
    });
    let elapsed = *ends.iter().max().unwrap() - *starts.iter().min().unwrap();
    elapsed.as_nanos() as f64 * 2.0 / (f64::from(round.threads) * f64::from(repeats))
}

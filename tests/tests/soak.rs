//! A tokio server on the loopback interface, with 10,000 profiled requests open at once, while
//! threads come and go and other threads take summaries and reset.
//!
//! `SOAK_WAVES` sets how many times it fills up and drains.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use gpumemprof::prelude::*;
use gpumemprof::{Profiler, Space, Summary, profile_context, profile_function};
use gpumemprof_tests::{KB, block, figures};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};

gpumemprof::install!();

const CONNECTIONS: u64 = 100;
const REQUESTS_EACH: u64 = 100;
const AT_ONCE: u64 = CONNECTIONS * REQUESTS_EACH;
/// One request in this many gives work to a thread of its own.
const OFFLOAD_ONE_IN: u64 = 100;

const BODY: u64 = 5000;
const HEADER: u64 = 100;
const SCRATCH: u64 = 70_000;

/// Never reset, so its totals can be known. The global profiler is reset throughout.
static STEADY: LazyLock<Profiler> = LazyLock::new(Profiler::new);
static WAITING: AtomicU64 = AtomicU64::new(0);
static GO: Semaphore = Semaphore::const_new(0);

/// Holds a large and a small block across a wait, after which it is often on another thread.
#[profile_function(profiler = STEADY)]
async fn handle() {
    let body = block(BODY);
    let header = profile_context!("parse", { block(HEADER) });
    WAITING.fetch_add(1, SeqCst);
    GO.acquire().await.unwrap().forget();
    drop((body, header));
}

#[profile_function(profiler = STEADY)]
async fn offload() {
    let work = gpumemprof::current().wrap(|| profile_context!("work", { drop(block(SCRATCH)) }));
    let (done, is_done) = tokio::sync::oneshot::channel();
    thread::spawn(move || {
        work();
        done.send(())
    });
    is_done.await.unwrap();
}

async fn serve(connection: TcpStream) {
    let (mut from, mut to) = connection.into_split();
    let (answer, mut answers) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(id) = answers.recv().await {
            to.write_u64(id).await.unwrap();
        }
    });
    while let Ok(id) = from.read_u64().await {
        let answer = answer.clone();
        let work = async move {
            handle().await;
            if id.is_multiple_of(OFFLOAD_ONE_IN) {
                offload().await;
            }
        };
        tokio::spawn(async move {
            work.in_scope(format!("request_{id}")).await;
            answer.send(id).unwrap();
        });
    }
}

async fn ask(server: std::net::SocketAddr, first_id: u64) {
    let mut connection = TcpStream::connect(server).await.unwrap();
    let ids = first_id..first_id + REQUESTS_EACH;
    let requests: Vec<u8> = ids.clone().flat_map(u64::to_be_bytes).collect();
    connection.write_all(&requests).await.unwrap();
    let mut sum = 0;
    for _ in ids.clone() {
        sum += connection.read_u64().await.unwrap();
    }
    assert_eq!(sum, ids.sum::<u64>());
}

fn held_by(summary: &Summary, path: &[&str]) -> u64 {
    let is_it = |holder: &&gpumemprof::Holder| {
        holder.space == "heap" && holder.path.as_ref().is_some_and(|its| its == path)
    };
    summary
        .alive()
        .iter()
        .filter(is_it)
        .map(|holder| holder.bytes)
        .sum()
}

async fn wave(server: std::net::SocketAddr, number: u64) {
    let clients: Vec<_> = (0..CONNECTIONS)
        .map(|client| tokio::spawn(ask(server, number * AT_ONCE + client * REQUESTS_EACH)))
        .collect();
    while WAITING.load(SeqCst) < AT_ONCE {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let full = STEADY.get_summary();
    assert_eq!(full.scope(&["handle"]).unwrap().open_calls, AT_ONCE);
    assert_eq!(held_by(&full, &["handle"]), AT_ONCE * BODY);
    WAITING.store(0, SeqCst);
    GO.add_permits(AT_ONCE as usize);
    for client in clients {
        client.await.unwrap();
    }
}

#[track_caller]
fn assert_totals(summary: &Summary, path: &[&str], calls: u64, blocks: &[u64], net_each: u64) {
    let (row, heap) = (
        summary.scope(path).unwrap(),
        figures(summary, path, Space::HEAP),
    );
    let bytes: u64 = blocks.iter().sum();
    assert_eq!((row.calls, row.open_calls), (calls, 0), "{path:?}");
    assert_eq!(
        heap.allocations,
        Some(calls * blocks.len() as u64),
        "{path:?}"
    );
    assert_eq!(heap.allocated_bytes, Some(calls * bytes), "{path:?}");
    assert_eq!(heap.net_bytes, (calls * net_each).cast_signed(), "{path:?}");
    assert_eq!(heap.peak_bytes, bytes, "{path:?}");
}

/// Returns how often it looked.
fn disturb(stop: &AtomicBool) -> u64 {
    let (mut looks, mut calls_before) = (0u64, 0);
    while !stop.load(SeqCst) {
        let summary = STEADY.get_summary();
        if let Some(row) = summary.scope(&["handle"]).filter(|row| row.calls > 0) {
            assert!(row.calls >= calls_before);
            assert_totals_of_finished(&summary, row.calls);
            calls_before = row.calls;
        }
        drop(gpumemprof::get_summary());
        looks += 1;
        if looks.is_multiple_of(2) {
            gpumemprof::global().reset();
        }
        thread::sleep(Duration::from_millis(5));
    }
    looks
}

/// A summary never holds part of a finished call.
fn assert_totals_of_finished(summary: &Summary, calls: u64) {
    let heap = figures(summary, &["handle"], Space::HEAP);
    assert_eq!(
        (heap.allocated_bytes, heap.net_bytes),
        (Some(calls * (BODY + HEADER)), 0)
    );
}

/// The program's heap and the profiler's, with the global profiler empty.
fn levels() -> [u64; 2] {
    gpumemprof::global().reset();
    let summary = STEADY.get_summary();
    [
        summary.space(Space::HEAP).unwrap().live_bytes,
        summary.profiler_bytes(),
    ]
    .map(Option::unwrap)
}

#[test]
fn totals_stay_exact_and_memory_flat() {
    const WARM_UP: u64 = 2;
    let waves = std::env::var("SOAK_WAVES")
        .map_or(4, |waves| waves.parse().expect("SOAK_WAVES is no number"));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(4)
        .enable_all()
        .build()
        .unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let server = listener.local_addr().unwrap();
    runtime.spawn(async move {
        loop {
            tokio::spawn(serve(listener.accept().await.unwrap().0));
        }
    });
    let run_disturbed = |numbers: std::ops::Range<u64>| {
        let stop = Arc::new(AtomicBool::new(false));
        let disturber = thread::spawn({
            let stop = stop.clone();
            move || disturb(&stop)
        });
        numbers.for_each(|number| runtime.block_on(wave(server, number)));
        stop.store(true, SeqCst);
        disturber.join().unwrap()
    };

    run_disturbed(0..WARM_UP);
    let before = levels();
    let looks = run_disturbed(WARM_UP..WARM_UP + waves);
    let after = levels();
    println!("{waves} waves, {looks} looks; program's and profiler's heap {before:?} -> {after:?}");
    assert!(looks >= 2, "no reset fell in the run");
    assert!(after[0] < before[0] + 16 * KB);
    // However many waves there are: the table of live blocks doubles once, and histories fill.
    assert!(after[1] < before[1] + 1024 * KB);

    // After its last reset the global profiler is as exact as the other.
    runtime.block_on(wave(server, WARM_UP + waves));
    let (steady, requests) = (STEADY.get_summary(), (WARM_UP + waves + 1) * AT_ONCE);
    assert_totals(&steady, &["handle"], requests, &[BODY, HEADER], 0);
    assert_totals(&steady, &["handle", "parse"], requests, &[HEADER], HEADER);
    assert_totals(
        &steady,
        &["offload", "work"],
        requests / OFFLOAD_ONE_IN,
        &[SCRATCH],
        0,
    );
    assert_eq!(held_by(&steady, &["handle"]), 0);
    let last_wave = gpumemprof::get_summary().scope(&["request_#"]).unwrap();
    assert_eq!((last_wave.calls, last_wave.open_calls), (AT_ONCE, 0));
    assert!(
        last_wave.memory(Space::HEAP).unwrap().allocated_bytes >= Some(AT_ONCE * (BODY + HEADER))
    );
    let growth = steady
        .findings()
        .iter()
        .find(|finding| finding.kind == "growth" && finding.path.is_some());
    assert_eq!(growth, None);
}

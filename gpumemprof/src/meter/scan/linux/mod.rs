//! One scan, on x86-64 Linux.
//!
//! No thread is interrupted, since a signal would cut short its `poll` or its sleep. Those that
//! allocate or free wait at a gate, the kernel says where the sleeping ones stand, and what a thread
//! that keeps computing does to the result is found by reading twice.

mod blocks;
mod gate;
mod memory;
mod modules;
mod threads;

pub(crate) use gate::Moving;
pub(super) use gate::wait_for_scan;
pub(crate) use memory::{clear_dead_stack, clear_new};

use self::blocks::Blocks;
use self::memory::Reader;
use self::modules::Layout;
use self::threads::{Caller, Threads};
use super::{MANY_BLOCKS, Origin, Scan};
use crate::base::bulge::Bulge;
use crate::base::{apart, halt, reserve, scratch};
use crate::meter::lives;
use crate::record::block_graph::BlockGraph;

type Outcome<T> = Result<T, &'static str>;

const NO_MEMORY: &str = "there was no memory for it";

/// Hands `around` the function that scans, with the gate shut.
pub(super) fn scan(around: impl FnOnce(&dyn Fn() -> Outcome<Scan>) + Send) {
    // A fatal signal leaves too little time.
    if halt::signal().is_some() {
        return;
    }
    let Some(_shut) = gate::shut() else {
        return wait_for_scan();
    };
    gate::with_registers_on_stack(|stack_pointer| {
        let caller = Caller::this_thread(stack_pointer);
        apart::run_for_any_thread(|| {
            let before = reserve::prefer(false);
            around(&|| in_scratch_memory(caller));
            reserve::prefer(before);
        });
    });
}

/// The lists of addresses must not be left in the program's heap.
fn in_scratch_memory(caller: Caller) -> Outcome<Scan> {
    gate::wait_for_moves().ok_or("a thread stayed in the middle of a `realloc`")?;
    let mut blocks = 0;
    lives::each_block(|_, _, _, _| blocks += 1);
    let _bulge = (blocks > MANY_BLOCKS).then(Bulge::start);
    // The first is address space for a graph with very many pointers.
    for bytes_a_block in [1024, 128] {
        let copy = |made: &Outcome<(BlockGraph, Vec<Origin>)>| {
            let (graph, origins) = made.as_ref().map_err(|obstacle| *obstacle)?;
            Ok(Scan {
                graph: BlockGraph {
                    bytes: copy_of(&graph.bytes)?,
                    origins: copy_of(&graph.origins)?,
                    ends: copy_of(&graph.ends)?,
                    targets: copy_of(&graph.targets)?,
                    roots: copy_of(&graph.roots)?,
                    unread_registers: graph.unread_registers,
                },
                origins: copy_of(origins)?,
                took_ticks: 0,
            })
        };
        let bytes = (bytes_a_block * (blocks + (16usize << 10))).next_multiple_of(memory::PAGE);
        // SAFETY: `read` keeps nothing that it allocates, other than in its result.
        if let Some(outcome) = unsafe { scratch::run(bytes, || read(caller, blocks), copy) } {
            return outcome;
        }
    }
    Err(NO_MEMORY)
}

fn with_room<T>(items: usize) -> Outcome<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(items).map_err(|_| NO_MEMORY)?;
    Ok(list)
}

fn copy_of<T: Clone>(items: &[T]) -> Outcome<Vec<T>> {
    let mut copy = with_room(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

fn filled<T: Clone>(value: T, items: usize) -> Outcome<Vec<T>> {
    let mut list = with_room(items)?;
    list.resize(items, value);
    Ok(list)
}

fn read(caller: Caller, expected_blocks: usize) -> Outcome<(BlockGraph, Vec<Origin>)> {
    const NO_PROC: &str = "/proc could not be read";
    let mut reader = Reader::new().ok_or("the system forbids `process_vm_readv`")?;
    let layout = Layout::read(&mut reader).ok_or(NO_PROC)?;
    let find_threads = || Threads::once_still(caller).ok_or(NO_PROC);
    let threads = find_threads()?;
    let (blocks, mut origins) = Blocks::list(expected_blocks)?;
    let mut pass = |threads: &Threads| {
        let roots = threads.roots(&layout, &mut reader);
        blocks.graph(&roots, &mut reader)
    };
    let first = pass(&threads)?;
    if !threads.has_any_run() {
        return Ok((first, origins));
    }
    let (was_pointed_to, threads) = (pointed_to(&first)?, find_threads()?);
    drop(first);
    let second = pass(&threads)?;
    if threads.has_any_run() {
        let both = was_pointed_to.into_iter().zip(pointed_to(&second)?);
        for (&origin, (was, is)) in second.origins.iter().zip(both) {
            origins[origin as usize].is_unsteady |= was != is;
        }
    }
    Ok((second, origins))
}

fn pointed_to(graph: &BlockGraph) -> Outcome<Vec<bool>> {
    let mut found = filled(false, graph.len())?;
    let roots = graph.roots.iter().map(|(_, block)| block);
    for &block in graph.targets.iter().chain(roots) {
        found[block as usize] = true;
    }
    Ok(found)
}

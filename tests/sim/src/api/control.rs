//! The `sim_*` exports. They work before `cuInit` and are not counted as calls.

use std::ffi::c_char;

use super::{Pointer, device, execution, loader, memory, nvml};
use crate::abi::{Ledger, LogEntry};
use crate::state::lock;

/// False if there is no such CUDA ordinal.
#[unsafe(no_mangle)]
unsafe extern "C" fn sim_ledger(ordinal: i32, out: Pointer<Ledger>) -> bool {
    let state = lock();
    let ledger = state.gpu(ordinal).map(|gpu| Ledger {
        process_bytes: state.gpus[gpu].process_bytes(),
        ..state.gpus[gpu].ledger
    });
    out.fill(|| ledger).is_ok()
}

/// False if there is no such CUDA ordinal.
#[unsafe(no_mangle)]
extern "C" fn sim_reset_peak(ordinal: i32) -> bool {
    let mut state = lock();
    let Ok(gpu) = state.gpu(ordinal) else {
        return false;
    };
    let ledger = &mut state.gpus[gpu].ledger;
    ledger.peak_bytes = ledger.live_bytes;
    ledger.pool_used_peak_bytes = ledger.pool_used_bytes;
    true
}

/// False if there is no such physical GPU.
#[unsafe(no_mangle)]
extern "C" fn sim_set_other_process(gpu: u32, bytes: u64) -> bool {
    let mut state = lock();
    let gpu = state.gpus.get_mut(gpu as usize);
    gpu.map(|gpu| gpu.other_process_bytes = bytes).is_some()
}

/// Counts the calls of `function`, or of all if it is null. -1 means that it is not simulated.
#[unsafe(no_mangle)]
unsafe extern "C" fn sim_calls(function: Pointer<c_char>, this_thread: bool) -> i64 {
    let tables = [
        device::address_of,
        execution::address_of,
        loader::address_of,
        memory::address_of,
        nvml::address_of,
    ];
    if let Some(name) = function.text()
        && tables
            .iter()
            .all(|table| table(&name.to_string_lossy()).is_none())
    {
        return -1;
    }
    lock().journal.calls(function.text(), this_thread) as i64
}

/// False past the end of the log.
#[unsafe(no_mangle)]
unsafe extern "C" fn sim_log_entry(index: usize, out: Pointer<LogEntry>) -> bool {
    let entry = lock().journal.log.get(index).map(|logged| LogEntry {
        function: logged.function.as_ptr(),
        reason: logged.reason,
        thread: logged.thread,
        device: logged.device,
    });
    entry.is_some_and(|entry| out.set(entry).is_ok())
}

#[unsafe(no_mangle)]
extern "C" fn sim_clear_log() {
    lock().journal.log.clear();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sim_mark(label: Pointer<c_char>) {
    let label = label.text().unwrap_or_default().to_string_lossy();
    let label = label.replace(['\t', '\n', '\r'], " ");
    lock().write_line(None, format_args!("mark\t{label}"));
}

//! TensorFlow: its sessions as scopes, the tensors of their runs, and what a tensor weighs.

mod tensor;
mod trace;

use std::sync::atomic::Ordering::Relaxed;

use prost::Message;
use tensorflow::{Result, Session, SessionRunArgs};

use self::trace::RunOptions;
use crate::api::toolbox::caches;
use crate::base::internal;
use crate::{CacheCleanup, Profiled, scope};

/// `trace_level: SOFTWARE_TRACE`. The higher levels would start CUPTI.
const SOFTWARE_TRACE: [u8; 2] = [0x08, 1];
/// Stands for no options, which cannot be unset. The crate cannot allocate an empty buffer.
const NO_TRACE: [u8; 2] = [0x08, 0];

impl Profiled<Session> {
    /// Records `Session::run` as one forward pass, and its tensors if the profiler
    /// [tracks them](crate::Profiler::enable_tensor_tracking).
    ///
    /// # Errors
    ///
    /// The session's.
    pub fn run(&self, args: &mut SessionRunArgs<'_>) -> Result<()> {
        run(self, self.inner(), args)
    }
}

impl Profiled<&Session> {
    /// The same for a session that is borrowed, as from a `SavedModelBundle`.
    ///
    /// # Errors
    ///
    /// The session's.
    pub fn run(&self, args: &mut SessionRunArgs<'_>) -> Result<()> {
        run(self, self.inner(), args)
    }
}

fn run<M>(model: &Profiled<M>, session: &Session, args: &mut SessionRunArgs<'_>) -> Result<()> {
    caches::register("tensorflow", cache);
    let registry = scope::recording_registry(model.registry())
        .filter(|registry| registry.tracks_tensors.load(Relaxed));
    model.call(|_| {
        let Some(registry) = registry else {
            return session.run(args);
        };
        let result = run_traced(session, args);
        let _own = internal();
        let metadata = args.get_metadata();
        if let Some(run) = metadata.and_then(|bytes| trace::read(model.name(), bytes)) {
            registry.with_tracking(|tracking| tracking.add(run));
        }
        // It may be the last handle.
        drop(registry);
        result
    })
}

/// Runs with a trace, and leaves the options meaning what they did.
fn run_traced(session: &Session, args: &mut SessionRunArgs<'_>) -> Result<()> {
    let options = args.get_run_options().unwrap_or(&NO_TRACE).to_vec();
    let trace_level = match RunOptions::decode(&*options) {
        Ok(options) if takes_its_graph(session) => options.trace_level,
        _ => return session.run(args),
    };
    let wanted_metadata = args.is_request_metadata();
    if trace_level == 0 {
        // Of two values for a field, the later holds.
        args.set_run_options(&[&options[..], &SOFTWARE_TRACE].concat());
    }
    args.set_request_metadata(true);
    let result = session.run(args);
    args.set_request_metadata(wanted_metadata);
    args.set_run_options(&options);
    result
}

/// A run that fails before it starts, as when a node has no device, leaves the metadata null, and
/// the crate makes a slice of that: a debug build aborts. TensorFlow reads the options just after
/// taking in new nodes, so malformed ones show whether it gets that far, and run nothing.
fn takes_its_graph(session: &Session) -> bool {
    let mut nothing = SessionRunArgs::new();
    nothing.set_run_options(&[0xff]);
    let refusal = session.run(&mut nothing).err();
    refusal.is_some_and(|status| status.to_string().contains("RunOptions"))
}

fn cache() -> Vec<CacheCleanup> {
    vec![CacheCleanup {
        space: "tensorflow".into(),
        released_bytes: None,
        skipped: Some("TensorFlow has no call that makes its allocators give memory back".into()),
    }]
}

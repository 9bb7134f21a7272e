//! ONNX Runtime: its sessions as scopes, its arenas as spaces, and what its values weigh.
//!
//! Whatever ort's release candidates disagree on is done through the C API, which does not change.
//! Each call of it follows from a session, environment or value, so the library is already loaded.

mod arena;
mod ffi;
mod registry;
mod shared;
mod shrink;
mod value;

use ort::Result;
use ort::session::{
    IoBinding, RunOptions, SelectedOutputMarker, Session, SessionInputs, SessionOutputs,
};
pub use shared::share_ort_arena;

use crate::{Footprint, Profiled, Scale};

/// Each method records [`Session`]'s of the same name as one forward pass, and returns its errors.
///
/// While the session is wrapped, its arenas count in the spaces `ort:cpu` and `ort:N`.
impl Profiled<Session> {
    /// Runs the model.
    pub fn run<'s, 'i, 'v: 'i, const N: usize>(
        &'s mut self,
        inputs: impl Into<SessionInputs<'i, 'v, N>>,
    ) -> Result<SessionOutputs<'s>> {
        self.renew_watch();
        let rule_out_graph = self.watch.ruling_out_graph();
        self.call_mut(|session| session.run(inputs))
            .inspect(|_| rule_out_graph())
    }

    /// Runs the model with options.
    pub fn run_with_options<'r, 's: 'r, 'i, 'v: 'i, O: SelectedOutputMarker, const N: usize>(
        &'s mut self,
        inputs: impl Into<SessionInputs<'i, 'v, N>>,
        options: &'r RunOptions<O>,
    ) -> Result<SessionOutputs<'r>> {
        self.renew_watch();
        self.call_mut(|session| session.run_with_options(inputs, options))
    }

    /// Runs the model on bound inputs and outputs.
    pub fn run_binding<'b, 's: 'b>(
        &'s mut self,
        binding: &'b IoBinding,
    ) -> Result<SessionOutputs<'b>> {
        self.renew_watch();
        self.call_mut(|session| session.run_binding(binding))
    }

    /// Runs the model on bound inputs and outputs, with options.
    pub fn run_binding_with_options<'b, 's: 'b>(
        &'s mut self,
        binding: &'b IoBinding,
        options: &RunOptions,
    ) -> Result<SessionOutputs<'b>> {
        self.renew_watch();
        self.call_mut(|session| session.run_binding_with_options(binding, options))
    }

    /// Runs the model on the session's threads. Unlike ort's, it starts at the first poll, so that
    /// the scope covers the whole run: write `run_async(..).await?`.
    ///
    /// Those threads' memory shows in the scope's process rise, and only in exact spaces.
    pub async fn run_async<'r, 's: 'r, 'i, O: SelectedOutputMarker, const N: usize>(
        &'s mut self,
        inputs: impl Into<SessionInputs<'i, 'static, N>>,
        options: &'r RunOptions<O>,
    ) -> Result<SessionOutputs<'r>> {
        self.renew_watch();
        self.call_async(|session| async move { session.run_async(inputs, options)?.await })
            .await
    }

    fn renew_watch(&mut self) {
        // `inner_mut` lets a program put another session in.
        if let Some(watch) = self.watch.renewed(self.inner()) {
            self.watch = watch;
        }
    }
}

impl Footprint for Session {
    fn weigh(&self, scale: &mut Scale) {
        scale.unmeasured("ONNX Runtime hides a session's weights: see `native` where it is loaded");
    }
}

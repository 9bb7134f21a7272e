//! The handles through which a program records and reads scopes.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use crate::base::{Once, fork, internal};
use crate::meter::meters;
use crate::record::footprint::FootprintTree;
use crate::record::{Focus, Footprints};
use crate::report::format::Format;
use crate::scope::Registry;
use crate::{Result, ScopeGuard, Summary, scope, summary};

/// A registry of scopes of its own, apart from the [`global`] one and from any other.
///
/// Clones are cheap and share the registry.
///
/// ```
/// let profiler = gpumemprof::Profiler::new();
/// {
///     let _scope = profiler.profile_context("load");
/// }
/// assert_eq!(profiler.get_summary().scope(&["load"]).unwrap().calls, 1);
/// ```
#[derive(Clone)]
pub struct Profiler(ManuallyDrop<Arc<Handle>>);

/// Counted apart from the registry, which threads hold too, to tell when the user is done.
struct Handle(Arc<Registry>);

impl Profiler {
    /// A profiler that is recording.
    #[must_use]
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// A profiler with options.
    pub fn builder() -> ProfilerBuilder {
        ProfilerBuilder {
            enabled: true,
            timeline: false,
            focus: Focus::Any,
        }
    }

    fn of(registry: Arc<Registry>) -> Self {
        Self(ManuallyDrop::new(Arc::new(Handle(registry))))
    }

    #[inline]
    pub(crate) fn registry(&self) -> &Arc<Registry> {
        &self.0.0
    }

    /// Opens a scope in this profiler. Scopes inside it that name no profiler join this one.
    #[inline]
    pub fn profile_context(&self, name: impl AsRef<str>) -> ScopeGuard {
        scope::enter(Some(self.registry()), name.as_ref())
    }

    /// Everything recorded so far, on all threads.
    #[must_use]
    pub fn get_summary(&self) -> Summary {
        summary::now(self.registry())
    }

    /// Forgets all scopes and peaks. A call that is open stays open, and is recorded whole.
    pub fn reset(&self) {
        self.registry().reset();
        if self.registry().is_global && !fork::is_torn() {
            let _own = internal();
            crate::meter::probes::everything();
            forget_peaks();
            meters::trim();
            scope::trim_holders();
            if crate::base::keepers::are_wanted() {
                crate::meter::scan::clear_dead_stack();
            }
        }
    }

    /// Starts recording new scopes.
    pub fn start(&self) {
        self.registry().set_enabled(true);
    }

    /// Stops recording new scopes. Calls that are open are still recorded when they end.
    pub fn stop(&self) {
        self.registry().set_enabled(false);
    }

    /// Whether new scopes are recorded.
    #[must_use]
    pub fn is_enabled(&self) -> bool {
        self.registry().is_enabled()
    }

    /// Writes the timeline for Perfetto or Chrome, whatever the file is called: a slice for each
    /// call on its thread, and a counter for each space.
    ///
    /// # Errors
    /// [`Error::Unwritable`](crate::Error::Unwritable), if this profiler records no timeline or the file cannot be written.
    pub fn export_chrome_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        self.get_summary()
            .save_as(path.as_ref(), Format::ChromeTrace)
    }

    /// Puts a model's footprint into this profiler's summaries and reports.
    ///
    /// It replaces an earlier one of the same [`name`](FootprintTree::name), and outlasts
    /// [`reset`](Self::reset). A profiler keeps 64, and lists their fields 32 levels deep.
    ///
    /// ```
    /// use gpumemprof::Footprint;
    ///
    /// gpumemprof::global().add_footprint(&vec![0f32; 256].footprint());
    /// assert_eq!(gpumemprof::get_summary().footprints()[0].measured_bytes(), 1024);
    /// ```
    pub fn add_footprint(&self, footprint: &FootprintTree) {
        if !crate::base::OFF && !fork::is_torn() {
            let _own = internal();
            let tree = footprint.down_to(Footprints::MOST_LEVELS);
            self.registry().with_footprints(|known| known.add(tree));
        }
    }

    /// Whether each TensorFlow run that this profiler records is traced, and its tensors listed in
    /// [`Summary::graphs`](crate::Summary::graphs) and the report; off by default.
    ///
    /// It takes feature `tensorflow`, and a session inside a [`Profiled`](struct@crate::Profiled).
    /// A profiler keeps the 1,024 largest tensors of each of 16 models, until it is reset.
    pub fn enable_tensor_tracking(&self, enabled: bool) {
        self.registry()
            .tracks_tensors
            .store(enabled, std::sync::atomic::Ordering::Relaxed);
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let _own = internal();
        // SAFETY: the field is not used again.
        if let Some(last) = Arc::into_inner(unsafe { ManuallyDrop::take(&mut self.0) }) {
            last.0.abandon();
        }
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler")
            .field("enabled", &self.is_enabled())
            .finish_non_exhaustive()
    }
}

/// The options of a [`Profiler`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProfilerBuilder {
    enabled: bool,
    timeline: bool,
    focus: Focus,
}

impl ProfilerBuilder {
    /// Whether it records from the start; true by default. [`Profiler::start`] turns it on later.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Whether it also records each call and each space's level over time, within bounds, for a
    /// trace or the HTML report; false by default.
    pub fn timeline(self, timeline: bool) -> Self {
        Self { timeline, ..self }
    }

    /// The profiler.
    #[must_use]
    pub fn build(self) -> Profiler {
        let _own = internal();
        let registry = Arc::new(Registry::new(self.focus, self.enabled));
        if self.timeline && !crate::base::OFF {
            registry.start_timeline();
        }
        Profiler::of(registry)
    }
}

/// The profiler that takes scopes which name none and are inside none.
#[must_use]
pub fn global() -> &'static Profiler {
    static GLOBAL: Once<Profiler> = Once::new();
    GLOBAL.get_or_init(|| {
        let _own = internal();
        Profiler::of(Registry::global().clone())
    })
}

/// Everything that the [`global`] profiler has recorded so far.
#[must_use]
pub fn get_summary() -> Summary {
    summary::now(Registry::global())
}

macro_rules! front {
    ($(#[$doc:meta])* $name:ident, $focus:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(Profiler);

        impl $name {
            /// A profiler that is recording. It does not fail for want of a GPU.
            #[must_use]
            pub fn new() -> Self {
                Self(Self::builder().build())
            }

            /// A profiler with the same main space, and options.
            pub fn builder() -> ProfilerBuilder {
                ProfilerBuilder { focus: $focus, ..Profiler::builder() }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }

        impl Deref for $name {
            type Target = Profiler;

            fn deref(&self) -> &Profiler {
                &self.0
            }
        }
    };
}

front! {
    /// A [`Profiler`] whose main space is only ever a GPU: without one,
    /// [`peak_memory_mb`](Summary::peak_memory_mb) is `None`.
    GpuMemoryProfiler, Focus::Gpu
}

front! {
    /// A [`Profiler`] whose main space is never a GPU.
    CpuMemoryProfiler, Focus::Host
}

front! {
    /// A [`Profiler`] for a TensorFlow program, whose main space is a GPU if one was used and else
    /// the host. Its tensors are listed after [`Profiler::enable_tensor_tracking`].
    TfMemoryProfiler, Focus::Any
}

/// What all profilers share of the past. Call it as internal work.
pub(super) fn forget_peaks() {
    meters::all().for_each(crate::meter::Meter::reset_peak);
    crate::meter::scan::forget();
    crate::meter::trends::clear();
    scope::failures::forget();
}

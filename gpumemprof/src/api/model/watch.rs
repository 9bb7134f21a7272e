//! Letting an adapter know of a model for as long as it is wrapped.

use std::any::TypeId;

use crate::base::Registered;

/// An adapter's interest in one type of model. Rust cannot specialise `Profiled::new`, and waiting
/// for the first pass would charge the weights to that.
#[derive(Clone, Copy)]
pub(crate) struct Watcher {
    pub model: fn() -> TypeId,
    /// Is given the address of such a model, which must have no lifetimes.
    pub start: unsafe fn(*const ()) -> Watch,
}

pub(crate) static WATCHERS: Registered<Watcher> = Registered::new();

/// Every `Profiled` has one, empty for most models.
#[derive(Default)]
pub(crate) struct Watch(pub Option<Watched>);

pub(crate) struct Watched {
    pub id: u64,
    /// Tells the model from another that the program has put in its place.
    pub identity: usize,
    pub tell: fn(u64, Use),
}

/// What the program does with a watched model from now on.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    Idle,
    Running,
    /// The program has a `&mut` to it, which lasts until the next pass at the latest.
    Lent,
    Ended,
}

impl Watch {
    pub fn of<M>(model: &M) -> Self {
        let mut watchers = WATCHERS.iter();
        let watcher = watchers.find(|watcher| (watcher.model)() == typeid::of::<M>());
        // SAFETY: the types are equal but for lifetimes, and the watcher's has none.
        watcher.map_or_else(Self::default, |watcher| unsafe {
            (watcher.start)(std::ptr::from_ref(model).cast())
        })
    }

    /// Keeps the adapter from running the model until the result is dropped.
    #[inline]
    pub fn run(&self) -> Run<'_> {
        self.tell(Use::Running);
        Run(self)
    }

    #[inline]
    pub fn tell(&self, what: Use) {
        if let Some(watched) = &self.0 {
            (watched.tell)(watched.id, what);
        }
    }
}

pub(crate) struct Run<'a>(&'a Watch);

impl Drop for Run<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.tell(Use::Idle);
    }
}

/// No watched model is `Clone`, so only an empty watch is ever cloned.
impl Clone for Watch {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        (self.tell)(self.id, Use::Ended);
    }
}

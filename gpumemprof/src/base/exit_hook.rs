//! Running a function when a thread ends, as late as the system allows.

#[cfg(unix)]
use super::Once;
/// A function that runs at the end of each thread that has armed it.
///
/// On Unix it is a pthread key's destructor. Those run after Rust's thread-local destructors, run
/// again if armed again, and do not run in `exit`, so a report at exit still sees open scopes.
pub struct ExitHook {
    run: fn(),
    #[cfg(unix)]
    key: Once<Option<libc::pthread_key_t>>,
}

impl ExitHook {
    /// A hook that calls `run`.
    pub const fn new(run: fn()) -> Self {
        Self {
            run,
            #[cfg(unix)]
            key: Once::new(),
        }
    }

    /// Arms the hook on this thread. False means that it will not run. May allocate.
    #[cfg(unix)]
    pub fn arm(&'static self) -> bool {
        unsafe extern "C" fn destructor(hook: *mut libc::c_void) {
            // SAFETY: the only value ever stored under the key is a `&'static ExitHook`.
            (unsafe { &*hook.cast::<ExitHook>() }.run)();
        }
        let key = self.key.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` is writable and the destructor has the required signature.
            (unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) } == 0)
                .then_some(key)
        });
        // SAFETY: the key was created above and is never deleted.
        key.is_some_and(|key| unsafe {
            libc::pthread_setspecific(key, std::ptr::from_ref(self).cast()) == 0
        })
    }

    /// Arms the hook on this thread. False means that it will not run. May allocate.
    #[cfg(not(unix))]
    pub fn arm(&'static self) -> bool {
        struct Armed(std::cell::RefCell<Vec<fn()>>);
        impl Drop for Armed {
            fn drop(&mut self) {
                let hooks = self.0.take();
                hooks.iter().rev().for_each(|run| run());
                let _own = crate::base::internal();
                drop(hooks);
            }
        }
        thread_local!(static ARMED: Armed = const { Armed(std::cell::RefCell::new(Vec::new())) });
        ARMED
            .try_with(|armed| armed.0.borrow_mut().push(self.run))
            .is_ok()
    }
}

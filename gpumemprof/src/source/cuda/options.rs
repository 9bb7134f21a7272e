//! The variable `GPUMEMPROF_CUDA`.

use crate::base::Once;

#[derive(Default)]
pub(crate) struct Options {
    /// Leave the driver alone altogether.
    pub off: bool,
    /// Leave the pool's high-water marks alone, for a program that reads them itself.
    pub no_reset: bool,
    /// Leave allocation calls alone.
    pub no_hooks: bool,
    /// What was not understood.
    pub complaint: Option<String>,
}

#[inline]
pub(crate) fn options() -> &'static Options {
    static OPTIONS: Once<Options> = Once::new();
    OPTIONS.get_or_init(|| {
        let _own = crate::base::internal();
        let value = std::env::var_os("GPUMEMPROF_CUDA").unwrap_or_default();
        let mut options = Options {
            off: crate::base::role::get() == crate::base::role::Role::Bystander,
            ..Options::default()
        };
        for word in value.to_string_lossy().to_ascii_lowercase().split(',').map(str::trim) {
            match word {
                "" => {}
                "off" => options.off = true,
                "no-reset" => options.no_reset = true,
                "no-hooks" => options.no_hooks = true,
                _ => options.complaint = Some(format!("`{word}` in GPUMEMPROF_CUDA was ignored: it takes off, no-hooks and no-reset")),
            }
        }
        options
    })
}

impl Options {
    #[inline]
    pub fn hooks_are_on(&self) -> bool {
        !self.off && !self.no_hooks
    }
}

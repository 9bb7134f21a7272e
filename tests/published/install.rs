// Appended to the root of each test program, whose `main` belongs to the test harness.
#[cfg(test)]
#[allow(unsafe_code)]
const _: () = {
    extern "C" fn start() {
        ::core::mem::forget(::gpumemprof::__private::report_at_exit());
    }
    // SAFETY: the section holds pointers to C functions, which the loader calls before `main`.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static START: extern "C" fn() = start;
};

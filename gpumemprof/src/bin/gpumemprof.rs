//! The `gpumemprof` command. `docs/reference/cli.md` is its manual.

// For `doctor`, which measures known allocations.
gpumemprof::install!();

fn main() -> std::process::ExitCode {
    gpumemprof::__private::run_command()
}

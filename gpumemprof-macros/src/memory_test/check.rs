//! Refuses budgets that could never be checked, and functions that are no tests.

use proc_macro2::Span;
use syn::{Error, Result};

use super::parse::{Args, Test, is_named};

pub(super) fn args(args: &Args) -> Result<()> {
    if args.peak.is_none() && args.net.is_none() {
        let message =
            "`#[memory_test]` needs a budget: `peak = \"64 MB\"`, `net = \"0 B\"` or both";
        return Err(Error::new(Span::call_site(), message));
    }
    if let Some(threads) = &args.threads
        && !["own", "all"].contains(&threads.value().as_str())
    {
        let message = "`threads` must be \"own\" or \"all\"";
        return Err(Error::new(threads.span(), message));
    }
    let Some(space) = &args.space else {
        return Ok(());
    };
    let name = space.value();
    let is_ordinal = |text: &str| text.parse::<u32>().is_ok();
    let message = match name.as_str() {
        "" => "`space` cannot be empty",
        "rss" => "`rss` is only sampled, so it cannot show that a budget was kept; use \"heap\"",
        "cuda" => "name the GPU by its ordinal, as in \"cuda:0\"",
        _ if name.strip_prefix("cuda:").is_none_or(is_ordinal) => return Ok(()),
        _ => "name the GPU by its ordinal, as in \"cuda:0\"",
    };
    Err(Error::new(space.span(), message))
}

pub(super) fn test(test: &Test) -> Result<()> {
    let function = &test.function;
    if function
        .attrs
        .iter()
        .any(|attr| is_named(attr, "memory_test"))
    {
        let message = "a test takes one `#[memory_test]`; for a second space, write a second test";
        return Err(Error::new(Span::call_site(), message));
    }
    if let Some(argument) = function.sig.inputs.first() {
        let message = "a memory test takes no arguments; inside other tests, use `measure`";
        return Err(Error::new_spanned(argument, message));
    }
    if let Some(parameter) = function.sig.generics.params.first() {
        let message = "a memory test cannot be generic";
        return Err(Error::new_spanned(parameter, message));
    }
    crate::check::obstacle(function).map_or(Ok(()), Err)
}

//! Refuses input that parses but cannot be measured.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::{Error, Expr, Result};

use crate::args::{MainArgs, ScopeArgs};
use crate::ast::{Context, Function};
use crate::tokens::{self, is_punct, is_word};

pub(crate) fn scope_args(args: &ScopeArgs) -> Result<()> {
    if let Some(skip) = args.skip
        && (args.name.is_some() || args.profiler.is_some())
    {
        return Err(Error::new(
            skip,
            "`skip` cannot be combined with other arguments",
        ));
    }
    match &args.name {
        Some(name) if name.value().is_empty() => {
            Err(Error::new(name.span(), "`name` cannot be empty"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn function(function: &Function, args: &ScopeArgs) -> Result<()> {
    match obstacle(function) {
        Some(error) if args.skip.is_none() => Err(error),
        _ => Ok(()),
    }
}

/// Why the function cannot open a scope, if it cannot.
pub(crate) fn obstacle(function: &Function) -> Option<Error> {
    if let Some(constness) = function.sig.constness {
        let message = "a `const fn` cannot be profiled, since it may run at compile time; \
                       remove `const`, or profile its caller";
        return Some(Error::new(constness.span, message));
    }
    let message = "a naked function cannot be profiled; profile its caller";
    let naked = function.has_attribute("naked");
    naked.then(|| Error::new(function.sig.ident.span(), message))
}

pub(crate) fn main(function: &Function, args: &MainArgs) -> Result<()> {
    if let Some(install) = &args.install
        && !install.value
        && args.allocator.is_some()
    {
        let message = "`install = false` installs nothing, so `allocator` would have no effect";
        return Err(Error::new(install.span, message));
    }
    let declares_allocator =
        args.installs() && !matches!(args.allocator, Some(crate::args::Allocator::ByHand(_)));
    if let Some(native) = args.native.filter(|_| !declares_allocator) {
        return Err(Error::new(
            native,
            "`native` must declare the allocator itself, to keep the Rust heap out of its count",
        ));
    }
    obstacle(function).map_or(Ok(()), Err)
}

pub(crate) fn context(context: &Context) -> Result<()> {
    const REMEDY: &str = "use `async { ... }.in_scope(name).await`, \
                          with `in_scope` from `gpumemprof::prelude`";
    if let Some(span) = first_await(&context.body) {
        let message = format!(
            "`profile_context!` cannot measure a block that awaits, \
             since other tasks would run inside its scope; {REMEDY}"
        );
        return Err(Error::new(span, message));
    }
    match syn::parse2(context.body.clone()) {
        Ok(Expr::Async(block)) => {
            let message = format!("this would measure only the making of the future; {REMEDY}");
            Err(Error::new(block.async_token.span, message))
        }
        Ok(Expr::Closure(closure)) => {
            let message = "this would measure only the making of the closure; pass a block";
            Err(Error::new_spanned(closure, message))
        }
        _ => Ok(()),
    }
}

/// The first point at which the code suspends the function that contains it.
fn first_await(code: &TokenStream) -> Option<Span> {
    let trees = tokens::trees(code.clone());
    let mut at = 0;
    while let Some(tree) = trees.get(at) {
        let (before, after) = (&trees[..at], &trees[at + 1..]);
        let calls_macro = matches!(after, [bang, TokenTree::Group(_), ..] if is_punct(bang, '!'));
        match tree {
            TokenTree::Ident(word) if word == "await" => return Some(word.span()),
            TokenTree::Ident(word) if word == "async" => at += async_length(after),
            TokenTree::Ident(name) if calls_macro => match name.to_string().as_str() {
                // The input of these becomes an async block.
                "stream" | "try_stream" => at += 2,
                "join" | "try_join" | "select" | "select_biased" if is_async_crate(before) => {
                    return Some(name.span());
                }
                _ => {}
            },
            TokenTree::Group(group) => {
                if let Some(span) = first_await(&group.stream()) {
                    return Some(span);
                }
            }
            _ => {}
        }
        at += 1;
    }
    None
}

/// Whether the tokens end in `tokio::` or the like. A bare `select!` may be crossbeam's.
fn is_async_crate(before: &[TokenTree]) -> bool {
    let [.., krate, _, colon] = before else {
        return false;
    };
    let known = ["tokio", "futures", "futures_util"];
    is_punct(colon, ':') && known.iter().any(|name| is_word(krate, name))
}

/// How many of the tokens after `async` belong to its block, function or closure.
fn async_length(after: &[TokenTree]) -> usize {
    let find = |from: usize, is_end: &dyn Fn(&TokenTree) -> bool| {
        let found = after.iter().skip(from).position(is_end);
        found.map_or(after.len(), |offset| from + offset + 1)
    };
    let start = usize::from(after.first().is_some_and(|tree| is_word(tree, "move")));
    if after.get(start).is_some_and(|tree| is_punct(tree, '|')) {
        let body = find(start + 1, &|tree| is_punct(tree, '|'));
        if !after.get(body).is_some_and(|tree| is_punct(tree, '-')) {
            return find(body, &|tree| is_punct(tree, ',') || is_punct(tree, ';'));
        }
    }
    find(start, &|tree| {
        tokens::as_block(tree).is_some() || is_punct(tree, ';')
    })
}

pub(crate) fn container(args: &ScopeArgs) -> Result<()> {
    match args.tags.iter().flatten().next() {
        Some(tag) => Err(Error::new(
            tag.key.span(),
            "tags go on a method, whose arguments they can use",
        )),
        None => Ok(()),
    }
}

//! Parses the budget and the test.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Error, LitInt, LitStr, Result};

use crate::args::{for_each_key, set_once, unknown, value};
use crate::ast::Function;
use crate::tokens::{self, is_punct, is_word};

#[derive(Default)]
pub(super) struct Args {
    pub peak: Option<LitStr>,
    pub net: Option<LitStr>,
    pub space: Option<LitStr>,
    pub threads: Option<LitStr>,
    pub warmup: Option<u32>,
}

impl Parse for Args {
    fn parse(input: ParseStream) -> Result<Self> {
        const EXPECTED: &str = "`peak`, `net`, `space`, `threads` or `warmup`";
        const SIZE: &str = "a size in quotes, such as \"64 MB\"";
        let mut args = Self::default();
        for_each_key(input, EXPECTED, |key| {
            let (slot, kind) = match key.to_string().as_str() {
                "peak" => (&mut args.peak, SIZE),
                "net" => (&mut args.net, SIZE),
                "space" => (&mut args.space, "a name in quotes, such as \"cuda:0\""),
                "threads" => (&mut args.threads, "\"own\" or \"all\""),
                "warmup" => {
                    let count = |input: ParseStream| input.parse::<LitInt>()?.base10_parse();
                    let runs = value(input, key, "a number of runs", count)?;
                    return set_once(&mut args.warmup, key, runs);
                }
                _ => return Err(unknown(key, EXPECTED)),
            };
            let text = value(input, key, kind, <LitStr as Parse>::parse)?;
            set_once(slot, key, text)
        })?;
        Ok(args)
    }
}

pub(super) struct Test {
    pub function: Function,
    /// Whether another attribute makes it a test.
    pub has_harness: bool,
    /// Present if `#[tokio::test]` came first, and has put the body inside a runtime.
    pub in_runtime: Option<InRuntime>,
}

/// A body of the form `let body = async { ... }; ...`.
pub(super) struct InRuntime {
    pub before: Vec<TokenTree>,
    pub block: Group,
    pub after: Vec<TokenTree>,
}

pub(super) fn test(item: TokenStream) -> Result<Test> {
    let message = "`#[memory_test]` goes on a test function";
    let function: Function =
        syn::parse2(item).map_err(|_| Error::new(Span::call_site(), message))?;
    let is_test = |attr: &Attribute| is_named(attr, "test");
    let is_generated = |attr: &Attribute| is_test(attr) && attr.path().leading_colon.is_some();
    let was_async = function.sig.asyncness.is_none() && function.attrs.iter().any(is_generated);
    Ok(Test {
        has_harness: function.attrs.iter().any(is_test),
        in_runtime: was_async.then(|| in_runtime(&function.body)).flatten(),
        function,
    })
}

/// Whether the attribute's path ends in `name`.
pub(super) fn is_named(attr: &Attribute, name: &str) -> bool {
    let last = attr.path().segments.last();
    last.is_some_and(|segment| segment.ident == name)
}

fn in_runtime(body: &Group) -> Option<InRuntime> {
    let trees = tokens::trees(body.stream());
    let [binding, name, equals, asyncness, block, after @ ..] = trees.as_slice() else {
        return None;
    };
    let matches = is_word(binding, "let")
        && is_word(name, "body")
        && is_punct(equals, '=')
        && is_word(asyncness, "async");
    Some(InRuntime {
        before: trees[..3].to_vec(),
        block: tokens::as_block(block).filter(|_| matches)?,
        after: after.to_vec(),
    })
}

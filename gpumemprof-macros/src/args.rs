//! Parses the arguments of the attributes.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, LitBool, LitStr, Path, Result, Token};

use crate::tokens;

/// The arguments of `#[profile_function]`.
#[derive(Default)]
pub(crate) struct ScopeArgs {
    pub name: Option<LitStr>,
    pub profiler: Option<TokenStream>,
    pub skip: Option<Span>,
    pub tags: Option<Vec<Tag>>,
}

/// `key = <expression>`.
pub(crate) struct Tag {
    pub key: Ident,
    pub value: TokenStream,
}

impl Parse for Tag {
    fn parse(input: ParseStream) -> Result<Self> {
        let key = Ident::parse_any(input)?;
        let (_, value) = value(input, &key, "an expression", tokens::spelled::<Expr>)?;
        Ok(Self { key, value })
    }
}

impl ScopeArgs {
    /// Completes a method's arguments with those of its impl block.
    pub fn or(self, inherited: Self, has_receiver: bool) -> Self {
        // `profiler = self.profiler` on a block cannot apply to its constructors.
        let usable = |profiler: &TokenStream| has_receiver || !tokens::mentions(profiler, "self");
        Self {
            name: self.name.or(inherited.name),
            profiler: self.profiler.or(inherited.profiler.filter(usable)),
            skip: self.skip,
            tags: self.tags,
        }
    }
}

impl Parse for ScopeArgs {
    fn parse(input: ParseStream) -> Result<Self> {
        const EXPECTED: &str = "`name = \"...\"`, `profiler = <expression>`, `tags(...)` or `skip`";
        let mut args = Self::default();
        for_each_key(input, EXPECTED, |key| match key.to_string().as_str() {
            "name" => {
                let name = value(input, key, "a string literal", <LitStr as Parse>::parse)?;
                set_once(&mut args.name, key, name)
            }
            "profiler" => {
                let (_, profiler) = value(input, key, "an expression", tokens::spelled::<Expr>)?;
                set_once(&mut args.profiler, key, profiler)
            }
            "tags" if !input.peek(syn::token::Paren) => Err(Error::new(
                key.span(),
                "write `tags(key = <expression>, ...)`",
            )),
            "tags" => {
                let list;
                syn::parenthesized!(list in input);
                let tags = list.parse_terminated(Tag::parse, Token![,])?;
                set_once(&mut args.tags, key, tags.into_iter().collect())
            }
            "skip" if input.peek(Token![=]) => Err(Error::new(key.span(), "`skip` takes no value")),
            "skip" => set_once(&mut args.skip, key, key.span()),
            _ => Err(unknown(key, EXPECTED)),
        })?;
        Ok(args)
    }
}

/// The arguments of `#[timed]`.
#[derive(Default)]
pub(crate) struct TimerArgs {
    pub name: Option<LitStr>,
    pub timer: Option<TokenStream>,
}

impl Parse for TimerArgs {
    fn parse(input: ParseStream) -> Result<Self> {
        const EXPECTED: &str = "`name = \"...\"` or `timer = <expression>`";
        let mut args = Self::default();
        for_each_key(input, EXPECTED, |key| match key.to_string().as_str() {
            "name" => {
                let name = value(input, key, "a string literal", <LitStr as Parse>::parse)?;
                set_once(&mut args.name, key, name)
            }
            "timer" => {
                let (_, timer) = value(input, key, "an expression", tokens::spelled::<Expr>)?;
                set_once(&mut args.timer, key, timer)
            }
            _ => Err(unknown(key, EXPECTED)),
        })?;
        Ok(args)
    }
}

/// The arguments of `#[gpumemprof::main]`.
#[derive(Default)]
pub(crate) struct MainArgs {
    pub allocator: Option<Allocator>,
    pub install: Option<LitBool>,
    pub native: Option<Span>,
}

impl MainArgs {
    pub fn installs(&self) -> bool {
        self.install.as_ref().is_none_or(|install| install.value)
    }
}

pub(crate) enum Allocator {
    /// The allocator to count around.
    Inner(Path),
    /// `false`: the program declares its global allocator itself.
    ByHand(LitBool),
}

impl Parse for Allocator {
    fn parse(input: ParseStream) -> Result<Self> {
        if !input.peek(LitBool) {
            return input.parse().map(Self::Inner);
        }
        match input.parse()? {
            flag @ LitBool { value: false, .. } => Ok(Self::ByHand(flag)),
            flag => Err(Error::new(flag.span, "expected `false`")),
        }
    }
}

impl Parse for MainArgs {
    fn parse(input: ParseStream) -> Result<Self> {
        const EXPECTED: &str =
            "`native`, `allocator = <unit struct>`, `allocator = false` or `install = false`";
        let mut args = Self::default();
        for_each_key(input, EXPECTED, |key| match key.to_string().as_str() {
            "allocator" => {
                let kind = "the path of a unit struct, such as `MiMalloc`, or `false`";
                let allocator = value(input, key, kind, Allocator::parse)?;
                set_once(&mut args.allocator, key, allocator)
            }
            "native" if input.peek(Token![=]) => {
                Err(Error::new(key.span(), "`native` takes no value"))
            }
            "native" => set_once(&mut args.native, key, key.span()),
            "install" => {
                let install = value(input, key, "`true` or `false`", LitBool::parse)?;
                set_once(&mut args.install, key, install)
            }
            _ => Err(unknown(key, EXPECTED)),
        })?;
        Ok(args)
    }
}

/// Walks a comma-separated list; `argument` parses whatever follows each key.
pub(crate) fn for_each_key(
    input: ParseStream,
    expected: &str,
    mut argument: impl FnMut(&Ident) -> Result<()>,
) -> Result<()> {
    while !input.is_empty() {
        if !input.peek(Ident::peek_any) {
            return Err(input.error(format!("expected {expected}")));
        }
        argument(&Ident::parse_any(input)?)?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(())
}

/// Parses `= value`, up to the next comma.
pub(crate) fn value<T>(
    input: ParseStream,
    key: &Ident,
    kind: &str,
    parse: impl FnOnce(ParseStream) -> Result<T>,
) -> Result<T> {
    let at_end = || input.is_empty() || input.peek(Token![,]);
    if input.parse::<Option<Token![=]>>()?.is_none() || at_end() {
        let message = format!("`{key}` needs a value: write `{key} = ` and {kind}");
        return Err(Error::new(key.span(), message));
    }
    let start = input.span();
    match parse(input) {
        // A word after the value is a forgotten comma, which the caller reports.
        Ok(value) if at_end() || input.peek(Ident) => Ok(value),
        _ => Err(Error::new(start, format!("`{key}` must be {kind}"))),
    }
}

pub(crate) fn set_once<T>(slot: &mut Option<T>, key: &Ident, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::new(key.span(), format!("`{key}` is given twice"))),
    }
}

pub(crate) fn unknown(key: &Ident, expected: &str) -> Error {
    let message = format!("unknown argument `{key}`; expected {expected}");
    Error::new(key.span(), message)
}

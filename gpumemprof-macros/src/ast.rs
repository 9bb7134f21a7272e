//! Parses what the macros are applied to.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{
    AttrStyle, Attribute, Error, Expr, ExprLit, Item, Lit, LitStr, Meta, Result, Signature, Token,
    Type, TypeParamBound, Visibility,
};

use crate::args::{ScopeArgs, Tag};
use crate::tokens;

/// What `#[profile_function]` accepts.
pub(crate) enum Target {
    Function(Box<Function>),
    Container(Container),
}

impl Parse for Target {
    fn parse(input: ParseStream) -> Result<Self> {
        if let Some(function) = attempt(input) {
            return Ok(Self::Function(function));
        }
        let message = if input.fork().parse::<syn::TraitItemFn>().is_ok() {
            "this function has no body to profile; put `#[profile_function]` on its implementations"
        } else {
            "`#[profile_function]` goes on a function, an impl block or a trait"
        };
        let container = input.parse().map(Self::Container);
        container.map_err(|_| Error::new(Span::call_site(), message))
    }
}

/// A function or method with a body.
pub(crate) struct Function {
    /// Outer and inner attributes.
    pub attrs: Vec<Attribute>,
    vis: Visibility,
    defaultness: Option<Token![default]>,
    pub sig: Signature,
    /// The block, less its inner attributes.
    pub body: Group,
}

impl Function {
    pub fn has_attribute(&self, name: &str) -> bool {
        self.attrs.iter().any(|attr| match &attr.meta {
            Meta::List(list) if list.path.is_ident("unsafe") => {
                tokens::mentions(&list.tokens, name)
            }
            meta => meta.path().is_ident(name),
        })
    }

    /// Removes a method's own `#[profile_function]` and parses its arguments.
    pub fn take_scope_args(&mut self) -> Result<Option<ScopeArgs>> {
        let Some(attr) = self.take_scope_attribute() else {
            return Ok(None);
        };
        match attr.meta {
            Meta::Path(_) => Ok(Some(ScopeArgs::default())),
            _ => attr.parse_args().map(Some),
        }
    }

    fn take_scope_attribute(&mut self) -> Option<Attribute> {
        let position = self.attrs.iter().position(|attr| {
            let last = attr.path().segments.last();
            last.is_some_and(|segment| segment.ident == "profile_function")
        })?;
        Some(self.attrs.remove(position))
    }

    /// The function with other statements for a body.
    pub fn with_statements(mut self, statements: TokenStream) -> TokenStream {
        self.body = tokens::regroup(&self.body, statements);
        self.into_token_stream()
    }
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut attrs = input.call(Attribute::parse_outer)?;
        let (vis, defaultness, sig) = (input.parse()?, input.parse()?, input.parse()?);
        let mut body =
            tokens::as_block(&input.parse()?).ok_or_else(|| input.error("expected a body"))?;

        let split = |input: ParseStream| {
            Ok((
                input.call(Attribute::parse_inner)?,
                input.parse::<TokenStream>()?,
            ))
        };
        let (inner, statements) = split.parse2(body.stream())?;
        if !inner.is_empty() {
            attrs.extend(inner);
            body = tokens::regroup(&body, statements);
        }
        Ok(Self {
            attrs,
            vis,
            defaultness,
            sig,
            body,
        })
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, out: &mut TokenStream) {
        let Self {
            attrs,
            vis,
            defaultness,
            sig,
            body,
        } = self;
        let (outer, inner): (Vec<_>, Vec<_>) = attrs
            .iter()
            .partition(|attr| matches!(attr.style, AttrStyle::Outer));
        out.extend(quote!(#(#outer)* #vis #defaultness #sig));
        if inner.is_empty() {
            body.to_tokens(out);
        } else {
            let statements = body.stream();
            tokens::regroup(body, quote!(#(#inner)* #statements)).to_tokens(out);
        }
    }
}

pub(crate) fn parse_main(item: TokenStream) -> Result<Function> {
    let message = "`#[gpumemprof::main]` goes on the `main` function";
    syn::parse2(item).map_err(|_| Error::new(Span::call_site(), message))
}

/// Drops a method's own `#[profile_function]`, whose error would otherwise be reported again.
pub(crate) fn without_scope_attribute(item: TokenStream) -> TokenStream {
    let Ok(mut function) = syn::parse2::<Function>(item.clone()) else {
        return item;
    };
    function.take_scope_attribute();
    function.into_token_stream()
}

/// An impl block or a trait.
pub(crate) struct Container {
    /// The name of the type or trait.
    pub name: String,
    /// Everything before the braces.
    pub header: TokenStream,
    pub braces: Group,
    pub members: Vec<Member>,
}

pub(crate) enum Member {
    Method(Box<Function>),
    /// A token of anything else.
    Other(TokenTree),
}

impl Parse for Container {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut header = tokens::trees(input.parse()?);
        // An `$item` of `macro_rules!` arrives in an invisible group.
        while let [TokenTree::Group(group)] = header.as_slice()
            && group.delimiter() == Delimiter::None
        {
            header = tokens::trees(group.stream());
        }
        let braces = header.pop().as_ref().and_then(tokens::as_block);
        let braces = braces.ok_or_else(|| input.error("expected braces"))?;
        let header = TokenStream::from_iter(header);
        let name = match syn::parse2(quote!(#header {}))? {
            Item::Impl(item) => type_name(&item.self_ty),
            Item::Trait(item) => item.ident.unraw().to_string(),
            _ => return Err(input.error("expected an impl block or a trait")),
        };
        let members = parse_members.parse2(braces.stream())?;
        Ok(Self {
            name,
            header,
            braces,
            members,
        })
    }
}

fn parse_members(input: ParseStream) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    while !input.is_empty() {
        members.push(match attempt(input) {
            Some(method) => Member::Method(Box::new(method)),
            None => Member::Other(input.parse()?),
        });
    }
    Ok(members)
}

/// A type as scope names show it: without module path, generic arguments or references.
fn type_name(ty: &Type) -> String {
    let last = |path: &syn::Path| Some(path.segments.last()?.ident.unraw().to_string());
    let name = match ty {
        Type::Path(ty) => last(&ty.path),
        Type::Group(ty) => Some(type_name(&ty.elem)),
        Type::Paren(ty) => Some(type_name(&ty.elem)),
        Type::Reference(ty) => Some(type_name(&ty.elem)),
        Type::Slice(ty) => Some(format!("[{}]", type_name(&ty.elem))),
        Type::Tuple(ty) => {
            let elements: Vec<_> = ty.elems.iter().map(type_name).collect();
            Some(format!("({})", elements.join(", ")))
        }
        Type::TraitObject(ty) => ty.bounds.iter().find_map(|bound| match bound {
            TypeParamBound::Trait(bound) => last(&bound.path),
            _ => None,
        }),
        _ => None,
    };
    name.unwrap_or_else(|| ty.to_token_stream().to_string())
}

/// The input of `profile_context!`.
pub(crate) struct Context {
    /// `$crate`.
    pub krate: TokenTree,
    pub profiler: Option<TokenStream>,
    pub name: Name,
    pub tags: Vec<Tag>,
    pub body: TokenStream,
}

pub(crate) enum Name {
    Literal(LitStr),
    Expression(TokenStream),
}

impl Parse for Context {
    fn parse(input: ParseStream) -> Result<Self> {
        const USAGE: &str = "expected `profile_context!(name, { ... })` or \
                             `profile_context!(profiler, name, { ... })`";
        let krate = input.parse()?;
        let (mut arguments, mut tags) = (Vec::new(), Vec::new());
        while !input.is_empty() {
            let is_tag = input.peek(syn::Ident::peek_any)
                && input.peek2(Token![=])
                && !input.peek2(Token![==]);
            if is_tag && !arguments.is_empty() {
                tags.push(input.parse()?);
            } else {
                arguments.push(parse_argument(input)?);
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        let (profiler, name, body) = match arguments.as_slice() {
            [name, body] => (None, name, body),
            [profiler, name, body] => {
                if let Some(literal) = as_literal(profiler) {
                    let message = "expected a profiler; to put a value in a name, capture it: \
                                   `profile_context!(\"batch_{i}\", { ... })`";
                    return Err(Error::new(literal.span(), message));
                }
                (Some(profiler.clone()), name, body)
            }
            _ => return Err(Error::new(Span::call_site(), USAGE)),
        };
        let name = match as_literal(name) {
            Some(Lit::Str(literal)) => Name::Literal(literal),
            Some(other) => return Err(Error::new(other.span(), "a scope's name is a string")),
            None => Name::Expression(name.clone()),
        };
        Ok(Self {
            krate,
            profiler,
            name,
            tags,
            body: body.clone(),
        })
    }
}

fn parse_argument(input: ParseStream) -> Result<TokenStream> {
    let ahead = input.fork();
    if let Some(block) = tokens::as_block(&ahead.parse()?)
        && (ahead.is_empty() || ahead.peek(Token![,]))
    {
        input.advance_to(&ahead);
        return Ok(block.into_token_stream());
    }
    Ok(tokens::spelled::<Expr>(input)?.1)
}

fn as_literal(argument: &TokenStream) -> Option<Lit> {
    let literal: ExprLit = syn::parse2(argument.clone()).ok()?;
    Some(literal.lit)
}

/// Parses a `T`, or consumes nothing.
fn attempt<T: Parse>(input: ParseStream) -> Option<T> {
    let ahead = input.fork();
    let parsed = ahead.parse().ok()?;
    input.advance_to(&ahead);
    Some(parsed)
}

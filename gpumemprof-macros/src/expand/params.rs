//! Moves by-value arguments into the scope, so that they drop there, in their usual order.
//!
//! That order is last parameter first, and for each the bindings of its pattern before whatever
//! the pattern left behind. Variables declared in parameter order drop in the same way.

use std::mem;

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Attribute, FnArg, Pat, PatType, Signature, parse_quote};

use super::{local, receiver};
use crate::ast::Function;
use crate::{shape, tokens};

#[derive(Default)]
pub(super) struct Params {
    /// The statements that precede the body.
    pub moves: TokenStream,
    /// The patterns taken out of the signature, each with the name that replaced it.
    patterns: Vec<(Pat, Ident)>,
}

impl Params {
    /// For a body that stays in the function. `self` is left to the caller.
    pub fn rebind(sig: &mut Signature) -> Self {
        let mut params = Self::default();
        for (index, param) in owned(sig) {
            params.move_to_variable(index, param);
        }
        params
    }

    /// For a body that goes into a `move` closure or async block.
    ///
    /// A future stores a variable apart from the capture that it came from, so arguments stay
    /// captures where they can. Those drop after all variables, in the order of first mention.
    pub fn capture(function: &mut Function) -> Self {
        let mut params = Self::default();
        let body = function.body.stream();
        let receiver = receiver::owned(&mut function.sig).map(|receiver| receiver.self_token);
        let mut mentions = Vec::from_iter(receiver.map(|token| quote!(let _ = &#token;)));
        for (index, param) in owned(&mut function.sig) {
            // Mentioning an unused argument would silence the compiler's warning about it.
            let capturable = plain_name(&param.pat).filter(|name| {
                let name = name.unraw().to_string();
                !name.starts_with('_') && tokens::mentions(&body, &name)
            });
            match capturable {
                Some(name) if params.moves.is_empty() => {
                    let cfgs = param
                        .attrs
                        .iter()
                        .filter(|attr| attr.path().is_ident("cfg"));
                    mentions.push(quote!(#(#cfgs)* let _ = &#name;));
                }
                _ => params.move_to_variable(index, param),
            }
        }
        params.moves = mentions.into_iter().rev().chain([params.moves]).collect();
        params
    }

    /// Whether the async block takes every argument that may need dropping.
    pub fn all_move_into(sig: &Signature, block: &TokenStream) -> bool {
        let mut sig = sig.clone();
        let takes_self = receiver::owned(&mut sig).is_none() || tokens::mentions(block, "self");
        takes_self
            && owned(&mut sig).all(|(_, param)| {
                plain_name(&param.pat)
                    .is_some_and(|name| tokens::mentions(block, &name.to_string()))
            })
    }

    /// Statements that lend `expression` the bindings of the patterns taken out of the signature.
    pub fn peek(&self, expression: Option<&TokenStream>) -> TokenStream {
        let Some(expression) = expression else {
            return TokenStream::new();
        };
        let lend = |(pattern, whole): &(Pat, Ident)| {
            let mut needed = false;
            let pattern = by_reference(pattern.to_token_stream(), &mut |name| {
                needed |= tokens::mentions(expression, name);
            });
            needed.then(|| quote!(#[allow(unused_variables)] let #pattern = &#whole;))
        };
        self.patterns.iter().filter_map(lend).collect()
    }

    fn move_to_variable(&mut self, index: usize, param: &mut PatType) {
        let attrs: Vec<_> = param
            .attrs
            .iter()
            .filter(|attr| suits_let(attr))
            .cloned()
            .collect();
        param.attrs.retain(|attr| !attr.path().is_ident("expect"));

        // A plain name stays in the signature, for rustdoc and for other attributes.
        let plain = plain_name(&param.pat).cloned();
        // Clippy objects to reading a `_name` that no macro made, and to binding one idly.
        let underscored = plain
            .as_ref()
            .is_some_and(|name| name.to_string().starts_with('_'));
        let whole = match plain.clone() {
            Some(mut name) if underscored => {
                name.set_span(Span::mixed_site().located_at(name.span()));
                name
            }
            Some(name) => name,
            None => local(&format!("arg{index}")),
        };
        let pattern = mem::replace(&mut *param.pat, parse_quote!(#whole));
        if plain.is_none() {
            let cfgs = attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
            let borrows = tokens::mentions(&pattern.to_token_stream(), "ref");
            let mutability = borrows.then(|| quote!(mut));
            self.moves
                .extend(quote!(#(#cfgs)* let #mutability #whole = #whole;));
        }
        if plain.is_none() || underscored {
            self.patterns.push((pattern.clone(), whole.clone()));
        }
        let value = if underscored {
            quote!(::core::convert::identity(#whole))
        } else {
            quote!(#whole)
        };
        self.moves.extend(quote!(#(#attrs)* let #pattern = #value;));
    }
}

/// Keeps arguments that only `expression` uses from looking unused once they have been moved.
pub(super) fn allow_use_outside_body(function: &mut Function, expression: &TokenStream) {
    let body = function.body.stream();
    for (_, param) in owned(&mut function.sig) {
        let name = plain_name(&param.pat).map(ToString::to_string);
        if name.is_some_and(|name| {
            tokens::mentions(expression, &name) && !tokens::mentions(&body, &name)
        }) {
            param.attrs.push(parse_quote!(#[allow(unused_variables)]));
        }
    }
}

/// The parameters, other than `self`, that may have something to drop.
fn owned(sig: &mut Signature) -> impl Iterator<Item = (usize, &mut PatType)> {
    sig.inputs
        .iter_mut()
        .enumerate()
        .filter_map(|(index, input)| match input {
            FnArg::Typed(param) if shape::may_need_drop(&param.ty) => Some((index, param)),
            _ => None,
        })
}

/// The name in `name` or `mut name`. A capital marks a unit struct or a constant.
fn plain_name(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(binding) if binding.by_ref.is_none() && binding.subpat.is_none() => {
            let capital = binding.ident.to_string().starts_with(char::is_uppercase);
            (!capital).then_some(&binding.ident)
        }
        _ => None,
    }
}

/// Whether the attribute is a condition or a lint level, rather than some other macro's.
fn suits_let(attr: &Attribute) -> bool {
    let names = ["cfg", "allow", "expect", "warn", "deny", "forbid"];
    names.iter().any(|name| {
        attr.path().is_ident(name)
            || attr.path().is_ident("cfg_attr") && tokens::mentions(&attr.to_token_stream(), name)
    })
}

/// The pattern without `ref` and `mut`, so that it matches a reference. Reports each name in it.
fn by_reference(pattern: TokenStream, on_name: &mut dyn FnMut(&str)) -> TokenStream {
    let convert = |tree| match tree {
        TokenTree::Ident(word) if word == "ref" || word == "mut" => None,
        TokenTree::Ident(word) => {
            on_name(&word.to_string());
            Some(word.into())
        }
        TokenTree::Group(group) => {
            Some(tokens::regroup(&group, by_reference(group.stream(), on_name)).into())
        }
        other => Some(other),
    };
    pattern.into_iter().filter_map(convert).collect()
}

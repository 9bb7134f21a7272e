//! Moves a by-value `self` into the scope. No variable may be called `self`, so it is renamed.

use proc_macro2::{Group, Ident, Literal, Spacing, TokenStream, TokenTree};
use quote::quote;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Expr, FnArg, Receiver, ReceiverKind, Signature, Token};

use crate::ast::Function;
use crate::shape;
use crate::tokens::{self, is_punct, is_word};

const RENAMED: &str = "__self";

/// The receiver, if it may have something to drop.
pub(super) fn owned(sig: &mut Signature) -> Option<&mut Receiver> {
    match sig.inputs.first_mut()? {
        FnArg::Receiver(receiver) if is_owned(receiver) => Some(receiver),
        _ => None,
    }
}

fn is_owned(receiver: &Receiver) -> bool {
    match &receiver.kind {
        ReceiverKind::Value => true,
        ReceiverKind::Typed(_, ty) => shape::may_need_drop(ty),
        _ => false,
    }
}

/// Whether a macro could tell that `self` was renamed, by matching or printing it.
pub(super) fn is_owned_and_in_macro(function: &Function) -> bool {
    function.sig.receiver().is_some_and(is_owned) && passes_self_to_macro(&function.body)
}

fn passes_self_to_macro(group: &Group) -> bool {
    let trees = tokens::trees(group.stream());
    trees.iter().enumerate().any(|(at, tree)| match tree {
        TokenTree::Group(input) if called_macro(&trees[..at]).is_some() => {
            tokens::mentions(&input.stream(), "self")
        }
        TokenTree::Group(inner) => passes_self_to_macro(inner),
        _ => false,
    })
}

/// The name in a trailing `name!`.
fn called_macro(before: &[TokenTree]) -> Option<String> {
    let [.., TokenTree::Ident(name), bang] = before else {
        return None;
    };
    let name = name.to_string();
    let negation = ["if", "while", "match", "return", "break", "in"].contains(&name.as_str());
    (is_punct(bang, '!') && !negation).then_some(name)
}

/// Renames `self` in the body and returns the statement that declares the new name.
pub(super) fn rebind(function: &mut Function) -> Option<TokenStream> {
    let receiver = owned(&mut function.sig)?;
    let (mutability, token) = (receiver.mutability.take(), receiver.self_token);
    let renamed = Ident::new(RENAMED, token.span);
    function.body = rename(&function.body, false);
    Some(quote!(let #mutability #renamed = #token;))
}

fn rename(group: &Group, in_macro: bool) -> Group {
    if !tokens::mentions(&group.stream(), "self") {
        return group.clone();
    }
    let trees = tokens::trees(group.stream());
    let mut renamed = Vec::with_capacity(trees.len());
    while renamed.len() < trees.len() {
        let (before, rest) = trees.split_at(renamed.len());
        let foreign = foreign_length(rest);
        if foreign > 0 {
            renamed.extend_from_slice(&rest[..foreign]);
            continue;
        }
        renamed.push(match &rest[0] {
            TokenTree::Ident(word) if word == "self" => Ident::new(RENAMED, word.span()).into(),
            TokenTree::Literal(format) if in_macro => rename_captures(format).into(),
            TokenTree::Group(inner) => match called_macro(before).as_deref() {
                Some("stringify") => inner.clone().into(),
                Some("assert" | "debug_assert") => rename_assertion(inner).into(),
                called => rename(inner, in_macro || called.is_some()).into(),
            },
            other => other.clone(),
        });
    }
    tokens::regroup(group, renamed)
}

/// How many leading tokens form something in which `self` is not this method's receiver.
fn foreign_length(rest: &[TokenTree]) -> usize {
    let through =
        |is_end: &dyn Fn(&TokenTree) -> bool| rest.iter().position(is_end).map_or(0, |end| end + 1);
    match rest {
        [word, TokenTree::Ident(_), ..] if is_word(word, "fn") => {
            through(&|tree| is_punct(tree, ';') || tokens::as_block(tree).is_some())
        }
        [word, ..] if is_word(word, "use") => through(&|tree| is_punct(tree, ';')),
        [word, TokenTree::Group(_), ..] if is_word(word, "pub") => 2,
        [word, TokenTree::Punct(colon), ..] if is_word(word, "self") => {
            usize::from(colon.as_char() == ':' && colon.spacing() == Spacing::Joint)
        }
        _ => 0,
    }
}

fn rename_captures(format: &Literal) -> Literal {
    let mut text = format.to_string();
    let captures = tokens::captures(&text, "self");
    if captures.is_empty() {
        return format.clone();
    }
    for start in captures.into_iter().rev() {
        text.replace_range(start..start + "self".len(), RENAMED);
    }
    let mut renamed = text.parse().unwrap_or_else(|_| format.clone());
    renamed.set_span(format.span());
    renamed
}

/// An assertion without a message prints its condition, so it is given the original as a message.
fn rename_assertion(input: &Group) -> Group {
    let renamed = rename(input, true);
    let parse =
        |input: &Group| Punctuated::<Expr, Token![,]>::parse_terminated.parse2(input.stream());
    let (Ok(old), Ok(new)) = (parse(input), parse(&renamed)) else {
        return renamed;
    };
    if old.len() != 1 || !tokens::mentions(&input.stream(), "self") {
        return renamed;
    }
    let (old, new) = (&old[0], &new[0]);
    tokens::regroup(
        input,
        quote!(#new, "assertion failed: {}", ::core::stringify!(#old)),
    )
}

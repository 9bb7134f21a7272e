//! Searches and copies user code as tokens.
//!
//! Bodies are never parsed. That is quick, sees into macro calls, accepts syntax newer than syn,
//! and leaves the report of a syntax error to the compiler.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::parse::{Parse, ParseStream};
use syn::{Expr, Result};

pub(crate) fn trees(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

pub(crate) fn is_word(tree: &TokenTree, word: &str) -> bool {
    matches!(tree, TokenTree::Ident(ident) if ident == word)
}

pub(crate) fn is_punct(tree: &TokenTree, symbol: char) -> bool {
    matches!(tree, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

/// The tree as a block, which `macro_rules!` may have wrapped in invisible groups.
pub(crate) fn as_block(tree: &TokenTree) -> Option<Group> {
    let TokenTree::Group(group) = tree else {
        return None;
    };
    match (group.delimiter(), trees(group.stream()).as_slice()) {
        (Delimiter::Brace, _) => Some(group.clone()),
        (Delimiter::None, [only]) => as_block(only),
        _ => None,
    }
}

/// Whether `word` occurs at any depth, as an identifier or captured by a format string.
pub(crate) fn mentions(stream: &TokenStream, word: &str) -> bool {
    stream.clone().into_iter().any(|tree| match tree {
        TokenTree::Ident(ident) => ident == word,
        TokenTree::Group(group) => mentions(&group.stream(), word),
        TokenTree::Literal(literal) => !captures(&literal.to_string(), word).is_empty(),
        TokenTree::Punct(_) => false,
    })
}

/// The offsets at which a format string captures `word`, as in `{word}` and `{word:?}`.
pub(crate) fn captures(format: &str, word: &str) -> Vec<usize> {
    let is_capture = |&start: &usize| {
        let braces = format[..start].bytes().rev().take_while(|&b| b == b'{');
        braces.count() % 2 == 1 && format[start + word.len()..].starts_with(['}', ':'])
    };
    let starts = format.match_indices(word).map(|(start, _)| start);
    starts.filter(is_capture).collect()
}

/// Parses a `T` and also returns the very tokens that spelled it.
pub(crate) fn spelled<T: Parse>(input: ParseStream) -> Result<(T, TokenStream)> {
    let mut cursor = input.cursor();
    let parsed = input.parse()?;
    let mut spelling = Vec::new();
    while cursor < input.cursor()
        && let Some((tree, next)) = cursor.token_tree()
    {
        spelling.push(tree);
        cursor = next;
    }
    Ok((parsed, spelling.into_iter().map(keep_precedence).collect()))
}

/// A group with the delimiter and span of `original` and new contents.
pub(crate) fn regroup(original: &Group, contents: impl IntoIterator<Item = TokenTree>) -> Group {
    let contents = contents.into_iter().map(keep_precedence).collect();
    let mut group = Group::new(original.delimiter(), contents);
    group.set_span(original.span());
    group
}

/// The compiler ignores the invisible group around an `$expr` once a procedural macro has handled
/// it, so `$sum * 2` needs real parentheses to keep its meaning.
fn keep_precedence(tree: TokenTree) -> TokenTree {
    let TokenTree::Group(group) = &tree else {
        return tree;
    };
    if group.delimiter() != Delimiter::None {
        return tree;
    }
    match syn::parse2(group.stream()) {
        Ok(
            Expr::Binary(_)
            | Expr::Cast(_)
            | Expr::Closure(_)
            | Expr::Range(_)
            | Expr::Reference(_)
            | Expr::Unary(_),
        ) => {
            let mut parenthesised = Group::new(Delimiter::Parenthesis, group.stream());
            parenthesised.set_span(Span::call_site().located_at(group.span()));
            parenthesised.into()
        }
        _ => tree,
    }
}

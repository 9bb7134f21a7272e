//! Finds functions, impl blocks and traits by their tokens, which works inside macros too.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Function,
    /// An impl block or a trait.
    Block,
    /// Its block's attribute covers it.
    Method,
    /// A `const fn` outside a block.
    Const,
}

pub struct Found {
    pub kind: Kind,
    pub is_async: bool,
    /// The byte at which the item starts, with its attributes.
    pub offset: usize,
}

/// The items that have a body, in order.
pub fn items(file: TokenStream) -> Vec<Found> {
    let mut found = Vec::new();
    search(file, false, &mut found);
    found.sort_by_key(|one| one.offset);
    found
}

fn search(code: TokenStream, in_block: bool, found: &mut Vec<Found>) {
    let trees = Vec::from_iter(code);
    let mut members = None;
    for (at, tree) in trees.iter().enumerate() {
        if let TokenTree::Group(group) = tree {
            if !is_macro_pattern(&trees, at) {
                search(group.stream(), members == Some(at), found);
            }
            continue;
        }
        if !is(tree, &["fn", "impl", "trait"]) {
            continue;
        }
        let start = item_start(&trees[..at]);
        let ends_item = |tree: &TokenTree| is(tree, &[";"]) || is_group(tree, Delimiter::Brace);
        // Elsewhere `fn` and `impl` begin types. Brackets and `*` end other attributes.
        let starts_item = trees[..start].last().is_none_or(|before| {
            ends_item(before) || is_group(before, Delimiter::Bracket) || is(before, &["*"])
        });
        let end = (at..trees.len()).find(|&end| ends_item(&trees[end]));
        let Some(body) = end.filter(|&end| starts_item && !is(&trees[end], &[";"])) else {
            continue;
        };
        let has = |word| trees[start..at].iter().any(|tree| is(tree, &[word]));
        let kind = if !is(tree, &["fn"]) {
            members = Some(body);
            Kind::Block
        } else if in_block {
            Kind::Method
        } else if has("const") {
            Kind::Const
        } else {
            Kind::Function
        };
        found.push(Found {
            kind,
            is_async: has("async"),
            offset: trees[start].span().byte_range().start,
        });
    }
}

/// Where the attributes and qualifiers that end `before` start.
fn item_start(mut before: &[TokenTree]) -> usize {
    loop {
        before = match before {
            [rest @ .., word] if is(word, &["pub", "const", "async", "unsafe", "extern"]) => rest,
            [rest @ .., word, TokenTree::Literal(_)] if is(word, &["extern"]) => rest,
            [rest @ .., word, TokenTree::Group(_)] if is(word, &["pub", "#"]) => rest,
            [rest @ .., dollar, name] if is(dollar, &["$"]) && is(name, &["vis"]) => rest,
            _ => return before.len(),
        };
    }
}

fn is_macro_pattern(trees: &[TokenTree], at: usize) -> bool {
    let starts_rule = trees[..at].last().is_none_or(|before| is(before, &[";"]));
    starts_rule && matches!(&trees[at + 1..], [a, b, ..] if is(a, &["="]) && is(b, &[">"]))
}

fn is(tree: &TokenTree, spellings: &[&str]) -> bool {
    !matches!(tree, TokenTree::Group(_)) && spellings.contains(&tree.to_string().as_str())
}

fn is_group(tree: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(tree, TokenTree::Group(group) if group.delimiter() == delimiter)
}

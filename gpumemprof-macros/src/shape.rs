//! What the spelling of a type or a body says about it. A macro sees no more than that.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{GenericArgument, Path, PathArguments, ReturnType, Token, Type, TypeParamBound};

use crate::tokens::{self, is_punct, is_word};

/// The type without parentheses and invisible groups.
pub(crate) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(ty) => bare(&ty.elem),
        Type::Paren(ty) => bare(&ty.elem),
        ty => ty,
    }
}

/// False for types that plainly have no destructor.
pub(crate) fn may_need_drop(ty: &Type) -> bool {
    const SCALARS: [&str; 16] = [
        "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16",
        "u32", "u64", "u128", "usize",
    ];
    match bare(ty) {
        Type::Reference(_) | Type::Ptr(_) | Type::FnPtr(_) => false,
        Type::Array(array) => may_need_drop(&array.elem),
        Type::Tuple(tuple) => tuple.elems.iter().any(may_need_drop),
        Type::Path(named) if SCALARS.iter().any(|name| named.path.is_ident(name)) => false,
        ty => argument_of(ty, "Pin").is_none_or(may_need_drop),
    }
}

/// The kinds of returned future that can be wrapped without changing the signature.
#[derive(Clone, Copy)]
pub(crate) enum ReturnedFuture {
    /// A guess, which the runtime settles by type.
    MaybeBoxed,
    /// `impl Future`.
    Opaque,
}

pub(crate) fn returned_future(output: &ReturnType, body: &Group) -> Option<ReturnedFuture> {
    let ReturnType::Type(_, ty) = output else {
        return None;
    };
    if let Type::ImplTrait(ty) = bare(ty) {
        return is_plain_future(&ty.bounds).then_some(ReturnedFuture::Opaque);
    }
    let Type::Path(named) = bare(ty) else {
        return None;
    };
    let name = named.path.segments.last()?.ident.to_string();
    let may_be_boxed = name.ends_with("Future")
        || name.ends_with("Fut")
        || argument_of(ty, "Pin").is_some_and(|pointer| argument_of(pointer, "Box").is_some())
        || tail_future(body).is_some_and(|tail| tail.boxed);
    (may_be_boxed && !is_opaque(output)).then_some(ReturnedFuture::MaybeBoxed)
}

/// Whether the type contains `impl Trait`, and so cannot be written in a body.
pub(crate) fn is_opaque(output: &ReturnType) -> bool {
    tokens::mentions(&output.to_token_stream(), "impl")
}

/// Whether the bounds ask for `Future` and nothing that a wrapper would lack.
fn is_plain_future(bounds: &Punctuated<TypeParamBound, Token![+]>) -> bool {
    let mut traits = bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => Some(&bound.path),
        _ => None,
    });
    traits.clone().any(|path| ends_in(path, &["Future"]))
        && traits.all(|path| ends_in(path, &["Future", "Send", "Sync", "Unpin"]))
}

fn ends_in(path: &Path, names: &[&str]) -> bool {
    let last = path.segments.last();
    last.is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// The `T` of `wrapper<T>`.
fn argument_of<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let Type::Path(ty) = bare(ty) else {
        return None;
    };
    let last = ty
        .path
        .segments
        .last()
        .filter(|last| last.ident == wrapper)?;
    match &last.arguments {
        PathArguments::AngleBracketed(list) => match list.args.first()? {
            GenericArgument::Type(argument) => Some(argument),
            _ => None,
        },
        _ => None,
    }
}

/// An async block that ends a body: bare, in `Box::pin(..)`, or before `.boxed()`.
pub(crate) struct TailFuture {
    before: Vec<TokenTree>,
    parentheses: Option<Group>,
    pub block: TokenStream,
    after: Vec<TokenTree>,
    boxed: bool,
}

impl TailFuture {
    /// Whether the body does nothing else.
    pub fn is_whole_body(&self) -> bool {
        let in_path = |tree: &TokenTree| {
            let words = ["std", "alloc", "boxed", "Box", "pin"];
            is_punct(tree, ':') || words.iter().any(|word| is_word(tree, word))
        };
        self.before.iter().all(in_path)
    }

    /// The body's statements with `future` in place of the async block.
    pub fn replace(self, future: TokenStream) -> TokenStream {
        let future = match &self.parentheses {
            Some(parentheses) => TokenTree::from(tokens::regroup(parentheses, future)).into(),
            None => future,
        };
        self.before
            .into_iter()
            .chain(future)
            .chain(self.after)
            .collect()
    }
}

pub(crate) fn tail_future(body: &Group) -> Option<TailFuture> {
    let trees = tokens::trees(body.stream());
    let (code, after) = match trees.as_slice() {
        [before @ .., TokenTree::Group(argument)] if ends_in_box_pin(before) => {
            let block = tokens::trees(argument.stream());
            let only_argument = match block.as_slice() {
                [argument @ .., comma] if is_punct(comma, ',') => argument,
                argument => argument,
            };
            return (async_block_start(only_argument)? == 0).then(|| TailFuture {
                before: before.to_vec(),
                parentheses: Some(argument.clone()),
                block: only_argument.iter().cloned().collect(),
                after: Vec::new(),
                boxed: true,
            });
        }
        [.., dot, method, TokenTree::Group(call)]
            if is_punct(dot, '.')
                && (is_word(method, "boxed") || is_word(method, "boxed_local"))
                && call.delimiter() == Delimiter::Parenthesis =>
        {
            trees.split_at(trees.len() - 3)
        }
        all => all.split_at(all.len()),
    };
    let (before, block) = code.split_at(async_block_start(code)?);
    Some(TailFuture {
        before: before.to_vec(),
        parentheses: None,
        block: block.iter().cloned().collect(),
        after: after.to_vec(),
        boxed: !after.is_empty(),
    })
}

fn ends_in_box_pin(trees: &[TokenTree]) -> bool {
    matches!(trees, [.., ty, _, _, method] if is_word(ty, "Box") && is_word(method, "pin"))
}

/// Where the async block that ends the tokens starts.
fn async_block_start(trees: &[TokenTree]) -> Option<usize> {
    let (block, before) = trees.split_last()?;
    tokens::as_block(block)?;
    match before {
        [rest @ .., keyword] if is_word(keyword, "async") => Some(rest.len()),
        [rest @ .., keyword, capture] if is_word(keyword, "async") && is_word(capture, "move") => {
            Some(rest.len())
        }
        _ => None,
    }
}

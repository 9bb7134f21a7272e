//! `#[derive(Profiled)]`.

mod ast;
mod check;
mod expand;

use proc_macro2::TokenStream;
use syn::DeriveInput;

pub(crate) fn profiled(input: &DeriveInput) -> TokenStream {
    let expanded = ast::Model::parse(input).and_then(|model| {
        check::model(&model)?;
        Ok(expand::model(&model))
    });
    expanded.unwrap_or_else(|error| {
        TokenStream::from_iter([error.into_compile_error(), expand::fallback(input)])
    })
}

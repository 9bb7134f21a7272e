//! `#[memory_test]`.

mod check;
mod expand;
mod parse;

use proc_macro2::TokenStream;
use syn::Result;

pub(crate) fn attribute(args: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let args = syn::parse2(args)?;
    let test = parse::test(item)?;
    check::args(&args)?;
    check::test(&test)?;
    Ok(expand::test(test, &args))
}

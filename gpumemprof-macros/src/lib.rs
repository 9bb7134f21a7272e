//! The macros of `gpumemprof`. Use them through that crate, which documents them.
//!
//! Input is parsed (`args`, `ast`), checked (`check`) and expanded (`expand`), in that order.

mod args;
mod ast;
mod check;
mod derive;
mod expand;
mod memory_test;
mod shape;
mod tokens;

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::Result;

use crate::args::{MainArgs, ScopeArgs};
use crate::ast::{Context, Function, Target};

// The public macros are documented where they are re-exported, since rustdoc would append
// any text here to that.

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn profile_function(args: TokenStream, item: TokenStream) -> TokenStream {
    function_or_block(args, item, expand::function)
}

/// `profile_function` under feature `off`. A feature of this crate would not do: Cargo builds it
/// once for all users of `gpumemprof`, a build script among them.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn profile_function_off(args: TokenStream, item: TokenStream) -> TokenStream {
    function_or_block(args, item, expand::function_off)
}

type Expand = fn(Function, &ScopeArgs) -> proc_macro2::TokenStream;

fn function_or_block(args: TokenStream, item: TokenStream, expand: Expand) -> TokenStream {
    attribute(item, |item| {
        let args: ScopeArgs = syn::parse(args)?;
        let target: Target = syn::parse(item)?;
        check::scope_args(&args)?;
        match target {
            Target::Function(function) => {
                check::function(&function, &args)?;
                Ok(expand(*function, &args))
            }
            Target::Container(container) => {
                check::container(&args)?;
                Ok(expand::container(container, &args))
            }
        }
    })
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn main(args: TokenStream, item: TokenStream) -> TokenStream {
    attribute(item, |item| {
        let args: MainArgs = syn::parse(args)?;
        let function = ast::parse_main(item.into())?;
        check::main(&function, &args)?;
        Ok(expand::main(function, &args))
    })
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn memory_test(args: TokenStream, item: TokenStream) -> TokenStream {
    attribute(item, |item| {
        memory_test::attribute(args.into(), item.into())
    })
}

#[allow(missing_docs)]
#[proc_macro_derive(Profiled, attributes(profiled))]
pub fn profiled(item: TokenStream) -> TokenStream {
    derive::profiled(&syn::parse_macro_input!(item)).into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn cleanup_on_oom(args: TokenStream, item: TokenStream) -> TokenStream {
    attribute(item, |item| {
        expand::toolbox::cleanup_on_oom(&args.into(), item.into())
    })
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn timed(args: TokenStream, item: TokenStream) -> TokenStream {
    attribute(item, |item| {
        expand::toolbox::timed(&syn::parse(args)?, item.into())
    })
}

/// What `#[profile_function]` on an impl block or trait puts on each method.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn profile_method(inherited: TokenStream, item: TokenStream) -> TokenStream {
    method(inherited, item, expand::function)
}

/// `profile_method` under feature `off`.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn profile_method_off(inherited: TokenStream, item: TokenStream) -> TokenStream {
    method(inherited, item, expand::function_off)
}

fn method(inherited: TokenStream, item: TokenStream, expand: Expand) -> TokenStream {
    attribute(item, |item| {
        let inherited: ScopeArgs = syn::parse(inherited)?;
        let mut method: Function = syn::parse(item)?;
        let own = method.take_scope_args()?;
        if own.is_none() && check::obstacle(&method).is_some() {
            return Ok(method.into_token_stream());
        }
        let own = own.unwrap_or_default();
        check::scope_args(&own)?;
        check::function(&method, &own)?;
        let args = own.or(inherited, method.sig.receiver().is_some());
        Ok(expand(method, &args))
    })
}

/// What `#[gpumemprof::main]` puts after the function's other attributes.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn report_on_return(_: TokenStream, item: TokenStream) -> TokenStream {
    attribute(item, |item| Ok(expand::report_on_return(syn::parse(item)?)))
}

/// `profile_context!`, with the path of the runtime as its first argument.
#[doc(hidden)]
#[proc_macro]
pub fn profile_block(input: TokenStream) -> TokenStream {
    let expand = |context: Context| {
        check::context(&context)?;
        Ok(expand::context(&context))
    };
    let expanded = syn::parse(input).and_then(expand);
    expanded
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Keeps the item beside an error, so that its users raise no further ones.
fn attribute(
    item: TokenStream,
    expand: impl FnOnce(TokenStream) -> Result<proc_macro2::TokenStream>,
) -> TokenStream {
    match expand(item.clone()) {
        Ok(expanded) => expanded.into(),
        Err(error) => {
            let item = ast::without_scope_attribute(item.into());
            TokenStream::from_iter([error.into_compile_error(), item].map(TokenStream::from))
        }
    }
}

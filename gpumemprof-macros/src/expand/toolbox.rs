//! `#[cleanup_on_oom]` and `#[timed]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, Pat, PatType, Result, ReturnType, Type, parse_quote};

use super::{local, receiver, runtime, with_own_temporaries};
use crate::args::TimerArgs;
use crate::ast::Function;
use crate::shape;

fn parse(item: TokenStream, attribute: &str) -> Result<Function> {
    let function: Function = syn::parse2(item).map_err(|_| {
        Error::new(
            Span::call_site(),
            format!("`#[{attribute}]` goes on a function with a body"),
        )
    })?;
    match function.sig.constness {
        Some(constness) => Err(Error::new(
            constness.span,
            format!("`#[{attribute}]` cannot go on a `const fn`, which may run at compile time"),
        )),
        None => Ok(function),
    }
}

pub(crate) fn timed(args: &TimerArgs, item: TokenStream) -> Result<TokenStream> {
    let function = parse(item, "timed")?;
    if let Some(asyncness) = function.sig.asyncness {
        let message = "`#[timed]` cannot go on an `async fn`, since its names nest by thread; \
                       use `gpumemprof::Timer::start()` in the body";
        return Err(Error::new(asyncness.span, message));
    }
    let (krate, call) = (runtime(), local("call"));
    let name = args.name.as_ref().map_or_else(
        || function.sig.ident.unraw().to_string(),
        |name| name.value(),
    );
    let timer = match &args.timer {
        Some(timer) => quote!(&(#timer)),
        None => quote!(#krate::AccumulatingTimer::global()),
    };
    let body = with_own_temporaries(&function.body);
    Ok(function.with_statements(quote! {
        let #call = #krate::AccumulatingTimer::start(#timer, #name);
        #body
    }))
}

pub(crate) fn cleanup_on_oom(args: &TokenStream, item: TokenStream) -> Result<TokenStream> {
    if !args.is_empty() {
        return Err(Error::new_spanned(
            args,
            "`#[cleanup_on_oom]` takes no arguments",
        ));
    }
    let mut function = parse(item, "cleanup_on_oom")?;
    if matches!(function.sig.output, ReturnType::Default) {
        let message = "`#[cleanup_on_oom]` needs a function that returns a `Result`";
        return Err(Error::new(function.sig.ident.span(), message));
    }
    if let Some(receiver) = receiver::owned(&mut function.sig) {
        let message = "`#[cleanup_on_oom]` may run the method twice, but the first attempt would \
                       consume `self`; take `&self` or `&mut self`";
        return Err(Error::new(receiver.self_token.span, message));
    }
    let krate = runtime();
    let private = quote!(#krate::__private);
    let name = function.sig.ident.unraw().to_string();
    let (kept, arguments): (TokenStream, TokenStream) = function
        .sig
        .inputs
        .iter_mut()
        .enumerate()
        .filter_map(|(index, input)| match input {
            FnArg::Typed(param) => Some(for_one_attempt(index, param, &private)),
            FnArg::Receiver(_) => None,
        })
        .collect();
    let (returns, retry, result) = (local("returns"), local("retry"), local("result"));
    // A dead `return` gives the attempt the function's type, even one that cannot be written.
    let hint = quote!(if false { return #private::Returns::value(#returns); });
    let body = with_own_temporaries(&function.body);
    let attempt = if function.sig.asyncness.is_some() {
        quote!(async { #hint #body }.await)
    } else {
        quote!(#private::Returns::call(#returns, || #body))
    };
    let settle = quote_spanned!(function.sig.output.span()=> settle);
    Ok(function.with_statements(quote! {
        let #returns = #private::Returns::INFERRED;
        #hint
        #kept
        let mut #retry = #private::Retry::new(#name);
        loop {
            let #result = { #arguments #attempt };
            if let ::core::option::Option::Some(#result) = #retry.#settle(#result) {
                return #result;
            }
        }
    }))
}

/// Leaves a plain name in the signature. Gives the statement that keeps the argument, and the one
/// that binds its pattern to a reborrow or a clone.
fn for_one_attempt(
    index: usize,
    param: &mut PatType,
    private: &TokenStream,
) -> (TokenStream, TokenStream) {
    let whole = match &*param.pat {
        Pat::Ident(binding)
            if !binding
                .ident
                .to_string()
                .starts_with(|c: char| c == '_' || c.is_uppercase()) =>
        {
            binding.ident.clone()
        }
        _ => local(&format!("arg{index}")),
    };
    let pattern = std::mem::replace(&mut *param.pat, parse_quote!(#whole));
    let attrs = &param.attrs;
    let (keep, value) = match shape::bare(&param.ty) {
        Type::Reference(reference) if reference.mutability.is_some() => {
            (quote!(), quote!(&mut *#whole))
        }
        Type::Reference(_) => (quote!(), quote!(&*#whole)),
        ty => {
            // Moved, or Clippy would call it needlessly passed by value. Errors point at the type.
            let span = Span::mixed_site().located_at(ty.span());
            let mut kept = local(&format!("kept{index}"));
            kept.set_span(span);
            let argument = quote_spanned!(span=> &#kept);
            (
                quote!(#(#attrs)* let #kept = #whole;),
                quote!(#private::again(#argument)),
            )
        }
    };
    (keep, quote!(#(#attrs)* let #pattern = #value;))
}

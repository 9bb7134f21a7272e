//! Puts one function in a scope.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{ReturnType, Type};

use super::params::{self, Params};
use super::{local, optional, receiver, runtime, tag_arguments, with_own_temporaries};
use crate::args::ScopeArgs;
use crate::ast::Function;
use crate::shape::{self, ReturnedFuture, TailFuture, is_opaque};
use crate::tokens;

pub(crate) fn function(mut function: Function, args: &ScopeArgs) -> TokenStream {
    if args.skip.is_some() {
        return function.into_token_stream();
    }
    let krate = runtime();
    let scope = Scope {
        private: quote!(#krate::__private),
        krate,
        name: match &args.name {
            Some(name) => name.value(),
            None => function.sig.ident.unraw().to_string(),
        },
        profiler: args.profiler.as_ref(),
    };
    if let Some(tags) = &args.tags {
        let (private, name, tags) = (&scope.private, &scope.name, tags.iter().map(tag_arguments));
        let statements = function.body.stream();
        function.body = tokens::regroup(
            &function.body,
            quote!(#(#private::tag_scope(#name, #tags);)* #statements),
        );
    }
    if let Some(profiler) = scope.profiler {
        params::allow_use_outside_body(&mut function, profiler);
    }
    // A closure would hide the caller's location from the body.
    let allows_closure = !function.has_attribute("track_caller");

    let statements = if function.sig.asyncness.is_some() {
        scope.around_async_body(&mut function)
    } else if let Some(tail) = shape::tail_future(&function.body)
        && tail.is_whole_body()
        && Params::all_move_into(&function.sig, &tail.block)
    {
        scope.around_async_block(tail)
    } else if let Some(kind) = shape::returned_future(&function.sig.output, &function.body)
        && allows_closure
    {
        scope.around_returned_future(&mut function, kind)
    } else if allows_closure
        // Inside a closure, `impl Fn(..)` would not reach a returned closure's parameters.
        && !is_opaque(&function.sig.output)
        && receiver::is_owned_and_in_macro(&function)
    {
        scope.around_closure(&mut function)
    } else {
        scope.around_body(&mut function)
    };
    function.with_statements(statements)
}

/// Leaves the function as it was written, since the optimiser cannot undo a future around a future.
/// The attribute's expressions are still evaluated, so that they stay checked and in use.
pub(crate) fn function_off(function: Function, args: &ScopeArgs) -> TokenStream {
    if args.skip.is_some() || args.profiler.is_none() && args.tags.is_none() {
        return function.into_token_stream();
    }
    let krate = runtime();
    let profiler = optional(args.profiler.as_ref().map(|profiler| quote!(&(#profiler))));
    let tags = args.tags.iter().flatten().map(tag_arguments);
    let body = with_own_temporaries(&function.body);
    function.with_statements(quote! {
        #krate::__private::unused_profiler(#profiler);
        #(#krate::__private::tag_scope("", #tags);)*
        #body
    })
}

struct Scope<'a> {
    krate: TokenStream,
    private: TokenStream,
    name: String,
    profiler: Option<&'a TokenStream>,
}

impl Scope<'_> {
    /// The usual case: a guard, then the arguments moved into variables that drop before it.
    fn around_body(&self, function: &mut Function) -> TokenStream {
        let params = Params::rebind(&mut function.sig);
        let receiver = receiver::rebind(function);
        let (guard, moves) = (self.guard(&params), &params.moves);
        let body = with_own_temporaries(&function.body);
        quote!(#guard #receiver #moves #body)
    }

    /// A closure is the only way to move `self` and still call it `self`.
    fn around_closure(&self, function: &mut Function) -> TokenStream {
        let params = Params::capture(function);
        let (private, guard, moves) = (&self.private, self.guard(&params), &params.moves);
        let body = with_own_temporaries(&function.body);
        quote! {
            #guard
            #private::Returns::call(#private::Returns::INFERRED, move || { #moves #body })
        }
    }

    fn around_async_body(&self, function: &mut Function) -> TokenStream {
        let params = Params::capture(function);
        let (outer_hint, inner_hint) = self.return_type_hints(&function.sig.output);
        let (moves, body) = (&params.moves, with_own_temporaries(&function.body));
        let start = self.wrap(quote!(async_call), &params, &TokenStream::new());
        let (call, future) = (local("call"), local("future"));
        quote! {
            #outer_hint
            let mut #call = #start;
            let #future = ::core::pin::pin!(async move { #moves #inner_hint #body });
            let #future = #call.around(#future);
            #future.await
        }
    }

    /// The form that `#[async_trait]` generates. It needs no second box.
    fn around_async_block(&self, tail: TailFuture) -> TokenStream {
        let scoped = self.wrap(quote!(scoped), &Params::default(), &tail.block);
        tail.replace(scoped)
    }

    /// One call of the scope covers both the body and the polls of the future that it returns.
    fn around_returned_future(&self, function: &mut Function, kind: ReturnedFuture) -> TokenStream {
        let params = Params::capture(function);
        let (moves, body) = (&params.moves, with_own_temporaries(&function.body));
        let output = &function.sig.output;
        let output = (!is_opaque(output)).then_some(output);
        let make = quote!(move || #output { #moves #body });
        let (private, scoped) = (
            &self.private,
            self.wrap(quote!(scoped_from), &params, &make),
        );
        match kind {
            ReturnedFuture::MaybeBoxed => quote!(#private::MaybeBoxed::new(#scoped).finish()),
            ReturnedFuture::Opaque => scoped,
        }
    }

    fn guard(&self, params: &Params) -> TokenStream {
        let Self { private, name, .. } = self;
        let (scope, peek) = (local("scope"), params.peek(self.profiler));
        let profiler = optional(self.profiler.map(|profiler| quote!(&(#profiler))));
        let enter = quote!(#private::enter(#profiler, #name));
        if peek.is_empty() {
            quote!(let #scope = #enter;)
        } else {
            quote!(let #scope = { #peek #enter };)
        }
    }

    /// A call of `scoped`, `scoped_from` or `async_call`.
    fn wrap(&self, wrapper: TokenStream, params: &Params, inner: &TokenStream) -> TokenStream {
        let Self {
            krate,
            private,
            name,
            ..
        } = self;
        let Some(expression) = self.profiler else {
            return quote!(#private::#wrapper(::core::option::Option::None, #name, #inner));
        };
        // Cloned, because the expression may borrow an argument that `inner` moves.
        let (profiler, peek) = (local("profiler"), params.peek(self.profiler));
        quote!(({
            let #profiler = {
                #peek
                <#krate::Profiler as ::core::clone::Clone>::clone(&(#expression))
            };
            #private::#wrapper(::core::option::Option::Some(&#profiler), #name, #inner)
        }))
    }

    /// An async block cannot declare its type, which coercions and `?` need, but takes it from its
    /// first `return`. These statements, for before the block and inside it, supply a dead one.
    fn return_type_hints(&self, output: &ReturnType) -> (TokenStream, TokenStream) {
        let (private, value) = (&self.private, local("value"));
        let ty = match output {
            _ if is_opaque(output) => {
                let hint = quote!(if false { return #private::Returns::value(#value); });
                return (
                    quote!(let #value = #private::Returns::INFERRED; #hint),
                    hint,
                );
            }
            ReturnType::Type(_, ty) if matches!(shape::bare(ty), Type::Never(_)) => {
                return Default::default();
            }
            ReturnType::Type(_, ty) => ty.to_token_stream(),
            ReturnType::Default => quote!(()),
        };
        let hint = quote! {
            if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#ty> {
                return #value;
            }
        };
        (TokenStream::new(), hint)
    }
}

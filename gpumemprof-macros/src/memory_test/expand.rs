//! Moves the test's body into a function of its own, which the runtime may call several times.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{LitStr, parse_quote};

use super::parse::{Args, InRuntime, Test};
use crate::expand::{optional, runtime};

pub(super) fn test(test: Test, args: &Args) -> TokenStream {
    let Test {
        mut function,
        has_harness,
        in_runtime,
    } = test;
    let krate = runtime();
    let name = function.sig.ident.to_string();
    let [peak, net] =
        [&args.peak, &args.net].map(|size| optional(size.as_ref().map(|size| quote!(#size))));
    let space = args.space.as_ref().map_or("heap".into(), LitStr::value);
    let all_threads = args
        .threads
        .as_ref()
        .is_some_and(|which| which.value() == "all");
    let warmup = args.warmup.unwrap_or(0);
    let should_panic = function.has_attribute("should_panic");
    let settings = quote!(#krate::__private::MemoryTest {
        module: ::core::module_path!(),
        name: #name,
        peak: #peak,
        net: #net,
        space: #space,
        all_threads: #all_threads,
        warmup: #warmup,
        should_panic: #should_panic,
    });

    let (output, body) = (&function.sig.output, &function.body);
    let future = |block| {
        quote!({
            async fn __gpumemprof_test() #output #block
            #settings.run_async(__gpumemprof_test)
        })
    };
    let statements = match (&in_runtime, function.sig.asyncness.is_some()) {
        // Only the future is measured, so the order of the attributes changes no figure.
        (
            Some(InRuntime {
                before,
                block,
                after,
            }),
            _,
        ) => {
            let future = future(block);
            quote!(#(#before)* #future #(#after)*)
        }
        (None, true) if has_harness => {
            let future = future(body);
            quote!((#future).await)
        }
        (None, true) => {
            let future = future(body);
            function.sig.asyncness = None;
            quote!(#krate::__private::block_on(#future))
        }
        (None, false) => quote! {
            fn __gpumemprof_test() #output #body
            #settings.run(__gpumemprof_test)
        },
    };
    if !has_harness {
        function
            .attrs
            .push(parse_quote!(#[::core::prelude::v1::test]));
    }
    function.with_statements(statements)
}

//! Generates code from checked input.

mod function;
mod params;
mod receiver;
pub(crate) mod toolbox;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{LitStr, parse_quote};

pub(crate) use self::function::{function, function_off};
use crate::args::{Allocator, MainArgs, ScopeArgs, Tag};
use crate::ast::{Container, Context, Function, Member, Name};
use crate::tokens;

/// Marks each method for later expansion. By then the compiler has resolved its `cfg_attr`s, and
/// the block's other macros have seen the methods as they were written.
pub(crate) fn container(container: Container, args: &ScopeArgs) -> TokenStream {
    let Container {
        name,
        header,
        braces,
        members,
    } = container;
    if args.skip.is_some() {
        return quote!(#header #braces);
    }
    let krate = runtime();
    let owner = args.name.as_ref().map_or(name, LitStr::value);
    let profiler = args
        .profiler
        .as_ref()
        .map(|profiler| quote!(profiler = #profiler));
    let members = members.into_iter().flat_map(|member| match member {
        Member::Method(method) => {
            let name = format!("{owner}::{}", method.sig.ident.unraw());
            quote!(#[#krate::__private::profile_method(name = #name, #profiler)] #method)
        }
        Member::Other(tree) => tree.into(),
    });
    let braces = tokens::regroup(&braces, members);
    quote!(#header #braces)
}

pub(crate) fn main(mut function: Function, args: &MainArgs) -> TokenStream {
    let krate = runtime();
    let allocator = args.allocator.as_ref().map(|allocator| match allocator {
        Allocator::Inner(path) => quote!(allocator = #path),
        Allocator::ByHand(flag) => quote!(allocator = #flag),
    });
    let arguments = args
        .native
        .map(|_| quote!(native))
        .into_iter()
        .chain(allocator);
    let install = args
        .installs()
        .then(|| quote!(#krate::install!(#(#arguments),*);));
    // The last attribute wraps outermost, so the report follows an async runtime's shutdown
    // whichever attribute was written first.
    function
        .attrs
        .push(parse_quote!(#[#krate::__private::report_on_return]));
    quote!(#install #function)
}

pub(crate) fn report_on_return(function: Function) -> TokenStream {
    let (krate, report) = (runtime(), local("report"));
    let body = with_own_temporaries(&function.body);
    function.with_statements(quote! {
        let #report = #krate::__private::report_at_exit();
        #body
    })
}

pub(crate) fn context(context: &Context) -> TokenStream {
    let Context {
        krate,
        profiler,
        name,
        tags,
        body,
    } = context;
    let profiler = optional(profiler.as_ref().map(|profiler| quote!(&(#profiler))));
    let enter = match name {
        Name::Literal(format) if format.value().contains(['{', '}']) => {
            quote!(enter_fmt(#profiler, ::core::format_args!(#format)))
        }
        Name::Literal(name) => quote!(enter(#profiler, #name)),
        Name::Expression(name) => quote!(enter(#profiler, &(#name))),
    };
    let (scope, body) = (local("scope"), with_own_temporaries(body));
    let tags = tags.iter().map(tag_arguments);
    quote!({
        let #scope = #krate::__private::#enter #(.tag(#tags))*;
        #body
    })
}

/// Drops the temporaries of a block's tail before the variables declared around the block, which
/// edition 2021 would not: the braces added here follow this crate's edition. Unlike a `let` or a
/// `match` they pass on the expected type. The parentheses keep `unused_braces` quiet.
fn with_own_temporaries(block: &impl ToTokens) -> TokenStream {
    quote!({ (#block) })
}

fn tag_arguments(Tag { key, value }: &Tag) -> TokenStream {
    let key = key.unraw().to_string();
    quote!(#key, &(#value))
}

pub(crate) fn optional(value: Option<TokenStream>) -> TokenStream {
    let coerced = local("value");
    match value {
        // Through a `match`, so that the type to coerce to is not taken for the expression's own.
        Some(value) => quote!(match #value { #coerced => ::core::option::Option::Some(#coerced) }),
        None => quote!(::core::option::Option::None),
    }
}

/// A variable that user code cannot name. Hygiene does not hide a static, a constant or a unit
/// struct from a pattern, so the name is also one that none of those would have.
pub(crate) fn local(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

/// The path of `gpumemprof`, under the name that the user's manifest gives it.
pub(crate) fn runtime() -> TokenStream {
    static NAME: std::sync::LazyLock<Option<String>> = std::sync::LazyLock::new(linked_name);
    let name = Ident::new(NAME.as_deref().unwrap_or("gpumemprof"), Span::call_site());
    quote!(::#name)
}

/// A macro runs in the compiler, which is told of each dependency as `--extern NAME=FILE`.
fn linked_name() -> Option<String> {
    let arguments = std::env::args_os().filter_map(|argument| argument.into_string().ok());
    // Cargo puts a long command line into a file, an argument a line.
    let arguments: Vec<String> = arguments
        .map(|argument| {
            argument
                .strip_prefix('@')
                .and_then(|file| std::fs::read_to_string(file).ok())
                .unwrap_or(argument)
        })
        .collect();
    arguments
        .iter()
        .flat_map(|argument| argument.lines())
        .find_map(|argument| {
            let (name, file) = argument.trim_start_matches("--extern=").split_once('=')?;
            let library = std::path::Path::new(file)
                .file_name()?
                .to_str()?
                .split(['-', '.'])
                .next()?;
            // Options such as `priv` come before a colon.
            (library == "libgpumemprof" && !name.starts_with('-'))
                .then(|| name.rsplit(':').next().map(Into::into))?
        })
}

//! Generates the `Footprint` impl. Which fields can be weighed is left to the runtime's `Probe`,
//! so the impl has no bounds but the type's own.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{DeriveInput, GenericArgument, Member, PathArguments, Type};

use super::ast::{Field, Model, Variant};
use crate::expand::{local, runtime};

pub(super) fn model(model: &Model) -> TokenStream {
    let (krate, walker, value) = (runtime(), local("walker"), local("value"));
    let weigh =
        |_: &Field| quote!(#krate::__private::Probe::<_, 0>::of(#value).weigh(#value, #walker););
    let name = |field: &Field| name_layers(&krate, Some(field.ty));
    let variants = || model.variants.iter();
    let weighing = variants().map(|variant| arm(variant, &quote!(ref), weigh));
    let naming = variants().map(|variant| arm(variant, &quote!(ref mut), name));
    let label = model.options.name.as_ref().map(|name| {
        quote! {
            fn __name(&self) -> ::std::string::String {
                ::core::convert::From::from(#name)
            }
        }
    });
    let methods = quote! {
        fn weigh(&self, #walker: &mut #krate::Scale) {
            match *self { #(#weighing)* }
        }
        fn __name_layers(&mut self, #walker: &mut #krate::__private::Namer) {
            match *self { #(#naming)* }
        }
        #label
    };
    implement(model.input, &methods)
}

/// Stands beside an error, so that the type's users raise no further ones.
pub(super) fn fallback(input: &DeriveInput) -> TokenStream {
    let krate = runtime();
    implement(input, &quote!(fn weigh(&self, _: &mut #krate::Scale) {}))
}

fn implement(input: &DeriveInput, methods: &TokenStream) -> TokenStream {
    let (krate, name) = (runtime(), &input.ident);
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    quote! {
        #[automatically_derived]
        impl #parameters #krate::Footprint for #name #arguments #bounds { #methods }
    }
}

/// A match arm that runs `visit` on each field, under the field's name.
fn arm(
    variant: &Variant,
    mode: &TokenStream,
    visit: impl Fn(&Field) -> TokenStream,
) -> TokenStream {
    let (walker, value) = (local("walker"), local("value"));
    let under = |name: &str, body| quote!(#walker.group(#name, |#walker| { #body }););
    let is_kept = |field: &&Field| variant.options.skip.or(field.options.skip).is_none();
    let fields: Vec<&Field> = variant.fields.iter().filter(is_kept).collect();
    let bindings: Vec<Ident> = (0..fields.len())
        .map(|index| local(&format!("field{index}")))
        .collect();
    let visits = fields.iter().zip(&bindings).map(|(field, binding)| {
        let visit = visit(field);
        let body = quote!(let #value = #binding; #visit);
        let is_newtype = variant.fields.len() == 1 && matches!(field.member, Member::Unnamed(_));
        if is_newtype && field.options.name.is_none() {
            body
        } else {
            under(&field.name(), body)
        }
    });
    let mut body = quote!(#(#visits)*);
    if let Some(name) = &variant.options.name {
        body = under(&name.value(), body);
    }
    let (path, members) = (&variant.path, fields.iter().map(|field| &field.member));
    quote!(#path { #(#members: #mode #bindings,)* .. } => { #body })
}

/// Names the layers in a value. Where the value as a whole has no `Footprint`, as
/// `Vec<Profiled<Foreign>>` has none, it is opened one type argument at a time.
fn name_layers(krate: &TokenStream, ty: Option<&Type>) -> TokenStream {
    let Some(ty) = ty else {
        return TokenStream::new();
    };
    let (walker, value) = (local("walker"), local("value"));
    let mut parts: Vec<_> = parts(ty).into_iter().map(Some).collect();
    if parts.is_empty() {
        // It may be an alias of `Profiled<_>`.
        parts.push(None);
    }
    let parts = parts.into_iter().enumerate().map(|(position, part)| {
        let inner = name_layers(krate, part);
        quote! {
            #krate::__private::Probe::<_, #position>::of(&*#value)
                .open(#value, #walker, |#value, #walker| { #inner });
        }
    });
    quote! {
        if #krate::__private::Probe::<_, 0>::of(&*#value).name(#value, #walker).is_none() {
            #(#parts)*
        }
    }
}

/// The types that a type is written in terms of.
fn parts(ty: &Type) -> Vec<&Type> {
    match ty {
        Type::Array(array) => vec![&array.elem],
        Type::Slice(slice) => vec![&slice.elem],
        Type::Reference(reference) => vec![&reference.elem],
        Type::Tuple(tuple) => tuple.elems.iter().collect(),
        Type::Group(group) => parts(&group.elem),
        Type::Paren(paren) => parts(&paren.elem),
        Type::Path(path) => match path.path.segments.last().map(|last| &last.arguments) {
            Some(PathArguments::AngleBracketed(arguments)) => arguments
                .args
                .iter()
                .filter_map(|argument| match argument {
                    GenericArgument::Type(ty) => Some(ty),
                    _ => None,
                })
                .collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

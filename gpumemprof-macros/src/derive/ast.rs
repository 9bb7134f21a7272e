//! Parses a struct or enum and its `#[profiled]` attributes.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Data, DeriveInput, Error, Fields, LitStr, Member, Result, Token, Type};

use crate::args::{for_each_key, set_once, unknown, value};

pub(super) struct Model<'a> {
    pub input: &'a DeriveInput,
    pub options: Options,
    /// A struct has one.
    pub variants: Vec<Variant<'a>>,
}

pub(super) struct Variant<'a> {
    /// `Self` or `Self::Name`.
    pub path: TokenStream,
    pub options: Options,
    pub fields: Vec<Field<'a>>,
}

pub(super) struct Field<'a> {
    pub member: Member,
    pub ty: &'a Type,
    pub options: Options,
}

#[derive(Default)]
pub(super) struct Options {
    pub name: Option<LitStr>,
    pub skip: Option<Span>,
}

impl<'a> Model<'a> {
    pub fn parse(input: &'a DeriveInput) -> Result<Self> {
        let variants = match &input.data {
            Data::Struct(data) => vec![Variant::parse(quote!(Self), &[], &data.fields)?],
            Data::Enum(data) => {
                let variants = data.variants.iter().map(|variant| {
                    let name = &variant.ident;
                    Variant::parse(quote!(Self::#name), &variant.attrs, &variant.fields)
                });
                variants.collect::<Result<_>>()?
            }
            Data::Union(data) => {
                let message = "a union does not say which field it holds; \
                               implement `Footprint` by hand";
                return Err(Error::new(data.union_token.span, message));
            }
        };
        Ok(Self {
            input,
            options: Options::parse(&input.attrs)?,
            variants,
        })
    }
}

impl<'a> Variant<'a> {
    fn parse(path: TokenStream, attrs: &[Attribute], fields: &'a Fields) -> Result<Self> {
        let fields = fields.iter().zip(fields.members()).map(|(field, member)| {
            Ok(Field {
                member,
                ty: &field.ty,
                options: Options::parse(&field.attrs)?,
            })
        });
        Ok(Self {
            path,
            options: Options::parse(attrs)?,
            fields: fields.collect::<Result<_>>()?,
        })
    }
}

impl Options {
    fn parse(attrs: &[Attribute]) -> Result<Self> {
        let mut options = Self::default();
        for attr in attrs.iter().filter(|attr| attr.path().is_ident("profiled")) {
            attr.parse_args_with(|input: ParseStream| options.extend(input))?;
        }
        Ok(options)
    }

    fn extend(&mut self, input: ParseStream) -> Result<()> {
        const EXPECTED: &str = "`name = \"...\"` or `skip`";
        for_each_key(input, EXPECTED, |key| match key.to_string().as_str() {
            "name" => {
                let name = value(input, key, "a string literal", <LitStr as Parse>::parse)?;
                set_once(&mut self.name, key, name)
            }
            "skip" if input.peek(Token![=]) => Err(Error::new(key.span(), "`skip` takes no value")),
            "skip" => set_once(&mut self.skip, key, key.span()),
            _ => Err(unknown(key, EXPECTED)),
        })
    }
}

impl Field<'_> {
    /// Its step in a path.
    pub fn name(&self) -> String {
        match (&self.options.name, &self.member) {
            (Some(name), _) => name.value(),
            (None, Member::Named(name)) => syn::ext::IdentExt::unraw(name).to_string(),
            (None, Member::Unnamed(position)) => position.index.to_string(),
        }
    }
}

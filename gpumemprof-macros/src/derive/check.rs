//! Refuses models that parse but cannot be walked.

use std::collections::HashSet;

use syn::{Attribute, Error, Result};

use super::ast::{Model, Options, Variant};
use crate::tokens;

pub(super) fn model(model: &Model) -> Result<()> {
    if let Some(skip) = model.options.skip {
        let message = "`skip` belongs on a field or a variant, not on the type";
        return Err(Error::new(skip, message));
    }
    if let Some(repr) = model.input.attrs.iter().find(|attr| is_packed(attr)) {
        let message = "the fields of a packed struct cannot be borrowed; \
                       implement `Footprint` by hand";
        return Err(Error::new_spanned(repr, message));
    }
    options(&model.options)?;
    model.variants.iter().try_for_each(variant)
}

fn is_packed(attr: &Attribute) -> bool {
    let list = attr.meta.require_list();
    attr.path().is_ident("repr") && list.is_ok_and(|list| tokens::mentions(&list.tokens, "packed"))
}

fn variant(variant: &Variant) -> Result<()> {
    options(&variant.options)?;
    let mut names = HashSet::new();
    for field in &variant.fields {
        options(&field.options)?;
        if field.options.skip.is_none() && !names.insert(field.name()) {
            let message = format!("two fields are named `{}`", field.name());
            return Err(match &field.options.name {
                Some(name) => Error::new(name.span(), message),
                None => Error::new_spanned(&field.member, message),
            });
        }
    }
    Ok(())
}

fn options(options: &Options) -> Result<()> {
    match (&options.name, options.skip) {
        (Some(_), Some(skip)) => Err(Error::new(skip, "`skip` cannot be combined with `name`")),
        (Some(name), None) if name.value().is_empty() => {
            Err(Error::new(name.span(), "`name` cannot be empty"))
        }
        _ => Ok(()),
    }
}

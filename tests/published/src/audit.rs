//! Checks the result with a real parser, which sees everything outside macros.

use syn::visit::{self, Visit};
use syn::{File, Item};

/// How many functions, impl blocks and traits lack the attribute. A `const fn` may.
pub fn missed(file: &File) -> usize {
    let mut missed = Missed(0);
    missed.visit_file(file);
    missed.0
}

struct Missed(usize);

impl Visit<'_> for Missed {
    fn visit_item(&mut self, item: &Item) {
        visit::visit_item(self, item);
        let attrs = match item {
            Item::Fn(item) if item.sig.constness.is_none() => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Trait(item) => &item.attrs,
            _ => return,
        };
        let mut names = attrs.iter().filter_map(|attr| attr.path().segments.last());
        self.0 += usize::from(!names.any(|name| name.ident == "profile_function"));
    }
}

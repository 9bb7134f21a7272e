//! What a model and its scope are called.

use std::sync::Arc;

use crate::base::internal;

/// A scope's name. It is the profiler's memory, not the model's.
#[derive(Clone)]
pub(super) enum Name {
    /// That of a layer's type, until `profiled` gives it a path.
    Type(&'static str),
    /// It starts with the model's name.
    Given {
        /// `None` only while dropping.
        scope: Option<Arc<str>>,
        model_length: usize,
    },
}

impl Name {
    pub fn given(model: &str, suffix: &str) -> Self {
        let _own = internal();
        Self::Given {
            scope: Some([model, suffix].concat().into()),
            model_length: model.len(),
        }
    }

    #[inline]
    pub fn scope(&self) -> &str {
        match self {
            Self::Type(name) => name,
            Self::Given { scope, .. } => scope.as_deref().unwrap_or_default(),
        }
    }

    pub fn model(&self) -> &str {
        match self {
            Self::Type(name) => name,
            Self::Given { model_length, .. } => &self.scope()[..*model_length],
        }
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        if let Self::Given { scope, .. } = self {
            let _own = internal();
            *scope = None;
        }
    }
}

/// A type's own name: `GPT2LMHead` for `models::GPT2LMHead<f32>`.
pub(super) fn of_type<T: ?Sized>() -> &'static str {
    let full = std::any::type_name::<T>();
    let path = full.split(['<', '(', '+']).next().unwrap_or(full);
    let path = path.trim_end();
    let path = path.trim_start_matches("&mut ").trim_start_matches('&');
    if !path.starts_with(|c: char| c.is_alphabetic() || c == '_') || path.ends_with('}') {
        // Tuples, arrays and closures have no name.
        return "model";
    }
    path.rsplit("::").next().unwrap_or(path)
}

pub(crate) fn snake_case(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    let mut snake = String::new();
    for (at, letter) in letters.iter().enumerate() {
        if at > 0 && letter.is_uppercase() && letters[at - 1] != '_' {
            let starts_word = letters.get(at + 1).is_some_and(|next| next.is_lowercase());
            if starts_word || !letters[at - 1].is_uppercase() {
                snake.push('_');
            }
        }
        snake.extend(letter.to_lowercase());
    }
    snake
}

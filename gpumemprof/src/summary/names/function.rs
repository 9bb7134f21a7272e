//! What a function's name tells: whose it is, and what to call it for short.

use crate::record::Frame;

/// Longer names are the types of templates, which nobody reads.
const MOST_BYTES: usize = 300;

/// Rust's and C++'s standard libraries, and what they are built on.
const STANDARD: [&str; 8] = [
    "std",
    "core",
    "alloc",
    "hashbrown",
    "__rustc",
    "__gnu_cxx",
    "__cxxabiv1",
    "allocator_api2",
];
const STANDARD_FILES: [&str; 5] = [
    "/rustc/",
    "/rustlib/src/",
    "/rust/deps/",
    "/hashbrown-",
    "/include/c++/",
];
const ALLOCATORS: [&str; 14] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "valloc",
    "pvalloc",
    "mmap",
    "mmap64",
    "mremap",
    "mprotect",
    "operator new",
];

pub(super) fn demangled(symbol: &str) -> String {
    // Compilers name the parts and copies of a function `f.cold` or `f.isra.0`, and linkers `f@V1`.
    let plain = symbol.split(['.', '@']).next().unwrap_or(symbol);
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new()
            .no_params()
            .no_return_type();
        let symbol = cpp_demangle::Symbol::new(plain.starts_with("_Z").then_some(plain)?).ok()?;
        let name = symbol.demangle_with_options(&options).ok()?;
        // A method's reference qualifier is left when its parameters go.
        Some(
            name.trim_end_matches(" &&")
                .trim_end_matches(" &")
                .to_owned(),
        )
    };
    // Rust's older names are valid in C++ too, and end in a hash.
    let rust = rustc_demangle::try_demangle(symbol)
        .ok()
        .map(|name| (format!("{name:#}"), name.to_string()));
    let rust = rust.filter(|(short, whole)| short != whole || symbol.starts_with("_R"));
    let is_copy = |rest: &str| {
        [".cold", ".isra", ".part", ".constprop", ".lto_priv", "@"]
            .iter()
            .any(|it| rest.starts_with(it))
    };
    let name = (rust.map(|(short, _)| short).or_else(cpp)).unwrap_or_else(|| {
        if is_copy(&symbol[plain.len()..]) {
            plain
        } else {
            symbol
        }
        .to_owned()
    });
    if name.len() <= MOST_BYTES {
        return name;
    }
    let words: Vec<&str> = split(&name, "::").map(without_arguments).collect();
    words.join("::").chars().take(MOST_BYTES).collect()
}

/// Splits where no bracket is open.
fn split<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (text, mut depth) = (rest?, 0u32);
        let end = text.bytes().enumerate().position(|(at, byte)| {
            match byte {
                b'<' | b'(' | b'{' | b'[' => depth += 1,
                b'>' if text[..at].ends_with('-') => {}
                b'>' | b')' | b'}' | b']' => depth = depth.saturating_sub(1),
                _ => return depth == 0 && text.as_bytes()[at..].starts_with(separator.as_bytes()),
            }
            false
        });
        rest = end.map(|end| &text[end + separator.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

fn without_arguments(word: &str) -> &str {
    match word.find(['<', '(', '[']) {
        Some(start @ 1..) if !word.starts_with("operator") && !word.starts_with('{') => {
            &word[..start]
        }
        _ => word,
    }
}

/// The type and the trait in `<Type as Trait>`, `<impl Trait for Type>`, `<impl Type>` or `<Type>`.
fn implementation(word: &str) -> Option<(&str, Option<&str>)> {
    let inner = word.strip_prefix('<')?.strip_suffix('>')?;
    let (of_type, of_trait) = match inner.strip_prefix("impl ") {
        Some(inner) => {
            let mut parts = split(inner, " for ");
            let first = parts.next()?;
            parts
                .next()
                .map_or((first, None), |second| (second, Some(first)))
        }
        None => {
            let mut parts = split(inner, " as ");
            (parts.next()?, parts.next())
        }
    };
    let of_type = of_type.trim_start_matches('&').trim_start_matches("mut ");
    // The type that a function pointer returns says nothing of whose code this is.
    let of_type = split(of_type, "-> ").next()?;
    Some((of_type.trim_start_matches("dyn "), of_trait))
}

fn root(path: &str) -> Option<&str> {
    let mut words = split(path, "::");
    words.next().filter(|_| words.next().is_some())
}

/// The path that says whose code the function is: its own, or else that of its type or its trait.
pub(crate) fn home(function: &str) -> &str {
    let Some((of_type, of_trait)) = split(function, "::").next().and_then(implementation) else {
        return function;
    };
    let is_foreign = |path: &&str| root(path).is_some_and(|root| !STANDARD.contains(&root));
    [Some(of_type), of_trait]
        .into_iter()
        .flatten()
        .find(is_foreign)
        .unwrap_or("core::")
}

/// `Type::method`, or the function's last word. A closure has its function's name.
pub(crate) fn short(function: &str) -> String {
    let is_name = |(at, word): &(usize, &str)| {
        let is_arguments = *at > 0 && word.starts_with('<') && !word.starts_with("<impl ");
        !is_arguments && !word.starts_with(['{', '$']) && *word != "operator()" && *word != "_"
    };
    let words: Vec<_> = split(function, "::").enumerate().filter(is_name).collect();
    let mut words = words.into_iter().rev().map(|(_, word)| word);
    let name = words.next().map_or("", without_arguments);
    let owner = words.next().map(|word| match implementation(word) {
        // For a type that is only a parameter, the trait says more.
        Some((of_type, Some(of_trait))) if root(of_type).is_none() => of_trait,
        Some((of_type, _)) => of_type,
        None => word,
    });
    match owner
        .and_then(|owner| split(owner, "::").last())
        .map(without_arguments)
    {
        Some(owner) if owner.starts_with(char::is_uppercase) => format!("{owner}::{name}"),
        _ => name.to_owned(),
    }
}

/// Whether it is the profiler's, an allocator or a part of a standard library.
pub(super) fn is_hidden(frame: &Frame) -> bool {
    let function = &*frame.function;
    let is_by_name = match root(home(function)) {
        Some(root) => {
            root == "gpumemprof"
                || STANDARD.contains(&root)
                || function.contains("::gpumemprof_malloc::")
        }
        None => {
            function.starts_with("__rust_") || ALLOCATORS.contains(&function.trim_end_matches("[]"))
        }
    };
    // An inlined function may have no more of a name than its last word.
    let is_by_file = |file: &str| {
        let is_ours = file.contains(concat!("gpumemprof-", env!("CARGO_PKG_VERSION"), "/src/"))
            || file.contains("gpumemprof/src/");
        is_ours || STANDARD_FILES.iter().any(|folder| file.contains(folder))
    };
    is_by_name || root(function).is_none() && frame.file.as_deref().is_some_and(is_by_file)
}

/// Outside of this is only what starts a thread or a test.
pub(super) fn is_rust_start(frame: &Frame) -> bool {
    frame.function.contains("__rust_begin_short_backtrace")
}

/// A hidden function that still says something, where no other does.
pub(super) fn is_standard_service(frame: &Frame) -> bool {
    frame.function.starts_with("std::") && !frame.function.starts_with("std::collections")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_read_as_their_source_does() {
        for (symbol, name) in [
            ("_ZN3app4load17h0123456789abcdefE", "app::load"),
            ("_ZN3app4load17h0123456789abcdefE.llvm.123", "app::load"),
            ("_RNvCs1234_3app4load", "app::load"),
            (
                "_ZN2at6native9empty_cpuEN3c108ArrayRefIlEE.cold",
                "at::native::empty_cpu",
            ),
            ("_ZN5Model4growIiEEPvm", "Model::grow<int>"),
            ("_ZNR5torch7Library5_implEv", "torch::Library::_impl"),
            ("_Znwm", "operator new"),
            ("list_resize.part.0", "list_resize"),
            ("main.main", "main.main"),
        ] {
            assert_eq!(demangled(symbol), name);
        }
    }

    #[test]
    fn names_are_shortened_and_the_standard_library_is_told_from_its_users() {
        for (function, expected, hidden) in [
            ("app::main::{{closure}}", "main", false),
            ("app::run::<u8>::{closure#0}", "run", false),
            ("nn::var::VarBuilder<B>::get", "VarBuilder::get", false),
            (
                "<app::Net<T> as core::clone::Clone>::clone",
                "Net::clone",
                false,
            ),
            (
                "<alloc::vec::Vec<T> as app::Grow>::grow",
                "Vec::grow",
                false,
            ),
            ("<M as app::Module>::forward", "Module::forward", false),
            ("nn::cat::<impl nn::Tensor>::cat", "Tensor::cat", false),
            ("<app::Net<fn() -> u8>>::new", "Net::new", false),
            ("ns::Pool<std::pair<int, int> >::take", "Pool::take", false),
            ("gpumemprof_tests::load", "load", false),
            ("allocate_weights", "allocate_weights", false),
            (
                "<alloc::vec::Vec<app::Net> as core::clone::Clone>::clone",
                "Vec::clone",
                true,
            ),
            (
                "<T as alloc::string::ToString>::to_string",
                "ToString::to_string",
                true,
            ),
            ("<[u8]>::to_vec", "to_vec", true),
            (
                "<fn() -> core::result::Result<(), u8> as core::ops::FnOnce<()>>::call_once",
                "FnOnce::call_once",
                true,
            ),
            (
                "hashbrown::raw::RawTable<T,A>::reserve_rehash",
                "RawTable::reserve_rehash",
                true,
            ),
            (
                "std::vector<int, std::allocator<int> >::reserve",
                "reserve",
                true,
            ),
            ("operator new[]", "operator new[]", true),
            (
                "<gpumemprof::Allocator<A> as core::alloc::GlobalAlloc>::alloc",
                "Allocator::alloc",
                true,
            ),
        ] {
            assert_eq!(
                (&*short(function), is_hidden(&Frame::of(function))),
                (expected, hidden)
            );
        }
    }
}

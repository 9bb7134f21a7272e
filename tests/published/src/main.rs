//! `annotate FOLDER` puts `#[profile_function]` on everything in a package's `src` and `tests`, in
//! place, and installs the profiler in its test programs.

mod audit;
mod find;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::find::{Found, Kind};

const ATTRIBUTE: &str = "#[::gpumemprof::profile_function] ";

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::args_os().nth(1).ok_or("usage: annotate FOLDER")?);
    let (library, tests) = (root.join("src/lib.rs"), root.join("tests"));
    let (mut lines, mut all) = (0, Vec::new());
    for path in [sources(&root.join("src"))?, sources(&tests)?].concat() {
        let source = fs::read_to_string(&path)?;
        let (mut annotated, found) =
            annotate(&source).map_err(|error| format!("{}: {error}", path.display()))?;
        if path == library || path.parent() == Some(&tests) {
            annotated += &installation(&source);
        }
        fs::write(path, annotated)?;
        lines += source.lines().count();
        all.extend(found);
    }
    let count = |kinds: &[Kind]| all.iter().filter(|one| kinds.contains(&one.kind)).count();
    println!(
        "{}: {lines} lines; {} attributes, on {} functions and on {} blocks with {} methods; \
         {} of those are async; {} lone const fn left out",
        root.file_name().unwrap_or_default().display(),
        count(&[Kind::Function, Kind::Block]),
        count(&[Kind::Function]),
        count(&[Kind::Block]),
        count(&[Kind::Method]),
        all.iter().filter(|one| one.is_async).count(),
        count(&[Kind::Const]),
    );
    Ok(())
}

fn sources(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(sources(&path)?);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            files.push(path);
        }
    }
    Ok(files)
}

/// Inserts text and no lines, so that errors have their published line numbers.
fn annotate(source: &str) -> Result<(String, Vec<Found>), Box<dyn Error>> {
    let found = find::items(source.parse()?);
    let mut annotated = source.to_owned();
    for one in found.iter().rev() {
        if matches!(one.kind, Kind::Function | Kind::Block) {
            annotated.insert_str(one.offset, ATTRIBUTE);
        }
    }
    match audit::missed(&syn::parse_file(&annotated)?) {
        0 => Ok((annotated, found)),
        missed => Err(format!("{missed} items were missed").into()),
    }
}

/// A program can declare only one allocator.
fn installation(source: &str) -> String {
    let has_allocator = source.contains("#[global_allocator]");
    let argument = if has_allocator {
        "allocator = false"
    } else {
        ""
    };
    let report = include_str!("../install.rs");
    format!("\n#[cfg(test)]\n::gpumemprof::install!({argument});\n{report}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_items_and_nothing_else() {
        let expected = r#"
            @/// Doc.
            #[inline] pub(crate) unsafe extern "C" fn a(f: fn(u8)) -> impl Sized { @fn nested() {} }
            const fn b() {}
            @unsafe impl<T> Send for A<T> {}
            @impl A { const fn c() {} async fn d() { @impl B {} } }
            @pub trait T { fn required(); fn provided() {} }
            extern "C" { fn foreign(); }
            macro_rules! m { (fn $n:ident() {}) => { @pub fn $n() {} @impl $n {} }; }
            cfg_x! { @async fn e() {} }
        "#;
        let (annotated, _) = annotate(&expected.replace('@', "")).unwrap();
        assert_eq!(annotated.replace(ATTRIBUTE, "@"), expected);
    }

    #[test]
    fn the_audit_sees_what_is_missing() {
        let file = syn::parse_file("fn a() { impl A {} } const fn b() {} trait T {}").unwrap();
        assert_eq!(audit::missed(&file), 3);
    }
}

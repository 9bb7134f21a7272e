//! The rooms of docs/internals/architecture.md: each names only those before it, with no exception.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Each may use those before it.
const ROOMS: [&str; 10] = [
    "base", "record", "meter", "scope", "source", "summary", "report", "api", "adapter", "cli",
];
/// What joins the rooms into a crate, and so may name any.
const ROOT: [&str; 4] = ["lib", "private", "install", "bin"];
/// Within an arrow that points the right way, these still must not know those.
const STRANGERS: [(&str, &[&str]); 3] = [
    ("source", &["summary"]),
    ("summary", &["source"]),
    ("report", &["meter", "scope", "source"]),
];
/// The parts of `source` that are no source of their own.
const WAY_IN: [&str; 5] = ["dlsym", "gpu", "hooks", "rise", "tallied"];
const FRAMEWORKS: [&str; 7] = [
    "burn",
    "candle",
    "cubecl",
    "ort",
    "tch",
    "tensorflow",
    "torch",
];

type Names = Vec<String>;

/// Every file's text, by its module's path.
fn modules() -> BTreeMap<Names, String> {
    fn visit(folder: &Path, module: &[String], found: &mut BTreeMap<Names, String>) {
        for path in fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let inner = [module, &[name.into()][..usize::from(name != "mod")]].concat();
            if path.is_dir() {
                visit(&path, &inner, found);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                found.insert(inner, fs::read_to_string(path).unwrap());
            }
        }
    }
    let mut found = BTreeMap::new();
    visit(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &[],
        &mut found,
    );
    found
}

/// Adds each path in the code, with its `use` lists spread out and `self` and `super` resolved.
/// Tests are left out: they may look at a room from outside.
fn paths(code: TokenStream, module: &[String], prefix: &[String], found: &mut Vec<Names>) {
    let (mut path, mut colons, mut recent) = (prefix.to_vec(), 2, [""; 2].map(String::from));
    for token in code {
        let text = match &token {
            TokenTree::Punct(colon) if colon.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Group(list) if colons == 2 && list.delimiter() == Delimiter::Brace => {
                paths(
                    list.stream(),
                    module,
                    &std::mem::replace(&mut path, prefix.to_vec()),
                    found,
                );
                continue;
            }
            TokenTree::Ident(name) => name.to_string(),
            _ => String::new(),
        };
        if colons != 2 || text.is_empty() {
            found.push(std::mem::replace(&mut path, prefix.to_vec()));
        }
        match (&token, &*text) {
            (_, "self" | "super") if path.is_empty() => {
                path = [&["crate".into()], module].concat();
                path.truncate(path.len() - usize::from(text == "super"));
            }
            (_, "super") => drop(path.pop()),
            (TokenTree::Ident(_), _) => path.push(text.clone()),
            (TokenTree::Group(_), _) if recent == ["mod", "tests"] => {}
            (TokenTree::Group(inner), _) if recent[0] == "mod" => {
                paths(inner.stream(), &[module, &recent[1..]].concat(), &[], found);
            }
            (TokenTree::Group(inner), _) => paths(inner.stream(), module, &[], found),
            _ => {}
        }
        (colons, recent) = (0, [recent[1].clone(), text]);
    }
    found.push(path);
}

fn paths_in(text: &str, module: &[String]) -> Vec<Names> {
    let mut found = Vec::new();
    paths(text.parse().unwrap(), module, &[], &mut found);
    found
}

/// What is wrong with one file.
fn faults(module: &[String], text: &str, exports: &[Names]) -> Vec<String> {
    let (room, file) = (&*module[0], module.join("::"));
    let rank = |name: &str| ROOMS.iter().position(|room| *room == name);
    if ROOT.contains(&room) {
        return Vec::new();
    }
    let Some(own_rank) = rank(room) else {
        return vec![format!("{file} is in no room")];
    };
    let is_source = |path: &[String]| {
        let is_module = |name: &String| name.starts_with(char::is_lowercase);
        path.get(1)
            .filter(|name| path[0] == "source" && is_module(name) && !WAY_IN.contains(&&***name))
            .cloned()
    };
    let mut faults = Vec::new();
    for path in paths_in(text, module) {
        let mut words = path.iter().flat_map(|name| name.split('_'));
        let is_framework = |word: &&str| FRAMEWORKS.contains(&&*word.to_lowercase());
        if let Some(framework) = words.find(is_framework).filter(|_| room != "adapter") {
            faults.push(format!("{file} names {framework}"));
        }
        let Some((_, named @ [first, ..])) =
            path.split_first().filter(|(root, _)| *root == "crate")
        else {
            continue;
        };
        // Hidden macros expand in the user's crate, and name the root from there.
        if first.starts_with("__") {
            continue;
        }
        let export = exports
            .iter()
            .find(|export| rank(first).is_none() && export.last() == Some(first));
        // What the root does not name comes from its one glob, or is a macro for users.
        let other = export.map_or(
            if rank(first).is_some() { first } else { "api" },
            |export| &export[0],
        );
        let is_stranger = STRANGERS
            .iter()
            .any(|(of, others)| *of == room && others.contains(&other));
        let is_other_source = is_source(module)
            .zip(is_source(named))
            .is_some_and(|(own, other)| own != other);
        if rank(other) > Some(own_rank) || is_stranger || is_other_source {
            faults.push(format!("{file} names {}", named.join("::")));
        }
    }
    for framework in FRAMEWORKS.iter().filter(|_| room != "adapter") {
        if text.contains(&format!("feature = \"{framework}\"")) {
            faults.push(format!("{file} depends on feature {framework}"));
        }
    }
    faults
}

fn exports(modules: &BTreeMap<Names, String>) -> Vec<Names> {
    let mut exports = paths_in(&modules[&["lib".to_owned()][..]], &[]);
    exports.retain(|path| path.len() > 1 && ROOMS.contains(&&*path[0]));
    exports
}

#[test]
fn no_room_names_a_later_one_or_a_framework() {
    let modules = modules();
    let exports = exports(&modules);
    let faults = modules
        .iter()
        .flat_map(|(module, text)| faults(module, text, &exports));
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
    for room in ROOMS {
        assert!(
            modules.contains_key(&[room.to_owned()][..]),
            "there is no {room}"
        );
    }
    let root = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap();
    assert!(root.count() <= ROOMS.len() + ROOT.len());
}

#[test]
fn a_planted_import_is_found_however_it_is_written() {
    let exports = exports(&modules());
    let faults = |module: &str, text: &str| {
        let module: Names = module.split("::").map(Into::into).collect();
        faults(&module, text, &exports)
    };
    for (module, planted, named) in [
        (
            "meter::level",
            "use crate::scope::Registry;",
            "names scope::Registry",
        ),
        (
            "base::fork",
            "use crate::{base::Lock, meter::{self}};",
            "names meter::self",
        ),
        (
            "base::fork",
            "fn f() { super::super::api::f() }",
            "names api::f",
        ),
        ("base", "mod inner { use super::super::cli; }", "names cli"),
        (
            "scope::call",
            "fn f(_: &crate::Profiler) {}",
            "names Profiler",
        ),
        ("scope::call", "fn f(_: crate::Timer) {}", "names Timer"),
        (
            "record::tree",
            "macro_rules! m { () => { $crate::report::f() } }",
            "names report::f",
        ),
        (
            "source::cuda::pool",
            "use crate::source::custom;",
            "names source::custom",
        ),
        (
            "summary::rows",
            "use crate::source::rss;",
            "names source::rss",
        ),
        (
            "report::text",
            "use crate::meter::live;",
            "names meter::live",
        ),
        ("api::model", "fn torch_meter() {}", "names torch"),
        (
            "api::model",
            "#[cfg(feature = \"ort\")] mod a;",
            "depends on feature ort",
        ),
        ("misc", "", "is in no room"),
    ] {
        assert_eq!(faults(module, planted), [format!("{module} {named}")]);
    }
    let allowed = "use crate::{Space, base::Lock}; use super::Source; // crate::api";
    assert_eq!(faults("source::heap", allowed), [""; 0]);
}

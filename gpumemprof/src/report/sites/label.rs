//! A site in few words: `main › Llama::load › VarBuilder::get`.

use rustc_hash::FxHashMap;

use crate::record::{Frame, Stack};
use crate::report::page::printable;
use crate::summary::names::function;

pub(crate) const SEPARATOR: &str = " › ";
pub(crate) const NO_STACK: &str = "(no stack)";
const PLUMBING: &str = include_str!("plumbing.txt");
/// In the files of the standard library and of dependencies.
const FOREIGN: [&str; 5] = [
    "/rustc/",
    "/rustlib/src/",
    "/registry/src/",
    "/git/checkouts/",
    "/usr/include/",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Shown,
    /// Within a framework.
    Entered,
    Passed,
    /// It has only a module and an offset.
    Unnamed,
}

fn part_of(frame: &Frame) -> Part {
    if frame.function.contains("+0x") {
        return Part::Unnamed;
    }
    // Line tables alone do not say whose an inlined function is, but its file does.
    let package = || {
        let (_, rest) = frame.file.as_deref()?.split_once("/registry/src/")?;
        let mut words = rest.split('/').skip(1);
        let package = words.next()?.rsplit_once('-')?.0.replace('-', "_");
        Some(format!(
            "{package}::{}::",
            words.nth(1)?.trim_end_matches(".rs")
        ))
    };
    let package = (!frame
        .function
        .split('<')
        .next()
        .unwrap_or("")
        .contains("::")
        && !frame.function.starts_with('<'))
    .then(package)
    .flatten();
    let home = package
        .as_deref()
        .unwrap_or(function::home(&frame.function));
    let (mut section, mut found) = (Part::Shown, Part::Shown);
    for line in PLUMBING.lines().filter(|line| !line.is_empty()) {
        if line.starts_with('[') {
            section = if line.starts_with("[entered]") {
                Part::Entered
            } else {
                Part::Passed
            };
        } else if home.starts_with(line) {
            found = section;
        }
    }
    found
}

/// `module.cpython-311-x86_64-linux-gnu.so+0x1` becomes `module.so+0x1`.
fn without_python_tag(name: String) -> String {
    let ends = name.split_once(".cpython-").zip(name.rsplit_once(".so+0x"));
    ends.map(|((module, _), (_, offset))| format!("{module}.so+0x{offset}"))
        .unwrap_or(name)
}

/// The module of a step that is only an address.
pub(crate) fn unnamed_module(step: &str) -> Option<&str> {
    Some(step.rsplit_once("+0x")?.0)
}

/// Makes labels, and remembers what it has found out about each function.
#[derive(Default)]
pub(crate) struct Labels(FxHashMap<Frame, (Part, String)>);

impl Labels {
    fn learn(&mut self, stack: &Stack) {
        for frame in stack.frames() {
            if !self.0.contains_key(frame) {
                let name = printable(&without_python_tag(function::short(&frame.function)));
                self.0.insert(frame.clone(), (part_of(frame), name));
            }
        }
    }

    /// As [`place`], for many stacks.
    pub fn place(&mut self, stack: &Stack) -> Option<String> {
        self.learn(stack);
        place_by(stack, |frame| self.0[frame].0)
    }

    /// The functions worth naming, outermost first and printable. Those outside the scope are left out.
    pub fn steps(&mut self, path: &[String], stack: &Stack) -> Vec<String> {
        self.learn(stack);
        let frames = stack.frames().iter().rev().map(|frame| &self.0[frame]);
        let frames: Vec<_> = frames.filter(|(_, name)| !name.is_empty()).collect();
        let is_own = |(part, name): &&(Part, String)| *part == Part::Shown && name != Frame::CUT;
        let within = frames.iter().rposition(is_own).map_or(0, |last| last + 1);
        let first_within = |wanted| frames[within..].iter().find(|(part, _)| *part == wanted);
        let shown = frames.iter().filter(|(part, _)| *part == Part::Shown);
        let mut steps: Vec<String> = shown
            .chain(first_within(Part::Entered))
            .map(|(_, name)| name.clone())
            .collect();
        let is_stripped = frames
            .first()
            .is_some_and(|(part, _)| *part == Part::Unnamed);
        if steps.iter().filter(|step| *step != Frame::CUT).count() <= usize::from(is_stripped) {
            // Addresses are better than nothing, and without them so is plumbing.
            let has_addresses = frames.iter().any(|(part, _)| *part == Part::Unnamed);
            let frames = frames
                .iter()
                .filter(|(part, _)| !has_addresses || *part != Part::Passed);
            steps = frames.map(|(_, name)| name.clone()).collect();
        } else if let Some((_, name)) =
            first_within(Part::Unnamed).filter(|_| first_within(Part::Entered).is_none())
        {
            steps.extend(unnamed_module(name).map(|module| format!("({module})")));
        }
        steps.dedup();
        if let Some(scope) = path.last() {
            let is_scope = |step: &String| step == scope || step.rsplit("::").next() == Some(scope);
            let outside = steps.iter().rposition(is_scope).map(|at| at + 1);
            steps.drain(..outside.unwrap_or(usize::from(steps.len() > 1 && steps[0] == "main")));
        } else if steps.is_empty() {
            steps.push(NO_STACK.into());
        }
        steps
    }

    /// The innermost function that is no framework's plumbing, if any has a name.
    pub fn innermost_own(&mut self, stack: &Stack) -> Option<String> {
        let mut frames = stack.frames().iter();
        let own = frames.find(|it| part_of(it) == Part::Shown && !it.function.starts_with('('));
        let own = own.map(|frame| printable(&function::short(&frame.function)));
        own.or_else(|| self.steps(&[], stack).pop().filter(|it| it != NO_STACK))
    }

    /// The scope's path and then the steps, as one text.
    pub fn line(&mut self, path: &[String], stack: &Stack) -> String {
        let scope = (!path.is_empty()).then(|| printable(&path.join(" > ")));
        let steps: Vec<_> = scope.into_iter().chain(self.steps(path, stack)).collect();
        steps.join(SEPARATOR)
    }
}

/// `file:line` of the innermost frame that is not in a dependency, or else of the innermost.
pub(crate) fn place(stack: &Stack) -> Option<String> {
    place_by(stack, part_of)
}

fn place_by(stack: &Stack, part_of: impl Fn(&Frame) -> Part + Copy) -> Option<String> {
    let mut places = stack
        .frames()
        .iter()
        .filter(move |frame| frame.file.is_some() && part_of(frame) != Part::Passed)
        .filter_map(|frame| frame.file.as_deref().zip(frame.line));
    let is_own = |(file, _): &(&str, u32)| {
        !FOREIGN
            .iter()
            .any(|folder| file.replace('\\', "/").contains(folder))
    };
    let (file, line) = places.clone().find(is_own).or(places.next())?;
    Some(format!("{}:{line}", printable(file)))
}

/// The steps within so many columns: those at both ends, and then those between while they fit.
pub(crate) fn fitted(steps: &[impl AsRef<str>], columns: usize) -> String {
    use unicode_width::UnicodeWidthStr;
    let mut steps: Vec<&str> = steps.iter().map(AsRef::as_ref).collect();
    let width = |steps: &[&str]| steps.iter().map(|step| step.width() + 3).sum::<usize>();
    // A first step that could never stay must not crowd out those that could.
    if let [first, _, .., last] = steps[..]
        && width(&[first, "…", last]) > columns + 3
    {
        steps[0] = "…";
    }
    while width(&steps) > columns + 3 {
        let gap = steps.iter().position(|step| *step == "…");
        match gap {
            None if steps.len() > 2 => {
                let middle = (steps.len() - 1) / 2;
                steps[middle] = "…";
            }
            // The inner end says what was allocated, so it keeps the larger half.
            Some(gap) if steps.len() > 3 => {
                _ = steps.remove(if 2 * gap + 1 >= steps.len() {
                    gap - 1
                } else {
                    gap + 1
                })
            }
            Some(gap @ (0 | 1)) if steps.len() == 3 => _ = steps.remove(1 - gap),
            _ => break,
        }
    }
    steps.join(SEPARATOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(path: &[&str], outermost_first: &[&str]) -> String {
        let frames: Vec<_> = outermost_first
            .iter()
            .rev()
            .map(|name| Frame::of(name))
            .collect();
        let path: Vec<String> = path.iter().map(|&name| name.into()).collect();
        Labels::default().line(&path, &Stack::of(&frames))
    }

    #[test]
    fn plumbing_is_folded_to_the_call_that_entered_it() {
        let stack = [
            "app::main",
            "app::main::{{closure}}",
            "rayon_core::join::join_context",
            "candle_core::tensor::Tensor::apply",
            "models::llama::Llama::load",
            "candle_nn::var_builder::VarBuilder<B>::get",
            "candle_core::safetensors::convert",
        ];
        assert_eq!(line(&[], &stack), "main › Llama::load › VarBuilder::get");
        assert_eq!(
            line(&["start", "load"], &stack),
            "start > load › VarBuilder::get"
        );
        assert_eq!(
            line(&["step"], &stack),
            "step › Llama::load › VarBuilder::get"
        );
    }

    #[test]
    fn frames_without_names_are_shown_only_for_want_of_others() {
        assert_eq!(
            line(&[], &["main", "a.so+0x1", "Run", "a.so+0x2", "a.so+0x3"]),
            "main › Run › (a.so)"
        );
        assert_eq!(
            line(&[], &[Frame::CUT, "a+0x1", "a+0x2"]),
            "(stack cut) › a+0x1 › a+0x2"
        );
        let extension = "b.cpython-311-x86_64-linux-gnu.so+0x1";
        assert_eq!(line(&[], &["_PyEval_Vector", extension]), "b.so+0x1");
        assert_eq!(line(&[], &[]), NO_STACK);
    }

    #[test]
    fn a_long_label_loses_its_middle() {
        let steps = ["one", "two", "three", "four", "five"];
        assert_eq!(fitted(&steps, 31), "one › two › three › four › five");
        assert_eq!(fitted(&steps, 22), "one › … › four › five");
        assert_eq!(fitted(&steps, 1), "… › five");
        let steps = ["a_very_long_first_step", "two", "three"];
        assert_eq!(fitted(&steps, 22), "… › two › three");
    }
}

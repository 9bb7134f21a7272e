//! Patterns for the paths of scopes.

use wildmatch::WildMatch;

use crate::base::family;

const MOST_BYTES: usize = 1024;

#[derive(Clone, Debug)]
enum Step {
    /// `**`
    AnyDepth,
    Name(WildMatch),
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub text: String,
    steps: Vec<Step>,
}

impl Pattern {
    pub fn new(names: &[&str]) -> Result<Self, String> {
        let text = names.join(" > ");
        if names.is_empty() || names.contains(&"") {
            return Err(
                "`scope` has an empty name; leave the key out for the whole process".into(),
            );
        }
        if text.len() > MOST_BYTES {
            return Err(format!("`scope` is over {MOST_BYTES} bytes long"));
        }
        let step = |name: &&str| match *name {
            "**" => Step::AnyDepth,
            name => Step::Name(WildMatch::new(name)),
        };
        Ok(Self {
            text,
            steps: names.iter().map(step).collect(),
        })
    }

    pub fn at_any_depth(&self) -> Self {
        Self {
            text: format!("** > {}", self.text),
            steps: [&[Step::AnyDepth], &self.steps[..]].concat(),
        }
    }

    /// The same, with each member's name replaced by its family's.
    pub fn for_families(&self) -> Option<Self> {
        Self::new(&family::pattern(&self.text).split(" > ").collect::<Vec<_>>()).ok()
    }

    pub fn matches(&self, path: &[String]) -> bool {
        self.matches_by(path, is_name_or_family)
    }

    /// Whether a row whose names were lost to a limit may hold a scope that matches.
    pub fn may_hide_in(&self, path: &[String]) -> bool {
        let is_open =
            |wanted: &WildMatch| wanted.pattern_chars().iter().any(|c| "*?#".contains(*c));
        path.iter().any(|name| name == family::OTHER)
            && self.matches_by(path, |wanted, name| {
                is_name_or_family(wanted, name) || name == family::OTHER && is_open(wanted)
            })
    }

    fn matches_by(&self, path: &[String], fits: impl Fn(&WildMatch, &str) -> bool) -> bool {
        // Whether the steps so far can take exactly this many names.
        let mut takes = vec![false; path.len() + 1];
        takes[0] = true;
        for step in &self.steps {
            match step {
                Step::AnyDepth => {
                    (1..takes.len()).for_each(|count| takes[count] |= takes[count - 1])
                }
                Step::Name(wanted) => {
                    for (at, name) in path.iter().enumerate().rev() {
                        takes[at + 1] = takes[at] && fits(wanted, name);
                    }
                    takes[0] = false;
                }
            }
        }
        takes[path.len()]
    }
}

fn is_name_or_family(wanted: &WildMatch, name: &str) -> bool {
    // A `?` that stood for the `#` would take `batch_10` for `batch_?`.
    wanted.matches(name)
        || wanted.matches(family::without_position(name))
        || wanted.pattern_chars().contains(&'#') && wanted.matches(&family::pattern(name))
}

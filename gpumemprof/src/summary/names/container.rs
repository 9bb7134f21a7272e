//! Which of the standard library's containers made a block.

use crate::record::{Container, Frame};

/// By module. A file's path has the same words.
const MODULES: [(&str, Container); 13] = [
    ("hashbrown", Container::HashMap),
    ("collections::vec_deque", Container::VecDeque),
    ("collections::btree", Container::BTreeMap),
    ("collections::linked_list", Container::LinkedList),
    ("sync::mpmc", Container::Channel),
    ("sync::mpsc", Container::Channel),
    ("alloc::raw_vec", Container::Vec),
    ("alloc::vec", Container::Vec),
    ("alloc::string", Container::String),
    ("alloc::fmt", Container::String),
    ("alloc::sync", Container::Arc),
    ("alloc::rc", Container::Rc),
    ("alloc::boxed", Container::Box),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Made {
    pub container: Option<Container>,
    pub is_grown: bool,
}

impl Made {
    /// From the frames between the allocator and the program's own, innermost first.
    pub(super) fn by<'a>(frames: impl Iterator<Item = &'a Frame>) -> Self {
        use Container::*;
        let (mut made, mut is_settled) = (Self::default(), false);
        for frame in frames {
            // Arguments name other types, and an inlined function may have only its file.
            let function = frame.function.trim_start_matches('<');
            let file = frame.file.as_deref().unwrap_or("").replace("/src/", "/");
            let home = [
                function.split('<').next().unwrap_or(""),
                &file.replace('/', "::"),
            ]
            .concat();
            let Some(&(_, outer)) = MODULES.iter().find(|(module, _)| home.contains(module)) else {
                continue;
            };
            match (made.container.unwrap_or(outer), outer) {
                _ if is_settled => {}
                (inner, _) if inner == outer => {
                    made.container = Some(outer);
                    made.is_grown |= ["grow", "reserve"].iter().any(|it| function.contains(it));
                }
                (Vec, String | VecDeque) | (Box, Arc | Rc | BTreeMap | LinkedList | Channel) => {
                    made.container = Some(outer);
                }
                // That one holds this one, as when a list of boxes is cloned.
                _ => is_settled = true,
            }
        }
        made
    }
}

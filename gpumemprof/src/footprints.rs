//! The models that a profiler has been told about.

use gpumemprof_cpu::untracked;

use crate::{FootprintTree, Profiler};

const MOST_MODELS: usize = 64;
/// Each level takes two of the 128 that the JSON reader allows.
const MOST_LEVELS: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct Footprints {
    pub trees: Vec<FootprintTree>,
    has_refused: bool,
}

impl Footprints {
    fn add(&mut self, tree: FootprintTree) {
        match self.trees.iter().position(|known| known.name == tree.name) {
            Some(at) => self.trees[at] = tree,
            None if self.trees.len() < MOST_MODELS => self.trees.push(tree),
            None => self.has_refused = true,
        }
    }

    pub fn limit(&self) -> Option<String> {
        self.has_refused
            .then(|| format!("Only the first {MOST_MODELS} footprints were kept."))
    }
}

impl Profiler {
    /// Puts a model's footprint into this profiler's summaries and reports.
    ///
    /// It replaces an earlier one of the same [`name`](FootprintTree::name), and outlasts
    /// [`reset`](Self::reset). A profiler keeps 64, and lists their fields 32 levels deep.
    ///
    /// ```
    /// use gpumemprof::Footprint;
    ///
    /// gpumemprof::global().add_footprint(&vec![0f32; 256].footprint());
    /// assert_eq!(gpumemprof::get_summary().footprints()[0].measured_bytes(), 1024);
    /// ```
    pub fn add_footprint(&self, footprint: &FootprintTree) {
        if !crate::OFF {
            let _own = untracked();
            let tree = footprint.down_to(MOST_LEVELS);
            self.registry().with_footprints(|known| known.add(tree));
        }
    }
}

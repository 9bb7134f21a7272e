//! Which live blocks point to which, at one moment. It has no addresses.

use super::Hold;

/// A block's place in the graph.
pub(crate) type BlockId = u32;

#[derive(Default)]
pub(crate) struct BlockGraph {
    pub bytes: Vec<u64>,
    /// For each block, a place in a list that goes with the graph.
    pub origins: Vec<u32>,
    /// Where each block's targets end.
    pub ends: Vec<u32>,
    pub targets: Vec<BlockId>,
    /// The blocks that something other than a block points to.
    pub roots: Vec<(Hold, BlockId)>,
    /// How many more roots there may be, in registers that could not be read.
    pub unread_registers: usize,
}

impl BlockGraph {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn targets_of(&self, block: BlockId) -> &[BlockId] {
        let at = block as usize;
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.targets[start as usize..self.ends[at] as usize]
    }
}

//! The blocks that have one call stack, and what they stand for where they are a sample.

use super::stack::StackId;

/// How a block's size has it recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    /// Every one has its holder and its stack.
    Large = 1,
    /// Every one has its holder, and a sample its stack.
    Medium,
    /// Only a sample is recorded at all.
    Small,
}

/// A stack, and the odds by which a block came to have it. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Trace(std::num::NonZeroU32);

impl Trace {
    const TIER_AT: u32 = 30;
    const INTERVAL_AT: u32 = 24;

    /// The mean distance between samples is 2 to the power `interval_bits`, or 0 if this was certain.
    pub fn new(stack: StackId, tier: Tier, interval_bits: u8) -> Option<Self> {
        let odds = (tier as u32) << Self::TIER_AT | u32::from(interval_bits) << Self::INTERVAL_AT;
        Self::from_word(odds | stack)
    }

    pub fn from_word(word: u32) -> Option<Self> {
        std::num::NonZeroU32::new(word).map(Self)
    }

    #[inline]
    pub fn word(self) -> u32 {
        self.0.get()
    }

    pub fn stack(self) -> StackId {
        self.word() % (1 << Self::INTERVAL_AT)
    }

    #[inline]
    pub fn tier(self) -> Tier {
        match self.word() >> Self::TIER_AT {
            2 => Tier::Medium,
            3 => Tier::Small,
            _ => Tier::Large,
        }
    }

    fn interval_bits(self) -> u32 {
        (self.word() >> Self::INTERVAL_AT) % 64
    }

    pub fn is_sampled(self) -> bool {
        self.interval_bits() != 0
    }

    /// One block of this size. It stands for one over the odds of its being sampled.
    pub fn amount_of(self, bytes: u64) -> Amount {
        let stands_for = if self.is_sampled() {
            let interval = (1u64 << self.interval_bits()) as f64;
            -1.0 / (-(bytes as f64) / interval).exp_m1()
        } else {
            1.0
        };
        Amount {
            bytes,
            blocks: 1,
            weighted_bytes: if self.is_sampled() {
                (bytes as f64 * stands_for).round() as u64
            } else {
                bytes
            },
            weighted_blocks: (stands_for * Amount::BLOCK as f64).round() as u64,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub bytes: u64,
    pub blocks: u64,
    /// What the blocks stand for, if they have a stack.
    pub weighted_bytes: u64,
    /// In parts of a [`BLOCK`](Self::BLOCK), so that a free takes away just what its block added.
    pub weighted_blocks: u64,
}

impl Amount {
    pub const BLOCK: u64 = 256;

    pub fn to_words(self) -> [u64; 4] {
        [
            self.bytes,
            self.blocks,
            self.weighted_bytes,
            self.weighted_blocks,
        ]
    }

    pub fn from_words([bytes, blocks, weighted_bytes, weighted_blocks]: [u64; 4]) -> Self {
        Self {
            bytes,
            blocks,
            weighted_bytes,
            weighted_blocks,
        }
    }

    /// The variance of `weighted_bytes`, as if the blocks were of one size.
    pub fn variance(self) -> f64 {
        let unseen = self.weighted_bytes.saturating_sub(self.bytes);
        self.weighted_bytes as f64 * unseen as f64 / self.blocks.max(1) as f64
    }
}

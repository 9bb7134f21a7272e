//! How to get from a frame to its caller's: read from `.eh_frame` once, and then kept in a word.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, X86_64,
};

use super::{WORD, modules};
use crate::base::system::KeepErrno;

/// A frame's address is that of the word above its return address. `bp_below` says how far below
/// that the caller's `rbp` was saved, or is 0 if it is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    FromSp {
        size: usize,
        bp_below: usize,
    },
    FromBp {
        size: usize,
        bp_below: usize,
    },
    /// GCC has aligned the stack for vectors, and saved the frame's address so far below `rbp`.
    Realigned {
        below_bp: usize,
    },
    Outermost,
    /// Generated code, a signal's frame, or a rule that needs other registers.
    Unknown,
}

const SET_BITS: u32 = 13;
/// The 47 bits of an address, less those that choose the set, leave these.
const RULE_BITS: u32 = 64 - (47 - SET_BITS);
const SIZE_BITS: u32 = 20;
const BP_BITS: u32 = 7;

/// Sets of two, the newer first.
static CACHE: [[AtomicU64; 2]; 1 << SET_BITS] = [const { [const { AtomicU64::new(0) }; 2] }; _];

impl Rule {
    /// Never 0.
    fn pack(self) -> u64 {
        let (kind, size, bp_below) = match self {
            Self::FromSp { size, bp_below } => (1, size, bp_below),
            Self::FromBp { size, bp_below } => (2, size, bp_below),
            Self::Realigned { below_bp } => (3, below_bp, 0),
            Self::Outermost => (4, 0, 0),
            Self::Unknown => (5, 0, 0),
        };
        let fits = |bytes: usize, bits| bytes.is_multiple_of(WORD) && (bytes / WORD) >> bits == 0;
        if !(fits(size, SIZE_BITS) && fits(bp_below, BP_BITS)) {
            return Self::Unknown.pack();
        }
        (kind | size | (bp_below / WORD) << (3 + SIZE_BITS)) as u64
    }

    #[inline(always)]
    fn unpack(word: u64) -> Self {
        let word = word as usize;
        let size = word & ((1 << SIZE_BITS) - 1) << 3;
        let bp_below = (word >> (3 + SIZE_BITS)) % (1 << BP_BITS) * WORD;
        // Tests in the order of likelihood are quicker here than a jump through a table.
        if word % 8 == 1 {
            return Self::FromSp { size, bp_below };
        }
        match word % 8 {
            2 => Self::FromBp { size, bp_below },
            3 => Self::Realigned { below_bp: size },
            4 => Self::Outermost,
            _ => Self::Unknown,
        }
    }
}

#[inline(always)]
pub fn at(address: usize) -> Rule {
    let (set, tag) = (&CACHE[address % CACHE.len()], (address >> SET_BITS) as u64);
    let is_ours = |word: u64| word >> RULE_BITS == tag;
    Rule::unpack(match set[0].load(Relaxed) {
        word if is_ours(word) => word,
        _ => match set[1].load(Relaxed) {
            word if is_ours(word) => word,
            _ => read_into(set, address),
        },
    })
}

#[cold]
#[inline(never)]
fn read_into(set: &[AtomicU64; 2], address: usize) -> u64 {
    let _errno = KeepErrno::new();
    let rule = read(address).unwrap_or(Rule::Unknown).pack();
    if address >> 47 == 0 {
        set[1].store(set[0].load(Relaxed), Relaxed);
        set[0].store(((address >> SET_BITS) as u64) << RULE_BITS | rule, Relaxed);
    }
    rule
}

pub fn forget() {
    crate::meter::stacks::clear(CACHE.as_flattened());
}

/// Room for what compilers write, on the stack. The usual storage is 25 KB of heap.
struct Storage;

impl gimli::UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 20];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

type Section<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

fn read(address: usize) -> Option<Rule> {
    // SAFETY: this thread is to return to the address, so its module stays loaded meanwhile.
    let module = unsafe { modules::find(address) }?;
    let index = module.unwind_index()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr().addr() as u64);
    let index = EhFrameHdr::new(index, NativeEndian)
        .parse(&bases, WORD as u8)
        .ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let section = EhFrame::new(module.bytes_from(start as usize)?, NativeEndian);
    let mut context = UnwindContext::<usize, Storage>::new_in();
    let row = index
        .table()?
        .unwind_info_for_address(
            &section,
            &bases.set_eh_frame(start),
            &mut context,
            address as u64,
            EhFrame::cie_from_offset,
        )
        .ok()?;
    rule_of(row, &section)
}

fn rule_of(row: &UnwindTableRow<usize, Storage>, section: &Section<'_>) -> Option<Rule> {
    match row.register(X86_64::RA) {
        None | Some(RegisterRule::Undefined) => return Some(Rule::Outermost),
        Some(RegisterRule::Offset(-8)) => {}
        _ => return None,
    }
    let (register, size) = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => (*register, (*offset).try_into().ok()?),
        CfaRule::Expression(expression) => return realigned(expression, section),
    };
    let bp_below = match row.register(X86_64::RBP) {
        None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => 0,
        Some(RegisterRule::Offset(offset @ ..0)) => offset.unsigned_abs() as usize,
        _ => return None,
    };
    match register {
        X86_64::RSP => Some(Rule::FromSp { size, bp_below }),
        X86_64::RBP => Some(Rule::FromBp { size, bp_below }),
        _ => None,
    }
}

fn realigned(expression: &UnwindExpression<usize>, section: &Section<'_>) -> Option<Rule> {
    let mut operations = expression.get(section).ok()?.operations(gimli::Encoding {
        address_size: WORD as u8,
        format: gimli::Format::Dwarf32,
        version: 1,
    });
    match [(); 3].map(|()| operations.next().ok().flatten()) {
        [
            Some(Operation::RegisterOffset {
                register: X86_64::RBP,
                offset: offset @ ..0,
                ..
            }),
            Some(Operation::Deref { .. }),
            None,
        ] => Some(Rule::Realigned {
            below_bp: offset.unsigned_abs() as usize,
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_kept_whole_or_not_at_all() {
        let from_sp = |size, bp_below| Rule::FromSp { size, bp_below };
        for rule in [
            from_sp(8, 0),
            from_sp((8 << 20) - 8, 1016),
            Rule::FromBp {
                size: 16,
                bp_below: 16,
            },
            Rule::Realigned { below_bp: 40 },
            Rule::Outermost,
        ] {
            assert_eq!(Rule::unpack(u64::MAX << RULE_BITS | rule.pack()), rule);
        }
        for rule in [from_sp(8 << 20, 0), from_sp(12, 0), from_sp(8, 1024)] {
            assert_eq!(Rule::unpack(rule.pack()), Rule::Unknown);
        }
    }
}

//! Text that needs no heap.

use std::fmt;

/// Up to `N` bytes of text. What does not fit is cut at a character.
#[derive(Clone, Copy)]
pub(crate) struct FixedText<const N: usize> {
    bytes: [u8; N],
    length: usize,
    pub is_cut: bool,
}

impl<const N: usize> FixedText<N> {
    pub const fn new() -> Self {
        Self {
            bytes: [0; N],
            length: 0,
            is_cut: false,
        }
    }

    #[inline]
    pub fn of(text: impl fmt::Display) -> Self {
        let mut fixed = Self::new();
        let _ = fmt::Write::write_fmt(&mut fixed, format_args!("{text}"));
        fixed
    }

    #[cold]
    fn write_what_fits(&mut self, text: &str) {
        let mut taken = if self.is_cut {
            0
        } else {
            text.len().min(N - self.length)
        };
        while !text.is_char_boundary(taken) {
            taken -= 1;
        }
        self.bytes[self.length..][..taken].copy_from_slice(&text.as_bytes()[..taken]);
        self.length += taken;
        self.is_cut = true;
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        // SAFETY: only whole characters of `str`s are ever copied in.
        unsafe { str::from_utf8_unchecked(&self.bytes[..self.length]) }
    }
}

impl<const N: usize> fmt::Write for FixedText<N> {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match self.bytes.get_mut(self.length..self.length + text.len()) {
            Some(room) if !self.is_cut => {
                room.copy_from_slice(text.as_bytes());
                self.length += text.len();
            }
            _ => self.write_what_fits(text),
        }
        Ok(())
    }
}

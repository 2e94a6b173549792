//! Questions about the next 16 bytes of a payload, each answered in a few vector instructions.
//!
//! Most names, numbers and strings of an event are shorter than that, and a loop over their bytes
//! would cost a mispredicted branch each. Callers go byte by byte where fewer than 16 are left.

use wide::u8x16;

pub const BYTES: usize = 16;

#[derive(Copy, Clone)]
pub struct Window(u8x16);

impl Window {
    #[inline(always)]
    pub fn on(bytes: &[u8]) -> Option<Self> {
        Some(Self(u8x16::from_array(*bytes.first_chunk()?)))
    }

    /// How many bytes come before the first that has its top bit set.
    #[inline(always)]
    pub fn ascii_len(self) -> usize {
        (self.0.to_bitmask() | 1 << BYTES).trailing_zeros() as usize
    }

    /// How many bytes come before the first that has not. A varint is one longer.
    #[inline(always)]
    pub fn continued_len(self) -> usize {
        self.0.to_bitmask().trailing_ones() as usize
    }

    /// How many come before the first quote, backslash or control character.
    #[inline(always)]
    pub fn plain_text_len(self) -> usize {
        let is = |byte| self.0.simd_eq(u8x16::splat(byte));
        let controls = self.0.min(u8x16::splat(0x1f)).simd_eq(self.0);
        Self(is(b'"') | is(b'\\') | controls).ascii_len()
    }

    #[inline(always)]
    pub fn digits_len(self) -> usize {
        let values = self.0 - u8x16::splat(b'0');
        Self(values.min(u8x16::splat(9)).simd_eq(values)).continued_len()
    }

    #[inline(always)]
    pub fn common_len(self, other: Self) -> usize {
        Self(self.0.simd_eq(other.0)).continued_len()
    }
}

/// Whether a text is ASCII and too short to be worth a call to simdutf8.
#[inline(always)]
pub fn is_short_ascii(text: &[u8]) -> bool {
    let len = text.len();
    if !(BYTES..=4 * BYTES).contains(&len) {
        return len < BYTES && text.is_ascii();
    }
    // Four windows that overlap as needed, so that no branch depends on the length.
    let starts = [0, 1, 2, 3].map(|index| (index * BYTES).min(len - BYTES));
    let windows = starts.iter().filter_map(|at| Window::on(&text[*at..]));
    windows.fold(u8x16::ZERO, |all, it| all | it.0).to_bitmask() == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::tests::seeded;

    #[test]
    fn no_byte_of_a_short_text_is_overlooked() {
        for len in 0..100 {
            assert_eq!(is_short_ascii(&vec![b'a'; len]), len <= 64);
            for at in 0..len {
                let mut text = vec![b'a'; len];
                text[at] = 0x80;
                assert!(!is_short_ascii(&text), "{at} of {len}");
            }
        }
    }

    #[test]
    fn each_answer_is_what_a_loop_over_the_bytes_gives() {
        let mut random = seeded();
        for _ in 0..20_000 {
            let mut bytes = [random.u8(..); BYTES];
            let before = bytes;
            for _ in 0..random.u8(..3) {
                bytes[random.usize(..BYTES)] = random.u8(..);
            }
            let window = Window::on(&bytes).unwrap();
            let run = |holds: &dyn Fn(u8) -> bool| bytes.iter().take_while(|b| holds(**b)).count();
            assert_eq!(window.ascii_len(), run(&|b| b < 0x80));
            assert_eq!(window.continued_len(), run(&|b| b >= 0x80));
            let is_plain = |b| !matches!(b, b'"' | b'\\' | ..0x20);
            assert_eq!(window.plain_text_len(), run(&is_plain));
            assert_eq!(window.digits_len(), run(&|b| b.is_ascii_digit()));
            let common = window.common_len(Window::on(&before).unwrap());
            assert_eq!(common, run(&|b| b == before[0]));
        }
    }
}

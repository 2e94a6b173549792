//! Follows a change in a batch's header with its CRC-32C, without reading the payload again.
//!
//! A CRC is a remainder in GF(2), so a change to some bytes changes it by their own difference,
//! times x for each bit that follows them. crc-fast can combine too, but takes longer over it than
//! over a whole batch.

use crc_fast::crc32_iscsi;

/// A shorter payload is as quick to read.
pub const WORTH_PATCHING_BYTES: usize = 32 << 10;

/// Bit-reflected, as is everything here: the top bit is the constant term.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// What 2^n bytes multiply by.
const SHIFTS: [u32; usize::BITS as usize] = {
    let mut shifts = [1 << (31 - 8); _];
    let mut n = 1;
    while n < shifts.len() {
        shifts[n] = multiply(shifts[n - 1], shifts[n - 1]);
        n += 1;
    }
    shifts
};

const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= right * (left >> 31);
        right = (right >> 1) ^ (POLYNOMIAL * (right & 1));
        left <<= 1;
    }
    product
}

/// `crc` is of `before` and `following` more bytes. `after` is as long as `before`.
pub fn patch(crc: u32, before: &[u8], after: &[u8], following: usize) -> u32 {
    let difference = crc32_iscsi(before) ^ crc32_iscsi(after);
    let shifts = (0..SHIFTS.len()).filter(|n| following >> n & 1 == 1);
    crc ^ shifts.fold(difference, |moved, n| multiply(moved, SHIFTS[n]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patched_crc_is_the_crc_of_the_changed_bytes() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut bytes = vec![0; 40 + (1 << 21)];
        random.fill(&mut bytes);
        for _ in 0..500 {
            let following = random.usize(..1 << 21) >> random.u8(..22);
            let batch = &mut bytes[..40 + following];
            let (crc, before) = (crc32_iscsi(batch), batch[..40].to_vec());
            random.fill(&mut batch[22..36]);
            let patched = patch(crc, &before, &batch[..40], following);
            assert_eq!(patched, crc32_iscsi(batch));
        }
    }
}

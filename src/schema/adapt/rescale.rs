//! Gives the usual decimal another scale with no allocation, as money columns need for every event.

use crate::schema::Logical;
use crate::schema::model::Node;

pub struct Rescale {
    multiplier: i64,
    divisor: i64,
    /// The least number that has too many digits.
    limit: u64,
}

impl Rescale {
    /// `None` unless both are decimals of fixed scales that are not far apart.
    pub fn between(source: &Node, target: &Node) -> Option<Self> {
        let scale =
            |it: &Node| (Logical::of(it)? == Logical::Decimal).then_some(it.traits().scale?);
        let added = scale(target)?.checked_sub(scale(source)?)?;
        let power = 10i64.checked_pow(added.unsigned_abs().try_into().ok()?)?;
        let precision = target.traits().capacity.filter(|it| *it > 0);
        let limit = precision.and_then(|it| 10u64.checked_pow(it.try_into().ok()?));
        Some(Self {
            multiplier: if added > 0 { power } else { 1 },
            divisor: if added > 0 { 1 } else { power },
            limit: limit.unwrap_or(u64::MAX),
        })
    }

    /// Takes and gives big-endian two's complement, with where its shortest form starts. `None` for
    /// a number that is too long for this way, or does not fit.
    pub fn apply(&self, unscaled: &[u8]) -> Option<([u8; 8], usize)> {
        let (first, rest) = unscaled.split_first().filter(|it| it.1.len() < 8)?;
        let number = (rest.iter()).fold(i64::from(first.cast_signed()), |number, byte| {
            number << 8 | i64::from(*byte)
        });
        let scaled = (number / self.divisor).checked_mul(self.multiplier)?;
        let sign_bits = (scaled ^ (scaled >> 63)).leading_zeros() as usize;
        (number % self.divisor == 0 && scaled.unsigned_abs() < self.limit)
            .then(|| (scaled.to_be_bytes(), (sign_bits - 1) / 8))
    }
}

#[cfg(test)]
mod tests {
    use bigdecimal::num_bigint::BigInt;

    use super::Rescale;

    #[test]
    fn a_number_is_rescaled_exactly_and_in_its_shortest_form_or_not_at_all() {
        let rescale = |multiplier, divisor, number: i128| {
            let limit = 10u64.pow(18);
            let rescale = Rescale {
                multiplier,
                divisor,
                limit,
            };
            let (bytes, start) = rescale.apply(&BigInt::from(number).to_signed_bytes_be())?;
            Some(bytes[start..].to_vec())
        };
        for near in (0..66).flat_map(|bits| [1i128 << bits, -1 << bits]) {
            for number in [near - 1, near, near + 1] {
                let shortest = |it: i128| BigInt::from(it).to_signed_bytes_be();
                let fitting = |it: i128| (it.abs() < 10i128.pow(18)).then(|| shortest(it));
                assert_eq!(rescale(100, 1, number), fitting(number * 100));
                assert_eq!(rescale(1, 1, number), fitting(number));
                assert_eq!(rescale(1, 100, number * 100 + 1), None);
                let is_short = i64::try_from(number * 100).is_ok();
                let expected = is_short.then(|| shortest(number));
                assert_eq!(rescale(1, 100, number * 100), expected);
            }
        }
    }
}

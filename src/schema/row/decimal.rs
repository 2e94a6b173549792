//! Exact decimals. Digits and scale are bounded, since both come from payloads and the work on
//! them grows faster than their length.

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, ToPrimitive, Zero};

use super::{Datum, Fitted};
use crate::schema::Fault;

/// Four times the precision that PostgreSQL lets a column declare.
const MAX_DIGITS: usize = 4000;
/// Zeros that are written out before a number takes an exponent.
const MAX_PADDING: i64 = 64;

fn too_long() -> Box<Fault> {
    Fault::mismatch(format!("has more digits than the limit of {MAX_DIGITS}"))
}

fn bounded(number: BigDecimal) -> Fitted<BigDecimal> {
    let has_usual_scale = i32::try_from(number.fractional_digit_count()).is_ok();
    let is_short = number.as_bigint_and_scale().0.bits() <= 128;
    let fits = has_usual_scale && (is_short || number.digits() <= MAX_DIGITS as u64);
    fits.then_some(number).ok_or_else(too_long)
}

/// From big-endian two's complement.
pub fn from_bytes(unscaled: &[u8], scale: i64) -> Fitted<BigDecimal> {
    if unscaled.len() > MAX_DIGITS {
        return Err(too_long());
    }
    let unscaled = BigInt::from_signed_bytes_be(unscaled);
    bounded(BigDecimal::new(unscaled, scale))
}

pub fn to_bytes(number: &BigDecimal) -> Vec<u8> {
    number.as_bigint_and_scale().0.to_signed_bytes_be()
}

pub fn parse(text: &str) -> Fitted<BigDecimal> {
    if text.len() > 2 * MAX_DIGITS {
        return Err(too_long());
    }
    if let Some((digits, scale)) = parse_short(text) {
        return Ok(BigDecimal::new(digits.into(), scale));
    }
    // The library also takes underscores, and a sign after the point.
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let digits = digits.strip_prefix(['-', '+']).unwrap_or(digits);
    let is_plain = digits.bytes().all(|it| it.is_ascii_digit() || it == b'.');
    let parsed = (is_plain && exponent.parse::<i32>().is_ok()).then(|| text.parse().ok());
    let misfit = || Fault::mismatch("is not a number such as 12.30");
    bounded(parsed.flatten().ok_or_else(misfit)?)
}

/// The digits and the scale of the usual number, which has at most 18 digits and no exponent.
pub fn parse_short(text: &str) -> Option<(i64, i64)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (mut digits, mut scale) = (0i64, None);
    for (at, byte) in unsigned.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if at < 18 => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if at > 0 && scale.is_none() => scale = Some(unsigned.len() - at - 1),
            _ => return None,
        }
    }
    let sign = if unsigned.len() < text.len() { -1 } else { 1 };
    (!unsigned.is_empty()).then(|| (sign * digits, scale.unwrap_or(0) as i64))
}

/// With every digit of its scale, as in `12.30`.
pub fn text(number: &BigDecimal) -> String {
    let (unscaled, scale) = number.as_bigint_and_scale();
    let digits = unscaled.magnitude().to_string();
    let sign = if unscaled.sign() == Sign::Minus {
        "-"
    } else {
        ""
    };
    match scale {
        0 => format!("{sign}{digits}"),
        1.. if scale <= digits.len() as i64 + MAX_PADDING => {
            let digits = format!("{digits:0>0$}", scale as usize + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
            format!("{sign}{whole}.{fraction}")
        }
        ..0 if -scale <= MAX_PADDING && !unscaled.is_zero() => {
            format!("{sign}{digits}{}", "0".repeat(-scale as usize))
        }
        _ => format!("{sign}{digits}e{}", -scale),
    }
}

/// What a finite number of any type means.
pub fn of(datum: &Datum) -> Option<BigDecimal> {
    match datum {
        Datum::Integer(number) => Some((*number).into()),
        Datum::Decimal(number) => Some(number.clone()),
        Datum::Float(number) => parse(&format!("{number:?}")).ok(),
        Datum::Double(number) => parse(&format!("{number:?}")).ok(),
        _ => None,
    }
}

/// The same number with `scale` digits after the point, if that drops none but zeros.
pub fn with_scale(number: &BigDecimal, scale: i64) -> Option<BigDecimal> {
    let shortest = number.normalized();
    let added = scale.checked_sub(shortest.fractional_digit_count())?;
    match shortest.is_zero() {
        true => Some(BigDecimal::new(BigInt::ZERO, scale)),
        false if (0..=MAX_DIGITS as i64).contains(&added) => Some(shortest.with_scale(scale)),
        false => None,
    }
    .and_then(|scaled| bounded(scaled).ok())
}

pub fn as_integer(datum: &Datum) -> Option<i128> {
    if let Datum::Decimal(number) = datum
        && let (unscaled, scale @ 0..=18) = number.as_bigint_and_scale()
        && let Some(unscaled) = unscaled.to_i64()
    {
        let one = 10i64.pow(scale as u32);
        return (unscaled % one == 0).then(|| (unscaled / one).into());
    }
    match datum {
        Datum::Integer(number) => Some(*number),
        Datum::Float(number) if number.fract() != 0.0 => None,
        Datum::Double(number) if number.fract() != 0.0 => None,
        _ => with_scale(&of(datum)?, 0)?.to_i128(),
    }
}

//! The reads that Avro, Protobuf and their framings share. Each moves `rest` past what it read.

use super::Fault;
use super::window::{self, Window};

type Read<T = ()> = Result<T, Box<Fault>>;

#[inline(always)]
pub fn take<'a>(rest: &mut &'a [u8], length: usize) -> Read<&'a [u8]> {
    rest.split_off(..length).ok_or_else(cut_short)
}

pub fn array<const N: usize>(rest: &mut &[u8]) -> Read<[u8; N]> {
    take(rest, N)?.try_into().map_err(|_| cut_short())
}

#[cold]
fn cut_short() -> Box<Fault> {
    Fault::mismatch("is cut short")
}

/// Moves past `length` bytes of UTF-8.
#[inline(always)]
pub fn skip_text(rest: &mut &[u8], length: usize) -> Read {
    let is_ascii = Window::on(rest).is_some_and(|next| next.ascii_len() >= length);
    let text = take(rest, length)?;
    if is_ascii { Ok(()) } else { utf8(text) }
}

fn utf8(text: &[u8]) -> Read {
    match window::is_short_ascii(text) || simdutf8::basic::from_utf8(text).is_ok() {
        true => Ok(()),
        false => Err(Fault::mismatch("is not UTF-8")),
    }
}

#[inline(always)]
pub fn varint(rest: &mut &[u8]) -> Read<u64> {
    let value;
    (value, *rest) = match *rest {
        [byte @ ..0x80, after @ ..] => (u64::from(*byte), after),
        [low, high @ ..0x80, after @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, after),
        _ => long_varint(rest)?,
    };
    Ok(value)
}

/// Moves past a varint of at most `max_len` bytes without working out its value.
#[inline(always)]
pub fn skips_short_varint(rest: &mut &[u8], max_len: usize) -> bool {
    let continued_len = match Window::on(rest) {
        Some(next) => next.continued_len(),
        None => rest.iter().take_while(|byte| **byte >= 0x80).count(),
    };
    continued_len < max_len && rest.split_off(..=continued_len).is_some()
}

#[inline(always)]
pub fn skip_varint(rest: &mut &[u8]) -> Read {
    // Only a tenth byte can take it past 64 bits.
    match skips_short_varint(rest, 9) {
        true => Ok(()),
        false => varint(rest).map(drop),
    }
}

#[inline(always)]
pub fn zigzag(rest: &mut &[u8]) -> Read<i64> {
    varint(rest).map(|bits| (bits >> 1) as i64 ^ -((bits & 1) as i64))
}

pub fn to_zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63).cast_unsigned()
}

fn long_varint(bytes: &[u8]) -> Read<(u64, &[u8])> {
    let mut value = 0;
    for (at, byte) in bytes.iter().take(10).enumerate() {
        if at == 9 && *byte > 1 {
            return Err(Fault::mismatch("has a number of more than 64 bits"));
        }
        value |= u64::from(byte & 0x7f) << (7 * at);
        if *byte < 0x80 {
            return Ok((value, &bytes[at + 1..]));
        }
    }
    Err(cut_short())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::tests::{damage, seeded};

    #[test]
    fn every_way_past_a_varint_agrees_with_the_general_one() {
        let mut random = seeded();
        for _ in 0..20_000 {
            let mut bytes: Vec<_> = (0..random.u8(..12)).map(|_| random.u8(0x80..)).collect();
            bytes.extend((0..random.u8(..20)).map(|_| random.u8(..) >> random.u8(..8)));
            let general = long_varint(&bytes).ok();
            let (mut read, mut skipped) = (&bytes[..], &bytes[..]);
            assert_eq!(varint(&mut read).ok().map(|it| (it, read)), general);
            let after = skip_varint(&mut skipped).ok().map(|()| skipped);
            assert_eq!(after, general.map(|(_, after)| after));
        }
    }

    #[test]
    fn text_is_skipped_exactly_when_it_is_utf8() {
        let mut random = seeded();
        for _ in 0..20_000 {
            let letters = "abcdefghijklmnopqrstuvwxyzé配🙂"
                .chars()
                .collect::<Vec<_>>();
            let text: String = (0..random.u8(1..40))
                .map(|_| letters[random.usize(..letters.len())])
                .collect();
            let bytes = damage(&mut random, text.as_bytes());
            let length = random.usize(..bytes.len() + 2);
            let is_text = bytes
                .get(..length)
                .is_some_and(|it| str::from_utf8(it).is_ok());
            assert_eq!(skip_text(&mut &bytes[..], length).is_ok(), is_text);
        }
    }
}

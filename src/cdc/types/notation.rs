//! PostgreSQL's text of arrays, hstores and bit strings.

use crate::schema::{Datum, Schema};

/// PostgreSQL allows six.
const MAX_DIMENSIONS: usize = 6;

type ReadItem<'a> = &'a dyn Fn(&[u8]) -> Option<Datum>;

/// Reads `{1,NULL,"a b"}`. Bounds before it, as in `[0:2]=`, are dropped, as Debezium drops them.
pub fn array(text: &[u8], delimiter: u8, item: ReadItem<'_>) -> Option<Datum> {
    let mut rest = &text[memchr::memchr(b'{', text)?..];
    let array = items(&mut rest, delimiter, item, 1)?;
    rest.is_empty().then_some(array)
}

fn items(rest: &mut &[u8], delimiter: u8, item: ReadItem<'_>, depth: usize) -> Option<Datum> {
    *rest = rest
        .strip_prefix(b"{")
        .filter(|_| depth <= MAX_DIMENSIONS)?;
    let mut all = Vec::new();
    while !eat(rest, b"}") {
        if !all.is_empty() && !eat(rest, &[delimiter]) {
            return None;
        }
        all.push(match rest.first()? {
            b'{' => items(rest, delimiter, item, depth + 1)?,
            b'"' => item(&quoted(rest)?)?,
            _ => match rest.split_off(..memchr::memchr2(delimiter, b'}', rest)?)? {
                b"NULL" => Datum::Null,
                bare => item(bare)?,
            },
        });
    }
    Some(Datum::Array(all))
}

/// An array that a replica keeps as JSON, or as PostgreSQL's text.
pub fn array_in_text(text: &[u8]) -> Datum {
    let as_text = |text: &[u8]| Datum::Text(String::from_utf8_lossy(text).into());
    let parsed = match text.first() {
        Some(b'{') => array(text, b',', &|item| Some(as_text(item))),
        _ => Schema::any_json().decode(text).ok(),
    };
    parsed.unwrap_or_else(|| as_text(text))
}

/// Reads `"a"=>"1", "b"=>NULL`, or the same as a JSON object.
pub fn hstore(text: &str) -> Option<Datum> {
    if text.starts_with('{') {
        return Schema::any_json().decode(text.as_bytes()).ok();
    }
    let (rest, mut pairs) = (&mut text.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let key = String::from_utf8(quoted(rest)?).ok()?;
        let value = match eat(rest, b"=>").then(|| eat(rest, b"NULL"))? {
            true => Datum::Null,
            false => Datum::Text(String::from_utf8(quoted(rest)?).ok()?),
        };
        pairs.push((key, value));
        eat(rest, b", ");
    }
    Some(Datum::Struct(pairs))
}

fn eat(rest: &mut &[u8], prefix: &[u8]) -> bool {
    rest.strip_prefix(prefix)
        .map(|after| *rest = after)
        .is_some()
}

fn quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
    *rest = rest.strip_prefix(b"\"")?;
    let mut text = Vec::new();
    loop {
        text.extend_from_slice(rest.split_off(..memchr::memchr2(b'"', b'\\', rest)?)?);
        match rest.split_off_first()? {
            b'"' => return Some(text),
            _ => text.push(*rest.split_off_first()?),
        }
    }
}

/// The number that little-endian bytes stand for. A long one stays bytes, without leading zeros.
pub fn bits(little_endian: &[u8]) -> Datum {
    let length = little_endian.iter().rposition(|it| *it != 0);
    let bytes = &little_endian[..length.map_or(0, |last| last + 1)];
    match bytes.len() {
        ..16 => Datum::Integer(bytes.iter().rfold(0, |all, it| all << 8 | i128::from(*it))),
        _ => Datum::Bytes(bytes.into()),
    }
}

/// Reads `0101`.
pub fn bit_string(digits: &[u8]) -> Datum {
    let byte = |digits: &[u8]| digits.iter().fold(0, |all, it| all << 1 | (it & 1));
    bits(&digits.rchunks(8).map(byte).collect::<Vec<u8>>())
}

/// The numbers in a shape or a vector, whatever brackets are around them.
pub fn numbers(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(['(', ')', '[', ']', '{', '}', '<', '>', ',', ':', '/', ' ']);
    pieces.filter(|it| !it.is_empty())
}

//! The `headgate.` header namespace, which only headgate writes.
//!
//! A client's header `headgate.X` travels on as `headgate.client.X`. Nothing is lost, and no
//! reader can take it for a chunk's or a dead letter's own.

use crate::wire::{Draft, HeaderList, Headers, Record};

const NAMESPACE: &[u8] = b"headgate.";
const ESCAPED: &[u8] = b"headgate.client.";

/// How many of a client's headers trespass.
pub fn count(headers: Headers<'_>) -> usize {
    headers
        .iter()
        .filter(|(name, _)| name.starts_with(NAMESPACE))
        .count()
}

/// An upper bound on the bytes that `escape` adds.
pub fn growth(headers: Headers<'_>) -> usize {
    count(headers) * (ESCAPED.len() - NAMESPACE.len() + 2)
}

/// A client's record as headgate writes it.
pub fn escape<'a>(record: &Record<'a>) -> Draft<'a> {
    let mut headers = HeaderList::default();
    for (name, value) in record.headers.iter() {
        match name.strip_prefix(NAMESPACE) {
            Some(rest) => headers.push(&[ESCAPED, rest].concat(), value),
            None => headers.push(name, value),
        }
    }
    Draft {
        timestamp: record.timestamp,
        key: record.key,
        value: record.value,
        headers,
    }
}

//! The `headgate.` header namespace, which only headgate writes.
//!
//! A client's header `headgate.X` travels on as `headgate.client.X`. Nothing is lost, and no
//! reader can take it for a chunk's or a dead letter's own. A name that begins so already stays as
//! it is, and `resent` bounds how many of headgate's own a record can collect.

mod resent;

use crate::wire::{Draft, HeaderList, Headers, Record, Records};

const NAMESPACE: &[u8] = b"headgate.";
const CLIENT: &[u8] = b"client.";
const ESCAPED: &[u8] = b"headgate.client.";

/// Whether any of these records has a header in the namespace.
pub fn is_in(records: &Records) -> bool {
    records.names().may_start_with(NAMESPACE) && records.iter().any(|it| count(it.headers) > 0)
}

fn count(headers: Headers<'_>) -> usize {
    let reserved = headers
        .iter()
        .filter(|(name, _)| name.starts_with(NAMESPACE));
    match headers.names().may_start_with(NAMESPACE) {
        true => reserved.count(),
        false => 0,
    }
}

/// An upper bound on the bytes that `escape` adds.
pub fn growth(headers: Headers<'_>) -> usize {
    count(headers) * (ESCAPED.len() - NAMESPACE.len() + 2)
}

/// A client's record as headgate writes it.
pub fn escape<'a>(record: &Record<'a>) -> Draft<'a> {
    labelled(record, None)
}

/// The same, with headers of headgate's own after its others.
pub fn labelled<'a>(record: &Record<'a>, labels: Option<Headers<'_>>) -> Draft<'a> {
    let labels = labels.unwrap_or(Headers::NONE);
    let mut headers =
        HeaderList::with_capacity(record.headers.encoded_len() + labels.encoded_len());
    if count(record.headers) == 0 {
        headers.extend(record.headers);
    } else {
        for (name, value) in resent::without_earlier_sets(record.headers) {
            match name.strip_prefix(NAMESPACE).filter(|_| is_own(name)) {
                Some(rest) => headers.push(&[ESCAPED, rest].concat(), value),
                None => headers.push(name, value),
            }
        }
    }
    headers.extend(labels);
    Draft {
        timestamp: record.timestamp,
        key: record.key,
        value: record.value,
        headers,
    }
}

/// Undoes `labelled`: gives the headers as a client may have sent them, and headgate's own.
pub fn unescape(stored: Headers<'_>) -> (HeaderList, HeaderList) {
    let (mut headers, mut labels) = (
        HeaderList::with_capacity(stored.encoded_len()),
        HeaderList::default(),
    );
    for (name, value) in stored.iter() {
        match (name.strip_prefix(ESCAPED)).filter(|rest| !rest.starts_with(CLIENT)) {
            Some(rest) => headers.push(&[NAMESPACE, rest].concat(), value),
            None if is_own(name) => labels.push(name, value),
            None => headers.push(name, value),
        }
    }
    (headers, labels)
}

/// Whether a stored header is headgate's own, and not a client's.
pub fn is_own(name: &[u8]) -> bool {
    name.starts_with(NAMESPACE) && !name.starts_with(ESCAPED)
}

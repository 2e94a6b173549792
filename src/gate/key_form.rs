//! How a key is written, apart from its values. Among keys of one form, each row has just one
//! spelling, so their bytes can be compared without decoding them.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::framing::{Frame, SCHEMA_LEAD_IN};
use super::{Event, Side};
use crate::cdc::JsonParts;
use crate::policy::Framing;
use crate::schema::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyForm(u64);

impl KeyForm {
    /// `None` if the record has no key.
    pub fn of(event: &Event<'_>, framing: Framing) -> Option<Self> {
        let (key, mut form) = (event.key?, DefaultHasher::new());
        if let Some(frame) = Frame::of(framing, Side::Key, event, key) {
            (frame.id, frame.is_in_header).hash(&mut form);
        } else if let Some((schema, payload)) = json_object(key) {
            form.write(schema);
            let mut values_len = 0;
            let _ = json::scan(payload, |name, value| {
                (name.raw(), spelling(value)).hash(&mut form);
                values_len += value.len();
            });
            // What is left over tells white space. A payload that is no object is one value.
            let values_len = Some(values_len).filter(|len| *len > 0);
            (key.len() - values_len.unwrap_or(payload.len())).hash(&mut form);
        }
        Some(Self(form.finish()))
    }
}

/// What holds the schema, if there is one, and the payload.
fn json_object(key: &[u8]) -> Option<(&[u8], &[u8])> {
    const PAYLOAD: &[u8] = br#""payload":"#;
    // As JsonConverter writes it, the schema needs no scanning.
    if key.starts_with(SCHEMA_LEAD_IN)
        && let Some(at) = memchr::memmem::find(key, PAYLOAD)
        && let Some(payload) = key[at + PAYLOAD.len()..].strip_suffix(b"}")
        && json::well_formed(payload).is_ok()
    {
        return Some((&key[..at], payload.trim_ascii()));
    }
    let parts = key
        .trim_ascii_start()
        .starts_with(b"{")
        .then(|| JsonParts::of(key));
    Some(parts?.ok()?.connect().unwrap_or((&[], key)))
}

/// A JSON value's type, and what could be written otherwise for the same value.
fn spelling(value: &[u8]) -> (u8, usize) {
    match value.first() {
        Some(b'"') => (b'"', value.windows(2).any(|it| it == b"\\u").into()),
        Some(b'-' | b'0'..=b'9') => {
            let whole = value.iter().take_while(|it| !b".eE".contains(it));
            (b'0', value.len() - whole.count())
        }
        Some(b't' | b'f') => (b't', 0),
        other => (other.copied().unwrap_or_default(), 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::HeaderList;

    fn form(key: &[u8]) -> KeyForm {
        let headers = HeaderList::default();
        let event = Event {
            key: Some(key),
            value: None,
            headers: headers.view(),
        };
        KeyForm::of(&event, Framing::Confluent).unwrap()
    }

    #[test]
    fn the_keys_of_one_table_share_a_form_and_each_other_spelling_has_its_own() {
        let forms: [[&[u8]; 2]; 10] = [
            [b"key-1", b"17"],
            [b"\0\0\0\0\x01\x02", b"\0\0\0\0\x01\xfe\x01"],
            [b"\0\0\0\0\x02\x02", b"\0\0\0\0\x02\x04"],
            [br#"{"id":1}"#, br#"{"id":-200}"#],
            [br#"{"id": 1}"#, br#"{"id": 200}"#],
            [br#"{"id":1.0}"#, br#"{"id":20.5}"#],
            [br#"{"id":"1"}"#, br#"{"id":"a\"b"}"#],
            [br#"{"no":1}"#, br#"{"no":2}"#],
            [
                br#"{"schema":{"type":"int32"},"payload":1}"#,
                br#"{"schema":{"type":"int32"},"payload":200}"#,
            ],
            [
                br#"{"schema":{"type":"int64"},"payload":1}"#,
                br#"{"schema":{"type":"int64"},"payload":200}"#,
            ],
        ];
        for (at, [key, sibling]) in forms.iter().enumerate() {
            assert_eq!(form(key), form(sibling), "{at}");
            assert!(
                forms[..at].iter().all(|it| form(it[0]) != form(key)),
                "{at}"
            );
        }
    }
}

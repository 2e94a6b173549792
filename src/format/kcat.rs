//! Reads one line of a dump: a JSON object with a record's topic, key, value and headers.
//!
//! Both `kcat -J` and the form in `tests/captures` are read. kcat writes binary values into JSON
//! strings as they are, so a line need not be UTF-8.

use anyhow::{Context, bail};
use base64::prelude::*;
use bytes::Bytes;
use serde_bytes::ByteBuf;

use crate::schema::json::Cursor;
use crate::wire::{HeaderList, OwnedRecord};

type Header = (Vec<u8>, Option<Vec<u8>>);

#[derive(Default)]
pub struct DumpedRecord {
    pub topic: Option<String>,
    pub content: OwnedRecord,
}

impl DumpedRecord {
    pub fn parse(line: &[u8]) -> anyhow::Result<Self> {
        let mut record = Self::default();
        let content = &mut record.content;
        let (mut has_value, mut has_schema) = (false, false);
        for (name, text) in
            members(line).context("it is not one JSON object; a dump has one record a line")?
        {
            let member = || format!("`{name}` cannot be read");
            has_value |= matches!(&*name, "value" | "payload" | "value_base64");
            match &*name {
                "topic" => record.topic = serde_json::from_slice(text).with_context(member)?,
                "key" => set(&mut content.key, bytes(text).with_context(member)?),
                "key_base64" => set(&mut content.key, base64(text).with_context(member)?),
                "value" | "payload" => set(&mut content.value, bytes(text).with_context(member)?),
                "value_base64" => set(&mut content.value, base64(text).with_context(member)?),
                "headers" => {
                    content.headers = HeaderList::default();
                    for (name, value) in headers(text).with_context(member)? {
                        content.headers.push(&name, value.as_deref());
                    }
                }
                "schema" => has_schema = true,
                _ => {}
            }
        }
        if !has_value || has_schema {
            bail!(
                "it is no record with a `value`, `value_base64` or `payload`; make the dump with `kcat -C -e -J`"
            );
        }
        Ok(record)
    }
}

/// A line may have several spellings of one field, and a null in one leaves the others alone.
fn set(field: &mut Option<Bytes>, read: Option<Vec<u8>>) {
    if let Some(bytes) = read {
        *field = Some(bytes.into());
    }
}

fn members(object: &[u8]) -> Option<Vec<(String, &[u8])>> {
    let (mut cursor, mut members) = (Cursor::new(object), Vec::new());
    cursor.members(|name, cursor| {
        members.push((name.decode().into_owned(), cursor.value()?));
        Some(())
    })?;
    cursor.peek().is_none().then_some(members)
}

/// A string's bytes, or the text of JSON that the dump has already parsed.
fn bytes(text: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
    Ok(match text {
        b"null" => None,
        [b'"', ..] => Some(serde_json::from_slice::<ByteBuf>(text)?.into_vec()),
        _ => Some(text.to_vec()),
    })
}

fn base64(text: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
    Ok(bytes(text)?
        .map(|encoded| BASE64_STANDARD.decode(encoded))
        .transpose()?)
}

/// An object, or kcat's list in which names and values take turns.
fn headers(text: &[u8]) -> anyhow::Result<Vec<Header>> {
    if let Some(members) = members(text) {
        return members
            .into_iter()
            .map(|(name, value)| Ok((name.into_bytes(), bytes(value)?)))
            .collect();
    }
    let list: Option<Vec<Option<ByteBuf>>> = serde_json::from_slice(text)?;
    let mut list = list
        .into_iter()
        .flatten()
        .map(|item| item.map(ByteBuf::into_vec));
    Ok(std::iter::from_fn(|| Some((list.next()?.unwrap_or_default(), list.next()?))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kcat_and_the_captures_spell_the_same_binary_record() {
        let kcat = b"{\"topic\":\"t\",\"offset\":3,\"headers\":[\"h\",\"1\",\"h\",\"2\"],\"key\":null,\"payload\":\"\\u0000\xff\"}";
        let capture =
            br#"{"topic":"t","key_base64":null,"value_base64":"AP8=","headers":{"h":"2"}}"#;
        for line in [&kcat[..], capture] {
            let record = DumpedRecord::parse(line).unwrap();
            assert_eq!(record.content.headers.view().last("h"), Some(&b"2"[..]));
            assert_eq!(
                (record.topic, record.content.key, record.content.value),
                (Some("t".into()), None, Some(vec![0, 255].into()))
            );
        }
    }

    #[test]
    fn a_bare_value_is_not_mistaken_for_a_record() {
        for line in [r#"{"schema":{},"payload":{}}"#, r#"{"after":{}}"#] {
            assert!(
                DumpedRecord::parse(line.as_bytes())
                    .err()
                    .unwrap()
                    .to_string()
                    .contains("kcat -C -e -J")
            );
        }
    }
}

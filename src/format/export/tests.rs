use bytes::Bytes;
use serde_json::{Value, json};

use super::*;
use crate::format::dead_letter::read::tests::sample;
use crate::text::is_unprintable;

const STORED: &str = r#"{"version":1,"id":"632f714a830b95a0f1f62b66128af800","topic":"orders","partition":2,"rule":"malformed","path":"$","reason":"why","timestamp":1000,"key":{"text":"k"},"value":{"text":"{"},"headers":[["trace",{"text":"a"}],["headgate.client.id",{"text":"mine"}]]}"#;

fn read(file: &[u8]) -> Result<OwnedRecord, String> {
    let mut file = ExportFile::read(file).map_err(|error| error.to_string())?;
    assert_eq!(file.records[0].id, sample().id);
    Ok(file.records.remove(0).content)
}

#[test]
fn the_stored_format_does_not_change() {
    assert_eq!(export_line(&sample(), &Rows::default()), STORED);
    let (read, original) = (read(STORED.as_bytes()).unwrap(), sample().content);
    assert!(
        read.headers
            .view()
            .iter()
            .eq(original.headers.view().iter())
    );
    assert_eq!((read.timestamp, read.key), (1000, original.key));
}

#[test]
fn a_value_that_nobody_changed_comes_back_byte_for_byte() {
    let values: [Option<&[u8]>; 9] = [
        None,
        Some(b""),
        Some(b"null"),
        Some(br#"{"a": 1.0E10, "b":"\uD83D\uDE42"}"#),
        Some(b"{\n}"),
        Some(b" {} "),
        Some("\"\u{9b}\u{202e}\"".as_bytes()),
        Some(b"\0\0\0\0\x01"),
        Some(b"\"\xff\""),
    ];
    for value in values {
        let mut letter = sample();
        letter.content.value = value.map(Bytes::from_static);
        let line = export_line(&letter, &Rows::default());
        assert!(!line.contains(is_unprintable));
        assert_eq!(
            read(line.as_bytes()).unwrap().value.as_deref(),
            value,
            "{line}"
        );
    }
}

#[test]
fn a_file_from_another_editor_reads_the_same() {
    let pretty = "{\"json\": {\r\n  \"a b\": \"\\\" c\\\\\",\r\n  \"n\": 1.0E10\r\n}}";
    let text = format!(
        "\u{feff}\r\n{}\r\n\r\n",
        STORED.replace(r#"{"text":"{"}"#, pretty)
    );
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &utf16] {
        assert_eq!(
            read(file).unwrap().value.unwrap(),
            r#"{"a b":"\" c\\","n":1.0E10}"#
        );
    }
}

#[test]
fn a_mistake_is_named_and_never_becomes_a_tombstone() {
    for (file, cause) in [
        (
            STORED.replace("\"value\"", "\"valeu\""),
            "missing field `value` at line 1",
        ),
        (
            STORED.replace("\"version\":1", "\"version\":2"),
            "does not read version 2",
        ),
        (
            STORED.replace("{\"text\":\"k\"}", "{\"base64\":\"k\"}"),
            "its key is not valid",
        ),
        (
            STORED.replace("trace", "headgate.chunk.index"),
            "is headgate's own",
        ),
        (STORED.replace("632f", ""), "32 hexadecimal digits"),
        (
            STORED.repeat(2),
            "record 2: an earlier record has the same id",
        ),
        (format!("\n{STORED}\r\n\n{STORED}"), "line 4, record 2: "),
        (
            STORED.replace(r#"{"text":"{"}"#, "{}"),
            "its value must have one of",
        ),
        (
            STORED.replace(r#"{"text":"{"}"#, r#"{"text":"{","rwo":1}"#),
            "unknown field `rwo`",
        ),
        (
            STORED.replace(r#"{"text":"{"}"#, r#"{"row":1}"#),
            "has lost the `base64`",
        ),
        (format!("[{STORED}]"), "one object after another"),
        ("\n".to_owned(), "no records"),
    ] {
        let error = read(file.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

/// The value's bytes and its edited row, after `edit` has had its way with the exported value.
fn edited(edit: impl Fn(&mut Value)) -> Result<(Vec<u8>, Option<String>), String> {
    let mut letter = sample();
    letter.content.value = Some(Bytes::from_static(b"\0\0\0\0\x01\x02"));
    let value = Some(r#"{"id": 1, "f": 1.0, "s": "\u00e9"}"#.into());
    let mut line: Value = export_line(&letter, &Rows { key: None, value })
        .parse()
        .unwrap();
    edit(&mut line["value"]);
    let file = ExportFile::read(format!("{line:#}").as_bytes());
    let mut record = file.map_err(|error| error.to_string())?.records.remove(0);
    let row = record
        .edits
        .pop()
        .map(|it| String::from_utf8(it.row).unwrap());
    Ok((record.content.value.unwrap().into(), row))
}

#[test]
fn whichever_of_the_row_and_the_bytes_was_edited_counts() {
    let exported = b"\0\0\0\0\x01\x02".to_vec();
    let respelled = edited(|value| value["row"] = json!({"s": "é", "f": 1, "id": 1}));
    assert_eq!(respelled, Ok((exported.clone(), None)));
    assert_eq!(
        edited(|value| value["row"]["id"] = 2.into()),
        Ok((exported, Some(r#"{"id":2,"f":1.0,"s":"é"}"#.into())))
    );
    assert_eq!(
        edited(|value| value["base64"] = "AQ==".into()),
        Ok((vec![1], None))
    );

    let both = |value: &mut Value| (value["row"], value["base64"]) = (2.into(), "AQ==".into());
    let error = edited(both).unwrap_err();
    assert!(
        error.starts_with("line 1, record 1: both the `row` and the bytes"),
        "{error}"
    );
    let chosen = edited(|value| {
        both(value);
        value.as_object_mut().unwrap().remove("checksum");
    });
    assert_eq!(chosen, Ok((vec![1], Some("2".into()))));
}

//! Schemas and their payloads. An input is a schema, then payloads, unless its target says
//! otherwise.

use std::sync::{Arc, LazyLock};

use protox::prost_reflect::{DynamicMessage, MessageDescriptor};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{assert_printable, split, text};
use crate::cdc;
use crate::schema::{
    Adaptation, ChangeKind, ColumnRules, Columns, Datum, Definition, Format, Leaf, Length, Schema,
    can_read, json, protobuf,
};

pub const FORMATS: [Format; 5] = [
    Format::Avro,
    Format::JsonSchema,
    Format::Protobuf,
    Format::ConnectJson,
    Format::PlainJson,
];

/// A map is spelled out as entries, since prost does not check the wire type of a real one.
pub const EVERY_PROTO_TYPE: &str = r#"syntax = "proto3";
    import "google/protobuf/timestamp.proto";
    message All {
        int32 a = 1; sint64 b = 2; double c = 3; fixed32 d = 4; string op = 5; bytes f = 6;
        repeated int64 g = 7; repeated float h = 8; repeated Entry i = 9; All source = 10;
        oneof k { bool l = 11; Colour m = 12; }
        int64 ts_ms = 13; google.protobuf.Timestamp n = 300;
    }
    message Entry { string key = 1; All value = 2; }
    enum Colour { RED = 0; }"#;

fn compile(format: Format, bytes: &[u8]) -> Schema {
    let schema = Schema::new(Definition::new(format, text(bytes)));
    assert_printable(schema.model().err().unwrap_or_default());
    schema
}

/// Does all that the product does with a payload. `None` if it is past a limit.
fn is_valid(schema: &Schema, payload: &[u8]) -> Option<bool> {
    schema.show(payload);
    check_typed_row(schema, payload);
    match schema.validate(payload) {
        Ok(()) => {
            cdc::SourceTime::read(|path| schema.leaf(payload, path));
            Some(true)
        }
        Err(fault) => {
            assert_printable(&format!("{} {}", fault.path(), fault.what));
            (!fault.what.contains("limit")).then_some(false)
        }
    }
}

/// Whatever can be encoded again means the same, and a refusal can be printed.
fn check_typed_row(schema: &Schema, payload: &[u8]) {
    schema.editable(payload);
    // Any payload also serves as a row that somebody has edited.
    let edited = schema.parse(payload).and_then(|row| schema.encode(&row));
    let again = schema.decode(payload).and_then(|row| {
        let again = schema.decode(&schema.encode(&row)?)?;
        // Elsewhere a value that does not fit its type is converted, or read as another branch's.
        let is_binary = matches!(schema.format(), Format::Avro | Format::Protobuf);
        let is_exact = is_binary || schema.format() == Format::PlainJson;
        assert!(!is_exact || again == row, "{row:?} became {again:?}");
        Ok(())
    });
    for fault in [edited.err(), again.err()].into_iter().flatten() {
        assert_printable(&format!("{} {}", fault.path(), fault.what));
    }
}

/// Calls `check` with each payload, and says whether any was valid.
fn each_payload(format: Format, input: &[u8], check: impl Fn(&Schema, &[u8], bool)) -> bool {
    let parts = split(input);
    let schema = compile(format, parts[0]);
    let judge = |payload: &&[u8]| {
        let verdict = is_valid(&schema, payload).filter(|_| schema.model().is_ok())?;
        check(&schema, payload, verdict);
        verdict.then_some(())
    };
    parts[1..].iter().filter_map(judge).count() > 0
}

/// Any JSON, against serde_json.
pub fn json(bytes: &[u8]) -> bool {
    let theirs =
        str::from_utf8(bytes).is_ok_and(|it| serde_json::from_str::<IgnoredAny>(it).is_ok());
    let (_, depth) = json::measure(bytes);
    if depth <= json::MAX_DEPTH {
        assert_eq!(json::well_formed(bytes).is_ok(), theirs);
    }
    let Ok(Value::Object(object)) = serde_json::from_slice(bytes) else {
        return false;
    };
    let [tight, spaced] = ["", " "].map(|space| Datum::Json(format!("{space}{}", text(bytes))));
    assert!(tight != spaced || tight.short_hash() == spaced.short_hash());
    for (name, value) in object.iter().take(32) {
        let found = json::find(bytes, &[name]).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(found).unwrap(), *value);
        let expected = match value {
            Value::String(text) => Some(Leaf::Text(text.clone())),
            _ if found == b"-0" => Some(Leaf::Integer(0)),
            other => other.as_i64().map(Leaf::Integer),
        };
        assert_eq!(json::leaf(bytes, &[name]), expected);
    }
    Columns::of(bytes).is_ok_and(|columns| {
        assert!(columns.describe(bytes));
        assert_eq!(Schema::new(columns.definition()).columns(), Some(&columns));
        true
    })
}

/// The walk in the converter's order agrees with the walk by name.
pub fn connect(input: &[u8]) -> bool {
    each_payload(Format::ConnectJson, input, |schema, payload, verdict| {
        assert!(!verdict || json::well_formed(payload).is_ok());
        if let Ok(mut value) = serde_json::from_slice::<Value>(payload) {
            let compact = is_valid(schema, value.to_string().as_bytes());
            value.sort_all_objects();
            assert_eq!(is_valid(schema, format!("{value:#}").as_bytes()), compact);
        }
    })
}

/// An Avro value says where it ends, so no other starts or continues it.
pub fn avro(input: &[u8]) -> bool {
    each_payload(Format::Avro, input, |schema, payload, verdict| {
        if verdict {
            assert!(schema.validate(&[payload, &[0]].concat()).is_err());
            let shorter = payload.split_last().map(|(_, rest)| rest);
            assert!(shorter.is_none_or(|it| schema.validate(it).is_err()));
        }
    })
}

/// The quick path and the metered one, against the jsonschema crate on a parsed tree.
pub fn json_schema(input: &[u8]) -> bool {
    each_payload(Format::JsonSchema, input, |schema, payload, verdict| {
        let text = json::mended(schema.definition().text.as_bytes());
        let root: Value = serde_json::from_slice(&text).unwrap();
        let mut options = jsonschema::options().should_validate_formats(false);
        if root.get("$schema").is_none() {
            options = options.with_draft(jsonschema::Draft::Draft7);
        }
        if let (Ok(value), Ok(theirs)) = (serde_json::from_slice(payload), options.build(&root)) {
            assert_eq!(verdict, theirs.is_valid(&value));
        }
    })
}

/// A file means the same as its descriptor, and two messages in a row are one.
pub fn proto_file(input: &[u8]) -> bool {
    each_payload(Format::Protobuf, input, |schema, payload, verdict| {
        assert!(!verdict || schema.validate(&payload.repeat(2)).is_ok());
        let descriptor = protobuf::serialized(schema.definition()).unwrap();
        let again = compile(Format::Protobuf, descriptor.as_bytes());
        if again.model().is_ok() {
            assert_eq!(is_valid(&again, payload), Some(verdict));
        }
    })
}

/// One payload of a fixed file, against prost-reflect.
pub fn proto_payload(payload: &[u8]) -> bool {
    static BOTH: LazyLock<(Schema, MessageDescriptor)> = LazyLock::new(|| {
        let schema = compile(Format::Protobuf, EVERY_PROTO_TYPE.as_bytes());
        let file = protobuf::descriptor(schema.definition()).unwrap();
        (schema, file.messages().next().unwrap())
    });
    let ours = is_valid(&BOTH.0, payload);
    let theirs = DynamicMessage::decode(BOTH.1.clone(), payload).map(drop);
    // The two count levels a little differently.
    let is_too_deep = theirs
        .as_ref()
        .is_err_and(|it| it.to_string().contains("recursion"));
    assert!(
        is_too_deep || ours.is_none_or(|ours| ours == theirs.is_ok()),
        "{theirs:?}"
    );
    ours == Some(true)
}

/// A format's number, two schemas, and any payloads of the second. No schema differs from itself,
/// and a change shows both ways.
pub fn diff(input: &[u8]) -> bool {
    let parts = split(input);
    let [[number], old, new, ref payloads @ ..] = parts[..] else {
        return false;
    };
    let [old, new] =
        [old, new].map(|it| compile(FORMATS[usize::from(*number) % FORMATS.len()], it));
    if old.model().is_err() || new.model().is_err() {
        return false;
    }
    for schema in [&old, &new] {
        let changes = cdc::changes(schema, &Schema::new(schema.definition().clone()));
        assert!(
            changes.iter().all(|it| it.what.contains("too intricate")),
            "{changes:?}"
        );
    }
    let (forth, back) = (cdc::changes(&old, &new), cdc::changes(&new, &old));
    assert_eq!(forth.is_empty(), back.is_empty(), "{forth:?} {back:?}");
    let obstacles = can_read(&new, &old).err().unwrap_or_default();
    let lines = forth.iter().map(ToString::to_string).chain(obstacles);
    lines.for_each(|line| assert_printable(&line));
    payloads.is_empty() || adapt(old.into(), new.into(), payloads)
}

/// An adapted payload is as long as it was counted, and valid under the written schema. The `gate`
/// target adapts plain JSON, whose schemas must be learned from the payloads.
fn adapt(old: Arc<Schema>, new: Arc<Schema>, payloads: &[&[u8]]) -> bool {
    let rows = cdc::rows_of(&new).filter(|it| cdc::rows_of(&old) == Some(*it));
    let Some(rows) = rows.filter(|_| new.format() != Format::PlainJson) else {
        return false;
    };
    let rules = ColumnRules {
        renamed: [("was".into(), "is".into())].into(),
        fill: [("gone".into(), "0".into())].into(),
    };
    let is_additive = |kind: ChangeKind| {
        use ChangeKind::{CapacityRaised, EnumValueAdded, OptionalFieldAdded};
        matches!(kind, OptionalFieldAdded | EnumValueAdded | CapacityRaised)
    };
    let (Ok(adaptation), _) = Adaptation::new(old, new.clone(), rows, &rules, &is_additive) else {
        return false;
    };
    let mut has_adapted = false;
    for payload in payloads.iter().filter(|it| new.validate(it).is_ok()) {
        for has_blanks in [false, true] {
            let (mut counted, mut written) = (Length::default(), Vec::<u8>::new());
            if adaptation.write(payload, has_blanks, &mut counted).is_ok() {
                adaptation.write(payload, has_blanks, &mut written).unwrap();
                assert_eq!(written.len(), counted.0);
                adaptation.written().validate(&written).unwrap();
                has_adapted = true;
            }
        }
    }
    has_adapted
}

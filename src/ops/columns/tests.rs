use serde_json::json;

use super::*;
use crate::schema::{ColumnRules, Definition, Format};

fn table(fields: serde_json::Value) -> Schema {
    let text = json!({"type": "record", "name": "Row", "fields": fields}).to_string();
    Schema::new(Definition::new(Format::Avro, text))
}

#[test]
fn each_difference_stands_beside_its_column_with_the_rule_it_breaks() {
    let old = table(json!([{"name": "id", "type": "int"}, {"name": "total", "type": "long"}]));
    let note = json!({"name": "note", "type": ["null", "string"], "default": null});
    let new = table(json!([{"name": "id", "type": "int"}, note]));
    let (columns, others) = compare(Some(&old), &new, Side::Value, &Policy::default());
    let outline = columns.iter().map(|it| {
        let rules = Vec::from_iter(it.differences.iter().map(|it| it.rule));
        (&*it.name, it.before.is_some(), it.after.is_some(), rules)
    });
    let expected = [
        ("id", true, true, vec![]),
        ("total", true, false, vec![Some("field-removed")]),
        ("note", false, true, vec![None]),
    ];
    assert_eq!(Vec::from_iter(outline), expected);
    assert!(others.is_empty());
}

fn lines(old: &Schema, new: &Schema, policy: &Policy) -> Vec<String> {
    summary(old, new, &cdc::changes(old, new), policy)
}

/// A table with one column of Connect's decimal type, as each converter writes it.
fn with_decimal(format: Format, precision: u8, scale: u8) -> Schema {
    const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
    let parameters =
        json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
    let text = match format {
        Format::Avro => {
            let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": precision,
                "scale": scale, "connect.name": DECIMAL, "connect.parameters": parameters});
            return table(json!([{"name": "amount", "type": decimal}]));
        }
        Format::ConnectJson => json!({"type": "struct", "fields": [
            {"field": "amount", "type": "bytes", "name": DECIMAL, "parameters": parameters},
        ]})
        .to_string(),
        _ => json!({"type": "object", "properties": {"amount":
            {"type": "number", "title": DECIMAL, "connect.type": "bytes", "connect.parameters": parameters},
        }})
        .to_string(),
    };
    Schema::new(Definition::new(format, text))
}

#[test]
fn a_decimal_reads_as_its_table_declares_it_in_every_format() {
    use Format::{Avro, ConnectJson, JsonSchema};
    for format in [Avro, ConnectJson, JsonSchema] {
        let (old, new) = (with_decimal(format, 10, 2), with_decimal(format, 12, 4));
        let numbers = "scale 2 to 4, precision 10 to 12";
        let expected = format!("`amount` changed from decimal(10,2) to decimal(12,4): {numbers}");
        assert_eq!(
            lines(&old, &new, &Policy::default()),
            [expected],
            "{format}"
        );
        let (columns, _) = compare(Some(&old), &new, Side::Value, &Policy::default());
        assert_eq!(columns[0].differences[0].summary, numbers, "{format}");
    }
    // In Protobuf each value has its own scale, so only another type is a change.
    let [old, new] = ["double", "confluent.type.Decimal"].map(|it| {
        let import = r#"syntax = "proto3"; import "confluent/type/decimal.proto";"#;
        let text = format!("{import} message Row {{ {it} amount = 1; }}");
        Schema::new(Definition::new(Format::Protobuf, text))
    });
    let expected = "`amount` changed from double to decimal";
    assert_eq!(lines(&old, &new, &Policy::default())[0], expected);
}

#[test]
fn two_types_never_have_one_name_in_a_difference() {
    let named = |kind: &str, name: &str| json!({"type": kind, "connect.name": name});
    let avro = [
        json!("int"),
        json!("long"),
        json!("string"),
        json!("bytes"),
        json!({"type": "fixed", "name": "F", "size": 4}),
        json!({"type": "int", "logicalType": "date"}),
        json!({"type": "long", "logicalType": "local-timestamp-millis"}),
        json!({"type": "array", "items": "int"}),
        json!({"type": "array", "items": "long"}),
        named("int", "io.debezium.time.Date"),
        named("string", "io.debezium.time.IsoDate"),
        named("long", "io.debezium.time.Timestamp"),
        named("long", "io.debezium.time.MicroTimestamp"),
        named("string", "io.debezium.data.Json"),
    ];
    let avro = avro.map(|it| table(json!([{"name": "c", "type": it}])));
    let protobuf = ["int32", "sint32", "sfixed32", "uint32", "fixed32", "int64"].map(|it| {
        let text = format!(r#"syntax = "proto3"; message Row {{ {it} c = 1; }}"#);
        Schema::new(Definition::new(Format::Protobuf, text))
    });
    for all in [&avro[..], &protobuf] {
        for (old, new) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            let (columns, _) = compare(Some(old), new, Side::Value, &Policy::default());
            let [before, after] =
                [&columns[0].before, &columns[0].after].map(|it| &it.as_ref().unwrap().sql_type);
            let lines = lines(old, new, &Policy::default());
            assert_eq!(
                before == after,
                std::ptr::eq(old, new),
                "{before}: {lines:?}"
            );
            for line in &lines {
                let (from, to) = line
                    .split_once(" from ")
                    .unwrap()
                    .1
                    .split_once(" to ")
                    .unwrap();
                assert_ne!(from, to);
            }
        }
    }
}

#[test]
fn a_declared_rename_is_one_difference() {
    let old = table(json!([{"name": "name", "type": "string"}, {"name": "n", "type": "int"}]));
    let new =
        table(json!([{"name": "full_name", "type": "string"}, {"name": "m", "type": "long"}]));
    let renamed = [("name".into(), "full_name".into())].into();
    let policy = Policy {
        columns: ColumnRules {
            renamed,
            ..ColumnRules::default()
        }
        .into(),
        ..Policy::default()
    };
    let expected = [
        "`name` was renamed to `full_name`",
        "`n` was removed (it was integer)",
        "`m` was added as bigint with no default",
    ];
    assert_eq!(lines(&old, &new, &policy), expected);
    let (columns, _) = compare(Some(&old), &new, Side::Value, &policy);
    let rows = columns
        .iter()
        .map(|it| (&*it.name, it.renamed_to.as_deref(), it.after.is_some()));
    let expected = [
        ("name", Some("full_name"), true),
        ("n", None, false),
        ("m", None, true),
    ];
    assert_eq!(Vec::from_iter(rows), expected);
}

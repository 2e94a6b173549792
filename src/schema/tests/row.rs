//! The typed row: random tables in every format, and values whose meaning is known.

use crate::schema::decimal;
use std::hash::{BuildHasher, RandomState};

use chrono::NaiveDate;
use fastrand::Rng;

use super::*;
use crate::schema::row::Moment;

/// A type as Avro, Connect and Protobuf spell it, with a maker of its values.
struct Column {
    avro: Value,
    connect: Value,
    proto: &'static str,
    value: fn(&mut Rng) -> Datum,
}

fn text(random: &mut Rng) -> Datum {
    Datum::Text((0..random.u8(..5)).map(|_| random.char(..)).collect())
}

fn decimal(random: &mut Rng, scale: i64) -> Datum {
    let unscaled = random.i128(..) >> random.u8(8..128);
    Datum::Decimal(bigdecimal::BigDecimal::new(unscaled.into(), scale))
}

/// Within some 200 years of 1970, which is as far as 64 bits of nanoseconds go.
fn timestamp(random: &mut Rng, unit: i128) -> Datum {
    let nanos = i128::from(random.i64(..) >> 1) / unit * unit;
    Datum::Timestamp(Moment::new(nanos, random.bool()))
}

fn time(random: &mut Rng, unit: i128) -> Datum {
    let nanos = random.i128(0..86_400_000_000_000) / unit * unit;
    Datum::Time(Moment::new(nanos, false))
}

/// The first six are those that plain JSON can hold.
#[rustfmt::skip]
fn catalogue() -> Vec<Column> {
    let column = |avro, connect, proto, value| Column { avro, connect, proto, value };
    let plain = |kind: &str| json!({"type": kind});
    let logical = |kind: &str, name: &str| json!({"type": kind, "logicalType": name});
    let debezium = |kind: &str, name: &str| json!({"type": kind, "name": format!("io.debezium.{name}")});
    let connect = |kind: &str, name: &str| json!({"type": kind, "name": format!("org.apache.kafka.connect.data.{name}")});
    let stamp = "google.protobuf.Timestamp";
    vec![
        column(plain("boolean"), plain("boolean"), "google.protobuf.BoolValue", |r| Datum::Boolean(r.bool())),
        column(plain("long"), plain("int32"), "optional sint64", |r| Datum::Integer(r.i32(..).into())),
        column(plain("long"), plain("int64"), "optional sfixed64", |r| Datum::Integer((r.i64(..) >> r.u8(..64)).into())),
        column(plain("float"), plain("double"), "optional float", |r| Datum::Float(r.f32() * 10f32.powi(r.i32(-30..30)))),
        column(plain("double"), plain("double"), "optional double", |r| Datum::Double(-r.f64() * 10f64.powi(r.i32(-300..300)))),
        column(plain("string"), plain("string"), "optional string", |r| if r.bool() { text(r) } else { Datum::Unavailable }),
        column(plain("bytes"), plain("bytes"), "optional bytes", |r| Datum::Bytes(vec![r.u8(..); r.usize(..4)])),
        column(
            json!({"type": "bytes", "logicalType": "decimal", "scale": 4, "precision": 60}),
            json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}),
            "confluent.type.Decimal",
            |r| decimal(r, 2),
        ),
        column(
            logical("bytes", "big-decimal"),
            json!({"type": "struct", "name": "io.debezium.data.VariableScaleDecimal",
                "fields": [{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}]}),
            "google.type.Decimal",
            |r| { let scale = r.i64(0..200); decimal(r, scale) },
        ),
        column(logical("int", "date"), debezium("int32", "time.Date"), "google.type.Date", |r| Datum::Date(NaiveDate::from_epoch_days(r.i32(-999_999..9_999_999)).unwrap())),
        column(logical("int", "time-millis"), debezium("int64", "time.NanoTime"), "google.type.TimeOfDay", |r| time(r, 1_000_000)),
        column(logical("long", "time-micros"), debezium("string", "time.ZonedTime"), "google.protobuf.Duration", |r| time(r, 1000)),
        column(logical("long", "timestamp-micros"), connect("int64", "Timestamp"), stamp, |r| timestamp(r, 1_000_000)),
        column(logical("long", "local-timestamp-nanos"), debezium("int64", "time.MicroTimestamp"), stamp, |r| timestamp(r, 1000)),
        column(logical("long", "timestamp-nanos"), debezium("string", "time.ZonedTimestamp"), stamp, |r| timestamp(r, 1)),
        column(logical("string", "uuid"), debezium("string", "data.Uuid"), "google.protobuf.StringValue", |r| Datum::Text(uuid::Uuid::from_u128(r.u128(..)).to_string())),
        column(
            json!({"type": "array", "items": "int"}),
            json!({"type": "array", "items": {"type": "int16"}}),
            "repeated int32",
            |r| match r.bool() {
                true => Datum::Array((0..r.u8(..4)).map(|_| Datum::Integer(r.i16(..).into())).collect()),
                false => Datum::Unavailable,
            },
        ),
        column(
            json!({"type": "map", "values": "string"}),
            json!({"type": "map", "keys": {"type": "string"}, "values": {"type": "string"}}),
            "map<string, string>",
            |r| match r.bool() {
                true => Datum::Map((0..r.u8(..4)).map(|n| (Datum::Text("k".repeat(n.into())), text(r))).collect()),
                false => Datum::Unavailable,
            },
        ),
    ]
}

/// As Confluent's converter writes a Connect type.
pub fn json_schema(connect: &Value) -> Value {
    let mut schema = match connect["type"].as_str().unwrap() {
        "int16" | "int32" | "int64" => json!({"type": "integer"}),
        "float" | "double" => json!({"type": "number"}),
        "bytes" if connect["name"].is_string() => json!({"type": "number"}),
        "bytes" => json!({"type": "string"}),
        "array" => json!({"type": "array", "items": json_schema(&connect["items"])}),
        "map" => json!({"type": "object", "additionalProperties": json_schema(&connect["values"])}),
        "struct" => {
            let fields = connect["fields"].as_array().unwrap().iter();
            let named = fields.map(|it| (it["field"].as_str().unwrap(), json_schema(it)));
            json!({"type": "object", "properties": named.collect::<Value>()})
        }
        same => json!({"type": same}),
    };
    for (ours, theirs) in [
        ("type", "connect.type"),
        ("name", "title"),
        ("parameters", "connect.parameters"),
    ] {
        if let Some(value) = connect.get(ours) {
            schema[theirs] = value.clone();
        }
    }
    match connect["optional"] == true {
        true => json!({"oneOf": [{"type": "null"}, schema]}),
        false => schema,
    }
}

fn proto(declarations: &str) -> Schema {
    let imports = "google/protobuf/timestamp google/protobuf/duration google/protobuf/wrappers google/protobuf/struct google/type/date google/type/timeofday google/type/decimal confluent/type/decimal";
    let imports: String = (imports.split(' ').map(|it| format!("import '{it}.proto';"))).collect();
    let text = format!("syntax = 'proto3'; {imports} {declarations}");
    let schema = Schema::new(Definition::new(Format::Protobuf, text));
    assert_eq!(schema.model().err(), None);
    schema
}

/// One table in each format that has schemas, with its columns in another order in each.
fn table(random: &mut Rng, columns: &[Column]) -> Vec<Schema> {
    let mut shuffled = |field: &dyn Fn(String, &Column) -> Value| {
        let named = columns.iter().enumerate();
        let mut fields: Vec<_> = named.map(|(at, it)| field(format!("c{at}"), it)).collect();
        random.shuffle(&mut fields);
        fields
    };
    let avro = shuffled(&|name, it| json!({"name": name, "type": ["null", it.avro]}));
    let connect = shuffled(&|name, it| {
        let mut field = it.connect.clone();
        (field["field"], field["optional"]) = (name.into(), true.into());
        field
    });
    let connect = json!({"type": "struct", "fields": connect});
    let fields = shuffled(&|name, it| format!("{} {name}", it.proto).into());
    let numbered = (1..)
        .zip(&fields)
        .map(|(n, it)| format!("{} = {n};", it.as_str().unwrap()));
    vec![
        compile(
            Format::Avro,
            &json!({"type": "record", "name": "R", "fields": avro}),
        ),
        compile(Format::ConnectJson, &connect),
        compile(Format::JsonSchema, &json_schema(&connect)),
        proto(&format!("message R {{ {} }}", numbered.collect::<String>())),
    ]
}

fn random_row(random: &mut Rng, columns: &[Column]) -> Vec<(String, Datum)> {
    let cell = |(at, column): (usize, &Column)| {
        let is_list = column.proto.starts_with("repeated") || column.proto.starts_with("map");
        let is_null = !is_list && random.u8(..5) == 0;
        (
            format!("c{at}"),
            if is_null {
                Datum::Null
            } else {
                (column.value)(random)
            },
        )
    };
    columns.iter().enumerate().map(cell).collect()
}

#[test]
fn a_row_comes_back_from_every_format_and_is_the_same_row_in_all() {
    let (mut random, catalogue, hasher) = (seeded(), catalogue(), RandomState::new());
    let plain = Schema::any_json();
    for (columns, plain) in [(&catalogue[..], None), (&catalogue[..6], Some(&*plain))] {
        let schemas = table(&mut random, columns);
        for _ in 0..60 {
            let row = Datum::Struct(random_row(&mut random, columns));
            for schema in schemas.iter().chain(plain) {
                let format = schema.format();
                let payload = (schema.encode(&row)).unwrap_or_else(|it| panic!("{format}: {it:?}"));
                let back = schema.decode(&payload).unwrap();
                assert_eq!(back, row, "{format}");
                assert_eq!(hasher.hash_one(&back), hasher.hash_one(&row));
                assert_eq!(KeyIdentity::of(&back).hash, KeyIdentity::of(&row).hash);
                assert_eq!(schema.encode(&back).unwrap(), payload, "{format}");
                if matches!(format, Format::Avro | Format::Protobuf) {
                    let exported = schema.editable(&payload).unwrap().to_string();
                    let parsed = schema.parse(exported.as_bytes()).unwrap();
                    assert_eq!(schema.encode(&parsed).unwrap(), payload, "{exported}");
                }
            }
        }
    }
}

#[test]
fn a_value_in_another_columns_type_keeps_its_meaning_or_is_refused_by_name() {
    let (mut random, catalogue) = (seeded(), catalogue());
    let (schemas, mut kept, mut refused) = (table(&mut random, &catalogue), 0, 0);
    for _ in 0..300 {
        let (mut row, at) = (
            random_row(&mut random, &catalogue),
            random.usize(..catalogue.len()),
        );
        // Neighbours in the catalogue are alike, so that many conversions are near misses.
        let other = &catalogue[(at + catalogue.len() + random.usize(..5) - 2) % catalogue.len()];
        row[at].1 = (other.value)(&mut random);
        let (row, schema) = (Datum::Struct(row), &schemas[random.usize(..4)]);
        match schema.encode(&row) {
            Ok(payload) => {
                assert_eq!(schema.decode(&payload).unwrap(), row, "{}", schema.format());
                kept += 1;
            }
            Err(fault) => {
                let path = fault.path();
                assert_eq!(path.split(['.', '[']).next(), Some(&*format!("c{at}")));
                refused += 1;
            }
        }
    }
    assert!(kept > 50 && refused > 50, "{kept} kept, {refused} refused");
}

/// A column of a Connect type such as `int64 io.debezium.time.MicroTime`, or `bytes Decimal 2`.
fn connect_column(of: &str) -> Schema {
    let words: Vec<_> = of.split(' ').collect();
    let mut column = json!({"field": "c", "type": words[0]});
    match words[1..] {
        ["Decimal", scale] => {
            column["name"] = "org.apache.kafka.connect.data.Decimal".into();
            column["parameters"] = json!({"scale": scale, "connect.decimal.precision": "6"});
        }
        [name] => column["name"] = format!("io.debezium.{name}").into(),
        _ => {}
    }
    compile(
        Format::ConnectJson,
        &json!({"type": "struct", "fields": [column]}),
    )
}

fn read(of: &str, written: &str) -> Datum {
    let payload = format!(r#"{{"c":{written}}}"#);
    connect_column(of).decode(payload.as_bytes()).unwrap()
}

#[test]
#[rustfmt::skip]
fn logical_types_read_as_people_write_them_and_back() {
    for (of, written, readable) in [
        ("bytes Decimal 2", r#""+fI=""#, json!("-15.50")),
        ("bytes Decimal 2", r#""AA==""#, json!("0.00")),
        ("bytes Decimal -3", r#""DA==""#, json!("12000")),
        ("int32 time.Date", "20156", json!("2025-03-09")),
        ("int32 time.Date", "-735160", json!("-0043-03-15")),
        ("int32 time.Date", "3672514", json!("+12025-01-01")),
        ("int32 time.Date", "-2147472692", json!(-2_147_472_692)),
        ("string time.IsoDate", r#""2025-03-09Z""#, json!("2025-03-09")),
        ("int32 time.Time", "45296789", json!("12:34:56.789")),
        ("int64 time.MicroTime", "86400000000", json!("24:00:00")),
        ("int64 time.MicroTime", "-3020399000000", json!("-838:59:59")),
        ("int64 time.MicroDuration", "129600000000", json!("36:00:00")),
        ("string time.ZonedTime", r#""08:00:00.50+05:30""#, json!("08:00:00.50+05:30")),
        ("int64 time.Timestamp", "-1", json!("1969-12-31T23:59:59.999")),
        ("int64 time.MicroTimestamp", "1740907800500000", json!("2025-03-02T09:30:00.5")),
        ("int64 time.MicroTimestamp", "9223372036825200000", json!("infinity")),
        ("int64 time.NanoTimestamp", "1", json!("1970-01-01T00:00:00.000000001")),
        ("string time.ZonedTimestamp", r#""-infinity""#, json!("-infinity")),
        ("string time.ZonedTimestamp", r#""2025-03-02T08:00:00.000000Z""#, json!("2025-03-02T08:00:00.000000Z")),
        ("string data.Json", r#""{\"a\": 1}""#, json!("{\"a\": 1}")),
        ("int64", "9007199254740991", json!(9_007_199_254_740_991_i64)),
        ("int64", "-9007199254740993", json!("-9007199254740993")),
        ("float", "0.1", json!(0.1)),
        ("double", r#""-Infinity""#, json!("-Infinity")),
    ] {
        let (schema, shown) = (connect_column(of), read(of, written).to_json());
        assert_eq!(shown["c"], readable, "{of}");
        let back = schema.encode(&schema.parse(shown.to_string().as_bytes()).unwrap());
        assert_eq!(str::from_utf8(&back.unwrap()).unwrap(), format!(r#"{{"c":{written}}}"#));
    }
}

#[test]
#[rustfmt::skip]
fn values_are_equal_exactly_when_their_meanings_are() {
    let placeholder = r#""__debezium_unavailable_value""#;
    let classes: &[&[(&str, &str)]] = &[
        &[("int32", "7"), ("int64", "7"), ("double", "7.0"), ("bytes Decimal 2", r#""Arw=""#)],
        &[("bytes Decimal 2", "12.30"), ("bytes Decimal 1", r#""ew==""#), ("float", "12.3")],
        &[("int64", "9007199254740993")],
        &[("int64", "9007199254740992"), ("double", "9007199254740992")],
        &[("int32", "0"), ("double", "-0.0"), ("bytes Decimal 2", "0e9")],
        &[("double", r#""NaN""#), ("float", r#""NaN""#)],
        &[("string", r#""NaN""#)],
        &[("string", r#""7""#), ("string", r#""\u0037""#)],
        &[("bytes", r#""Nw==""#)],
        &[("int32 time.Date", "7")],
        &[("int32 time.Time", "7"), ("int64 time.MicroTime", "7000"), ("string time.ZonedTime", r#""23:00:00.007-01:00""#)],
        &[("int64 time.Timestamp", "7"), ("int64 time.NanoTimestamp", "7000000"), ("string time.ZonedTimestamp", r#""1970-01-01T02:00:00.007+02:00""#)],
        &[("string data.Json", r#""{\"a\":1,\"b\":[]}""#), ("string data.Json", r#""{ \"b\": [], \"a\": 1.0 }""#)],
        &[("string data.Json", r#""null""#)],
        &[("string", "null")],
        &[("string", placeholder), ("string data.Json", placeholder), ("bytes", r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#)],
    ];
    let values: Vec<_> = (0..).zip(classes)
        .flat_map(|(class, values)| values.iter().map(move |(of, it)| (class, read(of, it))))
        .collect();
    for (class, value) in &values {
        for (other_class, other) in &values {
            assert_eq!(value == other, class == other_class, "{value:?} {other:?}");
            assert_eq!(value.digest() == other.digest(), class == other_class);
        }
    }
}

#[test]
fn a_key_is_its_values_and_knows_when_a_difference_proves_nothing() {
    let key = |json: &str| KeyIdentity::of(&Schema::any_json().decode(json.as_bytes()).unwrap());
    let first = key(r#"{"region": "eu", "id": 7}"#);
    assert_eq!(first, key(r#"{"id":7.0,"region":"eu"}"#));
    assert_eq!(first.fields, ["id", "region"]);
    for (other, is_comparable) in [
        (key(r#"{"id":8,"region":"eu"}"#), true),
        (key(r#"{"id":7,"region":null}"#), true),
        (key(r#"{"id":"7","region":"eu"}"#), false),
        (key(r#"{"id":7}"#), false),
        (KeyIdentity::of_bytes(b"7"), false),
    ] {
        assert_ne!(first.hash, other.hash);
        assert_eq!(first.is_comparable_with(&other), is_comparable, "{other:?}");
    }
}

fn refusal(schema: &Schema, json: &str) -> String {
    let encoded = schema
        .parse(json.as_bytes())
        .and_then(|row| schema.encode(&row));
    let fault = encoded.expect_err(json);
    format!("{} {}", fault.path(), fault.what)
}

#[test]
#[rustfmt::skip]
fn a_value_that_does_not_fit_is_refused_with_its_column_and_the_cause() {
    for (of, value, cause) in [
        ("bytes Decimal 2", r#""1.005""#, "does not fit a decimal of scale 2 exactly"),
        ("bytes Decimal 2", "10000", "has more digits than a decimal of precision 6 holds"),
        ("bytes Decimal 2", r#""12,30""#, "is not a number such as 12.30"),
        ("bytes Decimal 2", r#""1e2000000000""#, "does not fit a decimal of scale 2 exactly"),
        ("int8", "128", "does not fit int8 exactly"),
        ("int32", "1.5", "does not fit int32 exactly"),
        ("float", "16777217", "does not fit float exactly"),
        ("double", "1e999", "does not fit double exactly"),
        ("string", "null", "is null, and the schema requires a value"),
        ("string", "7", "is of type number where the schema wants string"),
        ("bytes", r#""a""#, "is not base64"),
        ("int32 time.Date", r#""01-02-03""#, "is not a date such as 2024-12-31"),
        ("int32 time.Date", r#""2023-02-29""#, "is not a date such as 2024-12-31"),
        ("int32 time.Date", "20156", "is of type number where the schema wants a date such as 2024-12-31"),
        ("int32 time.Time", r#""10:00:00.0001""#, "does not fit int32 (io.debezium.time.Time) exactly"),
        ("int64 time.NanoTimestamp", r#""2300-01-01T00:00""#, "does not fit int64 (io.debezium.time.NanoTimestamp) exactly"),
        ("int64 time.Timestamp", r#""2024-01-01T10:00+02:00""#, "has a UTC offset, which its type cannot hold"),
        ("string time.ZonedTimestamp", r#""2024-01-01T10:00""#, "is not a timestamp with a zone, such as 2024-12-31T23:59:59.5Z"),
        ("string data.Json", r#""{""#, "is not a string that holds JSON"),
        ("string data.Uuid", r#""7""#, "is not a UUID"),
    ] {
        assert_eq!(refusal(&connect_column(of), &format!(r#"{{"c":{value}}}"#)), format!("c {cause}"));
    }
    let schema = proto("message M { oneof o { int32 a = 1; E e = 2; } } enum E { A = 0; }");
    for (row, cause) in [
        (r#"{"a":1}"#, "e is missing"),
        (r#"{"a":1,"x":null}"#, "x is not in the schema"),
        (r#"{"a":1,"a":2,"e":null}"#, "a appears twice"),
        (r#"{"a":0,"e":"A"}"#, "e is the second value of a oneof"),
        (r#"{"a":null,"e":"B"}"#, "e is no symbol of its enum"),
    ] {
        assert_eq!(refusal(&schema, row), cause);
    }
}

#[test]
fn connect_reads_defaults_and_a_bad_column_leaves_the_others_readable() {
    let day = |name: &str| json!({"field": name, "type": "int32", "name": "io.debezium.time.Date", "default": 1});
    let mut fields = ["absent", "null", "bad", "optional"].map(day);
    fields[3]["optional"] = true.into();
    let schema = compile(
        Format::ConnectJson,
        &json!({"type": "struct", "fields": fields}),
    );
    let row = schema.decode(br#"{"optional":null,"bad":"x","null":null}"#);
    assert_eq!(
        row.unwrap().to_json(),
        json!({"absent": "1970-01-02", "null": "1970-01-02", "bad": "x", "optional": null})
    );
}

#[test]
fn a_json_union_takes_a_date_only_where_it_would_be_read_as_one() {
    let beside = |other| {
        let date = json!({"type": "string", "format": "date"});
        compile(
            Format::JsonSchema,
            &json!({"anyOf": [{"type": other}, date]}),
        )
    };
    let date = Datum::Date(NaiveDate::from_ymd_opt(2025, 3, 9).unwrap());
    assert_eq!(beside("integer").encode(&date).unwrap(), br#""2025-03-09""#);
    assert_eq!(
        beside("string").encode(&date).unwrap_err().what,
        "fits no branch of its union"
    );
}

#[test]
fn protobufs_own_types_read_as_their_values() {
    let schema = proto(
        "message M { google.protobuf.Timestamp at = 1; confluent.type.Decimal total = 2;
            google.protobuf.Struct attrs = 3; map<int32, bool> flags = 4; uint64 big = 5; }",
    );
    let payload = [
        &b"\x0a\x04\x08\x3c\x10\x05"[..],
        b"\x12\x08\x0a\x02\xf9\xf2\x10\x04\x18\x02",
        b"\x1a\x0f\x0a\x0d\x0a\x01k\x12\x08\x32\x06\x0a\x04\x1a\x02hi",
        b"\x22\x04\x08\x07\x10\x00",
        b"\x28\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    ]
    .concat();
    let row = json!({"at": "1970-01-01T00:01:00.000000005Z", "total": "-15.50",
        "attrs": {"k": ["hi"]}, "flags": [[7, false]], "big": "18446744073709551615"});
    assert_eq!(schema.editable(&payload).as_ref(), Some(&row));
    let parsed = schema.parse(row.to_string().as_bytes()).unwrap();
    assert_eq!(schema.encode(&parsed).unwrap(), payload);
    assert_eq!(
        schema.show(&payload).unwrap()["flags"],
        json!([{"key": 7, "value": false}])
    );
}

#[test]
fn a_row_is_not_offered_for_editing_if_that_would_change_something_else() {
    let message = proto("message M { int32 a = 1; }");
    assert_eq!(message.editable(b"\x08\x00"), Some(json!({"a": 0})));
    assert_eq!(message.editable(b"\x08\x01\x78\x01"), None);

    let union = compile(
        Format::Avro,
        &json!(["double", "int", "long", "string", "bytes"]),
    );
    assert_eq!(union.editable(b"\x02\x0e"), Some(json!(7)));
    assert_eq!(union.editable(b"\x04\x0e"), None);
    assert_eq!(union.editable(b"\x08\x02a"), None);
}

#[test]
fn numbers_nesting_and_unions_cannot_exhaust_time_memory_or_stack() {
    let what = |schema: &Schema, payload: &[u8]| schema.decode(payload).unwrap_err().what;
    let plain = Schema::any_json();
    assert!(what(&plain, "9".repeat(4001).as_bytes()).contains("limit of 4000"));
    let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    assert!(what(&plain, nested(257).as_bytes()).contains("limit of 256"));
    for text in [
        "9".repeat(4000),
        "1e2000000000".into(),
        "1e-2000000000".into(),
        nested(256),
    ] {
        let row = plain.decode(text.as_bytes()).unwrap();
        assert_eq!(plain.encode(&row).unwrap(), text.as_bytes());
        assert!(row == row.clone() && row.to_json().to_string().len() < 5000);
    }

    // Both branches take every level, and only the innermost value fits neither.
    let second =
        json!({"type": "record", "name": "B", "fields": [{"name": "a", "type": ["A", "B"]}]});
    let first =
        json!({"type": "record", "name": "A", "fields": [{"name": "a", "type": ["A", second]}]});
    assert!(refusal(&compile(Format::Avro, &first), &nested(200)).contains("limit"));
}

#[test]
fn short_hashes_are_equal_exactly_where_values_are() {
    let documents = r#"1|1.0|10e-1|1.5|15e-1|-0|0|"1"|"a"|"\u0061"|true|false|null|[]|[ ]|{}|[[]]|[1,2]|[2,1]|[1, 2.0]|[[1],2]|[1,[2]]|{"a":1,"b":2}|{ "b":2, "a":1 }|{"a":2,"b":1}|{"a":{"b":1}}|{"a":[]}|[1,]|[1|1 2|0.1234567890123456789012|0.1234567890123456789013"#;
    let mut values = Vec::from_iter(documents.split('|').map(|it| Datum::Json(it.into())));
    let numbers = "0 0.00 7 7.0 -7 70 0.7 0.70 0.1 1e3 1000.0 1e30 0.10000000000000000000000 9223372036854775807.0";
    let numbers = numbers.split(' ');
    values.extend(
        numbers
            .clone()
            .map(|it| Datum::Decimal(it.parse().unwrap())),
    );
    values.extend(numbers.map(|it| Datum::Double(it.parse().unwrap())));
    values.extend([Datum::Integer(7), Datum::Float(0.1), Datum::Null]);
    values.extend([Datum::Text("1".into()), Datum::Bytes(b"1".into())]);
    for a in &values {
        for b in &values {
            assert_eq!(a.short_hash() == b.short_hash(), a == b, "{a:?} {b:?}");
            if let (Some(x), Some(y)) = (decimal::of(a), decimal::of(b)) {
                assert_eq!(x == y, a == b, "{a:?} {b:?}");
            }
        }
    }
}

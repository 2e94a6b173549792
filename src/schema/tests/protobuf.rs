use base64::prelude::*;
use protox::prost_reflect::DynamicMessage;

use super::diff::verdict;
use super::*;

/// `All` spells its map out as entries, since prost does not check the wire type of a real one.
const EVERYTHING: &str = r#"syntax = "proto3";
    import "google/protobuf/timestamp.proto";
    message All {
        int32 a = 1; sint64 b = 2; double c = 3; fixed32 d = 4; string e = 5; bytes f = 6;
        repeated int64 g = 7; repeated float h = 8; repeated Entry i = 9; All j = 10;
        oneof k { bool l = 11; Colour m = 12; }
        google.protobuf.Timestamp n = 300;
    }
    message Entry { string key = 1; All value = 2; }
    message Tagged { map<string, All> tags = 1; }
    enum Colour { RED = 0; }"#;

fn file(text: &str) -> Schema {
    Schema::new(Definition::new(Format::Protobuf, text.into()))
}

fn random_message(random: &mut fastrand::Rng, depth: u8) -> Vec<u8> {
    let delimited = |tag: u8, body: &[u8]| {
        let mut field = vec![tag];
        protox::prost::encode_length_delimiter(body.len(), &mut field).unwrap();
        [&field, body].concat()
    };
    let field = |_| match random.u8(..if depth == 0 { 11 } else { 13 }) {
        0 => vec![0x08, random.u8(..128)],
        1 => vec![0x10, 0xff, 0xff, 0x03],
        2 => [&[0x19], &random.f64().to_le_bytes()[..]].concat(),
        3 => vec![0x25, 1, 2, 3, 4],
        4 => delimited(0x2a, "é🙂 text".as_bytes()),
        5 => delimited(0x32, &[0xff, 0]),
        6 => delimited(0x3a, &[1, 0x80, 1]),
        7 => delimited(0x42, &[0; 8]),
        8 => vec![0x38, 5, 0x60, 9],
        9 => vec![0xe2, 0x12, 2, 0x08, 1],
        10 => vec![0x7b, 0x08, 1, 0x7c],
        11 => delimited(0x52, &random_message(random, depth - 1)),
        _ => delimited(
            0x4a,
            &[
                delimited(0x0a, b"k"),
                delimited(0x12, &random_message(random, depth - 1)),
            ]
            .concat(),
        ),
    };
    (0..4).flat_map(field).collect()
}

#[test]
fn the_walk_agrees_with_prost_reflect_and_does_not_allocate() {
    let schema = file(EVERYTHING);
    let all = crate::schema::protobuf::descriptor(schema.definition())
        .unwrap()
        .messages()
        .next()
        .unwrap();
    let mut random = seeded();
    for _ in 0..500 {
        let payload = random_message(&mut random, 2);
        let counted = allocation_counter::measure(|| assert!(schema.validate(&payload).is_ok()));
        assert_eq!(counted.count_total, 0);
        for _ in 0..10 {
            let damaged = damage(&mut random, &payload);
            let theirs = DynamicMessage::decode(all.clone(), &damaged[..]).map(drop);
            assert_eq!(
                schema.validate(&damaged).is_ok(),
                theirs.is_ok(),
                "{damaged:02x?} {theirs:?}"
            );
        }
    }
}

#[test]
fn prost_reflect_reads_the_same_message_once_it_has_been_decoded_and_encoded() {
    let schema = file(EVERYTHING);
    let file = crate::schema::protobuf::descriptor(schema.definition()).unwrap();
    let theirs = |payload: &[u8]| {
        let message = DynamicMessage::decode(file.messages().next().unwrap(), payload);
        protox::prost::Message::encode_to_vec(&message.unwrap())
    };
    let (mut random, mut encoded) = (seeded(), 0);
    for _ in 0..300 {
        // Fields come in any order, and repeat. The second part sets the oneof's other field.
        let parts = [
            random_message(&mut random, 2),
            vec![0x58, 1],
            random_message(&mut random, 1),
        ];
        let payload = parts.concat();
        match schema.encode(&schema.decode(&payload).unwrap()) {
            Ok(again) => {
                assert_eq!(theirs(&again), theirs(&payload), "{payload:02x?}");
                encoded += 1;
            }
            Err(fault) => assert!(fault.path().ends_with("#15"), "{fault:?}"),
        }
    }
    assert!(encoded > 50, "{encoded}");
}

#[test]
fn a_descriptor_is_the_same_schema_as_its_text() {
    let text = file(EVERYTHING);
    let descriptor = crate::schema::protobuf::descriptor(text.definition()).unwrap();
    let encoded = file(&BASE64_STANDARD.encode(descriptor.encode_to_vec()));
    assert_eq!(crate::cdc::changes(&text, &encoded), []);
    let serialized = [&text, &encoded]
        .map(|schema| crate::schema::protobuf::serialized(schema.definition()).unwrap());
    assert_eq!(serialized[0], serialized[1]);
    assert!(encoded.validate(b"\x2a\x01\xff").is_err());
}

#[test]
fn imports_come_from_references_or_are_bundled() {
    let text = r#"syntax = "proto3"; import "shop/id.proto"; import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        message Row {
            Id id = 1;
            confluent.type.Decimal total = 2 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];
        }"#;
    assert!(file(text).model().unwrap_err().contains("shop/id.proto"));
    let neighbours = [(
        "shop/id.proto".into(),
        "message Id { required int32 n = 1; }".into(),
    )];
    let schema = Schema::compile(folder::source(SchemaType::Protobuf, text, &neighbours));
    assert_eq!(
        schema
            .validate(b"\x0a\x02\x08\x01")
            .err()
            .map(|fault| fault.what),
        None
    );
    assert_eq!(schema.validate(b"\x0a\x00").unwrap_err().path(), "id.n");
}

#[test]
fn nesting_cannot_exhaust_the_stack() {
    assert!(
        file(EVERYTHING)
            .validate(&[0x7b; 100_000])
            .unwrap_err()
            .what
            .contains("nested deeper")
    );
    let nested = |open: &str| open.repeat(200_000) + &"}".repeat(200_000);
    assert!(file(&nested("message M {")).model().is_err());
    let option = r#"import "google/protobuf/descriptor.proto"; message R { optional R r = 1; }
        extend google.protobuf.FileOptions { optional R r = 5000; } option (r) = "#;
    assert_eq!(
        file(&format!("{option} {{ {} }};", nested("r {")))
            .model()
            .err(),
        None
    );
}

#[test]
fn a_long_name_cannot_be_multiplied_into_gigabytes() {
    let long = "n".repeat(500_000);
    let messages: String = (0..10_000).map(|n| format!("message M{n} {{}}")).collect();
    assert!(
        file(&format!("package {long}; {messages}"))
            .model()
            .unwrap_err()
            .contains("names are too long")
    );

    let properties: Value = (0..10_000).map(|n| (n.to_string(), json!({}))).collect();
    let text = json!({"properties": {&long: {"properties": properties}}}).to_string();
    assert!(
        Schema::new(Definition::new(Format::JsonSchema, text))
            .model()
            .unwrap_err()
            .contains("limit of 64 MiB")
    );

    let text = json!({"type": "record", "name": "R", "namespace": long, "fields": []}).to_string();
    assert!(
        Schema::new(Definition::new(Format::Avro, text))
            .model()
            .unwrap_err()
            .contains("limit of 1024")
    );
}

#[test]
fn an_envelope_in_protobuf_is_dated() {
    let schema = file(
        r#"syntax = "proto3"; message E { S source = 3; string op = 4; } message S { int64 ts_ms = 2; }"#,
    );
    let source_time =
        crate::cdc::SourceTime::read(|path| schema.leaf(b"\x1a\x02\x10\x09\x22\x01r", path));
    assert_eq!(
        (source_time.source_ts_ms, source_time.is_snapshot),
        (Some(9), true)
    );
}

#[test]
fn each_change_to_a_message_gets_its_rule_and_the_registrys_answer() {
    let imports =
        r#"import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";"#;
    let message = |body| {
        file(&format!(
            r#"syntax = "proto3"; {imports} message M {{ {body} }}"#
        ))
    };
    for (old, new, rules, is_readable) in [
        ("int32 a = 1;", "string b = 2; int32 a = 1;", "pass", true),
        (
            "enum E { A = 0; } E e = 1;",
            "enum E { A = 0; B = 1; } E e = 1;",
            "pass",
            true,
        ),
        ("int32 a = 1;", "int32 b = 1;", "field-removed", true),
        (
            "int32 a = 1;",
            "string b = 1;",
            "field-removed type-changed",
            false,
        ),
        (
            "int32 a = 1; int32 b = 2;",
            "int32 b = 1;",
            "field-removed meaning-changed",
            true,
        ),
        ("int32 a = 1;", "int64 a = 1;", "type-widened", true),
        ("int32 a = 1;", "uint32 a = 1;", "meaning-changed", true),
        (
            "int32 a = 1;",
            "optional int32 a = 1;",
            "made-optional",
            true,
        ),
        ("int32 a = 1;", "sint32 a = 1;", "type-changed", false),
        ("float a = 1;", "double a = 1;", "type-changed", false),
        (
            "int32 a = 1;",
            "repeated int32 a = 1;",
            "type-changed",
            false,
        ),
        (
            "map<string, int32> a = 1;",
            "map<string, string> a = 1;",
            "type-changed",
            false,
        ),
        (
            "google.protobuf.Timestamp a = 1;",
            "google.protobuf.Duration a = 1;",
            "meaning-changed",
            true,
        ),
    ] {
        let (was, is) = (message(old), message(new));
        assert_eq!(verdict(&was, &is), rules, "{old} to {new}");
        assert_eq!(can_read(&is, &was).is_ok(), is_readable, "{old} to {new}");
    }
}

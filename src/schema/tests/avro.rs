use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;

use super::*;

fn random_schema(random: &mut Rng, depth: u8) -> Value {
    let name = format!("N{}", random.u64(..));
    let primitives = [
        "null", "boolean", "int", "long", "float", "double", "bytes", "string",
    ];
    match random.u8(..if depth == 0 { 4 } else { 9 }) {
        0 | 1 => random.choice(primitives).into(),
        2 => json!({"type": "enum", "name": name, "symbols": ["A", "B", "C"]}),
        3 => json!({"type": "fixed", "name": name, "size": random.u8(1..5)}),
        4 => json!({"type": "array", "items": random_schema(random, depth - 1)}),
        5 => json!({"type": "map", "values": random_schema(random, depth - 1)}),
        6 => json!(["null", random_record(random, depth - 1), "string"]),
        _ => random_record(random, depth - 1),
    }
}

fn random_record(random: &mut Rng, depth: u8) -> Value {
    let field =
        |n| json!({"name": format!("f{n}"), "type": random_schema(&mut random.fork(), depth)});
    let fields: Vec<_> = (0..4).map(field).collect();
    json!({"type": "record", "name": format!("R{}", random.u64(..)), "fields": fields[..random.usize(..5)]})
}

fn random_datum(random: &mut Rng, schema: &Value) -> Datum {
    if let Some(branches) = schema.as_array() {
        let at = random.usize(..branches.len());
        return Datum::Union(at as u32, Box::new(random_datum(random, &branches[at])));
    }
    let count = random.usize(..4);
    match schema.as_str().or(schema["type"].as_str()).unwrap() {
        "null" => Datum::Null,
        "boolean" => Datum::Boolean(random.bool()),
        "int" => Datum::Int(random.i32(..) >> random.u8(..32)),
        "long" => Datum::Long(random.i64(..) >> random.u8(..64)),
        "float" => Datum::Float(random.f32()),
        "double" => Datum::Double(random.f64()),
        "bytes" => Datum::Bytes(vec![random.u8(..); count]),
        "string" => Datum::String((0..count).map(|_| random.char(..)).collect()),
        "enum" => Datum::Enum(2, "C".into()),
        "fixed" => {
            let size = schema["size"].as_u64().unwrap() as usize;
            Datum::Fixed(size, vec![random.u8(..); size])
        }
        "array" => Datum::Array(
            (0..count)
                .map(|_| random_datum(random, &schema["items"]))
                .collect(),
        ),
        "map" => Datum::Map(
            (0..count.min(1))
                .map(|n| (n.to_string(), random_datum(random, &schema["values"])))
                .collect(),
        ),
        _ => {
            let field = |f: &Value| {
                (
                    f["name"].as_str().unwrap().into(),
                    random_datum(random, &f["type"]),
                )
            };
            Datum::Record(
                schema["fields"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(field)
                    .collect(),
            )
        }
    }
}

#[test]
fn the_walk_agrees_with_apache_avro_on_valid_and_damaged_payloads() {
    let mut random = seeded();
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..300 {
        let text = random_record(&mut random, 3);
        let (ours, theirs) = (
            compile(Format::Avro, &text),
            apache_avro::Schema::parse(text.clone()).unwrap(),
        );
        let writer = GenericDatumWriter::builder(&theirs).build().unwrap();
        let reader = GenericDatumReader::builder(&theirs).build().unwrap();
        let payload = writer
            .write_value_to_vec(random_datum(&mut random, &text))
            .unwrap();
        assert!(ours.validate(&payload).is_ok(), "{text} {payload:?}");
        for _ in 0..20 {
            let damaged = damage(&mut random, &payload);
            let verdict = ours.validate(&damaged);
            // apache-avro would build every one of a huge count of nulls.
            if verdict
                .as_ref()
                .is_err_and(|fault| fault.what.contains("limit"))
            {
                continue;
            }
            let mut rest = &damaged[..];
            let decoded = reader
                .read_value(&mut rest)
                .ok()
                .filter(|_| rest.is_empty());
            if let Err(fault) = verdict {
                refused += 1;
                // apache-avro forgives some damage, which shows when it writes other bytes back.
                let rewritten = decoded.and_then(|datum| writer.write_value_to_vec(datum).ok());
                assert_ne!(rewritten, Some(damaged), "{text} {fault:?}");
            } else {
                accepted += 1;
                assert!(decoded.is_some(), "{text} {damaged:?}");
            }
        }
    }
    assert!(
        accepted > 300 && refused > 300,
        "{accepted} accepted, {refused} refused"
    );
}

#[test]
fn what_apache_avro_writes_is_decoded_and_encoded_to_the_same_bytes() {
    let mut random = seeded();
    for _ in 0..300 {
        let text = random_record(&mut random, 3);
        let theirs = apache_avro::Schema::parse(text.clone()).unwrap();
        let writer = GenericDatumWriter::builder(&theirs).build().unwrap();
        let payload = writer
            .write_value_to_vec(random_datum(&mut random, &text))
            .unwrap();
        let ours = compile(Format::Avro, &text);
        let row = ours.decode(&payload).unwrap();
        assert_eq!(ours.encode(&row).unwrap(), payload, "{text} {row:?}");
    }
}

fn fault(schema: &Value, payload: &[u8]) -> String {
    let fault = compile(Format::Avro, schema).validate(payload).err();
    fault.map_or("valid".into(), |fault| {
        format!("{} {}", fault.path(), fault.what).trim().into()
    })
}

#[test]
fn a_fault_names_its_place() {
    let schema = json!({"type": "record", "name": "R", "fields": [
        {"name": "tags", "type": {"type": "array", "items": "string"}},
    ]});
    assert_eq!(fault(&schema, b"\x02\x02\xff\x00"), "tags[] is not UTF-8");
    assert_eq!(fault(&schema, b"\x02\x04a"), "tags[] is cut short");
    assert_eq!(fault(&schema, b"\x00\x00\x00"), "has 2 bytes left over");
    assert_eq!(fault(&schema, b"\x01\x04\x02a\x00"), "valid");
    assert_eq!(
        fault(&schema, b"\x01\x06\x02a\x00"),
        "tags has a block whose stated size is wrong"
    );
    assert_eq!(fault(&json!("bytes"), b"abc"), "valid");
}

#[test]
fn counts_and_nesting_cannot_exhaust_time_or_stack() {
    let huge_count = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x00";
    assert!(fault(&json!({"type": "array", "items": "null"}), huge_count).contains("limit"));
    assert!(fault(&json!({"type": "array", "items": "int"}), huge_count).contains("cut short"));

    let record =
        |kind| json!({"type": "record", "name": "R", "fields": [{"name": "next", "type": kind}]});
    assert!(fault(&record(json!("R")), b"").contains("nested deeper"));
    assert!(fault(&record(json!(["null", "R"])), &[2; 100_000]).contains("nested deeper"));
    assert_eq!(
        fault(
            &record(json!(["null", "R"])),
            &[&[2; 200][..], &[0]].concat()
        ),
        "valid"
    );
}

#[test]
fn types_shared_exponentially_or_chained_far_cost_only_their_text() {
    let chain = |leaf: &str, length: usize| {
        let link = |n: usize| {
            let inner = if n == 0 {
                leaf.to_owned()
            } else {
                format!("R{}", n - 1)
            };
            let fields = json!([{"name": "a", "type": inner}, {"name": "b", "type": inner}]);
            json!({"name": format!("f{n}"), "type": {"type": "record", "name": format!("R{n}"), "fields": fields}})
        };
        let fields: Vec<_> = (0..length).map(link).collect();
        compile(
            Format::Avro,
            &json!({"type": "record", "name": "Top", "fields": fields}),
        )
    };
    let (nulls, ints) = (chain("null", 5000), chain("int", 5000));
    assert!(nulls.validate(b"").is_ok());
    assert!(nulls.decode(b"").unwrap_err().what.contains("limit"));
    assert!(ints.validate(&[0; 1000]).is_err());
    assert_eq!(crate::cdc::changes(&ints, &chain("long", 5000)).len(), 2);
}

#[test]
fn references_and_unusual_names_are_understood() {
    let money = json!({"type": "fixed", "name": "Money", "namespace": "my-shop", "size": 2});
    let order = json!({"type": "record", "name": "my-shop.Order €", "fields": [
        {"name": "total", "type": "Money", "default": 12},
    ]});
    let references = vec![Reference {
        name: "my-shop.Money".into(),
        text: money.to_string(),
    }];
    let source = Source {
        schema_type: SchemaType::Avro,
        text: order.to_string(),
        references,
    };
    assert!(Schema::compile(source.clone()).validate(b"ab").is_ok());
    let alone = Schema::compile(Source {
        references: Vec::new(),
        ..source
    });
    assert_eq!(alone.model().err(), Some("the type `Money` is not defined"));
}

#[test]
fn the_schemas_of_avros_own_tests_compile() {
    let Some(folder) = outside_suite("avro-share-test/share/test/schemas") else {
        return;
    };
    for entry in std::fs::read_dir(folder).unwrap() {
        compile(Format::Avro, &read_json(&entry.unwrap().path()));
    }
}

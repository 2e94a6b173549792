//! Payloads as people see them.

use super::*;
use crate::policy::Framing;
use crate::schema::Datum;

impl Scene {
    fn show(&self, value: Option<&[u8]>) -> Shown {
        self.gate.show(
            &event(None, value),
            Side::Value,
            Framing::Confluent,
            &|id, _| self.lookup(id),
        )
    }
}

#[test]
fn every_captured_value_can_be_shown_and_avro_reads_as_json_does() {
    let [avro, connect, plain] = ["avro", "schemas", "plain"].map(|format| {
        let mut scene = Scene::default();
        let records = scene.load(&format!("shop.{format}.jsonl"));
        let shown = records
            .iter()
            .map(|record| match scene.show(record.value.as_deref()) {
                Shown::Json(value) => value,
                other => panic!("{format}: {other:?}"),
            });
        let mut rows = shown
            .collect::<Vec<_>>()
            .into_iter()
            .map(|mut value| value["after"].take());
        rows.find(|row| row["id"] == 1003).unwrap()
    });
    assert_eq!(connect, plain);
    for column in [
        "status", "gift", "tags", "note", "receipt", "ship_by", "fx_rate",
    ] {
        assert_eq!(avro[column], plain[column], "{column}");
    }
    assert_eq!(
        (&plain["total"], &avro["total"]),
        (&json!("+fI="), &json!("-15.50"))
    );
}

impl Scene {
    /// Every key and value of a capture that is not null, with its topic.
    fn payloads(&mut self, file: &str) -> Vec<(String, Arc<Schema>, Vec<u8>)> {
        let mut payloads = Vec::new();
        for record in self.load(file) {
            for side in [Side::Key, Side::Value] {
                let schemas = |id, _| self.lookup(id);
                let found =
                    (self.gate).payload(&record.event(), side, Framing::Confluent, &schemas);
                let named = |it: Payload<'_>| (record.topic.clone(), it.schema, it.bytes.to_vec());
                payloads.extend(found.unwrap().map(named));
            }
        }
        payloads
    }
}

#[test]
fn what_debezium_wrote_is_encoded_again_from_its_meaning() {
    let files = [
        "shop.avro",
        "shop.schemas",
        "shop.plain",
        "edge.schemas",
        "shop-decimal-numeric.schemas",
    ];
    for file in files {
        let payloads = Scene::default().payloads(&format!("{file}.jsonl"));
        assert!(!payloads.is_empty(), "{file}");
        for (topic, schema, payload) in payloads {
            let row = schema.decode(&payload).unwrap();
            let again = (schema.encode(&row)).unwrap_or_else(|it| panic!("{file} {topic}: {it:?}"));
            assert_eq!(schema.decode(&again).unwrap(), row, "{file} {topic}");
            if schema.format() == Format::Avro {
                let exported = schema.editable(&payload).expect(&topic).to_string();
                let parsed = schema.parse(exported.as_bytes()).unwrap();
                assert_eq!(schema.encode(&parsed).unwrap(), payload, "{exported}");
            }
        }
    }
}

#[test]
fn debeziums_rows_are_equal_whichever_converter_wrote_them() {
    let files = ["shop.schemas", "shop.avro", "shop-decimal-numeric.schemas"];
    let [connect, avro, numeric] = files.map(|file| {
        let payloads = Scene::default().payloads(&format!("{file}.jsonl"));
        let rows = payloads.into_iter().filter_map(|(topic, schema, payload)| {
            let row = schema.decode(&payload).unwrap().field("after")?.clone();
            // Other columns default to the time of the capture.
            let tables = ["documents", "extremes", "readings", "ri_full"];
            let is_timeless = tables.iter().any(|it| topic.ends_with(it));
            row.field("total").cloned().or(is_timeless.then_some(row))
        });
        rows.collect::<Vec<_>>()
    });
    assert!(connect.len() > 10);
    assert_eq!(connect, avro);
    assert!(!numeric.is_empty() && numeric.iter().all(|row| connect.contains(row)));
    let is_toasted = |row: &Datum| {
        let columns = ["body", "meta", "blob", "words", "nums", "uuids"];
        columns
            .iter()
            .all(|it| row.field(it) == Some(&Datum::Unavailable))
    };
    assert!(avro.iter().any(is_toasted));
}

#[test]
fn a_stamp_is_what_the_shown_event_says() {
    for format in ["avro", "schemas", "plain"] {
        let (mut scene, mut dated) = (Scene::default(), 0);
        scene.play(&format!("shop.{format}.jsonl"));
        for record in scene.load(&format!("shop.{format}.jsonl")) {
            let value = record.value.as_deref();
            let Shown::Json(shown) = scene.show(value) else {
                panic!("{format}");
            };
            let is_change = shown["op"].as_str().is_some_and(|op| op != "r");
            let expected = shown["source"]["ts_ms"].as_i64().filter(|_| is_change);
            let schemas = |id, _| scene.lookup(id);
            for baselines in [
                &scene.baselines.of(&record.topic),
                &TopicBaselines::default(),
            ] {
                let judge = (scene.gate).batch(&record.topic, &scene.policy, baselines, &schemas);
                let source_time = judge.source_time(&event(None, value));
                assert_eq!(source_time.committed_ms(), expected, "{format}");
            }
            dated += usize::from(expected.is_some());
        }
        assert!(dated > 0, "{format}");
    }
}

#[test]
fn binary_formats_are_shown_by_their_schemas() {
    let mut scene = Scene::default();
    let avro = json!({"type": "record", "name": "R", "fields": [
        {"name": "none", "type": "null"},
        {"name": "f", "type": "float"},
        {"name": "m", "type": {"type": "map", "values": ["null", "int", {"type": "enum", "name": "E", "symbols": ["A"]}]}},
    ]});
    scene.register(1, SchemaType::Avro, &avro.to_string());
    let value = framed(
        1,
        &[&0.1f32.to_le_bytes()[..], b"\x02\x02k\x04\x00\x00"].concat(),
    );
    assert_eq!(
        scene.show(Some(&value)),
        Shown::Json(json!({"none": null, "f": 0.1, "m": {"k": "A"}}))
    );
    assert_eq!(scene.show(Some(&value[..8])), Shown::Bytes);

    let proto = r#"syntax = "proto3"; message First {} enum E { A = 0; B = 1; }
        message M { repeated sint32 z = 1; M m = 2; E e = 3; string s = 4; sfixed32 x = 5; }"#;
    scene.register(2, SchemaType::Protobuf, proto);
    let value = framed(
        2,
        b"\x02\x02\x0a\x02\x01\x04\x12\x02\x18\x01\x22\x01s\x2d\xff\xff\xff\xff\x78\x01",
    );
    assert_eq!(
        scene.show(Some(&value)),
        Shown::Json(json!({"z": [-1, 2], "m": {"e": "B"}, "s": "s", "x": -1}))
    );
}

#[test]
fn a_small_payload_cannot_grow_into_a_huge_or_deep_tree() {
    let mut scene = Scene::default();
    let row = json!({"type": "record", "name": "R", "fields": [{"name": "n".repeat(100_000), "type": "int"}]});
    scene.register(
        1,
        SchemaType::Avro,
        &json!({"type": "array", "items": row}).to_string(),
    );
    assert_eq!(
        scene.show(Some(&framed(
            1,
            &[&[0x80, 0x80, 0x01][..], &[0; 8193]].concat()
        ))),
        Shown::Bytes
    );

    let list =
        json!({"type": "record", "name": "L", "fields": [{"name": "next", "type": ["null", "L"]}]});
    scene.register(2, SchemaType::Avro, &list.to_string());
    assert!(matches!(
        scene.show(Some(&framed(2, &[&[2; 255][..], &[0]].concat()))),
        Shown::Json(_)
    ));
}

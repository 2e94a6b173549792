//! Holds the gate against real Debezium output.

use base64::prelude::*;

use super::*;
use crate::policy::Framing;
use crate::wire::HeaderList;

fn read(file: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/captures/{file}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn lines(file: &str) -> Vec<Value> {
    read(file)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Takes an object of texts.
pub fn headers(object: &Value) -> HeaderList {
    let mut list = HeaderList::default();
    for (name, text) in object.as_object().into_iter().flatten() {
        list.push(name.as_bytes(), text.as_str().map(str::as_bytes));
    }
    list
}

pub struct Captured {
    pub topic: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    headers: HeaderList,
}

impl Captured {
    pub fn event(&self) -> Event<'_> {
        Event {
            headers: self.headers.view(),
            ..event(self.key.as_deref(), self.value.as_deref())
        }
    }
}

impl Scene {
    /// Registers a capture's schemas and gives its records.
    pub fn load(&mut self, file: &str) -> Vec<Captured> {
        if file.ends_with(".avro.jsonl") || file.ends_with(".jsonschema.jsonl") {
            for line in lines(&file.replace(".jsonl", "-schemas.jsonl")) {
                let id = line["id"].as_u64().unwrap() as u32;
                let schema_type = SchemaType::from_registry(line["schemaType"].as_str());
                self.register(id, schema_type.unwrap(), line["schema"].as_str().unwrap());
            }
        }
        let bytes = |line: &Value, name: &str| match line[format!("{name}_base64")].as_str() {
            Some(encoded) => Some(BASE64_STANDARD.decode(encoded).unwrap()),
            None => line[name].as_str().map(Vec::from),
        };
        let record = |line: &Value| Captured {
            topic: line["topic"].as_str().unwrap().to_owned(),
            key: bytes(line, "key"),
            value: bytes(line, "value"),
            headers: headers(&line["headers"]),
        };
        lines(file).iter().map(record).collect()
    }

    /// Each violation with its line.
    pub fn play(&mut self, file: &str) -> Vec<(usize, Arc<Violation>)> {
        let records = self.load(file);
        let verdicts = records
            .iter()
            .map(|record| self.settle(&record.topic, &record.event()));
        (1..)
            .zip(verdicts)
            .filter_map(|(line, verdict)| Some((line, verdict?)))
            .collect()
    }
}

#[test]
fn every_capture_gets_exactly_its_verdicts() {
    let tables = [read("verdicts.tsv"), read("more-verdicts.tsv")];
    let rows: Vec<Vec<_>> = (tables.iter().flat_map(|table| table.lines().skip(1)))
        .map(|row| row.split('\t').collect())
        .collect();
    assert!(rows.len() > 180);
    for row in rows {
        let found = Scene::default().play(row[0]);
        let found: Vec<_> = found
            .iter()
            .map(|(line, v)| format!("{line}:{}", v.rule))
            .collect();
        assert_eq!(found.join(" "), row[2].trim_matches('-'), "{}", row[0]);
    }
}

#[test]
fn a_generated_column_is_named_as_the_likely_cause() {
    let reason = &Scene::default().play("edge.schemas.jsonl")[0].1.reason;
    assert!(
        reason.starts_with("`g` was removed") && reason.contains("generated column"),
        "{reason}"
    );
}

#[test]
fn a_reason_names_the_likely_cause_only_for_the_source_that_has_it() {
    let reason = |file| Scene::default().play(file)[0].1.reason.clone();
    for file in [
        "mysql/drop_column.schemas.jsonl",
        "mysql/drop_column.plain.jsonl",
    ] {
        assert!(!reason(file).contains("generated"), "{}", reason(file));
    }
    for (file, words) in [
        ("edge.plain.jsonl", "generated column"),
        (
            "mysql/boolean_blocking_snapshot.schemas.jsonl",
            "TinyIntOneToBooleanConverter",
        ),
        (
            "field/mongodb_flattened_no_headers.schemas.jsonl",
            r#"evolution = "none""#,
        ),
        ("mysql/drop_pk.avro.jsonl", "so events have no key"),
    ] {
        assert!(reason(file).contains(words), "{}", reason(file));
    }
}

#[test]
fn a_widened_key_is_told_why_allowing_that_for_values_is_not_enough() {
    let file = "mysql/pk_bigint.schemas.jsonl";
    let words = "allows `type-widened` only in values";
    let reason = |policy| Scene::with_policy(policy).play(file)[0].1.reason.clone();
    assert!(reason("allow = ['type-widened']").contains(words));
    assert!(!reason("").contains(words));
    let mut scene = Scene::with_policy("allow = ['type-widened', 'key-changed']");
    assert_eq!(scene.play(file), []);
}

#[test]
fn tables_in_plain_json_have_a_baseline_each_under_several_types() {
    let file = "field/several_tables.plain.jsonl";
    assert_eq!(Scene::default().play(file).len(), 1);
    let mut scene = Scene::with_policy("several-types = true");
    assert_eq!(scene.play(file), []);
    let mut second = scene.load(file).remove(1);
    let value = String::from_utf8(second.value.take().unwrap()).unwrap();
    second.value = Some(value.replace(r#","y":2"#, "").into());
    assert_eq!(
        name(scene.settle(&second.topic, &second.event())),
        "field-removed"
    );
}

#[test]
fn changes_stop_waiting_once_the_policy_compares_no_schemas() {
    let file = "field/mongodb_flattened_no_headers.schemas.jsonl";
    for policy in ["evolution = 'none'", "format = 'bytes'"] {
        let mut scene = Scene::default();
        assert_eq!(scene.play(file).len(), 2);
        scene.policy = Scene::with_policy(policy).policy;
        let usual = scene.load(file).remove(1);
        assert_eq!(scene.settle(&usual.topic, &usual.event()), None);
        assert!(scene.baselines.pending_changes().is_empty());
    }
}

#[test]
fn an_expanded_outbox_is_told_its_policy_and_passes_under_it() {
    let file = "outbox-expanded.schemas.jsonl";
    let reason = &Scene::default().play(file)[0].1.reason;
    assert!(reason.contains(r#"evolution = "none""#), "{reason}");

    let mut scene = Scene::with_policy("evolution = 'none'");
    assert_eq!(scene.play(file), []);
    assert_eq!(scene.state_topic, []);
}

#[test]
fn members_decode_one_by_one_to_what_the_whole_does() {
    for file in ["shop.avro.jsonl", "shop.schemas.jsonl", "shop.plain.jsonl"] {
        let (mut scene, mut rows) = (Scene::default(), 0);
        for record in scene.load(file) {
            let (event, schemas) = (record.event(), |id, _| scene.lookup(id));
            let payload = (scene.gate).payload(&event, Side::Value, Framing::Confluent, &schemas);
            let Some(Payload { bytes, schema }) = payload.unwrap() else {
                continue;
            };
            let whole = schema.decode(bytes).unwrap();
            let split = schema.root(bytes).unwrap().members(|name, member| {
                let expected = whole.field(str::from_utf8(name).unwrap()).unwrap();
                assert_eq!(&member.decode().unwrap(), expected, "{file}");
                if let Some(Some(text)) = member.text() {
                    assert_eq!(expected.to_json(), text);
                }
                let mut columns = Vec::new();
                let row = member.members(|name, column| {
                    columns.push((String::from_utf8(name.into()).ok()?, column.decode()?));
                    Some(())
                });
                rows += usize::from(row.is_some() && name == b"after");
                assert!(row.is_none() || crate::schema::Datum::Struct(columns) == *expected);
                Some(())
            });
            assert!(split.is_some(), "{file}");
            let cut = schema.root(&bytes[..bytes.len() - 1]).unwrap();
            assert!(cut.members(|_, _| Some(())).is_none(), "{file}");
        }
        assert!(rows > 20, "{file}");
    }
}

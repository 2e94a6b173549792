//! Holds the gate against real Debezium output.

use base64::prelude::*;

use super::*;
use crate::policy::Framing;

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

pub struct Captured {
    pub topic: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

impl Captured {
    pub fn event(&self) -> Event<'_> {
        event(self.key.as_deref(), self.value.as_deref())
    }
}

impl Scene {
    /// Registers a capture's schemas and gives its records.
    pub fn load(&mut self, file: &str) -> Vec<Captured> {
        if file.ends_with(".avro.jsonl") {
            for line in lines(&file.replace(".avro.", ".avro-schemas.")) {
                let id = line["id"].as_u64().unwrap() as u32;
                self.register(id, SchemaType::Avro, line["schema"].as_str().unwrap());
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
    let table = read("verdicts.tsv");
    let rows: Vec<Vec<_>> = table
        .lines()
        .skip(1)
        .map(|row| row.split('\t').collect())
        .collect();
    assert!(rows.len() > 60);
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

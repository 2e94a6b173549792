//! Valid inputs for each target, most of them made of real Debezium events.

mod samples;

use base64::prelude::*;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest, HeartbeatRequest};
use serde_json::{Value, json};
use uuid::Uuid;

pub use self::samples::{database, registry_calls, settings};
use super::schemas::EVERY_PROTO_TYPE;
use super::wire::bytes_of;
use super::{files_in, gate, join, stored, text};
use crate::format::chunk::Cut;
use crate::format::claim_check::Check;
use crate::format::content::Layout;
use crate::format::dead_letter::moved;
use crate::format::kcat::DumpedRecord as Dumped;
use crate::format::replayed_copy::Rank;
use crate::format::reserved;
use crate::schema::{Columns, json};
use crate::wire::produce::{self, Terms, TopicPartition};
use crate::wire::{Batch, Codec, Draft, Encoded, Record, RequestHeader};

type Seeds = Vec<Vec<u8>>;

/// The lines of each capture whose name ends so.
fn captures(folder: &str, ending: &str) -> Vec<Vec<Vec<u8>>> {
    let files = files_in(&format!("tests/captures/{folder}")).into_iter();
    let lines = |file: Vec<u8>| text(&file).lines().map(|it| it.into()).collect();
    let wanted = files.filter(|(path, _)| path.to_string_lossy().ends_with(ending));
    wanted.map(|(_, file)| lines(file)).collect()
}

/// The first record with a value of each captured topic.
fn events(ending: &str) -> Vec<Dumped> {
    let lines = captures("", ending).concat();
    let records = lines.iter().map(|line| Dumped::parse(line).unwrap());
    let mut seen = std::collections::HashSet::new();
    records
        .filter(|it| it.content.value.is_some() && seen.insert(it.topic.clone()))
        .collect()
}

fn example(name: &str) -> Vec<u8> {
    let mut files = files_in("schemas").into_iter();
    files.find(|(path, _)| path.ends_with(name)).unwrap().1
}

/// Keys, values and headers in Kafka's encoding.
pub fn records() -> Seeds {
    let long = [&b"\x06key\xd0\x0f"[..], &[b'v'; 1000]].concat();
    let headers = b"\x06\x02a\x01\x02a\x02b\x16headgate.id\x00";
    vec![
        b"\x01\x01\x00".to_vec(),
        b"\x10{\"a\": 1}\x01\x00".to_vec(),
        [&b"\x02k\x0e{\"a\":1}"[..], headers].concat(),
        [&long[..], headers].concat(),
        [&long[..], b"\x02\x02\xff\x00"].concat(),
    ]
}

fn encoded(codec: Codec) -> Encoded {
    let bodies = records();
    let records = bodies
        .iter()
        .map(|body| Record::from_body(1000, body).unwrap());
    let drafts = records.map(|record| reserved::escape(&record));
    Batch::blank(true)
        .rebuild(codec, drafts, usize::MAX)
        .unwrap()
}

pub fn batches() -> Seeds {
    Codec::ALL
        .map(|codec| bytes_of(&encoded(codec)).into())
        .into()
}

pub fn responses() -> Seeds {
    let settings = b"\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\0\0\xff\xff\x04\0\x011\0\0\0\x01\0\x09listeners\0\x03a:1\0\0\0";
    let assignment = b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x07\xff\xff\xff\xff";
    [batches(), vec![settings.to_vec(), assignment.to_vec()]].concat()
}

pub fn compressed() -> Seeds {
    let raw_snappy = b"\x02\x03\x08abc".to_vec();
    let each = Codec::ALL.map(|codec| [&[codec as u8][..], &encoded(codec).payload].concat());
    each.into_iter().chain([raw_snappy]).collect()
}

pub fn requests() -> Seeds {
    let header = |api, version| RequestHeader {
        api,
        version,
        correlation_id: 1,
        client_id: Some("fuzz".into()),
    };
    let terms = Terms {
        transactional_id: Some("tx".into()),
        acks: -1,
        timeout_ms: 1000,
    };
    let batches = [("a", 0), ("a", 1), ("b", 0)].map(|(topic, partition)| {
        let topic = topic.into();
        (TopicPartition { topic, partition }, encoded(Codec::Zstd))
    });
    let topic = FetchTopic::default().with_partitions(vec![FetchPartition::default(); 2]);
    let fetch = FetchRequest::default().with_topics(vec![topic; 2]);
    let produces =
        [3, 8, 9, 11].map(|it| produce::encode(&header(ApiKey::Produce, it), &terms, &batches));
    let fetches = [4, 7, 12, 13, 15].map(|it| header(ApiKey::Fetch, it).encode_request(&fetch));
    let heartbeats =
        [3, 4].map(|it| header(ApiKey::Heartbeat, it).encode_request(&HeartbeatRequest::default()));
    let others = fetches.into_iter().chain(heartbeats);
    produces
        .iter()
        .map(|parts| parts.concat())
        .chain(others.map(|frame| frame.unwrap().into()))
        .collect()
}

pub fn plain_events() -> Seeds {
    events(".plain.jsonl")
        .into_iter()
        .filter_map(|it| Some(it.content.value?.to_vec()))
        .filter(|it| it.starts_with(b"{"))
        .collect()
}

fn connect_parts(bytes: &[u8]) -> Option<[&[u8]; 2]> {
    Some([
        json::find(bytes, &["schema"])?,
        json::find(bytes, &["payload"])?,
    ])
}

pub fn connect() -> Seeds {
    let sides = events(".schemas.jsonl")
        .into_iter()
        .flat_map(|it| [it.content.key, it.content.value]);
    sides
        .filter_map(|it| connect_parts(&it?).map(join))
        .collect()
}

/// A registry dump's schemas, by id.
fn registered(lines: &[Vec<u8>]) -> Vec<(u64, String)> {
    let versions = lines
        .iter()
        .map(|it| serde_json::from_slice::<Value>(it).unwrap());
    let read = |it: Value| Some((it["id"].as_u64()?, it["schema"].as_str()?.to_owned()));
    versions.filter_map(read).collect()
}

pub fn avro() -> Seeds {
    let schemas = registered(&captures("", ".avro-schemas.jsonl").concat());
    let sides = events(".avro.jsonl")
        .into_iter()
        .flat_map(|it| [it.content.key, it.content.value]);
    let seed = |framed: bytes::Bytes| {
        let (_, schema) = schemas
            .iter()
            .find(|(id, _)| *id == u64::from(framed[4]))
            .unwrap();
        join([schema.as_bytes(), &framed[5..]])
    };
    let every_type = json!({"type": "record", "name": "a.R", "aliases": ["Q"], "fields": [
        {"name": "next", "type": ["null", "R"], "default": null},
        {"name": "m", "type": {"type": "map", "values": {"type": "array", "items": "null"}}},
        {"name": "e", "type": {"type": "enum", "name": "E", "symbols": ["A"], "default": "A"}},
        {"name": "f", "type": {"type": "fixed", "name": "F", "size": 1, "logicalType": "decimal", "precision": 2, "scale": 1}},
    ]});
    let made = join([
        every_type.to_string().as_bytes(),
        b"\x00\x02\x02k\x04\x00\x00\x00\x07",
    ]);
    sides.flatten().map(seed).chain([made]).collect()
}

fn json_schema_texts() -> [String; 4] {
    let nullable = |it| json!({"oneOf": [{"type": "null"}, it]});
    [
        json!({"type": "object", "required": ["a"], "additionalProperties": false, "properties": {
            "a": {"type": "integer"}, "b": nullable(json!({"type": "array", "items": {"enum": ["x", null]}})),
        }}),
        json!({"definitions": {"n": {"type": ["number", "string"]}}, "additionalProperties": {
            "anyOf": [{"$ref": "#/definitions/n"}, {"type": "array"}, {"type": "object"}]}}),
        json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "$dynamicAnchor": "r",
            "allOf": [{"properties": {"a": {"minimum": 0}}}], "if": {"required": ["b"]}, "then": {"not": {"const": 1}},
            "unevaluatedProperties": {"uniqueItems": true, "prefixItems": [{"pattern": "^x"}], "items": {"$dynamicRef": "#r"}}}),
        json!({"$schema": "http://json-schema.org/draft-04/schema#", "dependencies": {"a": ["b"]},
            "properties": {"a": {"type": "integer"}}, "patternProperties": {"^b": {"maxItems": 3}}}),
    ]
    .map(|it| it.to_string())
}

const FOR_JSON_SCHEMAS: &str = r#"{"a":1,"b":["x",null]}"#;

pub fn json_schemas() -> Seeds {
    let seed = |schema: String| join([&schema, FOR_JSON_SCHEMAS, r#"{"a":1.0,"b":null}"#, "null"]);
    json_schema_texts().map(seed).into()
}

pub fn proto_payloads() -> Seeds {
    let scalars = b"\x08\x01\x10\x03\x19\0\0\0\0\0\0\0\0\x25\0\0\0\0\x2a\x01c\x32\x01\xff\x58\x01";
    let nested = b"\x3a\x02\x01\x02\x4a\x05\x0a\x01k\x12\x00\x52\x02\x68\x07\xe2\x12\x00\x7b\x7c";
    vec![scalars.to_vec(), nested.to_vec()]
}

const PROTO_2: &str = r#"syntax = "proto2"; package a.b; import "confluent/type/decimal.proto";
    message R { required int32 id = 1 [default = 2]; optional group G = 2 { repeated sint32 n = 3 [packed = true]; }
    map<string, R> m = 4; optional confluent.type.Decimal d = 5; reserved 6; extensions 9 to 12; enum E { A = 0; } }"#;

pub fn proto_files() -> Seeds {
    let payloads = proto_payloads();
    vec![
        join([EVERY_PROTO_TYPE.as_bytes(), &payloads[0], &payloads[1]]),
        join([PROTO_2, "\x08\x01\x13\x14"]),
        join([example("example.shipments-value.proto"), Vec::new()]),
    ]
}

/// Every fifth of the captured migrations.
fn migrations(ending: &str) -> impl Iterator<Item = Vec<Vec<u8>>> + use<> {
    captures("evolution", ending).into_iter().step_by(5)
}

fn dumped(lines: &[Vec<u8>]) -> Vec<Dumped> {
    lines.iter().map(|it| Dumped::parse(it).unwrap()).collect()
}

pub fn schema_pairs() -> Seeds {
    let pair = |format: u8, old: &[u8], new: &[u8]| join([&[format][..], old, new]);
    let mut seeds = vec![pair(
        2,
        EVERY_PROTO_TYPE.as_bytes(),
        EVERY_PROTO_TYPE.as_bytes(),
    )];
    seeds.push(pair(
        2,
        PROTO_2.as_bytes(),
        PROTO_2.replace("int32", "int64").as_bytes(),
    ));
    for text in json_schema_texts() {
        seeds.push(pair(
            1,
            text.as_bytes(),
            text.replace("\"a\"", "\"c\"").as_bytes(),
        ));
    }
    let columns = Columns::of(FOR_JSON_SCHEMAS.as_bytes())
        .unwrap()
        .definition();
    seeds.push(pair(4, columns.text.as_bytes(), b"[]"));
    seeds.extend(samples::adapted_payloads());
    for (format, all) in [(0, avro()), (3, connect())] {
        let mut schemas: Vec<_> = all.iter().map(|it| super::split(it)[0]).collect();
        schemas.sort_by_key(|it| it.len());
        let small = schemas.windows(2).filter(|it| it[1].len() < 4000);
        seeds.extend(small.map(|it| pair(format, it[0], it[1])));
    }
    seeds
}

pub fn histories() -> Seeds {
    const ADAPT: &str = "mode = 'adapt'";
    let step = |letter: &str, rest: &[u8]| [letter.as_bytes(), rest].concat();
    let of_capture = |policy: &str, lines: &[Vec<u8>]| {
        let records = dumped(lines);
        let (first, last) = (&records[0], &records[records.len() - 1]);
        let key = step("k", first.content.key.as_deref().unwrap_or_default());
        let [old, new] =
            [first, last].map(|it| step("v", it.content.value.as_deref().unwrap_or_default()));
        join([policy.as_bytes(), &key, &old, &new, b"a", &new, &old, b"t"])
    };
    let row = |columns: Value, payload: Value| {
        let schema = json!({"type": "struct", "name": "R", "fields": columns});
        step(
            "v",
            json!({"schema": schema, "payload": payload})
                .to_string()
                .as_bytes(),
        )
    };
    let one = row(json!([{"field": "a", "type": "int8"}]), json!({"a": 1}));
    let other = row(
        json!([{"field": "b", "type": "string", "optional": true}]),
        json!({}),
    );
    let mut seeds = vec![
        join([
            &b"evolution = 'frozen'"[..],
            &one,
            &one,
            &other,
            b"r",
            &other,
            b"a",
            &other,
        ]),
        join([
            &b"several-types = true\nallow = ['field-removed']"[..],
            &one,
            &other,
            &one,
        ]),
        join([
            "",
            r#"0"int""#,
            r#"0"long""#,
            "v\0\0\0\0\0\x02",
            "k\0\0\0\0\0\x02",
            "v\0\0\0\0\x01\x02",
            "a",
        ]),
        join([
            "",
            &format!("1{}", json_schema_texts()[0]),
            "h\0\0\0\0\0",
            "v{\"a\":1}",
        ]),
        join([
            "",
            &format!("2{EVERY_PROTO_TYPE}"),
            "v\0\0\0\0\0\0\x08\x01",
            "v\0\0\0\0\0\x02\x02",
        ]),
        join([
            "framing = 'apicurio'",
            "2message A {}",
            "v\0\0\0\0\0\x03\x0a\x01A",
        ]),
    ];
    let wider = row(json!([{"field": "a", "type": "int16"}]), json!({"a": 1}));
    seeds.push(join([ADAPT.as_bytes(), &one, &wider, b"a", &wider]));
    let [old, new] = ["int", "long"].map(|kind| {
        let fields = json!([{"name": "a", "type": kind}]);
        format!(
            "0{}",
            json!({"type": "record", "name": "R", "fields": fields})
        )
    });
    seeds.push(join([
        ADAPT,
        &old,
        &new,
        "v\0\0\0\0\0\x02",
        "v\0\0\0\0\x01\x02",
    ]));
    for lines in migrations(".schemas.jsonl").chain(migrations(".plain.jsonl")) {
        seeds.extend(["", ADAPT].map(|policy| of_capture(policy, &lines)));
    }
    seeds
}

pub fn stand_ins() -> Seeds {
    let as_lines = |draft: Draft<'_>| {
        let headers = draft.headers.view().iter();
        let lines =
            headers.map(|(name, value)| [b"\n", name, b"=", value.unwrap_or_default()].concat());
        [
            draft.value.unwrap_or_default().to_vec(),
            lines.flatten().collect(),
        ]
        .concat()
    };
    let body = [&b"\x06key\x90\x03"[..], &[b'v'; 200], b"\x02\x02a\x02b"].concat();
    let record = Record::from_body(1000, &body).unwrap();
    let chunks = Layout::KEYED.map(|layout| {
        let cut = Cut::new(&record, layout, 0, 600, Uuid::nil()).unwrap();
        join((0..cut.count()).map(|at| as_lines(cut.chunk(&record, at, Some(at as i64), None))))
    });
    // A pointer stands here with its body for a value.
    let check = Check::new(&record, "orders", 0, 2000, Uuid::nil()).unwrap();
    let pointer = Draft {
        value: Some(check.body(&record)),
        ..check.pointer(&record, None)
    };
    let letter = stored::letter_of(record, 2000).remove(0);
    let mut copy = letter.clone();
    let moved = format!("41 2000 {} 90 3 overtaken", Uuid::nil());
    copy.headers.push_text(moved::HEADER, moved);
    copy.headers.extend(Rank::of_letter(41, 7).labels().view());
    chunks
        .into_iter()
        .chain([pointer, letter, copy].map(as_lines))
        .collect()
}

pub fn state_topics() -> Seeds {
    let of_history = |history: Vec<u8>| {
        let records = gate::play(&history).unwrap().into_iter();
        join(records.map(|it| [it.kind.as_bytes(), b"/1 ", &it.value].concat()))
    };
    histories()
        .into_iter()
        .take(6)
        .map(of_history)
        .chain(samples::state())
        .collect()
}

pub fn policies() -> Seeds {
    let files: Seeds = files_in("policies").into_iter().map(|it| it.1).collect();
    [join(&files)].into_iter().chain(files).collect()
}

pub fn corrections() -> Seeds {
    let line = |id: &str| {
        json!({"version": 1, "id": id.repeat(32), "topic": "orders", "timestamp": 1000,
            "key": {"row": {"id": 1}, "base64": BASE64_STANDARD.encode([0, 1])},
            "value": {"json": {"a": [1, "\" "]}},
            "headers": [["trace", {"text": "a"}], ["headgate.client.id", null]]})
    };
    let utf_16 = format!("\u{feff}{}", line("a"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    vec![format!("{}\n{:#}\n", line("a"), line("b")).into(), utf_16]
}

pub fn dump_lines() -> Seeds {
    let from_kcat =
        br#"{"topic":"t","headers":["a","1","b",null],"key":"\u0000k","payload":{"a":1}}"#;
    let files = [".plain.jsonl", ".avro.jsonl"]
        .iter()
        .flat_map(|it| captures("", it));
    files
        .map(|mut lines| lines.remove(0))
        .chain([from_kcat.to_vec()])
        .collect()
}

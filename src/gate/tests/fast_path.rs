//! Which records the fast path takes. Each one that it takes must pass without it too.

use super::*;
use crate::schema::json::MAX_DEPTH;
use crate::schema::tests::{damage, seeded};

const KEY: &[u8] = br#"{"id":1}"#;
const ROW: &str = r#"{"id":1,"note":"a","tags":[],"unseen":null}"#;

const PROTOBUF_KEY: &str = r#"syntax = "proto3"; package shop; message Key { int32 id = 1; }"#;
const PROTOBUF_VALUE: &str = r#"syntax = "proto3"; package shop;
    message Envelope { Value before = 1; Value after = 2; Source source = 3; string op = 4; }
    message Value { int32 id = 1; string note = 2; }
    message Source { int64 ts_ms = 1; }"#;
const PROTOBUF_ROW: &[u8] = b"\x08\x01\x12\x01a";

impl Scene {
    /// Whether the fast path takes a record of the topic `t`.
    fn takes(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> bool {
        let (baselines, schemas) = (self.baselines.of("t"), |id, _| self.lookup(id));
        let mut judge = self.gate.batch("t", &self.policy, &baselines, &schemas);
        let event = event(key, value);
        let is_taken = judge.fast_path.take().is_some_and(|it| it.passes(&event));
        if is_taken {
            assert_eq!(judge.judge(&event), Verdict::Pass, "{key:?} {value:?}");
        }
        is_taken
    }

    /// The rule that the general path finds broken, or "pass", for a record that is left to it.
    #[track_caller]
    fn rule_in_full(&mut self, key: Option<&[u8]>, value: &[u8]) -> &'static str {
        assert!(!self.takes(key, Some(value)), "the fast path takes it");
        name(self.send(key, Some(value)))
    }
}

fn plain_at(source_ts_ms: i64, op: &str, before: &str, after: &str) -> Vec<u8> {
    let source = json!({"table": "t", "ts_ms": source_ts_ms});
    format!(r#"{{"before":{before},"after":{after},"source":{source},"op":"{op}","ts_ms":9}}"#)
        .into_bytes()
}

/// An event that is later than the one which the baselines were learned from.
fn plain(op: &str, before: &str, after: &str) -> Vec<u8> {
    plain_at(2, op, before, after)
}

fn insert(row: &str) -> Vec<u8> {
    plain("c", "null", row)
}

fn plain_topic(key: Option<&[u8]>) -> Scene {
    let mut scene = Scene::default();
    assert_eq!(
        scene.rule_in_full(key, &plain_at(1, "c", "null", ROW)),
        "pass"
    );
    scene
}

/// An envelope under a schema's first message, with `row` in each of the fields of these numbers.
fn protobuf(id: u32, op: u8, numbers: &[u8], row: &[u8]) -> Vec<u8> {
    let mut payload = vec![0];
    for number in numbers {
        payload.extend([(number << 3) | 2, row.len() as u8]);
        payload.extend(row);
    }
    payload.extend(b"\x1a\x02\x08\x01\x22\x01");
    payload.push(op);
    framed(id, &payload)
}

/// With a key and an insert of the topic.
fn protobuf_topic() -> (Scene, Vec<u8>, Vec<u8>) {
    let mut scene = Scene::default();
    scene.register(1, SchemaType::Protobuf, PROTOBUF_KEY);
    scene.register(2, SchemaType::Protobuf, PROTOBUF_VALUE);
    let (key, value) = (
        framed(1, b"\0\x08\x01"),
        protobuf(2, b'c', &[2], PROTOBUF_ROW),
    );
    assert_eq!(scene.rule_in_full(Some(&key), &value), "pass");
    (scene, key, value)
}

#[test]
fn the_usual_protobuf_records_are_taken() {
    let (scene, key, _) = protobuf_topic();
    for (op, numbers) in [(b'c', &[2][..]), (b'u', &[1, 2]), (b'd', &[1])] {
        let value = protobuf(2, op, numbers, PROTOBUF_ROW);
        assert!(scene.takes(Some(&key), Some(&value)), "{}", char::from(op));
    }
    assert!(scene.takes(Some(&key), None));
}

#[test]
fn protobuf_that_has_lost_a_column_or_does_not_fit_is_not_taken() {
    let (mut scene, key, value) = protobuf_topic();
    let text_for_id = protobuf(2, b'c', &[2], b"\x0a\x01a");
    assert_eq!(
        scene.rule_in_full(Some(&key), &text_for_id),
        "payload-mismatch"
    );
    let cut_key = &key[..key.len() - 1];
    assert_eq!(
        scene.rule_in_full(Some(cut_key), &value),
        "payload-mismatch"
    );

    let without_note = PROTOBUF_VALUE.replace("string note = 2;", "");
    scene.register(3, SchemaType::Protobuf, &without_note);
    let lost = protobuf(3, b'c', &[2], b"\x08\x01");
    assert_eq!(scene.rule_in_full(Some(&key), &lost), "field-removed");
}

#[test]
fn another_message_of_the_baselines_file_is_not_taken() {
    let (scene, key, _) = protobuf_topic();
    // An empty payload is valid under every message.
    assert!(scene.takes(Some(&key), Some(&framed(2, &[0]))));
    assert!(!scene.takes(Some(&key), Some(&framed(2, &[2, 2]))));
}

#[test]
fn the_usual_plain_envelopes_are_taken() {
    let scene = plain_topic(Some(KEY));
    let other = r#"{"id":-2.5,"note":null,"tags":[{"a":"é"}],"unseen":null}"#;
    for (op, before, after) in [
        ("c", "null", ROW),
        ("u", "null", other),
        ("u", ROW, other),
        ("d", ROW, "null"),
    ] {
        let value = plain(op, before, after);
        assert!(
            scene.takes(Some(KEY), Some(&value)),
            "{op} {before} {after}"
        );
    }
    assert!(scene.takes(Some(KEY), None));
}

#[test]
fn a_plain_row_with_a_lost_column_or_another_kind_is_not_taken() {
    for (from, to, rule) in [
        (r#""note":"a","#, "", "field-removed"),
        (r#","unseen":null"#, "", "field-removed"),
        (r#""a""#, "7", "type-changed"),
        ("1", r#""1""#, "type-changed"),
        ("[]", "{}", "type-changed"),
    ] {
        let (mut scene, row) = (plain_topic(Some(KEY)), ROW.replace(from, to));
        assert_eq!(scene.rule_in_full(Some(KEY), &insert(&row)), rule, "{row}");
    }
}

#[test]
fn a_plain_key_of_another_kind_is_not_taken() {
    let (mut scene, key) = (plain_topic(Some(KEY)), &br#"{"id":"1"}"#[..]);
    assert!(!scene.takes(Some(key), None));
    assert_eq!(scene.rule_in_full(Some(key), &insert(ROW)), "key-changed");
}

#[test]
fn a_key_with_a_schema_is_not_taken_once_the_policy_says_plain_json() {
    let key = br#"{"schema":{"type":"int32"},"payload":1}"#;
    let mut scene = plain_topic(Some(key));
    assert!(scene.takes(Some(key), Some(&insert(ROW))));
    scene.policy.format = crate::policy::Expected::Json;
    assert!(!scene.takes(Some(key), Some(&insert(ROW))));
}

#[test]
fn a_kind_is_taken_only_once_it_has_been_learned() {
    let mut scene = plain_topic(Some(KEY));
    let value = insert(&ROW.replace("null", "true"));
    assert_eq!(scene.rule_in_full(Some(KEY), &value), "pass");
    assert!(scene.takes(Some(KEY), Some(&value)));
}

#[test]
fn an_envelope_with_a_second_after_is_not_taken() {
    for spelling in ["after", r"\u0061fter"] {
        let value = insert(&format!(r#"{ROW},"{spelling}":{{"id":1}}"#));
        let rule = plain_topic(Some(KEY)).rule_in_full(Some(KEY), &value);
        assert_eq!(rule, "field-removed", "{spelling}");
    }
}

#[test]
fn a_null_key_is_taken_only_where_the_table_has_none() {
    let value = insert(ROW);
    assert!(plain_topic(None).takes(None, Some(&value)));
    assert_eq!(
        plain_topic(Some(KEY)).rule_in_full(None, &value),
        "key-changed"
    );

    let (scene, _, value) = protobuf_topic();
    assert!(!scene.takes(None, Some(&value)));
}

#[test]
fn a_row_that_is_nested_past_the_limit_is_not_taken() {
    // The row itself is one of the levels.
    let nested = |levels: usize| {
        let arrays = "[".repeat(levels - 1) + &"]".repeat(levels - 1);
        insert(&ROW.replace("[]", &arrays))
    };
    let mut scene = plain_topic(Some(KEY));
    assert!(scene.takes(Some(KEY), Some(&nested(MAX_DEPTH))));
    assert_eq!(
        scene.rule_in_full(Some(KEY), &nested(MAX_DEPTH + 1)),
        "malformed"
    );
}

#[test]
fn a_damaged_record_is_taken_only_if_it_passes_in_full() {
    let mut random = seeded();
    let in_plain_json = (plain_topic(Some(KEY)), KEY.to_vec(), plain("u", ROW, ROW));
    for (scene, key, value) in [in_plain_json, protobuf_topic()] {
        let mut taken = 0;
        for _ in 0..2000 {
            let [bad_key, bad_value] = [&key, &value].map(|it| damage(&mut random, it));
            taken += usize::from(scene.takes(Some(&bad_key), Some(&value)));
            taken += usize::from(scene.takes(Some(&key), Some(&bad_value)));
        }
        assert!((100..3900).contains(&taken), "{taken}");
    }
}

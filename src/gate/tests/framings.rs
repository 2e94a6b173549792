//! Schema ids in headers, Apicurio's framings, and how a record names its Protobuf message.

use super::*;

const FILE: &str = r#"syntax = "proto3"; package shop;
    message Number { int32 n = 1; }
    message Outer { map<string, string> labels = 1; message Text { string t = 1; } }"#;
const NUMBER: &[u8] = b"\x08\x01";
const TEXT: &[u8] = b"\x0a\x01x";

impl Scene {
    fn rule_with_header(&mut self, (wanted, header): (&str, &[u8]), value: &[u8]) -> &'static str {
        let mut headers = crate::wire::HeaderList::default();
        headers.push(wanted.as_bytes(), Some(header));
        name(self.settle(
            "t",
            &Event {
                key: None,
                value: Some(value),
                headers: headers.view(),
            },
        ))
    }

    fn with_protobuf(policy: &str) -> Self {
        let mut scene = Self::with_policy(policy);
        scene.register(1, SchemaType::Protobuf, FILE);
        scene.registry.insert(
            SchemaId::Guid([7; 16]),
            Arc::clone(&scene.registry[&SchemaId::Id(1)]),
        );
        scene
    }
}

#[test]
fn message_indexes_choose_the_message_in_every_spelling() {
    let mut scene = Scene::with_protobuf("several-types = true");
    for (indexes, payload, rule) in [
        (&[0][..], NUMBER, "pass"),
        (&[2, 0], NUMBER, "pass"),
        (&[0], b"", "pass"),
        (&[0], TEXT, "payload-mismatch"),
        // Counting the map's hidden message, and not.
        (&[4, 2, 2], TEXT, "pass"),
        (&[4, 2, 0], TEXT, "pass"),
        (&[4, 2, 2], NUMBER, "payload-mismatch"),
        (&[2, 18], b"", "payload-mismatch"),
        (&[0xfe, 0xff, 0xff, 0x7f], b"", "payload-mismatch"),
        (&[], b"", "payload-mismatch"),
    ] {
        assert_eq!(
            scene.rule(&framed(1, &[indexes, payload].concat())),
            rule,
            "{indexes:?}"
        );
    }
    assert_eq!(scene.state_topic.len(), 2);
}

#[test]
fn a_guid_in_a_header_outranks_the_prefix() {
    let mut scene = Scene::with_protobuf("evolution = 'none'");
    let header = |guid, indexes: &[u8]| [&[1], &[guid; 16][..], indexes].concat();
    let mut rule =
        |header: &[u8], value| scene.rule_with_header(("__value_schema_id", header), value);
    assert_eq!(rule(&header(7, &[0]), NUMBER), "pass");
    assert_eq!(rule(&header(7, &[4, 2, 2]), TEXT), "pass");
    assert_eq!(rule(&framed(1, &[0]), NUMBER), "pass");
    let prefixed = framed(1, &[0]);
    assert_eq!(rule(&header(7, &[0]), &prefixed), "payload-mismatch");
    assert_eq!(rule(&header(8, &[0]), NUMBER), "unknown-schema");

    assert_eq!(scene.rule(&header(8, &[0])), "unknown-format");
}

#[test]
fn a_binary_key_does_not_send_the_caller_to_the_registry() {
    let scene = Scene::default();
    let baselines = scene.baselines.of("t");
    let mut judge = scene
        .gate
        .batch("t", &scene.policy, &baselines, &|_, _| Lookup::NotAsked);
    for key in [&[1; 20][..], &[0; 8], &[&[0][..], &[77; 15]].concat()] {
        assert_eq!(judge.judge(&event(Some(key), Some(b"{}"))), Verdict::Pass);
    }
}

#[test]
fn apicurios_framings_are_read_where_a_policy_sets_them() {
    let named_text = [b"\x06\x0a\x04Text", TEXT].concat();
    let mut scene = Scene::with_protobuf("framing = 'apicurio'");
    assert_eq!(scene.rule(&framed(1, &named_text)), "pass");
    assert_eq!(
        scene.rule(&framed(1, b"\x06\x0a\x04Nope")),
        "payload-mismatch"
    );

    let mut scene = Scene::with_protobuf("framing = 'apicurio-2'");
    let id = 1u64.to_be_bytes();
    assert_eq!(scene.rule(&[&[0], &id[..], &named_text].concat()), "pass");
    assert_eq!(
        scene.rule_with_header(("apicurio.value.globalId", &id), &named_text),
        "pass"
    );
}

#[test]
fn a_message_that_apicurio_does_not_name_is_the_first() {
    let mut scene = Scene::with_protobuf("framing = 'apicurio'");
    assert_eq!(scene.rule(&framed(1, NUMBER)), "pass");
    assert_eq!(scene.rule(&framed(1, b"")), "pass");
    assert_eq!(scene.rule(&framed(1, TEXT)), "payload-mismatch");
}

#[test]
fn an_encrypted_message_leaves_its_clear_twin_checked() {
    let mut scene = Scene::with_protobuf("");
    let rules = json!({"encodingRules": [{"type": "ENCRYPT_PAYLOAD"}]});
    let opaque = Definition::new(Format::Protobuf, FILE.into()).under_rules(Some(&rules));
    (scene.registry).insert(SchemaId::Id(2), Schema::new(opaque).into());
    let rules = [1, 2, 1].map(|id| scene.rule(&framed(id, b"\x04\x02\x02\xff")));
    assert_eq!(rules, ["payload-mismatch", "pass", "payload-mismatch"]);
}

#[test]
fn a_registered_file_is_judged_by_the_message_that_the_topic_carries() {
    let mut scene = Scene::with_protobuf("");
    scene.register(
        2,
        SchemaType::Protobuf,
        &FILE.replace("int32 n", "string n"),
    );
    scene.register(
        3,
        SchemaType::Protobuf,
        &FILE.replace("string t = 1", "string t = 2"),
    );
    assert_eq!(scene.admit(1), Admission::Accepted { baseline: None });

    let text = |id| framed(id, &[4, 2, 2]);
    scene.rule(&text(1));
    assert!(matches!(scene.admit(2), Admission::Accepted { .. }));
    let Admission::Refused {
        violation,
        change: Some(record),
        ..
    } = scene.admit(3)
    else {
        panic!("accepted")
    };
    assert!(
        violation
            .reason
            .starts_with("`t` changed its field number from 1 to 2")
    );
    scene.apply(record);
    assert_eq!(scene.send(None, Some(&text(3))), Some(violation));

    scene.apply(scene.refuse_in_registry(2).unwrap());
    assert_eq!(scene.rule(&text(2)), "registry-refused");
}

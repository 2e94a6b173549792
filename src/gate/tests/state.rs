//! The records of baselines: their released format, and agreement between sidecars.

use super::*;

const INT: &str = r#"{"type":"int32"}"#;
const BASELINE: &str = r#"{"version":1,"topic":"t","moves":[{"side":"value","revision":0,"schema":{"format":"connect-json","text":"{\"type\":\"int32\"}"}}]}"#;
const CHANGE: &str = r#"{"version":1,"id":"0123456789ab","topic":"t","side":"value","schema":{"format":"connect-json","text":"{\"type\":\"int64\"}"}}"#;
const APPROVAL: &str =
    r#"{"version":1,"id":"0123456789ab","topic":"t","approved":true,"by":"operator"}"#;

fn number(schema: &str) -> Vec<u8> {
    format!(r#"{{"schema":{schema},"payload":1}}"#).into_bytes()
}

#[test]
fn version_1_records_are_written_and_read_as_released() {
    let mut scene = Scene::default();
    scene.rule(&number(INT));
    assert_eq!(
        scene.state_topic,
        [StateRecord {
            kind: "baseline",
            value: BASELINE.into()
        }]
    );

    let long = number(r#"{"type":"int64"}"#);
    scene
        .baselines
        .apply("change", 0, CHANGE.as_bytes())
        .unwrap();
    assert_eq!(
        scene.send(None, Some(&long)).unwrap().change.as_deref(),
        Some("0123456789ab")
    );

    let approval = scene.baselines.pending_changes()[0].approve("operator");
    assert_eq!(
        approval,
        StateRecord {
            kind: "decision",
            value: APPROVAL.into()
        }
    );
    scene.apply(approval);
    assert_eq!(scene.rule(&long), "pass");
}

#[test]
fn every_optional_field_of_version_1_is_read() {
    let baseline = r#"{"version":1,"topic":"t","source_ts_ms":5,"snapshot":true,"moves":[{"side":"key",
        "record_type":"R","revision":0,"refines":true,"schema":{"format":"avro","text":"\"F\"",
        "references":[{"name":"F","text":"{\"type\":\"fixed\",\"name\":\"F\",\"size\":1}"}]}}]}"#;
    let change = r#"{"version":1,"id":"c","topic":"t","side":"key","record_type":"R","source_ts_ms":6,
        "registry_refused":"no","schema":{"format":"avro","text":"\"int\""},"added_later":1}"#;
    let (gate, mut baselines) = (Gate::default(), Baselines::default());
    baselines.apply("baseline", 0, baseline.as_bytes()).unwrap();
    baselines.apply("change", 0, change.as_bytes()).unwrap();

    let of_topic = baselines.of("t");
    let tables = &of_topic.history(Side::Key, "R").unwrap().tables;
    let first = &tables.schemas(&Default::default())[0];
    assert_eq!(
        (first.first.time_ms(), first.is_from_snapshot),
        (Some(5), true)
    );
    let pending = baselines.pending_changes()[0];
    assert_eq!(pending.registry_refused.as_deref(), Some("no"));
    assert_eq!(
        gate.describe(&baselines.of("t"), pending),
        ["the schema changed from fixed(1) to int32"]
    );
}

#[test]
fn learned_columns_and_protobuf_messages_are_stored_as_released() {
    let mut scene = Scene::default();
    scene.rule(br#"{"before":null,"after":{"id":1,"note":null},"source":{},"op":"c"}"#);
    scene.register(1, SchemaType::Protobuf, "message A {} message B {}");
    scene.settle("u", &event(None, Some(&framed(1, &[2, 2]))));
    let endings = [
        r#""schema":{"format":"plain-json","text":"[[\"id\",\"number\"],[\"note\",null]]"}}]}"#,
        r#""schema":{"format":"protobuf","text":"message A {} message B {}","message":"B"}}]}"#,
    ];
    for (at, ending) in endings.iter().enumerate() {
        assert!(
            scene.state_topic[at].value.ends_with(ending.as_bytes()),
            "{ending}"
        );
    }
}

#[test]
fn a_record_that_cannot_be_read_is_an_error_that_says_why() {
    let mut baselines = Baselines::default();
    let mut error = |kind, value: &str| {
        baselines
            .apply(kind, 0, value.as_bytes())
            .unwrap_err()
            .to_string()
    };
    assert!(error("baseline", r#"{"version":2}"#).contains("needs a newer headgate"));
    assert!(error("baseline", r#"{"version":1}"#).contains("missing field `topic`"));
    assert!(error("mystery", r#"{"version":1}"#).contains("unknown kind `mystery`"));
}

#[test]
fn of_two_first_baselines_the_lower_offset_wins_on_both_sides_at_once() {
    let mut scene = Scene::default();
    let (ours, theirs) = (bare("id:int32"), bare("id:string"));
    let records =
        [event(None, Some(&theirs)), event(Some(&ours), Some(&ours))].map(|e| scene.ask("t", &e));
    for verdict in records {
        let Verdict::NeedsStateRecord(record) = verdict else {
            panic!("no state record")
        };
        scene.apply(record);
    }
    assert_eq!(scene.baselines.of("t").schemas.revision(Side::Key, ""), 0);
    assert_eq!(scene.rule(&theirs), "pass");
    assert_eq!(scene.rule(&ours), "type-changed");
}

#[test]
fn judging_makes_progress_and_survives_a_restart_whatever_other_sidecars_write() {
    let mut random = crate::schema::tests::seeded();
    let shapes = [
        "a:int32",
        "a:int32 b:int32?",
        "a:int32 b:int32? c:int32?",
        "a:int64",
        "b:int32? a:int32",
    ];
    for _ in 0..30 {
        let (mut scene, mut in_flight) = (Scene::default(), Vec::new());
        let mut records = Vec::new();
        for _ in 0..20 {
            let key = bare(shapes[random.usize(..2)]);
            let value = update(random.choice(shapes).unwrap(), random.i64(0..20));
            match (
                random.u8(..4),
                scene.ask("t", &event(Some(&key), Some(&value))),
            ) {
                (0, Verdict::NeedsStateRecord(record)) => in_flight.push(record),
                (1, _) => in_flight.drain(..).for_each(|record| scene.apply(record)),
                (2, _) => scene.approve_all(),
                // This asserts that no state record is asked for twice.
                _ => drop(scene.send(Some(&key), Some(&value))),
            }
            records.push((key, value));
        }
        let mut restarted = Scene::default();
        scene
            .state_topic
            .iter()
            .for_each(|record| restarted.apply(record.clone()));
        for (key, value) in &records {
            let event = event(Some(key), Some(value));
            assert_eq!(restarted.ask("t", &event), scene.ask("t", &event));
        }
    }
}

//! How baselines start, move and hold.

use super::*;

const ID: &str = "id:int32";
const ID_AND_NOTE: &str = "id:int32 note:string?";

#[test]
fn an_added_column_becomes_part_of_the_contract() {
    let mut scene = Scene::default();
    assert_eq!(scene.rule(&update(ID, 100)), "pass");
    assert_eq!(scene.rule(&update(ID_AND_NOTE, 200)), "pass");
    assert_eq!(
        scene.rule(&update("id:int32 other:string?", 300)),
        "field-removed"
    );
}

#[test]
fn history_sent_again_passes_but_a_column_dropped_again_does_not() {
    let mut scene = Scene::default();
    scene.rule(&update(ID, 100));
    scene.rule(&update(ID_AND_NOTE, 200));
    assert_eq!(scene.rule(&update(ID, 150)), "pass");
    assert_eq!(scene.rule(&update(ID, 200)), "pass");
    assert_eq!(scene.rule(&envelope(ID, "r", 150)), "pass");
    assert_eq!(scene.state_topic.len(), 2);

    assert_eq!(scene.rule(&envelope(ID, "r", 900)), "field-removed");
    assert_eq!(scene.rule(&update(ID, 201)), "field-removed");
    assert_eq!(scene.rule(&update(ID, 150)), "pass");
}

#[test]
fn an_earlier_schema_passes_where_events_carry_no_time() {
    let mut scene = Scene::default();
    assert_eq!(
        [ID, ID_AND_NOTE, ID].map(|columns| scene.rule(&bare(columns))),
        ["pass"; 3]
    );
}

#[test]
fn a_snapshot_under_a_new_schema_is_judged_like_any_change() {
    let mut scene = Scene::default();
    scene.rule(&update(ID_AND_NOTE, 100));
    assert_eq!(scene.rule(&envelope(ID, "r", 200)), "field-removed");
}

#[test]
fn the_envelope_around_the_row_may_change_freely() {
    let mut scene = Scene::with_policy("evolution = 'frozen'");
    scene.rule(&update(ID, 100));
    let mut upgraded: Value = serde_json::from_slice(&update(ID, 200)).unwrap();
    upgraded["schema"]["fields"][2]["fields"] = json!([{"field": "lsn", "type": "string"}]);
    upgraded["payload"]["source"] = json!({"lsn": "0/1"});
    assert_eq!(scene.rule(upgraded.to_string().as_bytes()), "pass");
}

#[test]
fn producers_taking_turns_with_equivalent_schemas_do_not_churn_the_state() {
    let mut scene = Scene::default();
    for ts in 0..20 {
        let columns = ["a:int32 b:int32", "b:int32 a:int32"][ts % 2];
        assert_eq!(scene.rule(&update(columns, ts as i64)), "pass");
    }
    assert_eq!(scene.state_topic.len(), 2);
}

#[test]
fn a_record_that_violates_on_one_side_moves_neither_baseline() {
    let mut scene = Scene::default();
    scene.send(Some(&bare(ID)), Some(&update(ID, 100)));
    let verdict = scene.send(
        Some(&bare("id:int32 region:int32?")),
        Some(&update(ID_AND_NOTE, 200)),
    );
    assert_eq!(name(verdict), "key-changed");
    assert_eq!(scene.send(Some(&bare(ID)), Some(&update(ID, 300))), None);
}

#[test]
fn a_payload_that_does_not_fit_starts_no_baseline() {
    let mut scene = Scene::default();
    let misfit = connect(&row(ID).0, &json!({"id": "secret"}));
    let violation = scene.send(Some(&bare(ID)), Some(&misfit)).unwrap();
    assert_eq!(
        (violation.rule, violation.path.as_str()),
        (Rule::PayloadMismatch, "id")
    );
    assert!(!violation.reason.contains("secret"), "{}", violation.reason);
    assert_eq!(scene.state_topic, []);
}

#[test]
fn a_tombstone_passes_but_its_key_is_checked() {
    let mut scene = Scene::default();
    assert_eq!(scene.send(None, None), None);
    assert_eq!(scene.send(Some(&bare(ID)), None), None);
    assert_eq!(
        name(scene.send(Some(&bare("id:int64")), None)),
        "key-changed"
    );
}

#[test]
fn a_reason_names_the_column_once_with_old_and_new_and_the_way_out() {
    let mut scene = Scene::default();
    scene.rule(&update("id:int32 total:int32", 100));
    let violation = scene
        .send(None, Some(&update("id:int32 total:string", 200)))
        .unwrap();
    let id = violation.change.as_deref().unwrap();
    assert_eq!(violation.path, "total");
    assert_eq!(
        violation.reason,
        format!(
            "`total` changed from int32 to string, which policy `default` does not allow. \
             Undo the change, or run `headgate changes approve --replay {id}`"
        )
    );
}

#[test]
fn a_reason_stays_short_and_printable_whatever_the_columns_are_called() {
    let columns: Vec<_> = (0..50)
        .map(|n| format!("{n}\u{1b}[2J\n{}:int32", "é".repeat(5000)))
        .collect();
    let mut scene = Scene::default();
    scene.rule(&bare(&columns.join(" ")));
    let violation = scene.send(None, Some(&bare(ID))).unwrap();
    for text in [&violation.reason, &violation.path] {
        assert!(
            text.len() < 1500 && !text.contains(char::is_control),
            "{text}"
        );
    }
    assert!(violation.reason.contains("and 48 more"));
}

#[test]
fn an_allowed_rule_passes_without_hiding_the_others() {
    let mut scene = Scene::with_policy("allow = ['type-widened']");
    scene.rule(&bare("a:int32 b:int32"));
    assert_eq!(scene.rule(&bare("a:int64 b:int32?")), "made-optional");
    assert_eq!(scene.rule(&bare("a:int64 b:int32")), "pass");
    assert_eq!(scene.rule(&bare("a:int16 b:int32")), "type-narrowed");
}

#[test]
fn a_frozen_schema_refuses_even_an_added_column() {
    let mut scene = Scene::with_policy("evolution = 'frozen'");
    scene.rule(&bare(ID));
    assert_eq!(scene.rule(&bare(ID_AND_NOTE)), "schema-frozen");
}

#[test]
fn each_record_type_can_have_its_own_baseline() {
    let record =
        |name, fields| json!({"type": "record", "name": name, "fields": fields}).to_string();
    for (policy, second_type) in [("several-types = true", "pass"), ("", "field-removed")] {
        let mut scene = Scene::with_policy(policy);
        scene.register(
            1,
            SchemaType::Avro,
            &record("Placed", json!([{"name": "a", "type": "int"}])),
        );
        scene.register(
            2,
            SchemaType::Avro,
            &record("Paid", json!([{"name": "b", "type": "int"}])),
        );
        scene.register(
            3,
            SchemaType::Avro,
            &record("Placed", json!([{"name": "a", "type": "long"}])),
        );
        let rules = [1, 2, 3].map(|id| scene.rule(&framed(id, &[2])));
        assert_eq!(rules, ["pass", second_type, "type-widened"]);
    }
}

#[test]
fn a_table_of_1600_columns_is_judged() {
    let columns: Vec<_> = (0..1600).map(|n| format!("column_{n}:int64?")).collect();
    let mut scene = Scene::default();
    assert_eq!(scene.rule(&update(&columns.join(" "), 1)), "pass");
    assert_eq!(
        scene.rule(&update(&columns[1..].join(" "), 2)),
        "field-removed"
    );
}

#[test]
fn a_producer_inventing_schemas_cannot_open_changes_without_end() {
    let mut scene = Scene::default();
    scene.rule(&bare(ID));
    let refusals: Vec<_> = (0..110)
        .map(|n| {
            scene
                .send(None, Some(&bare(&format!("c{n}:int32"))))
                .unwrap()
        })
        .collect();
    assert_eq!(
        refusals
            .iter()
            .filter(|violation| violation.change.is_some())
            .count(),
        100
    );
    assert_eq!(scene.rule(&bare(ID_AND_NOTE)), "pass");
}

//! Debezium's plain JSON, whose columns are learned, and JSON under a schema that a policy names.

use super::*;

fn plain(after: &Value, source_ts_ms: i64) -> Vec<u8> {
    let envelope =
        json!({"before": null, "after": after, "source": {"ts_ms": source_ts_ms}, "op": "u"});
    envelope.to_string().into_bytes()
}

#[test]
fn a_columns_kind_is_learned_from_the_first_row_that_shows_it() {
    let mut scene = Scene::with_policy("evolution = 'frozen'");
    let values = [
        json!(null),
        json!("NaN"),
        json!(1.5),
        json!("-Infinity"),
        json!(2),
        json!(null),
    ];
    for value in values {
        assert_eq!(
            scene.rule(&plain(&json!({"id": 1, "c": value}), 1)),
            "pass",
            "{value}"
        );
    }
    assert_eq!(scene.state_topic.len(), 2);
    let violation = scene
        .send(None, Some(&plain(&json!({"id": 1, "c": "secret"}), 2)))
        .unwrap();
    assert!(
        violation
            .reason
            .starts_with("`c` changed from number to string"),
        "{}",
        violation.reason
    );
}

#[test]
fn one_dropped_column_is_one_change_whichever_columns_are_null() {
    let mut scene = Scene::default();
    scene.rule(&plain(&json!({"a": 1, "b": null, "gone": 1}), 1));
    let rows = [json!({"a": null, "b": "x"}), json!({"a": 1, "b": null})];
    for row in &rows {
        assert_eq!(scene.rule(&plain(row, 5)), "field-removed");
        // A lagging partition teaches the baseline another kind meanwhile.
        assert_eq!(
            scene.rule(&plain(&json!({"a": 1, "b": "x", "gone": 1}), 2)),
            "pass"
        );
    }
    assert_eq!(scene.baselines.pending_changes().len(), 1);
    scene.approve_all();
    assert_eq!(rows.map(|row| scene.rule(&plain(&row, 5))), ["pass"; 2]);
    assert_eq!(
        scene.rule(&plain(&json!({"a": "x", "b": null}), 6)),
        "type-changed"
    );
}

#[test]
fn plain_history_passes_but_a_column_dropped_again_does_not() {
    let mut scene = Scene::default();
    scene.rule(&plain(&json!({"id": 1, "a": null}), 100));
    assert_eq!(
        scene.rule(&plain(&json!({"id": 1, "a": null, "new": true}), 200)),
        "pass"
    );
    assert_eq!(
        scene.rule(&plain(&json!({"id": 1, "a": "x", "new": null}), 300)),
        "pass"
    );
    assert_eq!(scene.rule(&plain(&json!({"id": 1, "a": "x"}), 150)), "pass");
    assert_eq!(
        scene.rule(&plain(&json!({"id": 1, "a": "x"}), 250)),
        "field-removed"
    );
}

#[test]
fn the_key_of_a_plain_delete_and_of_its_tombstone_is_checked() {
    let mut scene = Scene::default();
    scene.send(Some(br#"{"id":1}"#), Some(&plain(&json!({"id": 1}), 1)));
    let delete = plain(&Value::Null, 2);
    for value in [Some(&delete[..]), None] {
        assert_eq!(scene.send(Some(br#"{"id":2}"#), value), None);
        assert_eq!(
            name(scene.send(Some(br#"{"id":"2"}"#), value)),
            "key-changed"
        );
    }
}

#[test]
fn turning_schemas_on_or_off_changes_the_format() {
    let values = [plain(&json!({"id": 1}), 1), update("id:int32", 1)];
    for [first, second] in [[0, 1], [1, 0]] {
        let mut scene = Scene::default();
        scene.rule(&values[first]);
        assert_eq!(scene.rule(&values[second]), "format-changed");
        scene.approve_all();
        assert_eq!(scene.rule(&values[second]), "pass");
    }
}

#[test]
fn learning_always_settles() {
    let mut random = crate::schema::tests::seeded();
    let mut verdicts = std::collections::HashSet::new();
    for policy in ["", "allow = ['field-removed', 'type-changed']"].repeat(20) {
        let mut scene = Scene::with_policy(policy);
        for _ in 0..30 {
            let columns = ["a", "b", "c"].into_iter().take(random.usize(1..=3));
            let row = columns
                .map(|name| {
                    (
                        name,
                        random.choice([json!(null), json!(1), json!(1), json!("x")]),
                    )
                })
                .collect();
            let value = plain(&row, random.i64(0..10));
            let verdict = scene.rule(&value);
            assert_eq!(scene.rule(&value), verdict);
            verdicts.insert(verdict);
            if verdict != "pass" && random.bool() {
                // The change that waits may be of another time at which the table had these columns.
                for _ in 0..2 {
                    let Some(violation) = scene.send(None, Some(&value)) else {
                        break;
                    };
                    let changes = scene.baselines.pending_changes();
                    let is_it = |it: &&&Pending| violation.change.as_ref() == Some(&it.id);
                    scene.apply(changes.iter().find(is_it).unwrap().approve("operator"));
                }
                assert_eq!(scene.rule(&value), "pass", "{row}");
            }
        }
    }
    assert_eq!(verdicts.len(), 3);
}

#[test]
fn a_named_schema_takes_the_place_of_learning() {
    let name = "example.customers.json";
    let schemas = [(
        name.into(),
        include_str!("../../../schemas/example.customers.json").into(),
    )];
    let policy = [(
        "p.toml".into(),
        format!("topics = ['*']\nschema = '{name}'"),
    )];
    let policy = Policies::parse_with_schemas(&policy, &schemas, &[])
        .unwrap()
        .governing("t")
        .unwrap();
    let mut scene = Scene {
        policy: Policy::clone(&policy),
        ..Scene::default()
    };

    let mut customers = scene.load("shop.plain.jsonl");
    customers.retain(|record| record.topic == "shop.public.customers");
    assert!(
        customers.len() > 3
            && customers
                .iter()
                .all(|record| scene.settle("t", &record.event()).is_none())
    );

    let violation = scene
        .send(None, Some(&plain(&json!({"id": 1, "email": "secret"}), 1)))
        .unwrap();
    assert_eq!(
        (violation.rule, violation.path.as_str()),
        (Rule::PayloadMismatch, "after.email")
    );
    assert!(!violation.reason.contains("secret"));
    assert_eq!(scene.rule(b"{"), "malformed");
}

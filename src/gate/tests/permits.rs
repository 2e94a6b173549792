//! Permits, which approve a change before it comes.

use super::*;
use crate::format::state::permits::{Permit, PermitUsed, PermitWithdrawn};
use crate::format::state::{Kind, check_optional};

const OLD: &str = "id:int32 a:int32? b:int32?";
const WITHOUT_A: &str = "id:int32 b:int32?";

/// A state record's time is its offset here.
fn permit(rules: &str, columns: &str, expires_ms: i64) -> StateRecord {
    let words = |text: &str| text.split_whitespace().map(String::from).collect();
    Permit {
        id: format!("for {columns}"),
        topic: "t".into(),
        rules: words(rules),
        columns: words(columns),
        expires_ms,
        by: "ada".into(),
    }
    .encode()
}

fn scene_with(permit: StateRecord) -> Scene {
    let mut scene = Scene::default();
    scene.send(Some(&bare("id:int32")), Some(&update(OLD, 1)));
    scene.apply(permit);
    scene
}

#[test]
fn a_permit_approves_one_change_and_no_second() {
    let mut scene = scene_with(permit("field-removed", "a b", 99));
    assert_eq!(scene.rule(&update(WITHOUT_A, 2)), "pass");
    assert!(scene.baselines.pending_changes().is_empty());
    assert!(scene.baselines.of("t").permits().is_empty());
    assert_eq!(scene.rule(&update("id:int32", 3)), "field-removed");
}

#[test]
fn a_permit_covers_only_its_rules_in_its_columns_while_it_lasts() {
    for (permit, columns) in [
        (permit("field-removed", "b", 99), WITHOUT_A),
        (permit("type-widened", "a", 99), WITHOUT_A),
        (permit("field-removed", "a", 99), "id:int32"),
        (permit("field-removed", "a b", 99), "id:int32 b:int64?"),
        (permit("field-removed", "a", 1), WITHOUT_A),
    ] {
        let mut scene = scene_with(permit);
        assert_eq!(
            scene.rule(&update(columns, 2)),
            "field-removed",
            "{columns}"
        );
        assert_eq!(scene.baselines.of("t").permits().len(), 1);
    }
}

#[test]
fn a_permit_lets_no_event_overtake_those_that_are_held() {
    let mut scene = Scene::default();
    scene.rule(&update(OLD, 1));
    assert_eq!(scene.rule(&update(WITHOUT_A, 2)), "field-removed");
    scene.apply(permit("field-removed", "a b", 99));
    assert_eq!(scene.rule(&update(WITHOUT_A, 3)), "field-removed");
    assert_eq!(scene.rule(&update("id:int32", 4)), "field-removed");
}

#[test]
fn a_permit_to_remove_a_column_outlasts_that_column_becoming_optional() {
    let mut scene = Scene::default();
    scene.rule(&update("id:int32 a:int32 b:int32", 1));
    scene.apply(permit("field-removed", "a", 99));
    for (time, columns, expected, permits) in [
        (2, "id:int32 a:int32? b:int32", "pass", 1),
        (3, "id:int32 b:int32", "pass", 0),
        (4, "id:int32 b:int32?", "made-optional", 0),
    ] {
        assert_eq!(scene.rule(&update(columns, time)), expected);
        assert_eq!(scene.baselines.of("t").permits().len(), permits);
    }
}

#[test]
fn an_event_that_calls_a_column_optional_may_arrive_after_its_approved_removal() {
    let mut scene = Scene::default();
    scene.rule(&update("id:int32 a:int32 b:int32", 1));
    scene.apply(permit("field-removed", "a", 99));
    for (time, columns, expected) in [
        (4, "id:int32 b:int32", "pass"),
        (2, "id:int32 a:int32? b:int32", "pass"),
        (3, "id:int32 a:int32? b:int32?", "made-optional"),
    ] {
        assert_eq!(scene.rule(&update(columns, time)), expected, "{columns}");
    }
}

#[test]
fn a_column_that_becomes_optional_is_otherwise_a_change_like_any_other() {
    for (rules, columns, expected, permits) in [
        ("field-removed", "a", "made-optional", 1),
        ("type-widened", "id", "made-optional", 1),
        ("made-optional", "id", "pass", 0),
    ] {
        let mut scene = scene_with(permit(rules, columns, 99));
        assert_eq!(
            scene.rule(&update("id:int32? a:int32? b:int32?", 2)),
            expected
        );
        assert_eq!(scene.baselines.of("t").permits().len(), permits);
    }
}

/// Opens the change of an event, as the registration of its schema does ahead of it.
fn open(scene: &mut Scene, value: &[u8]) {
    let Verdict::NeedsStateRecord(record) = scene.ask("t", &event(None, Some(value))) else {
        panic!("it opens no change")
    };
    scene.apply(record);
}

#[test]
fn two_steps_that_are_both_opened_before_their_events_pass_in_either_order() {
    let steps = [update(WITHOUT_A, 2), update("id:int32", 3)];
    for order in [[0, 1], [1, 0]] {
        let mut scene = scene_with(permit("field-removed", "a", 99));
        scene.apply(permit("field-removed", "b", 99));
        steps.iter().for_each(|it| open(&mut scene, it));
        assert_eq!(order.map(|it| scene.rule(&steps[it])), ["pass"; 2]);
        assert!(scene.baselines.of("t").permits().is_empty());
    }
}

#[test]
fn a_change_that_was_held_behind_another_stays_held_whatever_is_decided_of_that() {
    for decide in [Pending::approve, Pending::reject] {
        let mut scene = scene_with(permit("field-removed", "a", 99));
        assert_eq!(
            scene.rule(&update("id:int32 a:int32? b:int64?", 2)),
            "type-widened"
        );
        let second = update("id:int32 b:int64?", 3);
        assert_eq!(scene.rule(&second), "field-removed");
        scene.apply(decide(scene.baselines.pending_changes()[0], "ada"));
        assert_eq!(scene.rule(&second), "field-removed");
        assert_eq!(scene.baselines.of("t").permits().len(), 1);
    }
}

#[test]
fn a_permit_is_not_spent_on_the_value_of_an_earlier_event_whose_key_is_held() {
    let (mut scene, key) = (
        scene_with(permit("field-removed", "a", 99)),
        bare("id:int64"),
    );
    for (time, columns) in [(2, WITHOUT_A), (3, "id:int32")] {
        let refusal = scene.send(Some(&key), Some(&update(columns, time)));
        assert_eq!(name(refusal), "key-changed");
    }
    assert_eq!(scene.baselines.of("t").permits().len(), 1);
}

#[test]
fn a_key_and_a_value_that_change_together_are_approved_together_or_not_at_all() {
    let (key, value) = (bare("id:int64"), update("id:int64 a:int32? b:int32?", 2));
    for (rules, expected, pending) in [
        ("key-changed", "key-changed", 2),
        ("key-changed type-widened", "pass", 0),
    ] {
        let mut scene = scene_with(permit(rules, "id", 99));
        assert_eq!(name(scene.send(Some(&key), Some(&value))), expected);
        assert_eq!(scene.baselines.pending_changes().len(), pending);
    }
}

#[test]
fn a_permit_comes_before_adapting_unless_it_was_withdrawn() {
    let withdrawn = PermitWithdrawn {
        id: "for a".into(),
        topic: "t".into(),
        by: "ada".into(),
        why: None,
    };
    for (withdrawal, expected) in [
        (None, r#"{"id":7,"b":7}"#),
        (Some(withdrawn.encode()), r#"{"id":7,"a":null,"b":7}*"#),
    ] {
        let mut scene = scene_with(permit("field-removed", "a", 99));
        scene.policy.mode = crate::policy::Mode::Adapt;
        withdrawal.into_iter().for_each(|it| scene.apply(it));
        assert_eq!(scene.row_of(&update(WITHOUT_A, 2)), expected);
    }
}

#[test]
fn a_release_that_knows_no_permits_reaches_the_same_baselines() {
    let mut scene = scene_with(permit("field-removed", "a", 99));
    scene.rule(&update(WITHOUT_A, 2));
    let (of_permits, others): (Vec<_>, Vec<_>) =
        (scene.state_topic.iter()).partition(|it| it.kind.starts_with("permit"));
    assert_eq!(of_permits[0].value, br#"{"version":1,"optional":true,"id":"for a","topic":"t","rules":["field-removed"],"columns":["a"],"expires_ms":99,"by":"ada"}"#);
    assert_eq!(
        PermitUsed::decode(&of_permits[1].value)
            .unwrap()
            .changes
            .len(),
        1
    );
    assert!(
        of_permits
            .iter()
            .all(|it| check_optional(it.kind, &it.value).is_ok())
    );
    let mut earlier = Scene::default();
    others.into_iter().for_each(|it| earlier.apply(it.clone()));
    assert_eq!(earlier.rule(&update(WITHOUT_A, 3)), "pass");
}

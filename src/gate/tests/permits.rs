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
        id: "p1".into(),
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
        id: "p1".into(),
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
    assert_eq!(of_permits[0].value, br#"{"version":1,"optional":true,"id":"p1","topic":"t","rules":["field-removed"],"columns":["a"],"expires_ms":99,"by":"ada"}"#);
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

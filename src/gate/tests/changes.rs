//! Pending changes, from a refusal to an operator's answer.

use super::*;

const BOTH: &str = "id:int32 total:int32";
const ID: &str = "id:int32";

fn avro(fields: &Value) -> String {
    json!({"type": "record", "name": "Row", "fields": fields}).to_string()
}

impl Scene {
    pub fn admit(&self, id: u32) -> Admission {
        let schema = &self.registry[&SchemaId::Id(id)];
        self.gate.judge_schema(
            "t",
            &self.policy,
            &self.baselines.of("t"),
            Side::Value,
            schema,
        )
    }

    pub fn refuse_in_registry(&self, id: u32) -> Option<StateRecord> {
        let schema = &self.registry[&SchemaId::Id(id)];
        self.gate.refused_by_registry(
            "t",
            &self.policy,
            &self.baselines.of("t"),
            Side::Value,
            schema,
            "409: no",
        )
    }
}

#[test]
fn a_refused_schema_opens_one_change_that_approval_lifts() {
    let mut scene = Scene::default();
    scene.rule(&update(BOTH, 100));
    let ids = [200, 300].map(|ts| {
        scene
            .send(None, Some(&update(ID, ts)))
            .unwrap()
            .change
            .clone()
    });
    let [change] = scene.baselines.pending_changes()[..] else {
        panic!("not one change")
    };
    assert_eq!(ids, [Some(change.id.clone()), Some(change.id.clone())]);
    assert_eq!((change.first_seen_ms, change.changes_key()), (1, false));
    assert_eq!(
        scene.gate.describe(&scene.baselines.of("t"), change),
        ["`total` was removed (it was int32)"]
    );

    scene.approve_all();
    assert!(scene.baselines.pending_changes().is_empty());
    assert!(
        scene
            .baselines
            .approved_on(ids[0].as_ref().unwrap())
            .is_some()
    );
    assert_eq!(scene.rule(&update(ID, 200)), "pass");
    assert_eq!(scene.rule(&update(BOTH, 150)), "pass");
    assert_eq!(scene.rule(&update(BOTH, 400)), "required-field-added");
}

#[test]
fn a_rejected_change_stays_refused_and_can_still_be_approved() {
    let mut scene = Scene::default();
    scene.rule(&bare(BOTH));
    scene.rule(&bare(ID));
    scene.apply(scene.baselines.pending_changes()[0].reject("operator"));
    assert!(
        scene
            .send(None, Some(&bare(ID)))
            .unwrap()
            .reason
            .contains("was rejected")
    );
    scene.approve_all();
    assert_eq!(scene.rule(&bare(ID)), "pass");
}

#[test]
fn a_change_to_key_and_value_opens_both_in_order() {
    let mut scene = Scene::default();
    scene.send(Some(&bare(ID)), Some(&bare(ID)));
    let wider = bare("id:int64");
    assert_eq!(name(scene.send(Some(&wider), Some(&wider))), "key-changed");
    let keys: Vec<_> = scene
        .baselines
        .pending_changes()
        .iter()
        .map(|c| c.changes_key())
        .collect();
    assert_eq!(keys, [true, false]);
    scene.approve_all();
    assert_eq!(scene.send(Some(&wider), Some(&wider)), None);
}

#[test]
fn a_change_built_on_an_approved_one_flows_and_stops_waiting() {
    let mut scene = Scene::default();
    let later = bare("id:int32 note:string?");
    for value in [&bare(BOTH), &bare(ID), &later] {
        scene.rule(value);
    }
    scene.apply(scene.baselines.pending_changes()[0].approve("operator"));
    assert_eq!(scene.rule(&later), "pass");
    assert!(scene.baselines.pending_changes().is_empty());
}

#[test]
fn a_registration_and_its_events_share_one_change() {
    let mut scene = Scene::default();
    scene.register(
        1,
        SchemaType::Avro,
        &avro(&json!([{"name": "a", "type": "int"}])),
    );
    scene.register(
        2,
        SchemaType::Avro,
        &avro(&json!([{"name": "a", "type": "long"}])),
    );
    let Admission::Accepted {
        baseline: Some(record),
    } = scene.admit(1)
    else {
        panic!("refused")
    };
    scene.apply(record);
    assert_eq!(scene.admit(1), Admission::Accepted { baseline: None });

    let Admission::Refused {
        violation,
        change: Some(record),
        ..
    } = scene.admit(2)
    else {
        panic!("accepted")
    };
    scene.apply(record);
    assert_eq!(scene.send(None, Some(&framed(2, &[2]))), Some(violation));
    let source = scene.baselines.pending_changes()[0]
        .definition
        .source()
        .unwrap();
    assert!(source.schema_type == SchemaType::Avro && source.text.contains("long"));
}

#[test]
fn a_schema_that_the_registry_refused_is_held_under_any_evolution_until_approved() {
    for policy in ["", "evolution = 'none'"] {
        let mut scene = Scene::with_policy(policy);
        scene.register(1, SchemaType::Avro, &avro(&json!([])));
        let late_copy = scene.refuse_in_registry(1).unwrap();
        scene.apply(late_copy.clone());
        assert_eq!(scene.refuse_in_registry(1), None);
        let violation = scene.send(None, Some(&framed(1, &[]))).unwrap();
        assert!(violation.rule == Rule::RegistryRefused && violation.reason.contains("409: no"));

        scene.approve_all();
        scene.apply(late_copy);
        assert_eq!(scene.refuse_in_registry(1), None);
        assert_eq!(scene.rule(&framed(1, &[])), "pass");
    }
}

#[test]
fn a_baseline_set_ahead_of_its_events_is_dated_by_the_first_of_them() {
    let mut scene = Scene::default();
    scene.rule(&update(ID, 100));
    let wider = update("id:int32 note:string?", 200);
    let text = serde_json::from_slice::<Value>(&wider).unwrap()["schema"].to_string();
    let schema = scene.gate.embedded(text.as_bytes());
    let admission = scene.gate.judge_schema(
        "t",
        &scene.policy,
        &scene.baselines.of("t"),
        Side::Value,
        &schema,
    );
    let Admission::Accepted {
        baseline: Some(record),
    } = admission
    else {
        panic!("refused")
    };
    scene.apply(record);

    assert_eq!(scene.rule(&update(ID, 199)), "pass");
    assert_eq!(scene.rule(&wider), "pass");
    assert_eq!(scene.rule(&update(ID, 201)), "field-removed");
}

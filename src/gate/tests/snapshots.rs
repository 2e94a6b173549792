//! Baselines through a snapshot, and baselines that are forgotten.

use super::*;
use crate::cdc::Origin;
use crate::format::state::Kind;
use crate::format::state::forget::Forget;

/// The same baselines, after their way through a snapshot's JSON.
pub(super) fn restored(baselines: &Baselines) -> Baselines {
    let json = serde_json::to_string(&baselines.snapshot()).unwrap();
    let restored = Baselines::restore(serde_json::from_str(&json).unwrap()).unwrap();
    assert_eq!(serde_json::to_string(&restored.snapshot()).unwrap(), json);
    assert_eq!(restored.waiting_bytes, baselines.waiting_bytes);
    restored
}

const OWN_TOPIC: &str = "db.public.a";

/// The rule that an event of a table breaks, in Connect JSON.
fn rule(scene: &mut Scene, topic: &str, (table, lsn): (&str, i64), columns: &str) -> &'static str {
    let mut value: Value = serde_json::from_slice(&envelope(columns, "u", 0)).unwrap();
    let texts = ["connector", "name", "schema", "table"].map(|it| (it, "string"));
    let fields = texts.into_iter().chain([("lsn", "int64")]);
    let fields = fields.map(|(field, kind)| json!({"field": field, "type": kind}));
    value["schema"]["fields"][2]["fields"] = fields.collect();
    value["payload"]["source"] = json!({
        "connector": "postgresql", "name": "db", "schema": "public", "table": table, "lsn": lsn,
    });
    name(scene.settle(topic, &event(None, Some(value.to_string().as_bytes()))))
}

fn forget(scene: &mut Scene, topic: &str, table: Option<&str>) {
    let table = table.map(|name| Origin {
        connector: Some("db".into()),
        db: None,
        schema: Some("public".into()),
        table: Some(name.into()),
    });
    let (topic, by) = (topic.into(), "ada".into());
    scene.apply(Forget { topic, table, by }.encode());
}

#[test]
fn a_forgotten_topic_takes_its_next_schema_as_new_and_is_held_to_that() {
    for table in [None, Some("a")] {
        let scene = &mut Scene::default();
        let (old, new) = ("id:int32 old:string?", "id:int32 new:string?");
        assert_eq!(rule(scene, OWN_TOPIC, ("a", 1), old), "pass");
        assert_eq!(rule(scene, OWN_TOPIC, ("a", 2), new), "field-removed");
        forget(scene, OWN_TOPIC, table);
        assert_eq!(scene.baselines.topics().count(), 0);
        assert_eq!(scene.baselines.waiting_bytes, 0);
        assert_eq!(rule(scene, OWN_TOPIC, ("a", 3), new), "pass");
        assert_eq!(
            rule(scene, OWN_TOPIC, ("a", 4), "id:int32"),
            "field-removed"
        );
    }
}

#[test]
fn forgetting_one_table_of_a_shared_topic_leaves_the_others_held_even_if_they_are_not_noted() {
    let scene = &mut Scene::default();
    let (x, y) = ("id:int32 x:string?", "id:int32 y:string?");
    for table in ["a", "b"] {
        assert_eq!(
            rule(scene, "t", (table, 1), "id:int32 x:string? y:string?"),
            "pass"
        );
    }
    assert_eq!(rule(scene, "t", ("a", 2), x), "field-removed");
    assert_eq!(rule(scene, "t", ("b", 2), y), "field-removed");
    forget(scene, "t", Some("never-seen"));
    assert_eq!(scene.baselines.pending_changes().len(), 2);

    forget(scene, "t", Some("a"));
    let held = scene.baselines.pending_changes().into_iter();
    let held = Vec::from_iter(held.map(|it| it.origin().unwrap().to_string()));
    assert_eq!(held, ["public.b"]);
    assert_eq!(rule(scene, "t", ("b", 3), y), "field-removed");
}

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

/// An event of a table in Connect JSON.
fn of(table: &str, lsn: i64, columns: &str) -> Vec<u8> {
    let mut event: Value = serde_json::from_slice(&envelope(columns, "u", 0)).unwrap();
    let fields = [
        ("connector", "string"),
        ("table", "string"),
        ("lsn", "int64"),
    ];
    let fields = fields.map(|(field, kind)| json!({"field": field, "type": kind}));
    event["schema"]["fields"][2]["fields"] = fields.to_vec().into();
    event["payload"]["source"] = json!({"connector": "postgresql", "table": table, "lsn": lsn});
    event.to_string().into_bytes()
}

fn forget(scene: &mut Scene, table: Option<&str>) {
    let table = table.map(|name| Origin {
        table: Some(name.into()),
        ..Origin::default()
    });
    let (topic, by) = ("t".into(), "ada".into());
    scene.apply(Forget { topic, table, by }.encode());
}

#[test]
fn a_forgotten_topic_takes_its_next_schema_as_new_and_is_held_to_that() {
    for table in [None, Some("a")] {
        let mut scene = Scene::default();
        assert_eq!(scene.rule(&of("a", 1, "id:int32 old:string?")), "pass");
        assert_eq!(
            scene.rule(&of("a", 2, "id:int32 new:string?")),
            "field-removed"
        );
        forget(&mut scene, table);
        assert_eq!(scene.baselines.topics().count(), 0);
        assert_eq!(scene.baselines.waiting_bytes, 0);
        assert_eq!(scene.rule(&of("a", 3, "id:int32 new:string?")), "pass");
        assert_eq!(scene.rule(&of("a", 4, "id:int32")), "field-removed");
    }
}

#[test]
fn forgetting_one_table_of_a_topic_leaves_the_others_held() {
    let mut scene = Scene::default();
    for table in ["a", "b"] {
        assert_eq!(
            scene.rule(&of(table, 1, "id:int32 x:string? y:string?")),
            "pass"
        );
    }
    assert_eq!(
        scene.rule(&of("a", 2, "id:int32 x:string?")),
        "field-removed"
    );
    assert_eq!(
        scene.rule(&of("b", 2, "id:int32 y:string?")),
        "field-removed"
    );
    forget(&mut scene, Some("never-seen"));
    assert_eq!(scene.baselines.pending_changes().len(), 2);

    forget(&mut scene, Some("a"));
    let baselines = scene.baselines.of("t");
    let tables = Vec::from_iter(baselines.tables().iter().map(ToString::to_string));
    let held = baselines
        .pending()
        .iter()
        .map(|it| it.origin().unwrap().to_string());
    assert_eq!(
        (tables, Vec::from_iter(held)),
        (vec!["b".into()], vec!["b".into()])
    );
    assert_eq!(
        scene.rule(&of("b", 3, "id:int32 y:string?")),
        "field-removed"
    );
}

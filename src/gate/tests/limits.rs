//! What a topic, or very many, can make the gate hold.

use super::*;

/// A schema of its own for each number, which no policy tells from the others.
fn documented(number: usize, name: &str, column: &str, doc_bytes: usize) -> Vec<u8> {
    let (mut schema, payload) = row(&format!("{column}:int32"));
    schema["name"] = name.into();
    schema["doc"] = format!("{number}{}", " ".repeat(doc_bytes)).into();
    connect(&schema, &payload)
}

impl Scene {
    /// As `send`, without the search of the state topic that makes that quadratic.
    fn flood(&mut self, topic: &str, value: &[u8]) -> Option<Arc<Violation>> {
        self.state_topic.clear();
        self.settle(topic, &event(None, Some(value)))
    }
}

#[test]
fn records_under_their_baselines_compile_nothing_however_many_topics_take_turns() {
    let mut scene = Scene {
        has_no_snapshots: true,
        ..Scene::default()
    };
    let key = bare("id:int32");
    let topics: Vec<_> = (0..200)
        .map(|n| {
            (
                format!("t{n}"),
                update(&format!("id:int32 c{n}:string"), 100),
            )
        })
        .collect();
    let round = |scene: &mut Scene| {
        for (topic, value) in &topics {
            assert_eq!(scene.settle(topic, &event(Some(&key), Some(value))), None);
        }
    };
    round(&mut scene);
    // As if other topics had pushed these out of every cache.
    scene.gate = Gate::default();
    assert_eq!(
        allocation_counter::measure(|| round(&mut scene)).count_total,
        0
    );
}

#[test]
fn a_baseline_stops_moving_after_10000_schemas_and_remembers_1000() {
    let mut scene = Scene::default();
    let schema = |number| documented(number, "R", "id", 0);
    for number in 0..10_002 {
        assert_eq!(scene.flood("t", &schema(number)), None);
    }
    let baselines = scene.baselines.of("t");
    let baseline = &baselines.histories()[0];
    assert_eq!(baseline.revision, 10_000);
    let is_remembered = |number| {
        let text = crate::schema::json::find(&schema(number), &["schema"])
            .unwrap()
            .to_vec();
        baseline
            .find(scene.gate.embedded(&text).fingerprint())
            .is_some()
    };
    assert_eq!([8998, 8999].map(is_remembered), [false, true]);
    assert_eq!(scene.rule(&bare("other:int32")), "field-removed");
}

#[test]
fn a_topic_keeps_256_baselines_and_further_record_types_pass() {
    let mut scene = Scene::with_policy("several-types = true");
    for number in 0..260 {
        assert_eq!(
            scene.flood("t", &documented(0, &format!("R{number}"), "id", 0)),
            None
        );
    }
    assert_eq!(scene.baselines.of("t").histories().len(), 256);
}

#[test]
fn waiting_changes_are_bounded_in_bytes_but_every_topic_can_open_one() {
    let mut scene = Scene::default();
    let opens = |scene: &mut Scene, topic: &str, number, doc_bytes| {
        assert_eq!(scene.flood(topic, &bare("id:int32")), None);
        let refusal = scene.flood(topic, &documented(number, "R", "other", doc_bytes));
        refusal.unwrap().change.is_some()
    };
    let on_one_topic = [0, 1, 2].map(|number| opens(&mut scene, "a", number, 2_800_000));
    assert_eq!(on_one_topic, [true, true, false]);

    scene.has_no_snapshots = true;
    scene.baselines.waiting_bytes += 64 << 20;
    let with_all_topics_full = [0, 1].map(|number| opens(&mut scene, "b", number, 0));
    assert_eq!(with_all_topics_full, [true, false]);
    scene.approve_all();
    assert_eq!(scene.baselines.waiting_bytes, 64 << 20);
}

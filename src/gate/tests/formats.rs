//! How a key's or a value's format is recognised.

use super::*;

const KEY: &str = r#"{"type":"record","name":"Key","fields":[{"name":"id","type":"int"}]}"#;

#[test]
fn values_with_no_schema_need_only_be_well_formed_json() {
    let mut scene = Scene::default();
    for (value, rule) in [
        (&br#" {"a": [1, 2.5e3, null]} "#[..], "pass"),
        (b"42", "pass"),
        (br#"{"schema":"public","payload":"p"}"#, "pass"),
        (br#"{"schema":null,"payload":{"a":1}}"#, "pass"),
        (br#"{"a":"#, "malformed"),
        (b"{\"a\":\"\xff\"}", "malformed"),
        (b"[1] [2]", "malformed"),
        (br#"{"schema":{"type":"int33"},"payload":1}"#, "malformed"),
        (b"hello", "unknown-format"),
        (b"", "unknown-format"),
        (b"\0\0\0", "unknown-format"),
        (&framed(9, b"x"), "unknown-schema"),
    ] {
        assert_eq!(scene.rule(value), rule, "{}", value.escape_ascii());
    }
    assert_eq!(scene.state_topic, []);
}

#[test]
fn connect_json_is_read_in_any_order_and_spacing() {
    let (schema, payload) = row("id:int32 note:string?");
    let mut scene = Scene::default();
    scene.rule(&connect(&schema, &payload));
    let reordered = json!({"payload": {"note": null, "id": 1}, "schema": schema});
    assert_eq!(scene.rule(format!("{reordered:#}\n").as_bytes()), "pass");
    assert_eq!(
        scene.state_topic.len(),
        1,
        "white space makes no new schema"
    );

    let misfit = json!({"payload": {"note": null}, "schema": schema});
    assert_eq!(
        scene.rule(format!("{misfit:#}").as_bytes()),
        "payload-mismatch"
    );
}

#[test]
fn a_cached_schema_does_not_vouch_for_what_follows_it() {
    let mut scene = Scene::default();
    let good = String::from_utf8(bare("id:int32")).unwrap();
    scene.rule(good.as_bytes());
    for (tail, rule) in [
        ("7}}}", "malformed"),
        ("7}", "malformed"),
        (r#"7},"x":{}}"#, "format-changed"),
    ] {
        assert_eq!(
            scene.rule(good.replace("7}}", tail).as_bytes()),
            rule,
            "{tail}"
        );
    }
}

#[test]
fn a_topic_keeps_its_format_until_the_change_is_approved() {
    let mut scene = Scene::default();
    scene.register(1, SchemaType::Avro, KEY);
    scene.rule(&bare("id:int32"));
    assert_eq!(scene.rule(&framed(1, &[2])), "format-changed");
    assert_eq!(scene.rule(br#"{"id":1}"#), "format-changed");
    assert_eq!(scene.rule(b"null"), "pass");
    assert_eq!(scene.rule(br#"{"schema":null,"payload":null}"#), "pass");
    scene.approve_all();
    assert_eq!(scene.rule(br#"{"id":1}"#), "pass");
}

#[test]
fn a_policy_can_waive_one_kind_of_invalid_record() {
    let mut scene = Scene::with_policy("allow = ['unknown-format']");
    assert_eq!(
        [&b"text"[..], b"{"].map(|value| scene.rule(value)),
        ["pass", "malformed"]
    );
}

#[test]
fn a_policy_can_set_the_format() {
    let values = [&b"raw"[..], b"{}", &bare("id:int32"), &framed(1, &[2])];
    for (format, rules) in [
        ("bytes", ["pass"; 4]),
        ("json", ["malformed", "pass", "pass", "format-changed"]),
        (
            "connect-json",
            ["malformed", "format-changed", "pass", "format-changed"],
        ),
        (
            "avro",
            ["unknown-format", "format-changed", "format-changed", "pass"],
        ),
    ] {
        let mut scene = Scene::with_policy(&format!("format = '{format}'"));
        scene.register(1, SchemaType::Avro, KEY);
        assert_eq!(values.map(|value| scene.rule(value)), rules, "{format}");
    }
}

#[test]
fn a_schema_that_was_not_fetched_is_asked_for_and_a_missing_registry_is_named() {
    let scene = Scene::default();
    let value = framed(7, &[2]);
    let ask = |lookup: Lookup| {
        let schemas = |_, _| lookup.clone();
        scene
            .gate
            .batch("t", &scene.policy, &scene.baselines.of("t"), &schemas)
            .judge(&event(None, Some(&value)))
    };
    assert_eq!(
        ask(Lookup::NotAsked),
        Verdict::NeedsSchema(SchemaId::Id(7), Side::Value)
    );
    assert!(
        matches!(ask(Lookup::NoRegistry), Verdict::Violation(v) if v.reason.contains("--registry"))
    );
}

#[test]
fn keys_with_no_schema_pass_even_if_they_look_like_a_schema_id() {
    let mut scene = Scene::default();
    scene.register(1, SchemaType::Avro, KEY);
    let longs = [
        5,
        (1 << 24) + 5,
        0x0180_8001,
        0x01ff_ffff,
        1_800_000_000_000_i64,
    ]
    .map(i64::to_be_bytes);
    for key in longs
        .iter()
        .map(|long| &long[..])
        .chain([&b"order-1"[..], b"", b"{oops", b"\xff"])
    {
        assert_eq!(scene.send(Some(key), Some(b"{}")), None, "{key:?}");
    }
    assert_eq!(scene.state_topic, []);
    assert_eq!(
        name(scene.send(Some(&framed(1, &[0x80])), None)),
        "payload-mismatch"
    );
}

#[test]
fn broken_and_oversized_schemas_are_violations() {
    let mut scene = Scene::default();
    scene.register(1, SchemaType::Avro, r#"{"type":"record"}"#);
    assert_eq!(scene.rule(&framed(1, &[])), "malformed");

    let huge = connect(
        &json!({"type": "int8", "doc": "é".repeat(MAX_SCHEMA_BYTES)}),
        &json!(1),
    );
    assert!(
        scene
            .send(None, Some(&huge))
            .unwrap()
            .reason
            .contains("limit of 3 MiB")
    );
}

#[test]
fn records_under_a_known_schema_are_judged_without_allocating() {
    for file in ["shop.avro.jsonl", "shop.schemas.jsonl", "shop.plain.jsonl"] {
        let mut scene = Scene::default();
        scene.play(file);
        let mut records = scene.load(file);
        // A truncate has no key, and so has to be told from a table that has lost its own.
        records.retain(|record| record.topic == "shop.public.orders" && record.key.is_some());
        let schemas = |id, _| scene.lookup(id);
        let baselines = scene.baselines.of("shop.public.orders");
        let mut judge = scene
            .gate
            .batch("shop.public.orders", &scene.policy, &baselines, &schemas);
        judge.judge(&records[0].event());
        let counted = allocation_counter::measure(|| {
            for record in &records {
                assert_eq!(judge.judge(&record.event()), Verdict::Pass);
            }
        });
        assert!(records.len() > 5);
        assert_eq!(counted.count_total, 0, "{file}");
    }
}

#[test]
fn a_baseline_needs_its_schema_once_and_is_checked_ever_after() {
    let avro = r#"{"type":"record","name":"R","fields":[{"name":"a","type":"boolean"}]}"#;
    let json = r#"{"type":"object","properties":{"a":{"type":"boolean"}}}"#;
    for (schema_type, text, good, bad) in [
        (SchemaType::Avro, avro, &b"\x01"[..], &b"\x02"[..]),
        (SchemaType::Json, json, br#"{"a":true}"#, br#"{"a":2}"#),
    ] {
        let mut scene = Scene::default();
        scene.register(1, schema_type, text);
        assert_eq!(scene.rule(&framed(1, good)), "pass");
        let evicted = |scene: &Scene, id, payload| {
            let schemas = |_, _| Lookup::NotAsked;
            let baselines = scene.baselines.of("t");
            let mut judge = (scene.gate).batch("t", &scene.policy, &baselines, &schemas);
            judge.judge(&event(None, Some(&framed(id, payload))))
        };
        let needs = |id| Verdict::NeedsSchema(SchemaId::Id(id), Side::Value);
        assert_eq!(evicted(&scene, 1, good), Verdict::Pass);
        assert_eq!(evicted(&scene, 1, bad), needs(1));
        assert_eq!(evicted(&scene, 2, good), needs(2));

        scene.register(2, SchemaType::Avro, r#""string""#);
        assert_ne!(scene.rule(&framed(2, b"\0")), "pass");
        scene.approve_all();
        assert_eq!(evicted(&scene, 1, good), needs(1));
    }
}

#[test]
fn a_warm_judge_and_a_cold_gate_agree_on_damaged_records() {
    let mut random = crate::schema::tests::seeded();
    for file in ["shop.avro.jsonl", "shop.schemas.jsonl", "shop.plain.jsonl"] {
        let mut scene = Scene::default();
        scene.play(file);
        let records = scene.load(file);
        let schemas = |id, _| scene.lookup(id);
        for record in records.iter().filter(|record| record.value.is_some()) {
            let known = scene.baselines.of(&record.topic);
            let mut warm = scene
                .gate
                .batch(&record.topic, &scene.policy, &known, &schemas);
            for _ in 0..4 {
                assert_eq!(warm.judge(&record.event()), Verdict::Pass);
                let [mut key, mut value] = [record.key.clone(), record.value.clone()];
                let spoiled = if random.u8(..3) == 0 {
                    &mut key
                } else {
                    &mut value
                };
                *spoiled =
                    (spoiled.take()).map(|it| crate::schema::tests::damage(&mut random, &it));
                let event = event(key.as_deref(), value.as_deref());
                let (gate, baselines) = (Gate::default(), scene.baselines.fork(&record.topic));
                let baselines = baselines.of(&record.topic);
                let mut cold = gate.batch(&record.topic, &scene.policy, &baselines, &schemas);
                cold.fast_path = None;
                let cold = cold.judge(&event);
                assert_eq!(warm.judge(&event), cold, "{key:?} {value:?}");
            }
        }
    }
}

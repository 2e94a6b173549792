//! Baselines by source table and in source order.

use super::*;

const A: &str = "id:int32";
const AB: &str = "id:int32 b:string?";
const ABC: &str = "id:int32 b:string? c:string?";
const AC: &str = "id:int32 c:string?";

#[derive(Clone, Copy)]
struct At {
    table: &'static str,
    lsn: i64,
    ts_ms: i64,
    op: &'static str,
}

fn at(table: &'static str, lsn: i64) -> At {
    At {
        table,
        lsn,
        ts_ms: lsn,
        op: "u",
    }
}

/// An event of PostgreSQL in Connect JSON.
fn of(columns: &str, at: At) -> Vec<u8> {
    let mut event: Value = serde_json::from_slice(&envelope(columns, at.op, 0)).unwrap();
    let texts = ["connector", "name", "schema", "table"].map(|it| (it, "string"));
    let fields = texts
        .into_iter()
        .chain([("lsn", "int64"), ("ts_ms", "int64")]);
    let fields = fields.map(|(field, kind)| json!({"field": field, "type": kind}));
    event["schema"]["fields"][2]["fields"] = fields.collect();
    event["payload"]["source"] = json!({
        "connector": "postgresql", "name": "db", "schema": "public", "table": at.table,
        "lsn": at.lsn, "ts_ms": at.ts_ms,
    });
    event.to_string().into_bytes()
}

/// The same with no schema.
fn plain(columns: &str, at: At) -> Vec<u8> {
    let event: Value = serde_json::from_slice(&of(columns, at)).unwrap();
    event["payload"].to_string().into_bytes()
}

type Writer = fn(&str, At) -> Vec<u8>;
const WRITERS: [Writer; 2] = [of, plain];

impl Scene {
    /// Sends events of `(columns, table, lsn)`, and gives the rules of those that are refused.
    fn refused(
        &mut self,
        write: Writer,
        events: &[(&str, &'static str, i64)],
    ) -> Vec<(i64, &'static str)> {
        let rules = (events.iter()).map(|it| (it.2, self.rule(&write(it.0, at(it.1, it.2)))));
        rules.filter(|it| it.1 != "pass").collect()
    }

    fn baseline_columns(&self) -> String {
        let baselines = self.baselines.of("t");
        let schema = baselines.history(Side::Value, "").unwrap().schema();
        let model = schema.model().unwrap();
        let row = model.node(cdc::row(model).unwrap_or(model.root));
        let columns = row.fields().iter();
        Vec::from_iter(columns.map(|it| format!("{}:{}", it.name, model.node(it.slot).describe())))
            .join(" ")
    }
}

#[test]
fn columns_added_one_by_one_flow_in_any_order_of_arrival_and_a_later_drop_does_not() {
    let mut random = crate::schema::tests::seeded();
    let shapes: Vec<_> = (0..7)
        .map(|n| (0..n).fold(A.to_owned(), |all, at| format!("{all} c{at}:string?")))
        .collect();
    for round in 0..200 {
        let (write, tables) = (WRITERS[round % 2], &["one", "two", "three"][..=round % 3]);
        let mut events = Vec::new();
        for table in tables {
            // Each table goes through the shapes at a pace of its own, and may skip some.
            let mut shape = 0;
            while shape < shapes.len() {
                events.push((&*shapes[shape], *table, events.len() as i64));
                shape += random.usize(..3);
            }
            events.push((&*shapes[6], *table, events.len() as i64));
        }
        // A table that is new has to fit, so the topic must have seen where they all began.
        random.shuffle(&mut events[1..]);
        let mut scene = Scene::default();
        assert_eq!(scene.refused(write, &events), [], "{events:?}");
        assert_eq!(scene.refused(write, &events), [], "sent again: {events:?}");
        let drop = [(&*shapes[5], *random.choice(tables).unwrap(), 1000)];
        assert_eq!(
            scene.refused(write, &drop),
            [(1000, "field-removed")],
            "{events:?}"
        );
    }
}

#[test]
fn an_event_between_two_schemas_is_judged_against_both() {
    for write in WRITERS {
        let mut scene = Scene::default();
        let events = [(AB, "t", 10), (ABC, "t", 90), (A, "t", 20), (AB, "t", 80)];
        assert_eq!(scene.refused(write, &events), [(20, "field-removed")]);
        let gone_again = write("id:int32 b:string? x:string?", at("t", 30));
        let reason = &scene.send(None, Some(&gone_again)).unwrap().reason;
        assert!(
            reason.starts_with("`x` was removed") && reason.contains("after this event"),
            "{reason}"
        );

        scene.approve_all();
        assert_eq!(scene.refused(write, &[(A, "t", 20), (ABC, "t", 95)]), []);
        assert!(
            scene.baseline_columns().contains("c:"),
            "the past moves no baseline"
        );
        assert_eq!(
            scene.refused(write, &[(AC, "t", 99)]),
            [(99, "field-removed")]
        );
    }
}

#[test]
fn pending_changes_stand_in_source_order_whichever_arrived_first() {
    let mut scene = Scene::default();
    let [int, long, text] = ["n:int32", "n:int64", "n:string"];
    let events = [(int, "t", 1), (text, "t", 3), (long, "t", 2)];
    assert_eq!(
        scene.refused(of, &events),
        [(3, "type-changed"), (2, "type-widened")]
    );
    let baselines = scene.baselines.of("t");
    let in_line = scene.baselines.pending_changes().into_iter();
    let described = Vec::from_iter(in_line.flat_map(|it| scene.gate.describe(&baselines, it)));
    assert!(
        described[0].ends_with("int64") && described[1].ends_with("string"),
        "{described:?}"
    );
    scene.approve_all();
    assert_eq!(scene.baseline_columns(), "n:string");
    assert_eq!(scene.refused(of, &events), []);
    assert_eq!(
        scene.refused(of, &[(text, "t", 4), (long, "t", 5)]),
        [(5, "type-changed")]
    );
}

#[test]
fn a_clock_that_jumps_changes_no_verdict_where_there_are_positions() {
    const HOUR: i64 = 3_600_000;
    let mut scene = Scene::default();
    let mut send = |columns, lsn, ts_ms| {
        scene.rule(&of(
            columns,
            At {
                ts_ms,
                ..at("t", lsn)
            },
        ))
    };
    assert_eq!([send(A, 1, HOUR), send(AB, 2, 2 * HOUR)], ["pass"; 2]);
    assert_eq!(send(A, 3, HOUR + 1), "field-removed");
    assert_eq!(send(ABC, 4, 0), "pass");
    assert_eq!([send(AB, 2, 2 * HOUR), send(A, 1, HOUR)], ["pass"; 2]);
}

#[test]
fn a_log_that_is_numbered_anew_still_takes_additions_and_refuses_a_new_loss() {
    let mut scene = Scene::default();
    let mut send = |columns, lsn, ts_ms| {
        scene.rule(&of(
            columns,
            At {
                ts_ms,
                ..at("t", lsn)
            },
        ))
    };
    assert_eq!(send(AB, 900, 1), "pass");
    assert_eq!([send(A, 5, 2), send(ABC, 6, 3)], ["field-removed", "pass"]);
    assert_eq!(send(AB, 7, 4), "field-removed");
    assert_eq!(send(AB, 901, 1), "pass", "it is from the earlier log");
}

#[test]
fn a_shard_that_was_quiet_until_it_had_the_column_is_held_when_it_loses_it() {
    for write in WRITERS {
        let mut scene = Scene::default();
        let events = [
            (A, "one", 1),
            (AB, "one", 2),
            (AB, "two", 3),
            (A, "three", 4),
        ];
        assert_eq!(scene.refused(write, &events), []);
        let violation = scene.send(None, Some(&write(A, at("two", 5)))).unwrap();
        assert!(
            violation.reason.contains("The table is `public.two`"),
            "{}",
            violation.reason
        );
        assert_eq!(scene.refused(write, &[(A, "three", 6), (A, "four", 7)]), []);
        assert_eq!(scene.baselines.pending_changes().len(), 1);
    }
}

#[test]
fn one_approval_serves_every_shard_but_not_a_second_loss() {
    for write in WRITERS {
        let mut scene = Scene::default();
        let events = [(AB, "one", 1), (AB, "two", 2), (A, "one", 3)];
        assert_eq!(scene.refused(write, &events), [(3, "field-removed")]);
        scene.approve_all();
        let events = [
            (AB, "two", 4),
            (AB, "three", 5),
            (A, "one", 6),
            (A, "two", 7),
            (AC, "three", 8),
            (AB, "one", 9),
            (A, "one", 10),
        ];
        assert_eq!(scene.refused(write, &events), [(10, "field-removed")]);
    }
}

#[test]
fn a_shard_follows_two_approved_losses_one_after_the_other() {
    for write in WRITERS {
        let mut scene = Scene::default();
        scene.refused(write, &[(ABC, "one", 1), (ABC, "two", 2)]);
        let losses = scene.refused(write, &[(AB, "one", 3), (A, "one", 4)]);
        assert_eq!(losses.len(), 2);
        scene.approve_all();
        assert_eq!(scene.refused(write, &[(AB, "two", 5), (A, "two", 6)]), []);
        assert!(!scene.baseline_columns().contains("b:"));
    }
}

#[test]
fn a_schema_from_a_tables_past_leaves_the_change_back_to_it_waiting() {
    for write in WRITERS {
        let mut scene = Scene::default();
        let events = [(AB, "t", 20), (A, "t", 30), (A, "t", 10)];
        assert_eq!(scene.refused(write, &events), [(30, "field-removed")]);
        assert_eq!(scene.baselines.pending_changes().len(), 1);
        scene.approve_all();
        assert_eq!(scene.refused(write, &[(A, "t", 30)]), []);
    }
}

#[test]
fn shards_may_add_columns_in_another_order_but_not_of_another_type() {
    let mut scene = Scene::default();
    let events = [
        (A, "one", 1),
        (AB, "one", 2),
        (A, "two", 3),
        ("id:int32 b:int32?", "two", 4),
        (AC, "two", 5),
        // The baseline's own schema, by which this shard would lose a column.
        (AB, "two", 6),
        (ABC, "two", 7),
        (ABC, "one", 8),
        ("other:int32", "three", 9),
    ];
    let refused = [
        (4, "type-changed"),
        (6, "field-removed"),
        (9, "field-removed"),
    ];
    assert_eq!(scene.refused(of, &events), refused);
}

#[test]
fn a_snapshot_may_bring_back_a_generated_column_but_not_while_that_waits() {
    let (mut scene, generated) = (Scene::default(), "id:int32 g:int32");
    let snapshot = |lsn| {
        of(
            generated,
            At {
                op: "r",
                ..at("t", lsn)
            },
        )
    };
    assert_eq!(scene.rule(&snapshot(1)), "pass");
    assert_eq!(scene.refused(of, &[(A, "t", 2)]), [(2, "field-removed")]);
    scene.approve_all();
    assert_eq!(scene.rule(&snapshot(3)), "pass");
    let events = [(A, "t", 4), (generated, "t", 5)];
    assert_eq!(scene.refused(of, &events), [(5, "required-field-added")]);
    assert_eq!(scene.rule(&snapshot(6)), "required-field-added");
}

#[test]
fn a_key_that_comes_or_goes_waits_for_an_approval() {
    let keys = [bare(A), br#"{"id":7}"#.to_vec()];
    for (write, key) in WRITERS.into_iter().zip(&keys) {
        for [before, after] in [[Some(&key[..]), None], [None, Some(key)]] {
            let mut scene = Scene::default();
            let send = |scene: &mut Scene, key, at| name(scene.send(key, Some(&write(A, at))));
            assert_eq!(send(&mut scene, before, at("t", 1)), "pass");
            assert_eq!(
                send(
                    &mut scene,
                    None,
                    At {
                        op: "t",
                        ..at("t", 2)
                    }
                ),
                "pass"
            );
            assert_eq!(send(&mut scene, after, at("t", 3)), "key-changed");
            scene.approve_all();
            assert_eq!(send(&mut scene, after, at("t", 4)), "pass");
            assert_eq!(send(&mut scene, before, at("t", 1)), "pass");
            assert_eq!(send(&mut scene, before, at("t", 5)), "key-changed");
        }
    }
}

#[test]
fn a_shadow_table_is_named_as_the_likely_cause() {
    let mut scene = Scene::default();
    let mut send = |columns, lsn| {
        let event = String::from_utf8(of(columns, at("_orders_gho", lsn))).unwrap();
        scene.send(None, Some(event.replace("postgresql", "mysql").as_bytes()))
    };
    send(AB, 1);
    assert!(send(A, 2).unwrap().reason.contains("gh-ost"));
}

#[test]
fn what_an_earlier_release_held_stays_held_for_every_table() {
    let mut scene = Scene::default();
    let schema = |columns| {
        let event: Value = serde_json::from_slice(&of(columns, at("t", 0))).unwrap();
        json!({"format": "connect-json", "text": event["schema"].to_string()})
    };
    for (revision, columns, ts_ms) in [(0, A, 100), (1, AB, 200)] {
        let moves = json!([{"side": "value", "revision": revision, "schema": schema(columns)}]);
        let record = json!({"version": 1, "topic": "t", "source_ts_ms": ts_ms, "moves": moves});
        (scene
            .baselines
            .apply("baseline", 0, record.to_string().as_bytes()))
        .unwrap();
    }
    let events = [
        (A, "t", 150),
        (A, "t", 300),
        (AB, "t", 400),
        (A, "t", 300),
        (A, "u", 500),
    ];
    let refused = [300, 300, 500].map(|lsn| (lsn, "field-removed"));
    assert_eq!(scene.refused(of, &events), refused);
}

#[test]
fn a_tables_place_is_stored_as_released_and_a_late_record_is_ignored() {
    let mut scene = Scene::default();
    scene.refused(plain, &[(A, "t", 1), (ABC, "t", 9)]);
    let asked = [AB, AC].map(|it| scene.ask("t", &event(None, Some(&plain(it, at("t", 5))))));
    for verdict in asked {
        let Verdict::NeedsStateRecord(record) = verdict else {
            panic!("no state record")
        };
        scene.apply(record);
    }
    let stored = r#"{"version":1,"topic":"t","source_ts_ms":5,"source":{"name":"db","schema":"public","table":"t","ts_ms":5,"lsn":5},"moves":[],"table_moves":[{"side":"value","revision":3,"table":{"revision":2,"later":1},"schema":{"format":"plain-json","text":"[[\"id\",\"number\"],[\"b\",\"string\"]]"}}]}"#;
    let last_but_one = &scene.state_topic[scene.state_topic.len() - 2];
    assert_eq!(str::from_utf8(&last_but_one.value).unwrap(), stored);
    assert_eq!(
        scene.refused(plain, &[(AB, "t", 5), (AC, "t", 6)]),
        [(6, "field-removed")]
    );
}

#[test]
fn a_table_on_its_own_topic_is_not_looked_for_in_each_event() {
    let mut scene = Scene::default();
    let (topic, key) = ("db.public.t", bare(A));
    let values = [(A, 1), (AB, 2)].map(|(columns, lsn)| of(columns, at("t", lsn)));
    let mut send =
        |value: &[u8]| assert_eq!(scene.settle(topic, &event(Some(&key), Some(value))), None);
    values.iter().chain(&values[1..]).for_each(|it| send(it));
    assert_eq!(
        allocation_counter::measure(|| send(&values[1])).count_total,
        0
    );
}

//! Each dialect's events, written as its own source or manual has them.

use super::captures::headers;
use super::*;

/// An event with these columns at this second, and its headers.
type Writer = fn(&[&str], i64) -> (Value, Value);

fn object(columns: &[&str]) -> Value {
    columns.iter().map(|name| (*name, json!("x"))).collect()
}

fn structure(name: &str, fields: &Value) -> Value {
    let field = |(field, value): (&String, &Value)| {
        let mut schema = match value {
            Value::Object(_) => structure("", value),
            Value::Number(_) => json!({"type": "int64", "optional": true}),
            _ => json!({"type": "string", "optional": true}),
        };
        schema["field"] = field.clone().into();
        schema
    };
    let fields: Value = fields.as_object().unwrap().iter().map(field).collect();
    json!({"type": "struct", "name": name, "optional": true, "fields": fields})
}

fn with_schema(name: &str, payload: &Value) -> Value {
    json!({"schema": structure(name, payload), "payload": payload})
}

fn maxwell(columns: &[&str], second: i64) -> (Value, Value) {
    let event = json!({
        "database": "shop", "table": "t", "type": "insert", "ts": second, "data": object(columns),
    });
    (event, Value::Null)
}

fn canal(columns: &[&str], second: i64) -> (Value, Value) {
    let event = json!({
        "data": [object(columns)], "database": "shop", "es": second * 1000, "isDdl": false,
        "old": null, "pkNames": ["id"], "table": "t", "ts": 1, "type": "UPDATE",
    });
    (event, Value::Null)
}

fn cloud_event(data: &Value, second: i64) -> (Value, Value) {
    let event = json!({
        "specversion": "1.0", "source": "/debezium/postgresql/db", "iodebeziumop": "u",
        "type": "io.debezium.connector.postgresql.DataChangeEvent", "iodebeziumtable": "t",
        "iodebeziumlsn": second.to_string(), "data": data,
    });
    (event, Value::Null)
}

fn before_and_after(columns: &[&str]) -> Value {
    json!({"before": object(columns), "after": object(columns)})
}

fn ticdc(columns: &[&str], second: i64) -> Value {
    let mut event = before_and_after(columns);
    // Every event has the same time, so only `commit_ts` can order them.
    event["source"] = json!({"table": "t", "ts_ms": 1, "file": "", "pos": 0, "commit_ts": second});
    event["op"] = "u".into();
    event
}

fn cassandra(columns: &[&str]) -> Value {
    let cells: Value = (columns.iter().map(|name| (*name, json!({"value": "x"})))).collect();
    json!({"ts_ms": 1, "op": "i", "source": {"keyspace": "ks", "table": "t"}, "after": cells})
}

fn with(mut row: Value, added: &Value) -> Value {
    row.as_object_mut()
        .unwrap()
        .extend(added.as_object().unwrap().clone());
    row
}

const ORDERED: [(&str, Writer); 10] = [
    ("Maxwell", maxwell),
    ("Maxwell with positions", |columns, second| {
        let position = json!({"position": format!("bin.000001:{second}")});
        (with(maxwell(columns, 1).0, &position), Value::Null)
    }),
    ("Canal", canal),
    ("TiCDC as Canal", |columns, second| {
        let extension = json!({"_tidb": {"commitTs": second}});
        (with(canal(columns, 1).0, &extension), Value::Null)
    }),
    ("TiCDC with no schema", |columns, second| {
        (json!({"payload": ticdc(columns, second)}), Value::Null)
    }),
    ("TiCDC's flat row", |columns, second| {
        let row = with(object(columns), &json!({"_tidb_commit_ts": second}));
        (with_schema("t", &row), Value::Null)
    }),
    ("CloudEvents", |columns, second| {
        cloud_event(&before_and_after(columns), second)
    }),
    ("CloudEvents with a schema", |columns, second| {
        let name = "io.debezium.connector.postgresql.Data";
        cloud_event(&with_schema(name, &before_and_after(columns)), second)
    }),
    ("flattened, with fields", |columns, second| {
        // `__ts_ms` runs the other way, as it does when history is sent again.
        let added = json!({"__op": "u", "__lsn": second, "__ts_ms": 1000 - second});
        (with(object(columns), &added), Value::Null)
    }),
    ("flattened, with headers", |columns, second| {
        let headers = json!({"__op": "u", "__source_ts_ms": second.to_string()});
        (with_schema("t.Value", &object(columns)), headers)
    }),
];

impl Scene {
    fn written(
        &mut self,
        key: Option<&Value>,
        (value, with_headers): (Value, Value),
    ) -> &'static str {
        let (key, value) = (key.map(Value::to_string), value.to_string());
        let headers = headers(&with_headers);
        let event = Event {
            key: key.as_ref().map(String::as_bytes),
            value: Some(value.as_bytes()),
            headers: headers.view(),
        };
        name(self.settle("t", &event))
    }

    fn bare_json(&mut self, value: Value) -> &'static str {
        self.written(None, (value, Value::Null))
    }
}

#[test]
fn every_dialect_with_an_order_tells_history_from_a_dropped_column() {
    for (dialect, write) in ORDERED {
        let mut scene = Scene::default();
        let events: [(&[&str], _); 6] = [
            (&["id", "a"], 10),
            (&["id", "a", "b", "c"], 30),
            (&["id", "a", "b"], 20),
            (&["id", "a"], 15),
            (&["id", "a", "b"], 40),
            (&["id", "a", "b", "c"], 50),
        ];
        let rules = events.map(|(columns, second)| scene.written(None, write(columns, second)));
        let expected = ["pass", "pass", "pass", "pass", "field-removed", "pass"];
        assert_eq!(rules, expected, "{dialect}");
    }
}

#[test]
fn cassandras_columns_and_keys_are_checked_and_its_nodes_may_lag() {
    const NAME: &str = "io.debezium.connector.cassandra.p.ks.t";
    for has_schemas in [true, false] {
        let mut scene = Scene::default();
        let mut send = |key: &[&str], columns: &[&str]| {
            let [key, value] =
                [(object(key), "Key"), (cassandra(columns), "Envelope")].map(
                    |it| match has_schemas {
                        true => with_schema(&format!("{NAME}.{}", it.1), &it.0),
                        false => it.0,
                    },
                );
            scene.written(Some(&key), (value, Value::Null))
        };
        for columns in [&["id", "a"][..], &["id", "a", "b"], &["id", "a"]] {
            assert_eq!(send(&["id"], columns), "pass");
        }
        assert_eq!(send(&["id"], &["id", "b"]), "field-removed");
        assert_eq!(send(&["id", "a"], &["id", "a", "b"]), "key-changed");
    }
}

#[test]
fn maxwell_and_canal_have_many_tables_and_other_messages_on_one_topic() {
    for write in [maxwell, canal] {
        let mut scene = Scene::default();
        let of_table =
            |table, columns, second| with(write(columns, second).0, &json!({"table": table}));
        for event in [
            of_table("orders", &["id", "total"], 1),
            of_table("people", &["id", "name"], 2),
            with(
                of_table("orders", &[], 3),
                &json!({"type": "bootstrap-start"}),
            ),
            with(
                of_table("orders", &[], 3),
                &json!({"type": "ALTER", "data": null}),
            ),
            of_table("orders", &["id", "total", "note"], 4),
        ] {
            assert_eq!(scene.bare_json(event), "pass");
        }
        assert_eq!(
            scene.bare_json(of_table("people", &["id", "total"], 5)),
            "field-removed"
        );
        assert_eq!(
            scene.bare_json(of_table("orders", &["id", "total", "note"], 6)),
            "pass"
        );
    }
}

#[test]
fn a_row_that_says_less_than_the_table_has_is_no_change() {
    let mut scene = Scene::default();
    for document in [json!({"a": 1}), json!([1]), json!(1)] {
        let event = with(
            maxwell(&[], 1).0,
            &json!({"data": {"id": 1, "json": document}}),
        );
        assert_eq!(scene.bare_json(event), "pass");
    }
    let mut scene = Scene::default();
    assert_eq!(scene.written(None, canal(&["id", "a"], 1)), "pass");
    assert_eq!(
        scene.written(None, canal(&["id"], 2)),
        "pass",
        "only the key"
    );
}

#[test]
fn json_that_only_resembles_a_dialect_is_not_compared() {
    let writers: [fn(&[&str]) -> Value; 4] = [
        object,
        |columns| with(object(columns), &json!({"_id": 1, "__op": "c"})),
        |columns| with(maxwell(columns, 1).0, &json!({"type": "audit"})),
        |columns| {
            with(
                cloud_event(&before_and_after(columns), 1).0,
                &json!({"type": "OrderPaid"}),
            )
        },
    ];
    for write in writers {
        let mut scene = Scene::default();
        assert_eq!(
            [&["a", "b"][..], &["c"]].map(|it| scene.bare_json(write(it))),
            ["pass"; 2]
        );
        assert_eq!(scene.state_topic, []);
    }
}

#[test]
fn flattened_shards_are_told_apart_by_the_routers_key() {
    let mut scene = Scene::default();
    let mut send = |shard, columns, ms: i64| {
        let key = json!({"id": 1, "__dbz__physicalTableIdentifier": shard});
        let row = with(object(columns), &json!({"__source_ts_ms": ms}));
        scene.written(
            Some(&with_schema("Key", &key)),
            (with_schema("Value", &row), Value::Null),
        )
    };
    let rules = [
        send("one", &["id"], 1),
        send("one", &["id", "a"], 2),
        send("two", &["id"], 3),
        send("two", &["id", "a"], 4),
        send("two", &["id"], 5),
    ];
    assert_eq!(rules, ["pass", "pass", "pass", "pass", "field-removed"]);
}

#[test]
fn ticdcs_ddl_on_a_tables_topic_starts_no_baseline_and_a_row_must_still_fit() {
    let mut scene = Scene::default();
    let named =
        |name, payload| with_schema(&format!("io.debezium.connector.mysql.{name}"), &payload);
    let ddl_key = named("SchemaChangeKey", json!({"databaseName": "shop"}));
    let ddl = named("SchemaChangeValue", json!({"ddl": "CREATE TABLE t"}));
    let key = with_schema("c.shop.t.Key", &json!({"id": 1}));
    let mut row = with_schema("c.shop.t.Envelope", &ticdc(&["id"], 1));
    for _ in 0..2 {
        assert_eq!(
            scene.written(Some(&ddl_key), (ddl.clone(), Value::Null)),
            "pass"
        );
        assert_eq!(
            scene.written(Some(&key), (row.clone(), Value::Null)),
            "pass"
        );
    }
    row["payload"]["after"]["undeclared"] = 1.into();
    assert_eq!(
        scene.written(Some(&key), (row, Value::Null)),
        "payload-mismatch"
    );
}

#[test]
fn replay_knows_a_truncate_in_each_dialect_that_has_one() {
    let cloud_event = with(
        cloud_event(&before_and_after(&[]), 1).0,
        &json!({"iodebeziumop": "t"}),
    );
    let canal = with(canal(&[], 1).0, &json!({"type": "TRUNCATE", "isDdl": true}));
    let wrapped = json!({"payload": with(ticdc(&[], 1), &json!({"op": "t"}))});
    for (event, is_truncate) in [
        (cloud_event, true),
        (canal, true),
        (wrapped, true),
        (maxwell(&[], 1).0, false),
    ] {
        let text = event.to_string();
        let source = cdc::dialect::source_in_json(cdc::JsonParts::of(text.as_bytes()).unwrap());
        assert_eq!(source.map(|it| it.is_truncate), Some(is_truncate), "{text}");
    }
}

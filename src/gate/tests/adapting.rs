//! Adapting, one promise at a time. `random_migrations` has the values of every type.

use super::*;
use crate::policy::Framing;
use crate::wire::HeaderList;

const ADAPT: &str = "mode = 'adapt'";

fn record(key: Option<&[u8]>, value: &[u8]) -> OwnedRecord {
    OwnedRecord {
        key: key.map(|it| it.to_vec().into()),
        value: Some(value.to_vec().into()),
        ..OwnedRecord::default()
    }
}

/// An event whose payload is edited.
fn edited(value: Vec<u8>, edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut value: Value = serde_json::from_slice(&value).unwrap();
    edit(&mut value);
    value.to_string().into()
}

fn with(columns: &str, ts_ms: i64, column: &str, value: Value) -> Vec<u8> {
    edited(update(columns, ts_ms), |it| {
        it["payload"]["after"][column] = value
    })
}

impl Scene {
    /// What consumers get.
    fn deliver(&mut self, record: &OwnedRecord) -> Result<OwnedRecord, Arc<Violation>> {
        match self.verdict("t", &record.into()) {
            Verdict::Adapted(adapted) => Ok(adapted.apply(record).unwrap()),
            Verdict::Violation(violation) => Err(violation),
            _ => Ok(record.clone()),
        }
    }

    fn shown(&self, record: &OwnedRecord) -> Value {
        let (schemas, framing) = (|id, _| self.lookup(id), self.policy.framing);
        match self
            .gate
            .show(&record.into(), Side::Value, framing, &schemas)
        {
            Shown::Json(json) => json,
            other => panic!("{other:?}"),
        }
    }

    /// The row that consumers get, with a star if it was adapted, or the rule and the column.
    pub(super) fn row_of(&mut self, value: &[u8]) -> String {
        match self.deliver(&record(None, value)) {
            Ok(got) if got.value.as_deref() == Some(value) => self.shown(&got)["after"].to_string(),
            Ok(got) => format!("{}*", self.shown(&got)["after"]),
            Err(violation) => format!("{} in {}", violation.rule, violation.path),
        }
    }

    fn reason_of(&mut self, value: &[u8]) -> String {
        self.deliver(&record(None, value))
            .unwrap_err()
            .reason
            .clone()
    }
}

#[test]
fn a_value_that_fits_flows_under_the_changes_id_and_one_that_does_not_is_refused_under_it() {
    let mut scene = Scene::with_policy(ADAPT);
    let first = update("id:int32 n:int32", 1);
    scene.row_of(&first);
    let got = scene
        .deliver(&record(None, &update("id:int32 n:int64?", 2)))
        .unwrap();
    assert_eq!(got.value.unwrap(), update("id:int32 n:int32", 2));
    let change = scene.baselines.pending_changes()[0].id.clone();
    assert_eq!(
        got.headers.view().last("headgate.adapted"),
        Some(change.as_bytes())
    );

    for (value, rule, cause) in [
        (
            json!(5_000_000_000_i64),
            Rule::TypeWidened,
            "`n` does not fit int32 exactly",
        ),
        (
            Value::Null,
            Rule::TypeWidened,
            "`n` is null, and the schema requires a value",
        ),
    ] {
        let misfit = with("id:int32 n:int64?", 3, "n", value);
        let refusal = scene.deliver(&record(None, &misfit)).unwrap_err();
        assert_eq!((refusal.rule, &*refusal.path), (rule, "n"));
        assert_eq!(refusal.change.as_ref(), Some(&change));
        assert!(
            refusal.reason.contains(cause) && !refusal.reason.contains("5000"),
            "{refusal:?}"
        );
    }
    scene.approve_all();
    assert_eq!(
        scene.row_of(&update("id:int32 n:int64?", 4)),
        r#"{"id":7,"n":7}"#
    );
}

#[test]
fn a_required_column_that_is_gone_needs_a_fill_of_its_type() {
    let (old, new) = (update("id:int32 n:int32", 1), update("id:int32", 2));
    for (fill, expected) in [
        ("", "Give it a value with fill = { \"n\" = 0 }"),
        (
            "fill = { n = 'many' }",
            "`n` has a value in the policy's `fill` that is not a number",
        ),
        ("fill = { n = 1.5 }", "does not fit int32 exactly"),
    ] {
        let mut scene = Scene::with_policy(&format!("{ADAPT}\n{fill}"));
        scene.row_of(&old);
        let reason = scene.reason_of(&new);
        assert!(reason.contains(expected), "{reason}");
    }
    let mut scene = Scene::with_policy(&format!("{ADAPT}\n[fill]\nn = -1"));
    scene.row_of(&old);
    assert_eq!(scene.row_of(&new), r#"{"id":7,"n":-1}*"#);
}

#[test]
fn a_column_that_goes_as_another_comes_is_held_unless_the_policy_calls_it_a_rename() {
    let mut scene = Scene::with_policy(ADAPT);
    scene.row_of(&update("id:int32 a:int32?", 1));
    let reason = scene.reason_of(&update("id:int32 b:int32?", 2));
    assert!(reason.contains(r#"renamed = { "a" = "b" }"#), "{reason}");
    assert_eq!(
        scene.row_of(&update("id:int32 b:int32? c:int32?", 3)),
        "field-removed in a"
    );

    scene.policy = Scene::with_policy(&format!("{ADAPT}\nrenamed = {{ a = 'b', b = 'z' }}")).policy;
    assert_eq!(
        scene.row_of(&update("id:int32 b:int32?", 4)),
        r#"{"id":7,"a":7}*"#
    );
    assert_eq!(
        scene.row_of(&update("id:int32 z:int64?", 5)),
        r#"{"id":7,"a":7}*"#
    );
}

#[test]
fn changes_on_top_and_their_rollback_never_take_a_column_from_consumers() {
    let mut scene = Scene::with_policy(ADAPT);
    for (ts_ms, (columns, expected)) in (1..).zip([
        ("id:int32 a:int32?", r#"{"id":7,"a":7}"#),
        ("id:int32", r#"{"id":7,"a":null}*"#),
        // `a` went earlier, so this is no rename.
        ("id:int32 b:int32", r#"{"id":7,"a":null,"b":7}*"#),
        (
            "id:int32 b:int64 c:string?",
            r#"{"id":7,"a":null,"b":7,"c":"secret"}*"#,
        ),
        ("id:int32 b:int32", r#"{"id":7,"a":null,"b":7,"c":null}*"#),
        ("id:int32", r#"{"id":7,"a":null,"b":null,"c":null}*"#),
        ("id:int32 a:int32?", r#"{"id":7,"a":7,"b":null,"c":null}*"#),
    ]) {
        assert_eq!(scene.row_of(&update(columns, ts_ms)), expected, "{columns}");
    }
    // The connector sends its history again.
    assert_eq!(
        scene.row_of(&update("id:int32 a:int32?", 1)),
        r#"{"id":7,"a":7}"#
    );
}

#[test]
fn a_rollback_of_a_change_that_added_nothing_flows_as_it_is() {
    let mut scene = Scene::with_policy(ADAPT);
    let rows = [("n:int32", 1), ("n:int64", 2), ("n:int32", 3)];
    let got = rows.map(|(columns, ts_ms)| scene.row_of(&update(columns, ts_ms)));
    assert_eq!(got, [r#"{"n":7}"#, r#"{"n":7}*"#, r#"{"n":7}"#]);
}

#[test]
fn an_event_from_before_a_column_is_not_given_null_for_its_default() {
    let mut scene = Scene::with_policy(ADAPT);
    let later = edited(update("n:int64 d:int32?", 9), |it| {
        (0..2).for_each(|row| it["schema"]["fields"][row]["fields"][1]["default"] = 5.into());
    });
    scene.row_of(&update("n:int32", 1));
    assert_eq!(scene.row_of(&later), r#"{"n":7,"d":7}*"#);
    assert_eq!(scene.row_of(&update("n:int64", 5)), r#"{"n":7}*"#);
}

#[test]
fn the_approval_of_the_first_of_two_changes_keeps_the_second_flowing() {
    let mut scene = Scene::with_policy(ADAPT);
    scene.row_of(&update("n:int32 a:int32?", 1));
    scene.row_of(&update("n:int64 a:int32?", 2));
    let large = |ts_ms| with("n:int64", ts_ms, "n", json!(5_000_000_000_i64));
    assert_eq!(scene.row_of(&large(3)), "type-widened in n");
    let approval = scene.baselines.pending_changes()[0].approve("ada");
    scene.apply(approval);
    assert_eq!(scene.row_of(&large(4)), r#"{"n":5000000000,"a":null}*"#);
}

#[test]
fn nothing_is_adapted_for_a_changed_key_or_format_a_rejected_change_or_a_frozen_addition() {
    let mut scene = Scene::with_policy(ADAPT);
    let (key, widened) = (bare("id:int32"), update("id:int64", 2));
    scene
        .deliver(&record(Some(&key), &update("id:int32", 1)))
        .unwrap();
    let refusal = scene
        .deliver(&record(Some(&bare("id:int64")), &widened))
        .unwrap_err();
    assert_eq!(refusal.rule, Rule::KeyChanged);
    let refusal = scene
        .deliver(&record(Some(&key), &bare("id:int32")))
        .unwrap_err();
    assert!(
        refusal
            .reason
            .ends_with("a change of format is never adapted"),
        "{refusal:?}"
    );

    assert!(scene.deliver(&record(Some(&key), &widened)).is_ok());
    let rejections = Vec::from_iter(
        scene
            .baselines
            .pending_changes()
            .iter()
            .map(|it| it.reject("ada")),
    );
    rejections.into_iter().for_each(|it| scene.apply(it));
    assert!(scene.deliver(&record(Some(&key), &widened)).is_err());

    let mut scene = Scene::with_policy(&format!("{ADAPT}\nevolution = 'frozen'"));
    scene.row_of(&update("id:int32", 1));
    assert_eq!(scene.row_of(&widened), r#"{"id":7}*"#);
    assert_eq!(
        scene.row_of(&update("id:int64 a:int32?", 3)),
        "type-widened in id"
    );
}

#[test]
fn what_the_policy_allows_reaches_consumers_beside_what_is_adapted() {
    let mut scene = Scene::with_policy(&format!("{ADAPT}\nallow = ['type-widened']"));
    scene.row_of(&update("n:int32 a:int32?", 1));
    let large = with("n:int64", 2, "n", json!(5_000_000_000_i64));
    assert_eq!(scene.row_of(&large), r#"{"n":5000000000,"a":null}*"#);
}

#[test]
fn a_delete_that_has_only_its_key_gets_the_old_types_blanks_and_no_other_does() {
    let delete = |columns: &str, connector: &str, before: Value| {
        let value = edited(envelope(columns, "d", 2), |it| {
            let source = it["schema"]["fields"][2]["fields"].as_array_mut().unwrap();
            source.push(json!({"field": "connector", "type": "string"}));
            it["payload"]["source"]["connector"] = connector.into();
            (it["payload"]["before"], it["payload"]["after"]) = (before, Value::Null);
        });
        record(Some(&bare("id:int32")), &value)
    };
    let (old, new) = ("id:int32 a:string n:int32", "id:int32 a:string? n:string");
    let mut scene = Scene::with_policy(ADAPT);
    let first = delete(old, "postgresql", json!({"id": 1, "a": "", "n": 0}));
    scene.deliver(&first).unwrap();
    let blank = json!({"id": 1, "a": null, "n": ""});
    assert_eq!(
        scene
            .deliver(&delete(new, "postgresql", blank.clone()))
            .unwrap()
            .value,
        first.value
    );

    for whole in [
        delete(new, "postgresql", json!({"id": 1, "a": null, "n": "7"})),
        delete(new, "mysql", blank),
    ] {
        let reason = scene.deliver(&whole).unwrap_err().reason.clone();
        assert!(reason.contains("`a`, in `before`, is null"), "{reason}");
    }
}

#[test]
fn plain_json_is_adapted_in_deletes_too_and_its_text_is_never_taken_for_a_number() {
    let event = |before: Value, after: Value| {
        json!({"before": before, "after": after, "source": {}, "op": "u"}).to_string()
    };
    let mut scene = Scene::with_policy(&format!(
        "{ADAPT}\nrenamed = {{ a = 'b' }}\nfill = {{ c = '-' }}"
    ));
    scene.row_of(event(Value::Null, json!({"a": 1, "c": "x", "d": "y"})).as_bytes());
    let delete = record(None, event(json!({"b": 2}), Value::Null).as_bytes());
    let expected = event(json!({"a": 2, "c": "-", "d": null}), Value::Null);
    assert_eq!(scene.deliver(&delete).unwrap().value.unwrap(), expected);
    let retyped = event(Value::Null, json!({"a": "1234", "c": "x", "d": "y"}));
    assert_eq!(scene.row_of(retyped.as_bytes()), "type-changed in a");
}

#[test]
fn a_row_of_plain_json_gets_the_same_verdict_whichever_row_came_before_it_in_its_batch() {
    let mut scene = Scene::with_policy(ADAPT);
    let values = ["1", "null", r#""x""#];
    let pairs = values
        .iter()
        .flat_map(|a| values.map(|b| format!(r#""a":{a},"b":{b}"#)));
    let rows = [r#""a":1,"b":null,"c":1"#.to_owned()]
        .into_iter()
        .chain(pairs);
    let events =
        rows.map(|it| format!(r#"{{"before":null,"after":{{{it}}},"source":{{}},"op":"c"}}"#));
    let events = Vec::from_iter(events.map(String::into_bytes));
    // What the first round teaches the baseline can change a verdict of the second.
    for value in events.iter().chain(&events) {
        scene.verdict("t", &event(None, Some(value)));
    }
    let alone = Vec::from_iter(
        events
            .iter()
            .map(|it| scene.ask("t", &event(None, Some(it)))),
    );
    assert!(matches!(alone[2], Verdict::Adapted(_)), "{:?}", alone[2]);
    assert!(matches!(alone[8], Verdict::Violation(_)), "{:?}", alone[8]);
    let (baselines, schemas) = (scene.baselines.of("t"), |_, _| Lookup::NotAsked);
    for before in &events {
        for (value, expected) in events.iter().zip(&alone) {
            let mut judge = scene.gate.batch("t", &scene.policy, &baselines, &schemas);
            judge.judge(&event(None, Some(before)));
            assert_eq!(judge.judge(&event(None, Some(value))), *expected);
        }
    }
}

#[test]
fn a_decimal_that_came_as_a_number_stays_one() {
    let event = |scale: &str, value: &str| {
        let field = json!({"field": "c", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": scale}});
        let schema = json!({"type": "struct", "fields": [field]});
        format!(r#"{{"schema":{schema},"payload":{{"c":{value}}}}}"#)
    };
    let mut scene = Scene::with_policy(ADAPT);
    scene.row_of(event("2", "1.25").as_bytes());
    let got = scene
        .deliver(&record(None, event("4", "12.3400").as_bytes()))
        .unwrap();
    assert_eq!(got.value.unwrap(), event("2", "12.34"));
}

#[test]
fn the_id_is_replaced_wherever_the_framing_keeps_it() {
    let avro = |kind: &str| {
        format!(r#"{{"type":"record","name":"R","fields":[{{"name":"n","type":"{kind}"}}]}}"#)
    };
    let framings: [(Framing, &str, usize); 5] = [
        (Framing::Confluent, "", 5),
        (Framing::Confluent, "__value_schema_id", 5),
        (Framing::Apicurio, "", 5),
        (Framing::Apicurio, "apicurio.value.globalId", 8),
        (Framing::Apicurio2, "", 9),
    ];
    for (framing, header, id_len) in framings {
        let mut scene = Scene::with_policy(ADAPT);
        scene.policy.framing = framing;
        scene.register(1, SchemaType::Avro, &avro("int"));
        scene.register(2, SchemaType::Avro, &avro("long"));
        let under = |id: u8| {
            let (mut headers, id) = (
                HeaderList::default(),
                [vec![0; id_len - 1], vec![id]].concat(),
            );
            headers.push_text("trace", "t-9");
            let mut value = vec![14];
            match header {
                "" => drop(value.splice(..0, id)),
                name => headers.push(name.as_bytes(), Some(&id)),
            }
            OwnedRecord {
                headers,
                ..record(None, &value)
            }
        };
        let (old, got) = (
            scene.deliver(&under(1)).unwrap(),
            scene.deliver(&under(2)).unwrap(),
        );
        let others = got
            .headers
            .view()
            .iter()
            .filter(|it| it.0 != b"headgate.adapted");
        assert!(
            got.value == old.value && others.eq(old.headers.view().iter()),
            "{framing:?} {header}"
        );
    }
}

#[test]
fn a_protobuf_file_keeps_its_numbers_and_gains_new_fields_as_text_or_as_a_descriptor() {
    let file = |body: &str| format!("syntax = \"proto3\"; package p; message R {{ {body} }}");
    let old = file("int32 n = 1; string s = 2; reserved 3; E e = 4; enum E { A = 0; }");
    let new = file(
        "map<string, Inner> m = 1; int64 n = 2; optional string o = 3; string s = 4; E e = 5; \
         enum E { A = 0; B = 1; } message Inner { bool b = 1; }",
    );
    let as_descriptor = |text: &String| {
        crate::schema::protobuf::serialized(&Definition::new(Format::Protobuf, text.clone()))
            .unwrap()
    };
    for texts in [[old.clone(), new.clone()], [&old, &new].map(as_descriptor)] {
        let mut scene = Scene::with_policy(ADAPT);
        scene.register(1, SchemaType::Protobuf, &texts[0]);
        scene.register(2, SchemaType::Protobuf, &texts[1]);
        scene.deliver(&record(None, &framed(1, &[0]))).unwrap();
        let row = json!({"m": {"k": {"b": true}}, "n": 7, "o": "", "s": "x", "e": "B"});
        let new = scene.registry[&SchemaId::Id(2)].clone();
        let sent = new.parse(row.to_string().as_bytes()).unwrap();
        let value = framed(2, &[&[0], &new.encode(&sent).unwrap()[..]].concat());
        let got = scene.deliver(&record(None, &value)).unwrap().value.unwrap();
        let written = scene
            .baselines
            .of("t")
            .history(Side::Value, "")
            .unwrap()
            .schema();
        assert_eq!(written.decode(&got[6..]).unwrap(), sent);
        let first = scene.registry[&SchemaId::Id(1)].show(&got[6..]).unwrap();
        assert_eq!(first, json!({"n": 7, "s": "x", "e": 1}));
    }
}

#[test]
fn a_json_schemas_own_demands_hold_for_what_is_written_and_its_references_are_followed() {
    let schema = |text: Value, more: Value| {
        let mut row = json!({"type": "object", "properties": {"s": {"$ref": "#/definitions/S"}}, "required": ["s"]});
        for (name, property) in more.as_object().unwrap() {
            row["properties"][name] = property.clone();
            row["required"]
                .as_array_mut()
                .unwrap()
                .push(name.clone().into());
        }
        json!({"$ref": "#/definitions/Row", "definitions": {"Row": row, "S": text}}).to_string()
    };
    let mut scene = Scene::with_policy(ADAPT);
    scene.register(
        1,
        SchemaType::Json,
        &schema(json!({"type": "string", "enum": ["a", "ab"]}), json!({})),
    );
    scene.register(
        2,
        SchemaType::Json,
        &schema(json!({"type": "string"}), json!({"n": {"type": "integer"}})),
    );
    scene
        .deliver(&record(None, &framed(1, br#"{"s":"a"}"#)))
        .unwrap();
    let got = scene
        .deliver(&record(None, &framed(2, br#"{"x":[1],"n":1,"s":"ab"}"#)))
        .unwrap();
    assert_eq!(scene.shown(&got), json!({"s": "ab", "n": 1, "x": [1]}));
    let refusal = scene
        .deliver(&record(None, &framed(2, br#"{"n":1,"s":"abc"}"#)))
        .unwrap_err();
    assert_eq!(refusal.path, "s");
}

#[test]
fn a_schema_that_only_the_registry_refused_stays_held() {
    let avro = |more: &str| {
        format!(r#"{{"type":"record","name":"R","fields":[{{"name":"n","type":"int"}}{more}]}}"#)
    };
    let mut scene = Scene::with_policy(ADAPT);
    scene.register(1, SchemaType::Avro, &avro(""));
    scene.register(
        2,
        SchemaType::Avro,
        &avro(r#",{"name":"m","type":"int","default":0}"#),
    );
    scene.deliver(&record(None, &framed(1, &[14]))).unwrap();
    let (baselines, new) = (scene.baselines.of("t"), &scene.registry[&SchemaId::Id(2)]);
    let held =
        (scene.gate).refused_by_registry("t", &scene.policy, &baselines, Side::Value, new, "409");
    scene.apply(held.unwrap());
    assert_eq!(scene.rule(&framed(2, &[14, 0])), "registry-refused");
}

use super::diff::{disagreements_with_apicurio, verdict};
use super::*;

fn schema(text: &Value) -> Schema {
    compile(Format::JsonSchema, text)
}

fn unreadable(text: &Value) -> String {
    Schema::new(Definition::new(Format::JsonSchema, text.to_string()))
        .model()
        .unwrap_err()
        .into()
}

#[test]
fn every_required_case_of_the_official_suite_that_needs_no_remote_document_agrees() {
    for (folder, dialect) in [
        ("draft7", None),
        (
            "draft2020-12",
            Some("https://json-schema.org/draft/2020-12/schema"),
        ),
    ] {
        let Some(folder) = outside_suite(&format!("json-schema-test-suite/tests/{folder}")) else {
            return;
        };
        let files = std::fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let (mut agreed, mut remote, mut wrong) = (0, 0, Vec::new());
        for file in files.filter(|path| path.is_file()) {
            for group in read_json(&file).as_array().unwrap() {
                let (mut text, cases) =
                    (group["schema"].clone(), group["tests"].as_array().unwrap());
                if let (Some(object), Some(dialect)) = (text.as_object_mut(), dialect) {
                    object.entry("$schema").or_insert(dialect.into());
                }
                let schema = Schema::new(Definition::new(Format::JsonSchema, text.to_string()));
                if schema
                    .model()
                    .is_err_and(|why| why.contains("localhost:1234"))
                {
                    remote += cases.len();
                    continue;
                }
                assert_eq!(crate::cdc::changes(&schema, &schema), [], "{text}");
                for case in cases {
                    match schema.validate(case["data"].to_string().as_bytes()) {
                        verdict if case["valid"] == verdict.is_ok() => agreed += 1,
                        verdict => wrong.push(format!("{}: {verdict:?}", group["description"])),
                    }
                }
            }
        }
        println!(
            "{}: {agreed} agree, {remote} need a remote document",
            folder.display()
        );
        assert_eq!(wrong, [""; 0]);
        assert!(agreed > 800 && remote < 70);
    }
}

#[test]
fn a_ref_reaches_the_schemas_references_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let on_disk = folder.path().join("id.json");
    std::fs::write(&on_disk, "{}").unwrap();
    assert!(
        unreadable(&json!({"$ref": format!("file://{}", on_disk.display())}))
            .contains("never fetched")
    );

    let files = [
        (
            "id.json",
            json!({"$ref": "types/count.json#/definitions/n"}),
        ),
        (
            "types/count.json",
            json!({"definitions": {"n": {"type": "integer"}}}),
        ),
    ];
    let files = files.map(|(name, text)| (name.to_owned(), text.to_string()));
    for root in [
        json!({"items": {"$ref": "id.json"}}),
        json!({"$id": "urn:x", "items": {"$id": "https://shop.example/a.json", "allOf": [{"$ref": "./id.json"}]}}),
    ] {
        let source = folder::source(SchemaType::Json, &root.to_string(), &files);
        assert_eq!(
            source
                .references
                .iter()
                .map(|r| &r.name)
                .collect::<Vec<_>>(),
            [&files[1].0, &files[0].0]
        );
        let schema = Schema::compile(source);
        assert_eq!(schema.validate(b"[1]").err().map(|fault| fault.what), None);
        assert!(schema.validate(b"[true]").is_err());
    }
}

#[test]
fn a_fault_names_declared_properties_and_hides_other_keys() {
    let schema =
        schema(&json!({"properties": {"scores": {"additionalProperties": {"required": ["n"]}}}}));
    let fault = schema
        .validate(br#"{"scores":{"ada@shop.example":{}}}"#)
        .unwrap_err();
    assert_eq!(
        (fault.path().as_str(), fault.what.as_str()),
        ("scores[].n", "is required but missing")
    );
    assert!(schema.validate(b"{} x").unwrap_err().is_malformed);
}

#[test]
fn a_fault_inside_optional_types_names_its_column_however_wide_the_table() {
    let optional = |of: Value| json!({"oneOf": [{"type": "null"}, of]});
    for width in [1, 1600] {
        let names = || (0..width).map(|n| format!("c{n}"));
        let column = |name| (name, optional(json!({"type": "number"})));
        let row = json!({"type": "object", "properties": names().map(column).collect::<Value>()});
        let envelope = schema(&json!({"type": "object", "properties": {"after": optional(row)}}));
        let mut after: Value = names().map(|name| (name, 1)).collect();
        let last = names().next_back().unwrap();
        after[&last] = "NaN".into();
        let payload = json!({"after": after}).to_string();
        let fault = envelope.validate(payload.as_bytes()).unwrap_err();
        assert_eq!(fault.path(), format!("after.{last}"));
        assert!(fault.what.ends_with("`type`, which is number"), "{fault:?}");
    }
    let either = schema(&json!({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}));
    assert!(
        either
            .validate(b"{}")
            .unwrap_err()
            .what
            .ends_with("`anyOf`")
    );
}

#[test]
fn half_a_surrogate_pair_is_one_character_in_a_payload_and_in_a_schema() {
    let text = r#"{"properties":{"\udc00":{"maxLength":2,"default":"\ud83d"}}}"#;
    let schema = Schema::new(Definition::new(Format::JsonSchema, text.into()));
    for (value, shown, is_valid) in [
        (r"a\ud83d", "a\u{fffd}", true),
        (r"\uDE42\uD83D", "\u{fffd}\u{fffd}", true),
        (r"\ud83d\ud83d\ude42", "\u{fffd}🙂", true),
        (r"ab\ud83d", "ab\u{fffd}", false),
        (r"\\ud83d", r"\ud83d", false),
    ] {
        let payload = format!(r#"{{"\udc00":"{value}"}}"#).into_bytes();
        assert_eq!(schema.validate(&payload).is_ok(), is_valid, "{value}");
        assert_eq!(schema.show(&payload), Some(json!({"\u{fffd}": shown})));
    }
}

#[test]
fn chains_and_sharing_cannot_exhaust_time_or_stack() {
    let linked = |length: usize, link: &dyn Fn(Value) -> Value, last: Value| {
        let next = |n: usize| json!({"$ref": format!("#/definitions/{}", n + 1)});
        let mut definitions: serde_json::Map<_, _> = (0..length)
            .map(|n| (n.to_string(), link(next(n))))
            .collect();
        definitions.insert(length.to_string(), last);
        json!({"$ref": "#/definitions/0", "definitions": definitions})
    };
    assert!(unreadable(&linked(5000, &|next| next, json!({}))).contains("limit of 64"));
    assert!(unreadable(&json!({"allOf": [{"$ref": "#"}]})).contains("leads back to itself"));

    let nested = |depth| ("[".repeat(depth) + &"]".repeat(depth)).into_bytes();
    let far = schema(&linked(5000, &|next| json!({"items": next}), json!({})));
    assert!(far.validate(&nested(120)).is_ok());
    let looped = json!({"type": "array", "items": {"$ref": "#/definitions/0"}});
    let deep = schema(&linked(
        30,
        &|next| json!({"allOf": [next], "minItems": 0}),
        looped,
    ));
    assert!(deep.validate(&nested(120)).is_ok());
    assert!(deep.validate(&nested(100_000)).is_err());

    for keyword in ["allOf", "anyOf", "oneOf"] {
        let doubling = schema(&linked(
            30,
            &|next| json!({keyword: [next, next]}),
            json!({"type": "string"}),
        ));
        assert!(doubling.validate(b"1").is_err());
    }
    let twice = json!({"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "array", "items": {"$ref": "#"}}]});
    assert!(
        schema(&twice)
            .validate(("[".repeat(100) + "1" + &"]".repeat(100)).as_bytes())
            .is_err()
    );

    let too_many = format!("[{}0]", "0,".repeat(2_000_000));
    assert!(
        schema(&json!({"uniqueItems": true}))
            .validate(too_many.as_bytes())
            .unwrap_err()
            .what
            .contains("limit")
    );
}

#[test]
fn each_change_to_a_json_schema_gets_its_rule() {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let (text, a) = (
        json!({"type": "string"}),
        object(json!({"a": {"type": "string"}})),
    );
    let with = |base: &Value, key: &str, value: Value| {
        let mut changed = base.clone();
        changed[key] = value;
        changed
    };
    let ab = object(json!({"a": text, "b": text}));
    let nullable = json!({"oneOf": [{"type": "null"}, text]});
    let decimal = |scale| json!({"type": "number", "title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": scale}});
    let int = |width| json!({"type": "integer", "connect.type": width});
    for (old, new, rules) in [
        (a.clone(), ab.clone(), "pass"),
        (
            json!({"allOf": [a, {"minProperties": 1}]}),
            json!({"allOf": [ab, {"minProperties": 1}]}),
            "pass",
        ),
        (
            json!({"anyOf": [a, object(json!({"z": text}))]}),
            json!({"anyOf": [object(json!({"z": text})), a]}),
            "pass",
        ),
        (
            text.clone(),
            with(&text, "description", json!("a name")),
            "pass",
        ),
        (
            nullable.clone(),
            json!({"type": ["string", "null"]}),
            "pass",
        ),
        (
            with(&text, "maxLength", json!(5)),
            with(&text, "maxLength", json!(9)),
            "pass",
        ),
        (json!({"enum": ["a"]}), json!({"enum": ["b", "a"]}), "pass"),
        (ab.clone(), a.clone(), "field-removed"),
        (
            a.clone(),
            with(&ab, "required", json!(["b"])),
            "required-field-added",
        ),
        (
            a.clone(),
            with(&a, "required", json!(["a"])),
            "made-required",
        ),
        (
            with(&a, "required", json!(["a"])),
            a.clone(),
            "made-optional",
        ),
        (text.clone(), nullable, "made-optional"),
        (int("int32"), int("int64"), "type-widened"),
        (
            text.clone(),
            json!({"type": ["string", "boolean"]}),
            "type-widened",
        ),
        (
            a.clone(),
            with(&a, "additionalProperties", json!(false)),
            "type-narrowed",
        ),
        (
            with(&text, "minLength", json!(1)),
            with(&text, "minLength", json!(2)),
            "type-narrowed",
        ),
        (int("int32"), text.clone(), "type-changed"),
        (
            json!({"enum": ["a", "b"]}),
            json!({"const": "a"}),
            "enum-value-removed",
        ),
        (decimal("2"), decimal("4"), "meaning-changed"),
        (
            with(&text, "pattern", json!("a")),
            with(&text, "pattern", json!("a|b")),
            "type-changed",
        ),
        (json!({"not": a}), json!({"not": ab}), "type-changed"),
    ] {
        let [was, is] = [&old, &new].map(|column| schema(&object(json!({"c": column}))));
        assert_eq!(verdict(&was, &is), rules, "{old} to {new}");
    }
    let changes = crate::cdc::changes(&schema(&json!({"not": a})), &schema(&json!({"not": ab})));
    assert!(changes[0].what.ends_with("cannot be proved additive"));
}

#[test]
fn a_registry_takes_an_added_property_only_into_a_closed_object() {
    for (is_open, is_readable) in [(true, false), (false, true)] {
        let object = |properties| {
            schema(
                &json!({"type": "object", "properties": properties, "additionalProperties": is_open}),
            )
        };
        assert_eq!(
            can_read(
                &object(json!({"a": {"type": "string"}})),
                &object(json!({}))
            )
            .is_ok(),
            is_readable
        );
    }
}

#[test]
fn json_schema_compatibility_is_never_laxer_than_apicurios() {
    let Some(found) = disagreements_with_apicurio(
        Format::JsonSchema,
        "jsonschema-compatibility-test-data.json",
    ) else {
        return;
    };
    // What the diff cannot prove compatible, it refuses.
    let is_laxer = |line: &&String| !line.ends_with(", none") && !line.contains(": both, ");
    assert_eq!(found.iter().filter(is_laxer).collect::<Vec<_>>(), [""; 0]);
    assert!(found.len() <= 26, "{found:#?}");
    println!("stricter on {} cases", found.len());
}

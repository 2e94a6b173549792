//! What a compatibility level lets through, beside what the default policy does.

use std::path::Path;

use fastrand::Rng;

use super::diff::verdict;
use super::*;

/// The policy's verdict, and whether the level BACKWARD takes the change.
fn judged(old: &Schema, new: &Schema) -> (String, bool) {
    (verdict(old, new), is_compatible(new, old).is_ok())
}

fn proto(text: &str) -> Schema {
    let schema = Schema::new(Definition::new(Format::Protobuf, text.into()));
    assert_eq!(schema.model().err(), None, "{text}");
    schema
}

#[track_caller]
fn assert_json(old: &Value, new: &Value, rules: &str, is_compatible: bool) {
    let column = |of| compile(Format::JsonSchema, &json!({"properties": {"c": of}}));
    let found = judged(&column(old), &column(new));
    assert_eq!(found, (rules.into(), is_compatible), "{old} to {new}");
}

#[test]
fn subschemas_are_compared_whatever_their_order() {
    let (text, long) = (json!({"type": "string"}), json!({"minLength": 2}));
    let closed = |names: &[&str]| {
        let properties: Value = names.iter().map(|name| (*name, text.clone())).collect();
        json!({"properties": properties, "additionalProperties": false})
    };
    let all = |list: &[&Value]| json!({"allOf": list});
    let any = |list: &[&str]| {
        let list: Vec<_> = list.iter().map(|it| json!({"required": [it]})).collect();
        json!({"type": "object", "anyOf": list})
    };
    let (shorter, short) = (json!({"minLength": 1}), json!({"maxLength": 5}));
    let roomier = json!({"maxLength": 9});
    for (old, new, rules, is_compatible) in [
        (all(&[&text, &long]), all(&[&long, &text]), "pass", true),
        (all(&[&text, &text]), text.clone(), "pass", true),
        (text.clone(), all(&[&text, &text]), "pass", true),
        (all(&[&text, &long]), text.clone(), "type-widened", true),
        (text.clone(), all(&[&long, &text]), "type-narrowed", false),
        (
            all(&[&long, &short]),
            all(&[&roomier, &shorter]),
            "type-widened",
            true,
        ),
        (
            all(&[&shorter, &short]),
            all(&[&roomier, &long]),
            "type-narrowed",
            false,
        ),
        (
            all(&[&closed(&["a"]), &closed(&["x"])]),
            all(&[&closed(&["x", "y"]), &closed(&["a", "b"])]),
            "pass",
            true,
        ),
        (any(&["a", "b"]), any(&["b", "a"]), "pass", true),
        (
            any(&["a", "b"]),
            any(&["b", "c", "a"]),
            "type-widened",
            true,
        ),
        (any(&["a", "b"]), any(&["b"]), "type-narrowed", false),
    ] {
        assert_json(&old, &new, rules, is_compatible);
    }
}

#[test]
fn a_property_is_held_to_what_covers_it_while_it_is_unlisted() {
    let [integer, number, text] = ["integer", "number", "string"].map(|it| json!({"type": it}));
    for rest in [
        json!({"additionalProperties": number}),
        json!({"unevaluatedProperties": number}),
        json!({"patternProperties": {"^n_": number, "^s_": text}}),
        json!({"patternProperties": {"^n_": number}, "additionalProperties": text}),
        json!({"patternProperties": {"^s_": text}, "additionalProperties": number}),
    ] {
        let with = |property: &Value| {
            let mut object = rest.clone();
            object["properties"] = json!({"n_1": property});
            object
        };
        let either = json!({"type": ["number", "null"]});
        assert_json(&rest, &with(&number), "pass", true);
        assert_json(&rest, &with(&integer), "pass", false);
        assert_json(&rest, &with(&either), "type-changed", true);
        assert_json(&rest, &with(&text), "type-changed", false);
        assert_json(&with(&integer), &rest, "field-removed", true);
        assert_json(&with(&either), &rest, "field-removed", false);
    }
}

#[test]
fn multiple_of_and_not_may_admit_more() {
    let step = |of: Value| json!({"type": "number", "multipleOf": of});
    for (old, new, rules, is_compatible) in [
        (json!(10), json!(2), "type-widened", true),
        (json!(0.3), json!(0.1), "type-widened", true),
        (json!(1e300), json!(1e-300), "type-widened", true),
        (json!(2), json!(2.0), "pass", true),
        (json!(2), json!(10), "type-narrowed", false),
        (json!(2), json!(3), "type-changed", false),
    ] {
        assert_json(&step(old), &step(new), rules, is_compatible);
    }
    let not = |of: &str| json!({"not": {"type": of}});
    assert_json(&not("number"), &not("number"), "pass", true);
    assert_json(&not("number"), &not("integer"), "type-changed", true);
    assert_json(&not("integer"), &not("number"), "type-changed", false);
}

#[test]
fn a_schema_that_recurses_through_not_and_unlisted_properties_is_compared() {
    let root = json!({"$ref": "#"});
    let mut tree = json!({"additionalProperties": root, "items": {"not": root}});
    let old = compile(Format::JsonSchema, &tree);
    tree["properties"] = json!({"left": root});
    let new = compile(Format::JsonSchema, &tree);
    assert_eq!(judged(&old, &new), ("type-changed".into(), true));
}

fn random_schema(random: &mut Rng, depth: u8) -> Value {
    let pick = random.u8(..if depth == 0 { 5 } else { 11 });
    let mut inner = || random_schema(random, depth - 1);
    match pick {
        0 => json!({"type": random.choice(["null", "integer", "number", "string"])}),
        1 => json!({"type": ["null", random.choice(["integer", "number"])]}),
        2 => json!({"type": "number", "multipleOf": random.u8(1..5)}),
        3 => json!({"type": "integer", "minimum": random.u8(..3)}),
        4 => json!({}),
        5 | 6 => json!({"allOf": [inner(), inner()]}),
        7 => json!({"not": inner()}),
        8 => json!({"minimum": 1, "anyOf": [inner(), inner()]}),
        9 => json!({"type": "object", "additionalProperties": inner()}),
        _ => {
            json!({"type": "object", "properties": {"a": inner()}, "additionalProperties": inner()})
        }
    }
}

#[test]
fn a_compatible_json_schema_takes_every_value_that_the_old_one_took() {
    let scalars = ["null", "0", "1", "2", "3", "4", "1.5", "\"a\"", "{}"];
    let members = |it| [format!(r#"{{"a":{it}}}"#), format!(r#"{{"b":{it}}}"#)];
    let objects = scalars.iter().flat_map(members);
    let values: Vec<_> = objects.chain(scalars.map(String::from)).collect();
    let mut random = seeded();
    let schemas = [(); 150].map(|()| {
        let schema = compile(Format::JsonSchema, &random_schema(&mut random, 2));
        let takes = |value: &String| schema.validate(value.as_bytes()).is_ok();
        (values.iter().map(takes).collect::<Vec<_>>(), schema)
    });
    let mut compatible = 0;
    for (took, old) in &schemas {
        for (takes, new) in schemas
            .iter()
            .filter(|it| is_compatible(&it.1, old).is_ok())
        {
            compatible += usize::from(old != new);
            let lost = (0..values.len()).find(|at| took[*at] && !takes[*at]);
            assert_eq!(lost.map(|at| &values[at]), None, "{old:?} to {new:?}");
        }
    }
    assert!(compatible > 200, "{compatible}");
}

#[test]
fn a_level_judges_a_protobuf_file_as_confluents_registry_does() {
    let two = "optional string a = 1; optional string b = 2;";
    let (joined, one) = (
        "oneof o { string a = 1; string b = 2; }",
        "oneof o { string a = 1; }",
    );
    let apart = "oneof o { string a = 1; } oneof p { string b = 2; }";
    let typed = |name: &str| format!("optional {name} a = 1; message {name} {{}}");
    let [text, number] = ["string", "int32"].map(|it| format!("optional {it} a = 1;"));
    for (old, new, rules, is_compatible) in [
        (
            &*text,
            "repeated string a = 1;",
            "type-changed made-required",
            true,
        ),
        (
            &number,
            "repeated int32 a = 1;",
            "type-changed made-required",
            false,
        ),
        (
            &text,
            "repeated int32 a = 1;",
            "type-changed made-required",
            false,
        ),
        (&text, one, "pass", true),
        (one, joined, "pass", true),
        (joined, &joined.replace(" o ", " p "), "pass", true),
        (two, joined, "type-narrowed", false),
        (apart, joined, "type-narrowed", false),
        (joined, apart, "type-widened", true),
        (joined, one, "field-removed", false),
        (apart, one, "field-removed", true),
        (&typed("A"), &typed("B"), "pass", false),
        ("message Unused {}", "", "pass", false),
        ("required string a = 1;", "", "field-removed", false),
        ("", "required string a = 1;", "required-field-added", false),
        (
            "map<string, int32> a = 1;",
            "map<string, int32> b = 1;",
            "field-removed",
            true,
        ),
    ] {
        let [was, is] = [old, new].map(|body| proto(&format!("message M {{ {body} }}")));
        let expected = (rules.into(), is_compatible);
        assert_eq!(judged(&was, &is), expected, "{old} to {new}");
    }
    let file = "package a; message M {} message N { optional int32 n = 1; }";
    for (new, obstacle) in [
        (
            file.replace("package a", "package b"),
            "the schema changed its package from a to b",
        ),
        (
            file.replace("int32", "string"),
            "`N.n` changed from int32 to string",
        ),
    ] {
        let found = is_compatible(&proto(&new), &proto(file));
        assert_eq!(found, Err(vec![obstacle.into()]));
    }
}

#[test]
fn outside_its_rows_an_envelope_may_change_unless_protobuf_readers_would_misread_it() {
    let old =
        "syntax = 'proto3'; message E { V before = 1; V after = 2; S source = 3; string op = 4; }
        message V { int32 id = 1; } message S { string db = 1; string table = 2; }";
    let around = |from, to| {
        let schemas = [proto(old), proto(&old.replace(from, to))];
        let [was, is] = (schemas.each_ref()).map(|it| it.model().unwrap());
        let [was, is] = [was, is].map(|model| (model, model.field(model.root, "after").unwrap()));
        Vec::from_iter(around_rows(was, is).iter().map(Change::to_string))
    };
    assert_eq!(around("op = 4;", "op = 4; int64 ts_us = 5;"), [""; 0]);
    assert_eq!(around("string table = 2;", ""), [""; 0]);
    assert_eq!(around("int32 id = 1", "string id = 2"), [""; 0]);
    assert_eq!(
        around("table = 2", "table = 3"),
        ["`source.table` changed its field number from 2 to 3 in the envelope"]
    );
    assert_eq!(
        around("string op", "int32 op"),
        ["`op` changed from string to int32 in the envelope"]
    );
}

/// The descriptions of the examples in a module's tests on which we disagree, and how many it has.
fn disagreements_with_confluent(module: &Path, format: Format) -> (Vec<String>, usize) {
    let folder = module.join("src/test/resources");
    let read = |path: &Path| std::fs::read_to_string(path).unwrap();
    let trailing_comma = fancy_regex::Regex::new(r",(?=\s*[}\]])").unwrap();
    let schema = |case: &Value, side: &str| {
        let text = match &case[format!("{side}_schema")] {
            Value::String(file) if file.ends_with(".proto") => read(&folder.join(file)),
            Value::String(text) => text.clone(),
            object => object.to_string(),
        };
        let reference = |it: &Value| {
            Some(Reference {
                name: it["name"].as_str()?.into(),
                text: it["dependency"].as_str()?.into(),
            })
        };
        let imports = case[format!("{side}_dependencies")].as_array();
        let schema = Schema::new(Definition {
            references: imports
                .into_iter()
                .flatten()
                .filter_map(reference)
                .collect(),
            ..Definition::new(format, text)
        });
        assert_eq!(schema.model().err(), None, "{}", case["description"]);
        schema
    };
    let (mut found, mut count) = (Vec::new(), 0);
    for file in std::fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        if !file.file_name().to_string_lossy().starts_with("diff-") {
            continue;
        }
        let text = read(&file.path());
        let text = trailing_comma.replace_all(&text, "");
        for case in serde_json::from_str::<Vec<Value>>(&text).unwrap() {
            count += 1;
            let ours = is_compatible(&schema(&case, "update"), &schema(&case, "original"));
            if case["compatible"] != ours.is_ok() {
                found.push(case["description"].as_str().unwrap().to_owned());
            }
        }
    }
    println!("{format}: {} of {count} agree", count - found.len());
    (found, count)
}

#[test]
#[ignore = "needs CONFLUENT_SOURCE, a checkout of confluentinc/schema-registry"]
fn confluents_own_examples_get_its_answers() {
    let root = std::env::var("CONFLUENT_SOURCE").unwrap();
    let of = |module, format| disagreements_with_confluent(&Path::new(&root).join(module), format);
    // Confluent overlooks a name in `required` that is not among the `properties`.
    let stricter = vec!["Detect required array to be changed".to_owned(); 2];
    let found = [
        of("json-schema-provider", Format::JsonSchema),
        of("protobuf-provider", Format::Protobuf),
    ];
    assert_eq!(found, [(stricter, 263), (Vec::new(), 55)]);
}

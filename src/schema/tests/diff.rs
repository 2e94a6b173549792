use super::*;
use crate::policy::{Policy, Side};

/// The rules that the default policy finds broken, or "pass".
pub fn verdict(old: &Schema, new: &Schema) -> String {
    let changes = crate::cdc::changes(old, new);
    let rules = changes
        .iter()
        .filter_map(|change| Policy::default().refuses(Side::Value, change));
    let names: Vec<_> = rules.map(|rule| rule.name()).collect();
    if names.is_empty() {
        "pass".into()
    } else {
        names.join(" ")
    }
}

fn column(kind: &Value) -> Schema {
    compile(
        Format::Avro,
        &json!({"type": "record", "name": "R", "fields": [{"name": "c", "type": kind}]}),
    )
}

#[test]
fn each_change_to_an_avro_column_gets_its_rule_and_the_registrys_answer() {
    let decimal = |precision, scale| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
    let timestamp = |name| json!({"type": "long", "connect.name": name});
    let symbols = |symbols| json!({"type": "enum", "name": "E", "symbols": symbols});
    let array = |items| json!({"type": "array", "items": items});
    let fixed = |name, size| json!({"type": "fixed", "name": name, "size": size});
    for (old, new, rules, is_readable) in [
        (json!(["null", "int"]), json!(["int", "null"]), "pass", true),
        (
            json!(["int", "string"]),
            json!(["string", "int"]),
            "pass",
            true,
        ),
        (decimal(10, 2), decimal(12, 2), "pass", true),
        (
            symbols(json!(["A"])),
            symbols(json!(["B", "A"])),
            "pass",
            true,
        ),
        (fixed("a.F", 1), fixed("b.F", 1), "pass", true),
        (decimal(12, 2), decimal(10, 2), "type-narrowed", true),
        (decimal(10, 2), decimal(12, 4), "meaning-changed", true),
        (
            timestamp("MicroTimestamp"),
            timestamp("Timestamp"),
            "meaning-changed",
            true,
        ),
        (fixed("F", 1), fixed("G", 1), "meaning-changed", false),
        (fixed("F", 1), fixed("F", 2), "type-changed", false),
        (
            symbols(json!(["A", "B"])),
            symbols(json!(["A"])),
            "enum-value-removed",
            false,
        ),
        (json!("int"), json!(["null", "int"]), "made-optional", true),
        (
            array(json!(["null", "int"])),
            array(json!("int")),
            "made-required",
            false,
        ),
        (json!("float"), json!("double"), "type-widened", true),
        (json!("int"), json!(["int", "string"]), "type-widened", true),
        (json!(["int", "long"]), json!("long"), "type-narrowed", true),
        (
            json!(["int", "string"]),
            json!("int"),
            "type-narrowed",
            false,
        ),
        (
            json!("int"),
            json!({"type": "int", "connect.type": "int16"}),
            "type-narrowed",
            true,
        ),
        (json!("string"), json!("bytes"), "type-changed", true),
        (json!("int"), json!("string"), "type-changed", false),
    ] {
        let (was, is) = (column(&old), column(&new));
        assert_eq!(verdict(&was, &is), rules, "{old} to {new}");
        assert_eq!(can_read(&is, &was).is_ok(), is_readable, "{old} to {new}");
    }
}

#[test]
fn avro_fields_are_added_only_with_a_default_and_never_renamed() {
    let record = |fields| {
        compile(
            Format::Avro,
            &json!({"type": "record", "name": "R", "fields": fields}),
        )
    };
    let (a, none) = (
        record(json!([{"name": "a", "type": "int"}])),
        record(json!([])),
    );
    assert_eq!(
        verdict(
            &none,
            &record(json!([{"name": "a", "type": "int", "default": 1}]))
        ),
        "pass"
    );
    assert_eq!(
        verdict(&none, &column(&json!(["null", "int"]))),
        "required-field-added"
    );
    assert_eq!(
        can_read(&a, &none),
        Err(vec!["`a` was added as int32 with no default".into()])
    );

    let renamed = record(json!([{"name": "b", "type": "int", "aliases": ["a"]}]));
    assert_eq!(verdict(&a, &renamed), "field-removed required-field-added");
    assert_eq!(can_read(&renamed, &a), Ok(()));
}

#[test]
fn a_length_counts_only_when_both_schemas_state_one() {
    let varchar = |length: Option<&str>| {
        let parameters = json!({"__debezium.source.column.length": length});
        compile(
            Format::ConnectJson,
            &json!({"type": "string", "parameters": parameters}),
        )
    };
    assert_eq!(verdict(&varchar(None), &varchar(Some("20"))), "pass");
    assert_eq!(verdict(&varchar(Some("20")), &varchar(Some("50"))), "pass");
    assert_eq!(
        verdict(&varchar(Some("50")), &varchar(Some("20"))),
        "type-narrowed"
    );
}

#[test]
fn a_comparison_too_large_to_finish_is_refused_and_says_so() {
    let union = |size: usize| -> Value {
        (0..size)
            .map(|n| json!({"type": "fixed", "name": format!("F{n}"), "size": 1}))
            .collect()
    };
    let changes = crate::cdc::changes(&column(&union(3000)), &column(&union(3001)));
    assert!(
        changes[0].kind == ChangeKind::TypeChanged && changes[0].what.contains("too intricate")
    );
}

/// Apicurio's cases on which [`can_read`] gives another answer, as `id: their answer, ours`.
pub fn disagreements_with_apicurio(format: Format, file: &str) -> Option<Vec<String>> {
    let suite = read_json(&outside_suite(&format!("apicurio-compat/{file}"))?);
    let cases = suite["tests"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|case| case["enabled"] == true);
    let disagreement = |case: &Value| {
        let [old, new] = ["original", "updated"]
            .map(|key| Schema::new(Definition::new(format, case[key].to_string())));
        let ours = match (can_read(&new, &old).is_ok(), can_read(&old, &new).is_ok()) {
            (true, true) => "both",
            (true, false) => "backward",
            (false, true) => "forward",
            (false, false) => "none",
        };
        let (id, theirs) = (case["id"].as_str()?, case["compatibility"].as_str()?);
        (theirs != ours).then(|| format!("{id}: {theirs}, {ours}"))
    };
    Some(cases.filter_map(disagreement).collect())
}

#[test]
fn avro_compatibility_agrees_with_apicurio() {
    if let Some(found) =
        disagreements_with_apicurio(Format::Avro, "avro-compatibility-test-data.json")
    {
        assert_eq!(found, [""; 0]);
    }
}

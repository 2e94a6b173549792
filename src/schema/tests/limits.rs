//! Each limit admits what is just within it, and names itself past that.

use super::*;

fn cause(definition: Definition) -> Option<String> {
    Schema::new(definition).model().err().map(str::to_owned)
}

#[track_caller]
fn assert_limit(limit: usize, refusal: impl Fn(usize) -> Option<String>) {
    assert_eq!(refusal(limit), None);
    let past = refusal(limit + 1).unwrap();
    assert!(past.contains(&format!("limit of {limit}")), "{past}");
}

fn of(format: Format, schema: Value) -> Option<String> {
    cause(Definition::new(format, schema.to_string()))
}

#[test]
fn a_row_has_at_most_8192_columns() {
    assert_limit(8192, |count| {
        let field = |n: usize| json!({"field": n.to_string(), "type": "int8"});
        let fields: Value = (0..count).map(field).collect();
        of(
            Format::ConnectJson,
            json!({"type": "struct", "fields": fields}),
        )
    });
    assert_limit(8192, |count| {
        let row: Value = (0..count).map(|n| (n.to_string(), n)).collect();
        Columns::of(row.to_string().as_bytes())
            .err()
            .map(|it| it.what)
    });
}

#[test]
fn an_avro_schema_has_at_most_10000_named_types() {
    assert_limit(10_000, |count| {
        let fixed = |n| json!({"type": "fixed", "name": format!("F{n}"), "size": 1});
        of(Format::Avro, (0..count).map(fixed).collect())
    });
}

#[test]
fn a_protobuf_file_has_at_most_1000_imports() {
    assert_limit(1000, |count| {
        let reference = |n| Reference {
            name: format!("{n}.proto"),
            text: String::new(),
        };
        cause(Definition {
            references: (0..count).map(reference).collect(),
            ..Definition::new(Format::Protobuf, "message A {}".into())
        })
    });
}

#[test]
fn a_json_schema_has_at_most_4096_patterns_and_200000_types() {
    assert_limit(4096, |count| {
        let properties = (0..count).map(|n| (n.to_string(), json!({"pattern": "^a"})));
        of(
            Format::JsonSchema,
            json!({"properties": properties.collect::<Value>()}),
        )
    });
    let types = json!({"type": ["boolean", "number", "string", "array", "object"]});
    let refusal = of(Format::JsonSchema, json!({"anyOf": vec![types; 34_000]}));
    assert!(refusal.unwrap().contains("limit of 200000"));
}

fn step_refusal(schema: &Value, payload: &Value) -> Option<String> {
    let fault = compile(Format::JsonSchema, schema).validate(payload.to_string().as_bytes());
    fault.err().map(|fault| fault.what)
}

#[test]
fn a_json_schema_cannot_multiply_the_work_on_one_record() {
    let rereading = json!({"allOf": vec![json!({"items": {"minimum": 0}}); 3000]});
    let refusal = step_refusal(&rereading, &json!(vec![1; 2000])).unwrap();
    assert!(
        refusal.contains("more steps to check than the limit"),
        "{refusal}"
    );
    // The next record starts afresh.
    assert_eq!(step_refusal(&rereading, &json!([1])), None);

    // What has been evaluated is gathered anew along each of 2^40 ways down.
    let twice = json!({"allOf": [{"$ref": "#/$defs/inner"}, {"$ref": "#/$defs/inner"}], "unevaluatedProperties": false});
    let doubling = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$ref": "#/$defs/twice",
        "$defs": {"twice": twice, "inner": {"anyOf": [{"properties": {"a": {"$ref": "#/$defs/twice"}}}]}},
    });
    let nested = (0..40).fold(json!({}), |inner, _| json!({"a": inner}));
    assert!(step_refusal(&doubling, &nested).is_none_or(|it| it.contains("limit")));
}

#[test]
fn a_wide_row_under_hundreds_of_branches_is_within_the_steps() {
    let names: Vec<_> = (0..200).map(|n| format!("c{n}")).collect();
    let columns: Value = names.iter().map(|it| (it, json!({"minimum": 0}))).collect();
    let branch = |kind| json!({"allOf": [{"$ref": "#/definitions/row"}, {"properties": {"kind": {"const": kind}}}]});
    let schema = json!({
        "definitions": {"row": {"properties": columns, "required": names}},
        "oneOf": (0..300).map(branch).collect::<Value>(),
    });
    let mut row: Value = names.iter().map(|name| (name, 1)).collect();
    row["kind"] = 299.into();
    assert_eq!(step_refusal(&schema, &row), None);
}

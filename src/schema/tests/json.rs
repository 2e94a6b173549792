use base64::prelude::*;
use fastrand::Rng;

use super::*;
use crate::schema::json::{Cursor, MAX_DEPTH, well_formed};

fn random_text(random: &mut Rng) -> String {
    let pieces = [
        "a",
        "plain text ",
        "é",
        "🙂",
        "\"",
        "\\",
        "\n",
        "\u{1}",
        "/",
        "\u{7f}",
    ];
    (0..random.u8(..6))
        .map(|_| random.choice(pieces).unwrap())
        .collect()
}

fn random_value(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 5 } else { 8 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u8(..64)).into(),
        3 => ((random.f64() - 0.5) * 10f64.powi(random.i32(-20..20))).into(),
        4 => random_text(random).into(),
        5 => (0..random.u8(..4))
            .map(|_| random_value(random, depth - 1))
            .collect(),
        _ => (0..random.u8(..4))
            .map(|_| (random_text(random), random_value(random, depth - 1)))
            .collect(),
    }
}

fn write(random: &mut Rng, value: &Value) -> Vec<u8> {
    if random.bool() {
        value.to_string()
    } else {
        format!("{value:#}")
    }
    .into_bytes()
}

#[test]
fn well_formedness_agrees_with_serde_json() {
    let mut random = seeded();
    for _ in 0..1000 {
        let value = random_value(&mut random, 4);
        let text = write(&mut random, &value);
        assert!(well_formed(&text).is_ok(), "{value}");
        for _ in 0..20 {
            let text = damage(&mut random, &text);
            // Skipping checks the grammar alone: it takes 1e999 and half a surrogate pair.
            let skipped = str::from_utf8(&text).map(serde_json::from_str::<serde::de::IgnoredAny>);
            assert_eq!(
                well_formed(&text).is_ok(),
                matches!(skipped, Ok(Ok(_))),
                "{}",
                text.escape_ascii()
            );
        }
    }
}

#[test]
fn an_integer_is_eaten_exactly_when_it_parses_and_fits() {
    let mut random = seeded();
    for _ in 0..50_000 {
        let bits = 8 << random.u8(..4);
        let near_a_limit = (1i128 << (bits - 1)) + random.i128(-2..2);
        let any = random.i128(..) >> random.u8(56..128);
        let number = random.choice([near_a_limit, any]);
        let number = number.unwrap() * random.choice([1, 1, -1]).unwrap();
        let (zero, tail) = (["", "", "0"], ["", "", ".0", "e1"]);
        let [zero, tail] = [&zero[..], &tail].map(|it| *random.choice(it).unwrap());
        let after = &",\"next\":12345678901234567890}"[..random.usize(..28)];
        let text = format!("{zero}{number}{tail}{after}");
        let fits = matches!(number >> (bits - 1), 0 | -1) && zero.is_empty() && tail.is_empty();
        let mut cursor = Cursor::new(text.as_bytes());
        let is_eaten = cursor.eat_integer(bits) && cursor.peek() == after.bytes().next();
        assert_eq!(is_eaten, fits, "{text} in {bits} bits");
    }
}

#[test]
fn nesting_past_the_limit_is_a_fault_and_not_a_crash() {
    let nested = |depth| {
        [
            r#"[{"a":"#.repeat(depth / 2),
            "1".into(),
            "}]".repeat(depth / 2),
        ]
        .concat()
    };
    assert!(well_formed(nested(MAX_DEPTH).as_bytes()).is_ok());
    assert!(
        well_formed(nested(1_000_000).as_bytes())
            .unwrap_err()
            .what
            .contains("nested deeper")
    );

    let arrays = |depth| {
        r#"{"type":"array","items":"#.repeat(depth) + r#"{"type":"int8"}"# + &"}".repeat(depth)
    };
    for format in [Format::ConnectJson, Format::Avro] {
        let schema = Schema::new(Definition::new(format, arrays(1000)));
        assert!(schema.model().unwrap_err().contains("recursion limit"));
    }
    let deepest = Schema::new(Definition::new(Format::ConnectJson, arrays(126)));
    assert!(
        deepest
            .validate(("[".repeat(126) + &"]".repeat(126)).as_bytes())
            .is_ok()
    );
}

/// A Connect schema, and a payload that fits it.
fn random_connect(random: &mut Rng, depth: u8) -> (Value, Value) {
    let (mut schema, payload) = match random.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => (json!({"type": "boolean"}), random.bool().into()),
        1 => (json!({"type": "int8"}), random.i8(..).into()),
        2 => (
            json!({"type": "int64"}),
            random.choice([i64::MIN, -1, 0, 42, i64::MAX]).into(),
        ),
        3 => (
            json!({"type": "double"}),
            random
                .choice([json!(1.5e-7), json!(3), json!("NaN")])
                .into(),
        ),
        4 => (json!({"type": "string"}), random_text(random).into()),
        5 => (
            json!({"type": "bytes"}),
            BASE64_STANDARD.encode(random_text(random)).into(),
        ),
        6 => {
            let (items, item) = random_connect(random, depth - 1);
            (
                json!({"type": "array", "items": items}),
                vec![item; random.usize(..3)].into(),
            )
        }
        7 => {
            let (values, value) = random_connect(random, depth - 1);
            (
                json!({"type": "map", "keys": {"type": "int8"}, "values": values}),
                json!([[1, value]]),
            )
        }
        _ => {
            let (mut fields, mut members) = (Vec::new(), Vec::new());
            for n in 0..random.u8(..5) {
                let name = format!("{n}{}", random_text(random));
                let (mut field, value) = random_connect(random, depth - 1);
                field["field"] = name.as_str().into();
                fields.push(field);
                members.push((name, value));
            }
            if random.bool() {
                random.shuffle(&mut members);
            }
            (
                json!({"type": "struct", "fields": fields}),
                members.into_iter().collect(),
            )
        }
    };
    let optional = random.bool();
    schema["optional"] = optional.into();
    (
        schema,
        if optional && random.u8(..4) == 0 {
            Value::Null
        } else {
            payload
        },
    )
}

/// The same rules over a parsed tree.
fn fits(schema: &Value, value: &Value) -> bool {
    use base64::engine::{GeneralPurpose, general_purpose::PAD};
    let base64 = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        PAD.with_decode_allow_trailing_bits(true),
    );
    match (schema["type"].as_str().unwrap(), value) {
        (_, Value::Null) => schema["optional"] == true,
        ("boolean", Value::Bool(_))
        | ("double", Value::Number(_))
        | ("string", Value::String(_)) => true,
        ("int8", _) => value
            .as_i64()
            .is_some_and(|number| i8::try_from(number).is_ok()),
        ("int64", _) => value.is_i64(),
        ("double", _) => value == "NaN",
        ("bytes", Value::String(text)) => base64.decode(text).is_ok(),
        ("array", Value::Array(items)) => items.iter().all(|item| fits(&schema["items"], item)),
        ("map", Value::Array(pairs)) => pairs.iter().all(|pair| {
            matches!(pair.as_array().map(Vec::as_slice),
                Some([key, value]) if fits(&schema["keys"], key) && fits(&schema["values"], value))
        }),
        ("struct", Value::Object(members)) => {
            let fields = schema["fields"].as_array().unwrap();
            members
                .keys()
                .all(|name| fields.iter().any(|field| field["field"] == *name))
                && fields
                    .iter()
                    .all(|field| fits(field, &value[field["field"].as_str().unwrap()]))
        }
        _ => false,
    }
}

#[test]
fn the_connect_walk_agrees_with_a_check_of_the_parsed_tree() {
    let mut random = seeded();
    for _ in 0..1000 {
        let (text, payload) = random_connect(&mut random, 3);
        let schema = compile(Format::ConnectJson, &text);
        let bytes = write(&mut random, &payload);
        assert!(schema.validate(&bytes).is_ok(), "{text} {payload}");
        for _ in 0..10 {
            let damaged = damage(&mut random, &bytes);
            let verdict = schema.validate(&damaged);
            let is_malformed = verdict.as_ref().is_err_and(|fault| fault.is_malformed);
            assert_eq!(
                is_malformed,
                well_formed(&damaged).is_err(),
                "{text} {}",
                damaged.escape_ascii()
            );
            // The tree hides a repeated member and reads -0 as a float; written back, it has
            // neither.
            if let Ok(tree) = serde_json::from_slice::<Value>(&damaged) {
                let rewritten = write(&mut random, &tree);
                assert_eq!(
                    schema.validate(&rewritten).is_ok(),
                    fits(&text, &tree),
                    "{text} {tree}"
                );
            }
        }
    }
}

#[test]
fn a_connect_fault_names_its_place_and_no_value() {
    let schema = json!({"type": "struct", "fields": [
        {"field": "id", "type": "int16"},
        {"field": "state", "type": "string", "default": "new"},
        {"field": "tags", "type": "map", "optional": true, "keys": {"type": "string"}, "values": {"type": "bytes"}},
    ]});
    let schema = compile(Format::ConnectJson, &schema);
    for (payload, expected) in [
        (r#"{"\u0069d":1,"state":null,"tags":{"k":"a\/8="}}"#, ""),
        (
            r#"{"id":32768}"#,
            "id is a number where the schema wants a whole number that fits int16",
        ),
        (r#"{"state":"x"}"#, "id is required but missing"),
        (r#"{"id":1,"id":2}"#, "id appears twice"),
        (r#"{"id":1,"extra":2}"#, "extra is not in the schema"),
        (
            r#"{"id":1,"tags":{"secret":"?"}}"#,
            "tags[] is a string where the schema wants base64",
        ),
    ] {
        let fault = schema.validate(payload.as_bytes()).err();
        assert_eq!(
            fault.map_or(String::new(), |f| format!("{} {}", f.path(), f.what)),
            expected
        );
    }
}

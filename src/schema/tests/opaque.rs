//! Payloads that a schema's rules have encrypted.

use super::*;

#[test]
fn only_an_enabled_rule_that_transforms_written_bytes_makes_a_payload_opaque() {
    let encoding = |rule: Value| json!({"encodingRules": [rule]});
    for (rule_set, is_opaque) in [
        (encoding(json!({"type": "ENCRYPT_PAYLOAD"})), true),
        (
            encoding(json!({"kind": "TRANSFORM", "mode": "WRITE"})),
            true,
        ),
        (
            encoding(json!({"mode": "WRITEREAD", "disabled": false})),
            true,
        ),
        (encoding(json!({"disabled": true})), false),
        (encoding(json!({"kind": "CONDITION"})), false),
        (encoding(json!({"mode": "READ"})), false),
        (json!({"encodingRules": [{}], "enableAt": "NONE"}), false),
        (
            json!({"domainRules": [{"type": "ENCRYPT"}], "encodingRules": []}),
            false,
        ),
        (json!("nonsense"), false),
    ] {
        let definition = Definition::new(Format::Avro, String::new()).under_rules(Some(&rule_set));
        assert_eq!(definition.is_opaque, is_opaque, "{rule_set}");
    }
}

#[test]
fn ciphertext_is_never_read_even_where_it_would_pass_for_a_row() {
    let avro = r#"{"type":"record","name":"R","fields":[{"name":"n","type":"int"}]}"#;
    for (format, text, payload) in [
        (Format::Avro, avro, &b"\x02"[..]),
        (Format::JsonSchema, r#"{"type":"object"}"#, br#"{"n":1}"#),
        (
            Format::Protobuf,
            "message R { optional int32 n = 1; }",
            b"\x08\x01",
        ),
    ] {
        let definition = Definition::new(format, text.into());
        let clear = Schema::new(definition.clone());
        let opaque = Schema::new(definition.under_rules(Some(&json!({"encodingRules": [{}]}))));
        assert_eq!(clear.leaf(payload, &["n"]), Some(Leaf::Integer(1)));
        assert!(clear.validate(b"\xff").is_err() && opaque.validate(b"\xff").is_ok());
        assert_eq!(opaque.fingerprint(), clear.fingerprint());

        assert_eq!(opaque.leaf(payload, &["n"]), None);
        assert_eq!(
            (opaque.show(payload), opaque.editable(payload)),
            (None, None)
        );
        assert!(opaque.decode(payload).is_err() && opaque.root(payload).is_none());
        assert!(opaque.encode(&clear.decode(payload).unwrap()).is_err());
        assert!(BaselineValidator::of(&opaque).is_none());
    }
}

//! `headgate check`, run as a team's CI would run it.

use std::fs;
use std::process::Command;

/// Runs in a folder of the given files, and gives the exit code with all that was printed.
fn check(files: &[(&str, &str)], arguments: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let arguments = arguments
        .split(' ')
        .map(|word| word.replace("$REPO", env!("CARGO_MANIFEST_DIR")));
    let mut command = Command::new(env!("CARGO_BIN_EXE_headgate"));
    let output = command
        .env_clear()
        .current_dir(&folder)
        .arg("check")
        .args(arguments)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn events_gives_every_capture_its_verdicts() {
    let tables = [
        include_str!("captures/verdicts.tsv"),
        include_str!("captures/more-verdicts.tsv"),
    ];
    for row in tables.iter().flat_map(|table| table.lines().skip(1)) {
        let [file, _, expected] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let (code, printed) = check(&[], &format!("events --json $REPO/tests/captures/{file}"));
        let verdict = |line| {
            let found: serde_json::Value = serde_json::from_str(line).expect(line);
            format!("{}:{}", found["line"], found["rule"].as_str().unwrap())
        };
        assert_eq!(
            printed.lines().map(verdict).collect::<Vec<_>>().join(" "),
            expected.trim_matches('-'),
            "{file}"
        );
        assert_eq!(code, i32::from(expected != "-"), "{file}");
    }
}

#[test]
fn events_passes_several_tables_on_one_topic_under_several_types() {
    let policy = [("policies/t.toml", "topics = ['*']\nseveral-types = true")];
    let dump = "$REPO/tests/captures/field/several_tables.plain.jsonl";
    assert_eq!(violations(&policy, dump), []);
}

#[test]
fn events_reads_a_kcat_dump_saved_on_windows_and_follows_the_policies() {
    let dump = "\u{feff}{\"topic\":\"a\",\"key\":null,\"payload\":\"{}\"}\r\n\r\n{\"topic\":\"a\",\"payload\":\"raw\"}\r\n";
    let (code, printed) = check(&[("dump", dump)], "events dump");
    assert!(
        printed.starts_with("dump:3: a: unknown-format: ")
            && printed.ends_with("2 records, 1 violation\n"),
        "{printed}"
    );
    assert_eq!(code, 1);

    let files = [
        ("dump", dump),
        ("policies/raw.toml", "topics = ['a']\nformat = 'bytes'"),
    ];
    assert_eq!(
        check(&files, "events dump"),
        (0, "2 records, 0 violations\n".into())
    );
}

#[test]
fn events_finds_schemas_and_their_references_in_a_registry_dump() {
    let registry = r#"{"id":1,"subject":"f","version":1,"schema":"{\"type\":\"fixed\",\"name\":\"F\",\"size\":1}"}
        {"id":2,"schema":"[\"F\"]","references":[{"name":"F","subject":"f","version":1}]}"#;
    let files = [
        ("registry", registry),
        ("dump", r#"{"value_base64":"AAAAAAIAeA=="}"#),
    ];
    assert_eq!(
        check(&files, "events dump --topic t --registry-dump registry").0,
        0
    );
}

/// The paths and the reasons of a dump's violations.
fn violations(files: &[(&str, &str)], dump: &str) -> Vec<(String, String)> {
    let (code, printed) = check(files, &format!("events --json {dump}"));
    assert_eq!(code, i32::from(!printed.is_empty()), "{printed}");
    let violation = |line| {
        let found: serde_json::Value = serde_json::from_str(line).expect(line);
        let text = |key: &str| found[key].as_str().unwrap().to_owned();
        (text("path"), text("reason"))
    };
    printed.lines().map(violation).collect()
}

#[test]
fn events_names_the_column_that_a_converter_wrote_against_its_own_schema() {
    for (name, paths) in [
        ("converter_decimal", &["after.price"][..]),
        ("converter_nan", &["after.v", "after.v"]),
        ("half_an_emoji", &[]),
    ] {
        let dump = format!("$REPO/tests/captures/field/{name}.jsonschema.jsonl");
        let found = violations(&[], &dump);
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it.0)), paths);
        assert!(found.iter().all(|(path, reason)| reason.contains(path)));
    }
}

#[test]
fn events_takes_half_a_surrogate_pair_in_connect_json_plain_json_and_under_a_named_schema() {
    let field = r#"{"field":"a","type":"string","default":"\ud83d"}"#;
    let row = r#"{"a":"abc\ud83d"}"#;
    let connect = format!(r#"{{"schema":{{"type":"struct","fields":[{field}]}},"payload":{row}}}"#);
    let plain = format!(r#"{{"before":null,"after":{row},"source":{{}},"op":"c"}}"#);
    let records = [("connect", &*connect), ("plain", &plain), ("named", row)];
    let line = |(topic, text)| serde_json::json!({"topic": topic, "key": text, "value": text});
    let dump = records
        .map(|it| format!("{}\n", line(it)))
        .concat()
        .repeat(2);
    let files = [
        ("dump", &*dump),
        ("policies/all.toml", "topics = ['*']"),
        ("policies/n.toml", "topics = ['named']\nschema = 'n.json'"),
        ("s/n.json", r#"{"properties":{"a":{"maxLength":4}}}"#),
    ];
    let expected = (0, "6 records, 0 violations\n".into());
    assert_eq!(check(&files, "events dump --schemas s"), expected);
}

#[test]
fn events_reads_apicurios_records_under_their_framing_and_names_it_otherwise() {
    let dump = "$REPO/tests/captures/apicurio/notes.protobuf.jsonl";
    let policies = [
        (
            "policies/2.toml",
            "topics = ['*-2']\nframing = 'apicurio-2'",
        ),
        ("policies/3.toml", "topics = ['*-3']\nframing = 'apicurio'"),
    ];
    let expected = (0, "9 records, 0 violations\n".into());
    assert_eq!(check(&policies, &format!("events {dump}")), expected);

    // With indexes alone, the last record is framed as Confluent's are.
    let found = violations(&[], dump);
    assert_eq!(found.len(), 8);
    for (at, (_, reason)) in found.iter().enumerate() {
        let framing = if at == 1 { "apicurio-2" } else { "apicurio" };
        assert!(
            reason.contains(&format!("framing = \"{framing}\"")),
            "{reason}"
        );
    }
}

#[test]
fn events_judges_only_the_schema_of_an_encrypted_payload() {
    let version = |id, of, rules: &str| {
        let rules = serde_json::json!({rules: [{"kind": "TRANSFORM", "mode": "WRITEREAD"}]});
        let schema = format!(r#""{of}""#);
        serde_json::json!({"id": id, "schema": schema, "ruleSet": rules}).to_string()
    };
    let registry = [
        version(1, "int", "encodingRules"),
        version(2, "string", "encodingRules"),
        version(3, "int", "domainRules"),
    ];
    let dump =
        ["AAAAAAH/", "AAAAAAL/", "AAAAAAP/"].map(|it| format!(r#"{{"value_base64":"{it}"}}"#));
    let (registry, dump) = (registry.join("\n"), dump.join("\n"));
    let files = [("registry", &*registry), ("dump", &dump)];
    let printed = check(&files, "events dump --topic t --registry-dump registry").1;
    assert!(
        printed.starts_with("dump:2: t: type-changed: ")
            && printed.contains("\ndump:3: t: payload-mismatch: "),
        "{printed}"
    );
}

#[test]
fn what_cannot_be_checked_exits_2_and_says_why() {
    let files = [
        ("empty", ""),
        ("cut", "{\"topic\":\"a\",\"value\":\"{}\"}\n{\"topic\":"),
        ("avro", r#"{"topic":"a","value_base64":"AAAAAAcC"}"#),
        ("event.json", r#"{"id":1}"#),
        ("bad.avsc", r#"{"type":"record","name":"R"}"#),
        ("bad.proto", "message M {\n  int32 a;\n}"),
    ];
    for (arguments, why) in [
        ("events missing", "cannot read missing"),
        ("events empty", "holds no records"),
        ("events cut", "cut:2: it is not one JSON object"),
        (
            "events avro",
            "names schema 7; say where to find it with --registry",
        ),
        (
            "schemas event.json event.json",
            "event.json: it is JSON but no schema",
        ),
        (
            "schemas bad.avsc bad.avsc",
            "bad.avsc cannot be read as Avro: `fields` is missing",
        ),
        ("schemas bad.proto bad.proto", "line 2"),
        ("policies .", "holds no policy files"),
    ] {
        let (code, printed) = check(&files, arguments);
        assert!(code == 2 && printed.contains(why), "{arguments}: {printed}");
    }
}

#[test]
fn schemas_lists_each_change_and_fails_on_those_that_the_policy_refuses() {
    let old = r#"{"type":"record","name":"R","fields":[{"name":"id","type":"int"}]}"#;
    let new = old.replace(
        r#""int"}"#,
        r#""long"},{"name":"note","type":"string","default":""}"#,
    );
    let policy = "topics = ['t']\nallow = ['type-widened']";
    let files = [
        ("old.avsc", old),
        ("new.json", &new),
        ("policies/wide.toml", policy),
    ];
    let expected = "type-widened: `id` changed from int32 to int64\nok: `note` was added as string\n\
                    2 changes; policy `default` refuses 1, so the new schema would be held\n";
    assert_eq!(
        check(&files, "schemas old.avsc new.json"),
        (1, expected.into())
    );
    assert!(include_str!("../docs/tasks/check.md").contains(expected));
    assert_eq!(check(&files, "schemas old.avsc new.json --topic t").0, 0);
    assert_eq!(
        check(&files, "schemas old.avsc new.json --topic t --key").0,
        1
    );
}

#[test]
fn schemas_says_of_each_change_whether_it_would_flow_be_adapted_or_be_held() {
    let schema = |fields: &str| format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#);
    let old = schema(r#"{"name":"id","type":"int"},{"name":"region","type":"string"}"#);
    let new = schema(r#"{"name":"id","type":"long"}"#);
    let files = [
        ("old.avsc", &*old),
        ("new.avsc", &new),
        ("policies/a.toml", "topics = ['a']\nmode = 'adapt'"),
        (
            "policies/b.toml",
            "topics = ['b']\nmode = 'adapt'\nfill = { region = '-' }",
        ),
    ];
    let verdicts = |flags: &str| {
        let (code, printed) = check(&files, &format!("schemas old.avsc new.avsc --json {flags}"));
        let verdict =
            |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["verdict"].to_string();
        (code, Vec::from_iter(printed.lines().map(verdict)).join(" "))
    };
    assert_eq!(verdicts("--topic a"), (1, r#""held" "adapted""#.into()));
    assert_eq!(verdicts("--topic b"), (0, r#""adapted" "adapted""#.into()));
    assert_eq!(verdicts("--topic b --key"), (1, r#""held" "held""#.into()));
    let (_, printed) = check(&files, "schemas old.avsc new.avsc --topic a");
    for part in ["type-widened, adapted: `id`", r#"fill = { "region" = "" }"#] {
        assert!(printed.contains(part), "{printed}");
    }
}

#[test]
fn events_counts_what_would_be_adapted_and_names_only_what_does_not_fit() {
    let policy = [("policies/t.toml", "topics = ['*']\nmode = 'adapt'")];
    for (file, expected, summary) in [
        ("set_not_null.schemas", 0, "3 adapted, 0 violations"),
        ("int_to_bigint.avro", 1, "1 adapted, 1 violation"),
    ] {
        let dump = format!("events $REPO/tests/captures/evolution/{file}.jsonl");
        let (code, printed) = check(&policy, &dump);
        assert!(code == expected && printed.contains(summary), "{printed}");
    }
}

#[test]
fn schemas_compares_every_protobuf_message_and_follows_imports() {
    let old = r#"syntax = "proto3"; import "lib/id.proto"; message A { Id id = 1; } message B { int32 n = 1; }"#;
    let new = old.replace("n = 1", "n = 2");
    let files = [
        ("old.proto", old),
        ("new.proto", &new),
        ("lib/id.proto", "message Id {}"),
    ];
    let (code, printed) = check(&files, "schemas old.proto new.proto");
    assert!(
        code == 1 && printed.starts_with("meaning-changed: `B.n` changed its field number"),
        "{printed}"
    );
}

#[test]
fn schemas_refuses_what_breaks_a_reader_and_takes_a_reordered_all_of() {
    for (name, extension, code, start) in [
        (
            "oneof_merge",
            "proto",
            1,
            "type-narrowed: `phone` now shares a oneof with `iban`",
        ),
        (
            "typed_extras",
            "json",
            1,
            "type-changed: `retries` no longer fits",
        ),
        (
            "envelope_renumbered",
            "proto",
            1,
            "type-changed: `Envelope.",
        ),
        ("all_of", "json", 0, "0 changes"),
    ] {
        let stem = format!("$REPO/tests/captures/field/{name}");
        let found = check(
            &[],
            &format!("schemas {stem}.old.{extension} {stem}.new.{extension}"),
        );
        assert!(found.0 == code && found.1.starts_with(start), "{found:?}");
    }
}

#[test]
fn schemas_takes_a_json_schema_that_names_no_type() {
    for (old, code) in [
        ("{}", 1),
        ("true", 1),
        (r#"{"description":"anything"}"#, 1),
        (r#"{"not":{"maximum":1}}"#, 1),
        ("\u{feff}{\r\n\"required\": [\"a\"]\r\n}\r\n", 0),
    ] {
        let files = [("old.json", old), ("new.json", r#"{"required":["a"]}"#)];
        let found = check(&files, "schemas old.json new.json");
        assert_eq!(found.0, code, "{old}: {}", found.1);
    }
}

#[test]
fn schemas_takes_whole_connect_events() {
    let capture = include_str!("captures/evolution/drop_nullable.schemas.jsonl").lines();
    let events: Vec<serde_json::Value> = capture
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let files = [
        ("old", events[0]["value"].as_str().unwrap()),
        ("new", events[1]["value"].as_str().unwrap()),
    ];
    assert!(
        check(&files, "schemas old new")
            .1
            .starts_with("field-removed: `c` was removed")
    );
}

#[test]
fn policies_reports_mistakes_and_passes_the_shipped_examples() {
    let (code, printed) = check(
        &[("p/a.toml", "topics = ['a']\nmod = 'block'")],
        "policies p",
    );
    assert_eq!(
        (code, printed.as_str()),
        (1, "a.toml:2: unknown key `mod`; did you mean `mode`?\n")
    );

    let named = include_str!("../policies/customers.toml").replace("# schema =", "schema =");
    assert_eq!(
        check(
            &[("p/a.toml", &named)],
            "policies p --schemas $REPO/schemas"
        )
        .0,
        0
    );
    assert_eq!(check(&[], "policies $REPO/policies").0, 0);
}

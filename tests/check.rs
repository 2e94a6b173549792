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
    for row in include_str!("captures/verdicts.tsv").lines().skip(1) {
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

use super::*;
use crate::schema::folder;

fn parse(files: &[(&str, &str)]) -> Result<Policies, String> {
    let files: Vec<_> = files
        .iter()
        .map(|(name, text)| ((*name).into(), (*text).into()))
        .collect();
    Policies::parse(&files, &["headgate.state"]).map_err(|errors| errors.to_string())
}

fn governors<const N: usize>(files: &[(&str, &str)], topics: [&str; N]) -> [String; N] {
    let policies = parse(files).unwrap();
    topics.map(|topic| {
        policies
            .governing(topic)
            .map_or("-".into(), |policy| policy.name.clone())
    })
}

#[test]
fn with_no_files_the_default_governs_all_but_infrastructure() {
    let topics = [
        "orders",
        "_schemas",
        "connect-offsets",
        "db.schema-history.x",
        "headgate.state",
    ];
    assert_eq!(governors(&[], topics), ["default", "-", "-", "-", "-"]);
}

#[test]
fn a_schema_history_passes_untouched_but_no_table_of_a_like_name() {
    let all = [("all.toml", "topics = ['*']")];
    let histories = [
        "schemahistory.fullfillment",
        "schema-changes.inventory",
        "dbhistory.shop",
    ];
    assert_eq!(governors(&all, histories), ["-"; 3]);
    let tables = [
        "schemahistory.shop.orders",
        "schema-changes.public.orders",
        "shop.schemahistory.orders",
        "shop.public.schema-changes",
        "shop.dbhistory",
        "shop.public.flyway_schema_history",
        "dbhistory2.orders",
    ];
    assert_eq!(governors(&all, tables), ["all"; 7]);
    let named = [("named.toml", "topics = ['dbhistory.*']")];
    assert_eq!(governors(&named, histories), ["-", "-", "named"]);
}

#[test]
fn the_most_specific_pattern_wins_in_any_file_order() {
    let mut files = [
        ("all.toml", "topics = ['*']"),
        ("shop.toml", "topics = ['shop.*', '_audit*', 'head*']"),
        (
            "public.toml",
            "topics = ['shop.public.*', 'shop.public.orders*']",
        ),
        ("dir/orders.toml", "topics = ['shop.public.orders']"),
    ];
    let topics = [
        "x",
        "shop.a",
        "shop.public.a",
        "shop.public.orders",
        "_audit",
        "_x",
        "headgate.state",
    ];
    for _ in 0..2 {
        assert_eq!(
            governors(&files, topics),
            ["all", "shop", "public", "orders", "shop", "-", "-"]
        );
        files.reverse();
    }
}

#[test]
fn a_file_means_the_same_however_an_editor_saved_it() {
    let plain = "topics = [\"t\"]\nmode = \"observe\"\nallow = [\"type-widened\"]\noversize = \"dead-letter\"\n";
    let policy = |text: &str| parse(&[("p.toml", text)]).unwrap().governing("t").unwrap();
    let expected = policy(plain);
    assert_eq!(
        (expected.mode, expected.oversize),
        (Mode::Observe, Oversize::DeadLetter)
    );
    assert_eq!(expected.allow, [Rule::TypeWidened]);
    for saved in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n\r\n")),
        plain
            .replace("observe", "Observe")
            .replace("type-widened", "TYPE_WIDENED"),
    ] {
        assert_eq!(policy(&saved), expected);
    }
}

#[test]
fn columns_are_given_inline_or_in_sections_and_a_mistake_in_them_is_named() {
    let columns = |text: &str| {
        let policies = parse(&[("p.toml", &format!("topics = ['t']\nmode = 'adapt'\n{text}"))])?;
        Ok::<_, String>(policies.governing("t").unwrap().columns.clone())
    };
    let inline = columns("renamed = { Old = 'New' }\nfill = { due = 1970-01-01, n = 0 }").unwrap();
    assert_eq!(inline.renamed["Old"], "New");
    assert_eq!(
        [&inline.fill["due"], &inline.fill["n"]],
        [r#""1970-01-01""#, "0"]
    );
    let sections = "[renamed]\r\nOld = 'New'\r\n[fill]\r\ndue = '1970-01-01'\r\nn = 0";
    assert_eq!(columns(sections), Ok(inline));
    for (text, complaint) in [
        (
            "renamed = ['a', 'b']",
            "p.toml:3: `renamed` must be a table such as",
        ),
        ("renamed = { orders.a = 'b' }", "columns' names alone"),
        ("renamed = { a = 'a' }", "must give `a` its new name"),
        ("fill = 0", "p.toml:3: `fill` must be a table such as"),
    ] {
        let said = columns(text).unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
}

#[test]
fn every_mistake_is_reported_with_its_line_and_the_likely_fix() {
    let first = "topics = ['a', 'shop\\..*']\nMode = 'block'\nevolution = 'aditive'\nallow = 'x'\n\n[extra]\n";
    let errors = parse(&[
        ("a.toml", first),
        (
            "b.toml",
            "# comment\ntopics = ['a', 'headgate.state']\nformat = 'xml'\nallow = ['feild-removed']",
        ),
        ("c.toml", "mode = 3"),
        ("d.toml", "topics = ['d']\nmode = observe"),
    ]);
    let errors = errors.unwrap_err();
    let expected = [
        r"a.toml:1: `shop\..*` can match no topic because of '\\'",
        "a.toml:2: unknown key `Mode`; did you mean `mode`?",
        "a.toml:3: `evolution` cannot be `aditive`; did you mean `additive`?",
        r#"a.toml:4: `allow` must be a list of strings, such as ["type-widened"]"#,
        "a.toml:6: unknown section `extra`",
        "b.toml:3: `format` cannot be `xml`; use one of auto, bytes, json,",
        "b.toml:4: `allow` cannot be `feild-removed`; did you mean `field-removed`?",
        "b.toml:2: `a` is also in a.toml",
        "b.toml:2: `headgate.state` is headgate's own topic",
        r#"c.toml:1: `mode` must be a string such as "dead-letter", but its type is integer"#,
        "c.toml:1: `topics` is missing",
        "d.toml:2: not valid TOML",
    ];
    assert_eq!(errors.lines().count(), expected.len(), "{errors}");
    for (line, start) in errors.lines().zip(expected) {
        assert!(line.starts_with(start), "{line}");
    }
}

#[test]
fn every_rule_is_documented() {
    let manual = include_str!("../../docs/reference/policies.md");
    for rule in Rule::ALL {
        assert!(manual.contains(&format!("| `{rule}` |")), "{rule}");
    }
}

fn shipped(folder: &str) -> Vec<(String, String)> {
    let entries = std::fs::read_dir(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let read = |entry: std::fs::DirEntry| {
        (
            entry.file_name().into_string().unwrap(),
            std::fs::read_to_string(entry.path()).unwrap(),
        )
    };
    entries.map(|entry| read(entry.unwrap())).collect()
}

#[test]
fn the_shipped_schemas_compile() {
    let files = shipped("schemas");
    assert!(files.len() >= 4);
    for (name, text) in &files {
        let source = folder::source(folder::type_of(name).unwrap(), text, &files);
        assert_eq!(Schema::compile(source).model().err(), None, "{name}");
    }
}

#[test]
fn a_named_schema_must_exist_and_compile() {
    let schemas = [("orders.json", "{}"), ("broken.json", r#"{"type":"text"}"#)]
        .map(|(a, b)| (a.into(), b.into()));
    let error = |settings: &str, schemas: &[_]| {
        let file = ("p.toml".into(), format!("topics = ['t']\n{settings}"));
        Policies::parse_with_schemas(&[file], schemas, &[])
            .unwrap_err()
            .to_string()
    };
    assert!(error("schema = 'orders'", &schemas).ends_with("did you mean `orders.json`?"));
    assert!(error("schema = 'orders.json'", &[]).ends_with("is --schemas set?"));
    assert!(
        error("schema = 'broken.json'", &schemas)
            .starts_with("p.toml:2: the schema broken.json cannot be read: at /type")
    );
    assert!(
        error("schema = 'orders.json'\nformat = 'avro'", &schemas).contains("is for plain JSON")
    );
}

#[test]
fn the_shipped_examples_load_and_govern_only_example_topics() {
    let files = shipped("policies");
    let patterns = file::read_all(&files, &shipped("schemas"), &[]).unwrap();
    assert!(patterns.len() >= 4);
    for (pattern, _) in patterns {
        assert!(pattern.starts_with("example."), "{pattern}");
    }
}

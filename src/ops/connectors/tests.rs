use super::*;

/// `lines` are those of a properties file.
fn connector(class: &str, lines: &str) -> Connector {
    let text = format!("connector.class={class}\ntopic.prefix=shop\n{lines}");
    Connector::new("shop", Properties::parse(&text, "connector.class").unwrap())
}

fn table(name: &str) -> TableName {
    let (schema, table) = name.split_once('.').unwrap();
    TableName {
        schema: schema.into(),
        table: table.into(),
    }
}

#[test]
fn a_table_is_captured_if_its_whole_name_matches_in_any_case() {
    let postgres = "io.debezium.connector.postgresql.PostgresConnector";
    for (class, lines, captured, left_out) in [
        (postgres, "", "sys.a", "public.spatial_ref_sys"),
        ("MySql", "", "public.spatial_ref_sys", "sys.a"),
        ("MariaDbConnector", "database.include.list=a", "A.b", "ab.b"),
        (postgres, "schema.exclude.list=a|b", "ab.c", "b.c"),
        (postgres, r"table.include.list=x, a\\.b", "a.B", "a.bc"),
        (postgres, r"table.include.list=a\\.b\\d+", "a.b12", "a.bd"),
        (postgres, r"table.include.list=a.b{1\\,2}", "a.bb", "a.bbb"),
        ("MySql", "table.include.list=a.(?!_).*", "a.b", "a._b_gho"),
        (
            "MySql",
            "table.include.list=a.b\nsignal.data.collection=a.signals",
            "a.signals",
            "a.c",
        ),
    ] {
        let connector = connector(class, lines);
        assert!(connector.captures(&table(captured)), "{lines}");
        assert!(!connector.captures(&table(left_out)), "{lines}");
    }
}

#[test]
fn a_list_that_cannot_be_read_is_named_and_leaves_nothing_out() {
    let lines = "table.include.list=${env:TABLES}\ncolumn.exclude.list=a.b.(";
    let connector = connector("MySql", lines);
    assert!(connector.captures(&table("a.b")) && !connector.omits_column(&table("a.b"), "c"));
    assert_eq!(
        connector.unreadable_filters(),
        ["table.include.list", "column.exclude.list"]
    );
}

#[test]
fn columns_are_omitted_altered_and_keyed_by_table() {
    let connector = connector(
        "Postgres",
        "column.exclude.list=.*.secret\ncolumn.truncate.to.5.chars=a.b.note\n\
         column.mask.hash.v2.SHA-256.with.salt.hunter2=a.b.mail\n\
         message.key.columns=a.b:y, x; (.*).c:z",
    );
    let [b, c, d] = ["a.b", "a.c", "a.d"].map(table);
    assert!(connector.omits_column(&b, "Secret") && !connector.omits_column(&b, "secrets"));
    let altered = [(&b, "note"), (&b, "mail"), (&c, "note")];
    assert_eq!(
        altered.map(|(table, column)| connector.alters_column(table, column)),
        [
            Some("column.truncate.to.5.chars".into()),
            Some("column.mask.hash.v2.SHA-256".into()),
            None
        ]
    );
    assert_eq!(
        [b, c, d].map(|it| connector.key_columns(&it).map(|it| it.join(" "))),
        [Some("y x".into()), Some("z".into()), None]
    );
}

#[test]
fn topics_are_named_as_debezium_names_them() {
    let usual = connector("Postgres", "signal.kafka.topic=signals");
    assert_eq!(usual.default_topic(&table("a.b c🙂")), "shop.a.b_c__");
    assert_eq!(usual.table_of_topic("shop.a.b.c"), Some(table("a.b.c")));
    for other in ["shop", "shop.transaction", "shops.a.b"] {
        assert_eq!(usual.table_of_topic(other), None);
    }
    assert_eq!(usual.signal_topic(), None);
    assert!(usual.skips_truncates());

    let other = connector(
        "Postgres",
        "topic.delimiter=-\nheartbeat.interval.ms=1\nskipped.operations=none\n\
         signal.enabled.channels=source, kafka",
    );
    assert_eq!(other.table_of_topic("shop-a-b"), Some(table("a.b")));

    assert_eq!(other.signal_topic(), Some("shop-signal"));
    assert!(!other.skips_truncates());
}

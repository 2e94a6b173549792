//! What a database and its connector write: columns' values and defaults, and places in the log.

use std::cmp::Ordering;

use super::{assert_printable, split, text};
use crate::cdc::{
    self, Codec, Column, ColumnDefault, ConnectField, Content, Converter, Engine, GtidSet,
    JsonParts, LogEnd, Modes, Properties, Source, Table, TableName, dialect,
};
use crate::database::catalog::mysql;
use crate::ops::verify::bare_key;
use crate::schema::{Datum, Definition, Format, Schema};
use crate::wire::Headers;

/// An input is one of these:
///
/// | First part | The others |
/// |---|---|
/// | `postgres`, `mysql` | A column's type, a connector's settings, the field's Connect schema, and values |
/// | `positions` | Two sets of GTIDs, and two events in JSON |
/// | `catalog` | A column's type and its default, as MySQL's catalog gives them |
/// | `key` | Java's text of a struct with the fields `a` and `b` |
pub fn any(input: &[u8]) -> bool {
    match &split(input)[..] {
        [b"postgres", rest @ ..] => column(Engine::Postgres, rest),
        [b"mysql", rest @ ..] => column(Engine::Mysql, rest),
        [b"positions", a, b, first, second] => positions([text(a), text(b)], [*first, *second]),
        [b"catalog", declared, default] => catalog(&text(declared), &text(default)),
        [b"key", key] => struct_key(&text(key)),
        _ => false,
    }
}

/// The labels of an enum are the same when they are quoted and read again.
fn catalog(declared: &str, default: &str) -> bool {
    let labels = |declared: &str| {
        let name = declared.split('(').next().unwrap_or_default();
        let row = ["c", name, declared, "YES", "", "1", default].map(str::to_owned);
        [false, true].map(|is_mariadb| mysql::column(row.clone(), is_mariadb).sql_type.labels)
    };
    let read = labels(declared);
    let quote = |it: &String| format!("'{}'", it.replace('\\', r"\\").replace('\'', "''"));
    let quoted = Vec::from_iter(read[0].iter().map(quote)).join(",");
    assert_eq!(labels(&format!("enum({quoted})")), read);
    !read[0].is_empty()
}

/// Its values give the same text again.
fn struct_key(key: &str) -> bool {
    let Some(values) = bare_key::split(key, &["a".into(), "b".into()]) else {
        return false;
    };
    assert_eq!(format!("Struct{{a={},b={}}}", values[0], values[1]), key);
    true
}

/// Each value is read as SQL's text, as a replica's, as an event's JSON, as a key that a person
/// has typed, and as the column's default. Settings or a schema that cannot be read are left out.
fn column(engine: Engine, parts: &[&[u8]]) -> bool {
    let [declared, settings, schema, values @ ..] = parts else {
        return false;
    };
    let column = Column::declared(&text(declared));
    let settings = Properties::parse(&text(settings), "name").ok();
    let modes = settings.and_then(|it| Modes::of(engine, &it).ok());
    let modes = modes.unwrap_or_else(|| Modes::assumed(engine));
    let schema = Schema::new(Definition::new(Format::ConnectJson, text(schema)));
    let field = schema.model().ok().map(|model| (model, model.root));
    let Ok(codec) = Codec::new(engine, &column, &modes, field) else {
        return false;
    };
    let replica = Codec::of_replica(engine, &Column::declared("text"), &codec);
    let mut is_any_read = false;
    for value in values.iter().take(16) {
        let in_sql = codec.read_sql(value).inspect_err(|it| assert_printable(it));
        is_any_read |= in_sql.is_ok();
        let in_replica = replica.as_ref().ok().and_then(|it| it.read_sql(value).ok());
        let in_event = schema
            .decode(value)
            .or_else(|_| Schema::any_json().decode(value));
        let in_event = in_event.ok().map(|it| codec.read_event(it));
        let typed = codec
            .parse(&text(value))
            .inspect_err(|it| assert_printable(it));
        for datum in [in_sql.ok(), in_replica, in_event, typed.ok()]
            .iter()
            .flatten()
        {
            datum.short_hash();
            check_literal(&codec.literal(datum).unwrap_or_default());
        }
        check_as_item(engine, &column, &modes, value);
        write_default(engine, &column, &modes, value);
    }
    is_any_read
}

/// Nothing in a literal can end its quotes, or mean something to a driver.
fn check_literal(literal: &str) {
    let is_harmless = |c: char| c.is_ascii_alphanumeric() || r" _-+.,:/@'\()".contains(c);
    assert!(literal.chars().all(is_harmless), "{literal}");
    assert!(matches!(literal.matches('\'').count(), 0 | 2), "{literal}");
    assert!(!literal.contains(r"\'"), "{literal}");
}

/// A value is the same alone as it is quoted in an array.
fn check_as_item(engine: Engine, column: &Column, modes: &Modes, value: &[u8]) {
    let [Ok(alone), Ok(array)] = [false, true].map(|is_array| {
        let mut column = column.clone();
        column.sql_type.is_array = is_array;
        Codec::new(engine, &column, modes, None)
    }) else {
        return;
    };
    let mut quoted = b"{\"".to_vec();
    for byte in value {
        quoted.extend(b"\"\\".contains(byte).then_some(b'\\'));
        quoted.push(*byte);
    }
    quoted.extend(b"\"}");
    let expected = alone.read_sql(value).map(|it| Datum::Array(vec![it]));
    assert_eq!(array.read_sql(&quoted).ok(), expected.ok());
}

/// Writes the column's schema as `check database` predicts it.
fn write_default(engine: Engine, column: &Column, modes: &Modes, default: &[u8]) {
    let column = Column {
        default: Some(text(default)),
        ..column.clone()
    };
    let name = TableName {
        schema: "s".into(),
        table: "t".into(),
    };
    let table = Table::new(engine, name, Vec::new());
    for connect_type in cdc::types_of(&table, &column, modes) {
        let default = ColumnDefault::of(engine, &column, &connect_type);
        for converter in [Converter::ConnectJson, Converter::Avro] {
            converter.record(&[ConnectField {
                name: column.name.clone(),
                connect_type: connect_type.clone(),
                default: default.as_ref().map(|it| it.written(converter, None).0),
            }]);
        }
    }
}

/// The union of two sets has all that either has, and two events have one order from both sides.
fn positions(sets: [String; 2], events: [&[u8]; 2]) -> bool {
    let [Some(first), Some(second)] = events.map(source_of) else {
        return false;
    };
    assert_eq!(
        first.order(&second),
        second.order(&first).map(Ordering::reverse)
    );
    assert!(first.order(&first).is_none_or(Ordering::is_eq));

    let both = sets.join(",");
    let [Some(a), Some(b)] = sets.map(|it| GtidSet::parse(&it)) else {
        return false;
    };
    let union = GtidSet::parse(&both).unwrap();
    // A set that reaches this number counts as not contained, which is the safe answer.
    if !both.contains(&u64::MAX.to_string()) {
        assert!(union.contains(&a) && union.contains(&b));
    }
    let a_has_b = a.contains(&b);
    let [in_a, in_b, in_union] =
        [a, b, union].map(|set| first.is_within(&LogEnd::Gtids(set)) == Some(true));
    assert_eq!(in_union, in_a || in_b);
    assert!(in_a || !(a_has_b && in_b));
    true
}

/// Reads an event from its text, or else as a typed row, which must be a delete once it is made one.
fn source_of(json: &[u8]) -> Option<Source> {
    let in_text = dialect::source_in_json(JsonParts::of(json).ok()?);
    let value = Schema::any_json().decode(json).ok()?;
    let Content::Row(event) = Content::of(value.clone(), Headers::NONE) else {
        return in_text;
    };
    if let Some(delete) = cdc::delete_of(value, 0).filter(|_| !event.is_flattened) {
        let delete = Content::of(delete, Headers::NONE);
        assert!(matches!(delete, Content::Row(it) if it.op == cdc::Op::Delete));
    }
    in_text.or(Some(event.source()))
}

//! The events here are as Debezium 3.7 wrote them, unless a test names another version.

use serde_json::{Value, json};

use super::Codec;
use crate::cdc::Engine::{Mysql, Postgres};
use crate::cdc::{Column, Engine, Modes, Properties};
use crate::schema::{Datum, Definition, Format, Schema};

const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// A column, a connector's settings if one is known, and the field's schema if there is one.
struct Case {
    engine: Engine,
    column: Column,
    modes: Modes,
    schema: Option<Schema>,
}

fn case(engine: Engine, declared: &str) -> Case {
    Case {
        engine,
        column: Column::declared(declared),
        modes: Modes::assumed(engine),
        schema: None,
    }
}

fn connect_schema(schema: &Value) -> Schema {
    Schema::new(Definition::new(Format::ConnectJson, schema.to_string()))
}

fn named(written_as: &str, name: &str) -> Value {
    json!({"type": written_as, "name": name})
}

impl Case {
    fn with(mut self, settings: &[(&str, &str)]) -> Self {
        let settings = settings.iter().map(|(key, it)| (*key, *it));
        let settings = Properties::from_json(&settings.collect()).unwrap();
        self.modes = Modes::of(self.engine, &settings).unwrap();
        self
    }

    fn times(self, mode: &str) -> Self {
        self.with(&[("time.precision.mode", mode)])
    }

    fn field(mut self, schema: Value) -> Self {
        self.schema = Some(connect_schema(&schema));
        self
    }

    fn try_codec(&self) -> Result<Codec, String> {
        let model = self.schema.as_ref().map(|it| it.model().unwrap());
        let field = model.map(|it| (it, it.root));
        Codec::new(self.engine, &self.column, &self.modes, field)
    }

    fn codec(&self) -> Codec {
        self.try_codec().unwrap()
    }

    fn sql(&self, text: impl AsRef<[u8]>) -> Datum {
        self.codec().read_sql(text.as_ref()).unwrap()
    }

    fn event(&self, payload: Value) -> Datum {
        let plain = Schema::any_json();
        let schema = self.schema.as_ref().unwrap_or(&plain);
        let value = schema.decode(payload.to_string().as_bytes()).unwrap();
        self.codec().read_event(value)
    }

    /// The event equals `text`, and does not equal `other`.
    #[track_caller]
    fn equals(&self, payload: Value, text: &str, other: &str) {
        let event = self.event(payload);
        assert_eq!(event, self.sql(text));
        assert_ne!(event, self.sql(other));
    }

    fn literal(&self, text: impl AsRef<[u8]>) -> Option<String> {
        self.codec().literal(&self.sql(text))
    }
}

#[test]
fn every_form_of_the_toast_placeholder_is_unavailable() {
    use base64::prelude::*;
    for (setting, text, uuid) in [
        (
            PLACEHOLDER,
            PLACEHOLDER,
            "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
        ),
        ("hex:616263", "abc", "90015098-3cd2-3fb0-9696-3f7d28e17f72"),
    ] {
        let (base64, pair) = (BASE64_STANDARD.encode(text), json!({text: text}));
        for (declared, payload) in [
            ("text", json!(text)),
            ("jsonb", json!(text)),
            ("numeric", json!(text)),
            ("bytea", json!(base64)),
            ("bytea", json!(hex::encode(text))),
            ("bytea", json!(text)),
            ("text[]", json!([text])),
            ("bytea[]", json!([base64])),
            ("int4[]", json!(text.as_bytes())),
            ("date[]", json!(text.as_bytes())),
            ("uuid[]", json!([uuid])),
            ("hstore", json!(pair.to_string())),
            ("hstore", pair.clone()),
        ] {
            let case = case(Postgres, declared).with(&[("unavailable.value.placeholder", setting)]);
            assert_eq!(
                case.event(payload),
                Datum::Unavailable,
                "{declared} {setting}"
            );
        }
    }
    let dates = json!({"type": "array", "items": named("int32", "io.debezium.time.Date")});
    let dates = case(Postgres, "date[]").field(dates);
    assert_eq!(
        dates.event(json!(PLACEHOLDER.as_bytes())),
        Datum::Unavailable
    );
    let digits = hex::encode(PLACEHOLDER);
    case(Postgres, "text").equals(json!(digits), &digits, PLACEHOLDER);
}

#[test]
fn a_default_or_a_null_that_stands_for_another_value_differs() {
    assert_ne!(case(Postgres, "int4").event(json!(5)), Datum::Null);
    assert_ne!(case(Postgres, "text").event(json!("")), Datum::Null);
    assert_ne!(case(Postgres, "jsonb").event(json!("null")), Datum::Null);
    let numeric = case(Postgres, "numeric(10,2)");
    assert_ne!(numeric.event(Value::Null), numeric.sql("NaN"));
    let grid = case(Postgres, "int4[]");
    assert_ne!(grid.event(json!([null, null])), grid.sql("{{1,2},{3,4}}"));
}

#[test]
fn infinities_are_known_in_every_mode_and_version() {
    let (future, past) = (9_223_372_036_825_200_000i64, -9_223_372_036_832_400_000i64);
    let special = |word| json!({"year": null, "specialValue": word});
    for (declared, mode, payloads) in [
        ("timestamp", "adaptive", json!([i64::MAX, i64::MIN])),
        ("timestamp", "adaptive", json!([future, past])),
        ("timestamp(3)", "adaptive", json!([future, past])),
        ("timestamp", "nanoseconds", json!([i64::MAX, i64::MIN])),
        (
            "timestamp",
            "isostring",
            json!(["+292278994-08-16T23:00:00Z", "-292275055-05-16T23:00:00Z"]),
        ),
        (
            "timestamp",
            "structured",
            json!([special("POSITIVE_INFINITY"), special("NEGATIVE_INFINITY")]),
        ),
        ("timestamptz", "adaptive", json!(["infinity", "-infinity"])),
        ("date", "adaptive", json!([2_146_033_979, -2_147_472_691])),
        ("date", "adaptive", json!([-2_147_472_692, -2_147_472_691])),
        (
            "date",
            "isostring",
            json!(["+5877611-06-21Z", "-5877611-06-22Z"]),
        ),
    ] {
        let case = case(Postgres, declared).times(mode);
        case.equals(payloads[0].clone(), "infinity", "-infinity");
        case.equals(payloads[1].clone(), "-infinity", "infinity");
    }
}

#[test]
fn decimals_are_exact_but_under_the_double_mode() {
    let numeric =
        |declared, mode| case(Postgres, declared).with(&[("decimal.handling.mode", mode)]);
    numeric("numeric(10,2)", "precise").equals(json!("BNI="), "12.34", "12.35");
    numeric("numeric(10,2)", "precise").equals(json!(12.34), "12.34", "12.35");
    numeric("numeric", "precise").equals(json!({"scale": 1, "value": "Cw=="}), "1.10", "11");
    numeric("numeric(8)", "string").equals(json!("1234"), "1234", "-2658824");
    numeric("numeric(8)", "precise").equals(json!("1234"), "-2658824", "1234");
    numeric("numeric", "string").equals(json!("NAN"), "NaN", "Infinity");
    numeric("numeric", "double").equals(json!("NaN"), "NaN", "0");

    let (short, long) = (
        numeric("numeric(15,2)", "double"),
        numeric("numeric(20,2)", "double"),
    );
    long.equals(json!(1e17), "100000000000000000.01", "100000000000000100");
    assert!(long.codec().precision_note().unwrap().contains("double"));
    assert_eq!(long.literal("1.5"), None);
    assert_eq!(short.codec().precision_note(), None);
    assert_eq!(
        short.literal("9999999999999.99").unwrap(),
        "'9999999999999.99'"
    );

    let money = case(Postgres, "money").with(&[("money.fraction.digits", "0")]);
    money.equals(json!("DQ=="), "12.50", "12.49");
    assert!(money.codec().precision_note().is_some());
}

#[test]
fn a_bigint_unsigned_that_overflowed_differs() {
    let (case, most) = (case(Mysql, "bigint unsigned"), u64::MAX.to_string());
    assert_ne!(case.event(json!(-1)), case.sql(&most));
    assert_eq!(case.codec().literal(&case.event(json!(-1))), None);
    case.equals(json!("AP//////////"), &most, "0");
    assert_eq!(
        case.codec().literal(&case.event(json!("AP//////////"))),
        Some(most)
    );
}

#[test]
fn mysqls_json_is_the_same_from_a_snapshot_and_from_the_binlog() {
    let json = case(Mysql, "json");
    for (binlog, server, other) in [
        (r#"{"a":[1,null]}"#, r#"{"a": [1, null]}"#, r#"{"a": [1]}"#),
        (r#"["a b"]"#, r#"["a b"]"#, r#"["ab"]"#),
        ("199999999999999983222784", "2e23", "2.0000000000000002e23"),
        (
            "12345678.90000000037252902984619140625",
            "12345678.9",
            "12345678.91",
        ),
        ("0.10000000000000000555", "0.10000000000000000555", "0.1"),
        (
            "4611686018427387904",
            "4611686018427387904",
            "4611686018427388000",
        ),
        (
            r#""10:15:30.5""#,
            r#""10:15:30.500000""#,
            r#""10:15:30.050000""#,
        ),
        (
            r#""yv4=""#,
            r#""base64:type15:yv4=""#,
            r#""base64:type15:yv8=""#,
        ),
    ] {
        json.equals(json!(binlog), server, other);
    }
    let large = |comma: &str, last| format!("[{}{last}]", format!("1{comma}").repeat(1 << 20));
    assert!(json.event(json!(large(",", 2))) == json.sql(large(", ", 2)));
    assert!(json.event(json!(large(",", 2))) != json.sql(large(", ", 3)));
}

#[test]
fn mysqls_boolean_is_read_in_both_forms() {
    let snapshotted = case(Mysql, "tinyint(1)").field(json!({"type": "int16"}));
    snapshotted.equals(json!(1), "1", "0");
    let streamed = case(Mysql, "tinyint(1)").field(json!({"type": "boolean"}));
    streamed.equals(json!(true), "1", "2");
    assert_eq!(
        snapshotted.codec().read_event(Datum::Boolean(false)),
        snapshotted.sql("0")
    );

    let class = "io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter";
    let converted = streamed.with(&[("converters", "flags"), ("flags.type", class)]);
    converted.equals(json!(true), "2", "0");
    assert!(converted.codec().precision_note().is_some());
}

#[test]
fn mysqls_zero_dates_are_what_debezium_documents() {
    case(Mysql, "date").equals(Value::Null, "0000-00-00", "1970-01-01");
    case(Mysql, "datetime").equals(Value::Null, "2024-00-00 10:00:00", "2024-02-30 10:00:00");
    let required = case(Mysql, "date not null");
    required.equals(json!(0), "0000-00-00", "1970-01-02");
    assert_eq!(required.literal("0000-00-00"), None);
    let (zero, first) = ("0000-00-00 00:00:00", "1970-01-01 00:00:01");
    case(Mysql, "timestamp").equals(json!("1970-01-01T00:00:00Z"), zero, first);
    case(Mysql, "timestamp").equals(Value::Null, zero, first);
    let parts = json!({"year": 2024, "month": 0, "day": 0});
    case(Mysql, "date")
        .times("structured")
        .equals(parts, "2024-00-00", "0000-00-00");
}

#[test]
fn a_year_that_debezium_moved_or_a_time_that_it_dropped_differs() {
    case(Mysql, "date").equals(json!(11323), "2001-01-01", "0001-01-01");
    case(Mysql, "time(6)").equals(json!(-500_000), "-00:00:00.500000", "00:00:00.500000");
    let time = case(Mysql, "time(6)").times("isostring");
    time.equals(json!("00:00:00Z"), "00:00:00.000000", "24:00:00.000000");
}

#[test]
fn the_connectors_time_zone_does_not_show() {
    let utc = r#"["2024-01-01 08:00:00+00","0044-03-15 12:00:00.25+00 BC")"#;
    let local = r#"["2024-01-01 13:30:00+05:30","0044-03-15 17:53:28.25+05:53:28 BC")"#;
    case(Postgres, "tstzrange").equals(json!(local), utc, &utc.replace('[', "("));
    let timestamp = case(Mysql, "timestamp(6) not null");
    let text = "2024-02-29 10:15:30.000001";
    timestamp.equals(
        json!("2024-02-29T10:15:30.000001Z"),
        text,
        "2024-02-29 10:15:30",
    );
    assert_eq!(
        timestamp.literal(text).unwrap(),
        "FROM_UNIXTIME(1709201730.000001)"
    );
}

#[test]
fn only_the_connect_mode_is_compared_to_the_millisecond() {
    let (exact, later) = ("1970-01-01 00:00:00.001", "1970-01-01 00:00:00.001999");
    let connects = named("int64", "org.apache.kafka.connect.data.Timestamp");
    for case in [
        case(Postgres, "timestamp").times("connect"),
        case(Postgres, "timestamp").field(connects),
    ] {
        case.equals(json!(1), later, "1970-01-01 00:00:00.002");
        case.equals(json!(-1), "1969-12-31 23:59:59.9995", "1970-01-01 00:00:00");
        assert!(
            case.codec()
                .precision_note()
                .unwrap()
                .contains("millisecond")
        );
        assert!(!case.codec().pages_by_literal() && case.literal(exact).is_none());
    }
    // The column had three digits when its newest event was written.
    let widened = case(Postgres, "timestamp").field(named("int64", "io.debezium.time.Timestamp"));
    widened.equals(json!(1), exact, later);
    case(Postgres, "timestamp").equals(json!(1000), exact, "1970-01-01 00:00:00.001001");
    let zoned = case(Postgres, "timestamptz").times("connect");
    zoned.equals(json!("1970-01-01T00:00:00.001000Z"), exact, later);
}

#[test]
fn an_interval_is_counted_as_debezium_counts_it() {
    let interval = case(Postgres, "interval");
    interval.equals(json!(2_629_800_000_000u64), "P1M", "P30D");
    interval.equals(json!(248), "PT0.000249S", "PT0.00025S");
    assert!(interval.codec().precision_note().is_some());
    let in_parts = interval.with(&[("interval.handling.mode", "string")]);
    in_parts.equals(json!("P0Y0M1DT0H0M0S"), "P1D", "PT24H");
}

#[test]
fn a_string_of_bytes_rests_on_a_mode_that_only_the_connector_tells() {
    let string = || case(Postgres, "bytea").field(json!({"type": "string"}));
    let told = |mode| string().with(&[("binary.handling.mode", mode)]);
    told("hex").equals(json!("abcd"), r"\xabcd", r"\x69b71d");
    told("base64").equals(json!("abcd"), r"\x69b71d", r"\xabcd");
    told("base64-url-safe").equals(json!("APv_"), r"\x00fbff", r"\x00fbfe");
    assert!(string().codec().is_assumed() && !told("hex").codec().is_assumed());

    let is_assumed = |declared| case(Postgres, declared).codec().is_assumed();
    assert!(
        ["bytea", "numeric", "time", "timestamp", "interval"]
            .into_iter()
            .all(is_assumed)
    );
    assert!(
        !["int8", "text", "date", "timestamptz", "hstore"]
            .into_iter()
            .any(is_assumed)
    );
    let digits = case(Postgres, "numeric").field(json!({"type": "string"}));
    digits.equals(json!("1234"), "1234", "-2658824");
    assert!(!digits.codec().is_assumed());
}

#[test]
fn what_cannot_be_compared_is_refused_with_its_reason() {
    let refusal = |case: Case| case.try_codec().unwrap_err();
    for declared in ["pg_lsn", "money[]", "bit(3)[]"] {
        let reason = format!("Debezium leaves out columns of type `{declared}`");
        assert_eq!(refusal(case(Postgres, declared)), reason);
    }
    assert_eq!(
        refusal(case(Mysql, "datetime").field(json!({"type": "string"}))),
        "the topic has it as string, which Debezium does not write for `datetime`"
    );
    let settings = json!({"time.precision.mode": "fortnights"});
    let reason = Modes::of(Mysql, &Properties::from_json(&settings).unwrap()).unwrap_err();
    assert!(reason.contains("`time.precision.mode` is `fortnights`"));

    let custom = [("converters", "own"), ("own.type", "com.example.Dates")];
    assert!(case(Mysql, "date").with(&custom).codec().is_assumed());
}

#[test]
fn an_event_from_before_a_change_of_type_is_read_as_the_cast_would() {
    let micros = named("int64", "io.debezium.time.MicroTimestamp");
    for (old, payload, declared, text, other) in [
        (json!({"type": "int32"}), json!(7), "text", "7", "07"),
        (json!({"type": "string"}), json!("7"), "int8", "7", "8"),
        (
            json!({"type": "int32"}),
            json!(1234),
            "numeric(10,2)",
            "1234.00",
            "12.34",
        ),
        (
            json!({"type": "float"}),
            json!(0.1),
            "float8",
            "0.10000000149011612",
            "0.1",
        ),
        (
            json!({"type": "string"}),
            json!("{\"a\":1}"),
            "jsonb",
            "{\"a\": 1}",
            "{}",
        ),
        (
            json!({"type": "string"}),
            json!("a "),
            "bpchar(3)",
            "a  ",
            " a ",
        ),
        (
            named("int32", "io.debezium.time.Date"),
            json!(1),
            "timestamp",
            "1970-01-02 00:00:00",
            "1970-01-01 00:00:00.000001",
        ),
        (
            micros,
            json!(1),
            "timestamptz",
            "1970-01-01 00:00:00.000001+00",
            "1970-01-01 00:00:00+00",
        ),
    ] {
        let value = connect_schema(&old).decode(payload.to_string().as_bytes());
        let case = case(Postgres, declared);
        let event = case.codec().read_event(value.unwrap());
        assert_eq!(event, case.sql(text), "{declared}");
        assert_ne!(event, case.sql(other), "{declared}");
    }
}

#[test]
fn postgis_and_pgvector_are_read() {
    let ewkb = "0101000020E6100000000000000000F03F0000000000000040";
    let event =
        json!({"wkb": "AQEAACDmEAAAAAAAAAAA8D8AAAAAAAAAQA==", "srid": 4326, "extensions": null});
    let other = ewkb.replace("E610", "110F");
    case(Postgres, "geometry").equals(event.clone(), ewkb, &other);
    let [both, swapped] =
        [[ewkb, &other], [&other, ewkb]].map(|it| format!("{{{}}}", it.join(":")));
    let moved = json!({"wkb": "AQEAACARDwAAAAAAAAAA8D8AAAAAAAAAQA==", "srid": 3857});
    case(Postgres, "geometry[]").equals(json!([event, moved]), &both, &swapped);
    case(Postgres, "vector(2)").equals(json!([0.1, -3e10]), "[0.1,-3e+10]", "[0.10000001,-3e+10]");
    let sparse = json!({"dimensions": 5, "vector": [[1, 0.1], [3, 2.0]]});
    case(Postgres, "sparsevec(5)").equals(sparse, "{1:0.1,3:2}/5", "{1:0.1,4:2}/5");
}

#[test]
fn a_faithful_copy_in_a_replica_reads_as_its_source_does() {
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let uuid_bytes = uuid::Uuid::try_parse(uuid).unwrap().into_bytes();
    let at = "2024-02-29 10:15:30.000001";
    let quoted = |text| Some(format!("'{text}'"));
    for ((engine, declared, text), (copy_engine, copy, copy_text), literal) in [
        (
            (Postgres, "bool", "t"),
            (Mysql, "tinyint(1)", &b"1"[..]),
            Some("1".into()),
        ),
        (
            (Postgres, "bool", "t"),
            (Mysql, "bit(1)", b"\x01"),
            Some("1".into()),
        ),
        (
            (Mysql, "tinyint(1)", "1"),
            (Postgres, "bool", b"t"),
            Some("true".into()),
        ),
        (
            (Postgres, "uuid", uuid),
            (Mysql, "char(36)", uuid.as_bytes()),
            quoted(uuid),
        ),
        (
            (Postgres, "uuid", uuid),
            (Mysql, "binary(16)", &uuid_bytes),
            Some(format!("X'{}'", uuid.replace('-', ""))),
        ),
        (
            (Postgres, "timestamptz", &format!("{at}+00")),
            (Mysql, "datetime(6)", at.as_bytes()),
            quoted(at),
        ),
        (
            (Postgres, "numeric(8)", "1234"),
            (Mysql, "varchar(20)", b"1234"),
            quoted("1234"),
        ),
        (
            (Mysql, "bigint unsigned", "1234"),
            (Postgres, "numeric(20)", b"1234"),
            quoted("1234"),
        ),
        (
            (Postgres, "jsonb", "[1, 2]"),
            (Mysql, "longtext", b"[1,2]"),
            None,
        ),
        (
            (Postgres, "int4[]", "{1,NULL}"),
            (Mysql, "json", b"[1, null]"),
            None,
        ),
        (
            (Postgres, "hstore", r#""a"=>NULL"#),
            (Mysql, "json", br#"{"a": null}"#),
            None,
        ),
        (
            (Postgres, "interval", "P1D"),
            (Postgres, "interval", b"PT24H"),
            None,
        ),
    ] {
        let source = case(engine, declared);
        let replica =
            Codec::of_replica(copy_engine, &Column::declared(copy), &source.codec()).unwrap();
        let value = source.sql(text);
        assert_eq!(
            replica.read_sql(copy_text).unwrap(),
            value,
            "{declared} as {copy}"
        );
        assert_eq!(replica.literal(&value), literal, "{declared} as {copy}");
    }
    let source = case(Postgres, "timestamp");
    let coarse = Codec::of_replica(Mysql, &Column::declared("datetime"), &source.codec()).unwrap();
    assert_ne!(
        coarse.read_sql(b"2024-02-29 10:15:30").unwrap(),
        source.sql(at)
    );
    assert_eq!(
        Codec::of_replica(Mysql, &Column::declared("point"), &source.codec()).unwrap_err(),
        "the replica's type `point` cannot be compared with the source's `timestamp`"
    );
}

#[test]
fn no_text_breaks_out_of_a_literal() {
    let text = "é'\\?{;🙂";
    assert_eq!(
        case(Postgres, "text").literal(text).unwrap(),
        r"E'\u00e9\u0027\u005c\u003f\u007b\u003b\U0001f642'"
    );
    assert_eq!(
        case(Mysql, "varchar(9)").literal(text).unwrap(),
        "_utf8mb4 X'c3a9275c3f7b3bf09f9982'"
    );
    for (engine, declared) in [
        (Postgres, "int4"),
        (Postgres, "numeric"),
        (Postgres, "uuid"),
        (Postgres, "enum"),
        (Postgres, "date"),
        (Mysql, "decimal(8,2)"),
        (Mysql, "datetime"),
        (Mysql, "time"),
    ] {
        let codec = case(engine, declared).codec();
        assert_eq!(codec.literal(&Datum::Text("1' OR ''='".into())), None);
    }
    assert_eq!(case(Postgres, "text").literal("a\0"), None);
}

#[test]
fn only_keys_whose_literals_keep_their_order_are_paged() {
    let pages = |engine, declared| case(engine, declared).codec().pages_by_literal();
    for declared in [
        "int8",
        "text",
        "uuid",
        "bytea",
        "numeric",
        "enum",
        "date",
        "timestamptz",
    ] {
        assert!(pages(Postgres, declared), "{declared}");
    }
    for declared in [
        "bigint unsigned",
        "varchar(9)",
        "binary(16)",
        "timestamp not null",
    ] {
        assert!(pages(Mysql, declared), "{declared}");
    }
    for declared in ["enum", "set", "float", "double", "text", "date not null"] {
        assert!(!pages(Mysql, declared), "{declared}");
    }
}

#[test]
fn a_bound_is_read_as_a_person_types_it() {
    for (engine, declared, typed, literal) in [
        (Postgres, "int4", "-7", "-7"),
        (Postgres, "numeric(8,2)", "1234", "'1234'"),
        (
            Postgres,
            "timestamptz",
            "2024-02-29T10:15+02:00",
            "'2024-02-29 08:15:00+00'",
        ),
        (Postgres, "date", "-0043-03-15", "'0044-03-15 BC'"),
        (Mysql, "datetime", "2024-02-29", "'2024-02-29'"),
        (Mysql, "varbinary(2)", "0x00FF", "X'00ff'"),
    ] {
        let codec = case(engine, declared).codec();
        assert_eq!(
            codec.literal(&codec.parse(typed).unwrap()).unwrap(),
            literal
        );
    }
    assert_eq!(
        case(Postgres, "int2").codec().parse("40000").unwrap_err(),
        "`40000` is not a key of type `int2`, such as 42"
    );
    assert!(case(Postgres, "date").codec().parse("2024-02-30").is_err());
}

#[test]
fn no_value_makes_a_reading_panic() {
    let pieces = [
        "{",
        "}",
        "\"",
        "\\",
        ",",
        "-",
        ":",
        "T",
        " ",
        ".",
        "P",
        "S",
        "é",
        "0",
        "9",
        "e",
        "=>",
        "\\x",
        "2024-02-29",
        "99999999999999999999",
        "9223372036854775807",
        "2147483647",
        "10:15:30",
        "[",
        "(",
    ];
    let types = "bool int8 float4 numeric money bpchar uuid json bytea bit(9) date time timetz timestamp \
        timestamptz datetime interval year hstore point geometry box path circle line vector sparsevec tstzrange";
    let mut random = fastrand::Rng::with_seed(12);
    let cases = types.split(' ').flat_map(|it| {
        [
            case(Postgres, it),
            case(Postgres, &format!("{it}[]")),
            case(Mysql, it),
        ]
    });
    for codec in cases.filter_map(|it| it.try_codec().ok()) {
        for _ in 0..300 {
            let text: String = (0..random.usize(..7))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            let number = Datum::Integer(random.i128(..) >> random.u8(..128));
            let names = [
                "year", "month", "day", "hour", "minute", "second", "nanos", "scale",
            ];
            let parts = Datum::Struct(names.map(|it| (it.to_owned(), number.clone())).into());
            let events = [Datum::Text(text.clone()), number, parts].map(|it| codec.read_event(it));
            let others = [codec.read_sql(text.as_bytes()), codec.parse(&text)];
            for value in events.into_iter().chain(others.into_iter().flatten()) {
                value.to_json();
                let literal = codec.literal(&value).unwrap_or_default();
                assert!(
                    literal.is_ascii() && !literal.contains(['{', '"']),
                    "{literal}"
                );
            }
        }
    }
}

//! The demo's story: a shop's three tables, as Debezium emits them through Connect's JsonConverter.

use serde_json::{Value, json};

pub const ORDERS: &str = "shop.public.orders";
pub const DOCUMENTS: &str = "shop.public.documents";
pub const INVOICES: &str = "shop.public.invoices";
/// The one policy file. The other tables have the default policy.
pub const POLICY: &str = r#"
topics = ["shop.public.invoices"]
mode = "adapt"
renamed = { payer = "payer_email" }
"#;
/// Three times a broker's default limit, and under the 5 MB that the embedded one keeps.
const LARGE_ROW_BYTES: usize = 3 << 20;
const START_MS: i64 = 1_767_225_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Forwarded,
    Adapted,
    Chunked,
    DeadLettered,
}

pub struct Event {
    /// The DDL that came just before it, if any.
    pub after_ddl: Option<&'static str>,
    pub description: String,
    pub topic: &'static str,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub expected: Fate,
}

pub fn story() -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(1);
    let scan: String = std::iter::repeat_with(|| random.alphanumeric())
        .take(LARGE_ROW_BYTES)
        .collect();
    let added = Some("ALTER TABLE orders ADD COLUMN coupon text");
    let dropped = Some("ALTER TABLE orders DROP COLUMN total");
    let renamed = Some("ALTER TABLE invoices RENAME COLUMN payer TO payer_email");
    [
        (
            None,
            ORDERS,
            json!({"id": 1, "customer": "c-17", "total": 1290}),
            Fate::Forwarded,
        ),
        (
            None,
            DOCUMENTS,
            json!({"id": 1, "body": "a short note"}),
            Fate::Forwarded,
        ),
        (
            added,
            ORDERS,
            json!({"id": 2, "customer": "c-4", "total": 450, "coupon": "WINTER"}),
            Fate::Forwarded,
        ),
        (
            dropped,
            ORDERS,
            json!({"id": 3, "customer": "c-9", "coupon": "SPRING"}),
            Fate::DeadLettered,
        ),
        (
            None,
            DOCUMENTS,
            json!({"id": 2, "body": scan}),
            Fate::Chunked,
        ),
        (
            None,
            DOCUMENTS,
            json!({"id": 3, "body": "another note"}),
            Fate::Forwarded,
        ),
        (
            None,
            INVOICES,
            json!({"id": 1, "payer": "c-17@example.com"}),
            Fate::Forwarded,
        ),
        (
            renamed,
            INVOICES,
            json!({"id": 2, "payer_email": "c-4@example.com"}),
            Fate::Adapted,
        ),
    ]
    .into_iter()
    .zip((START_MS..).step_by(1000))
    .map(|((after_ddl, topic, row, expected), ts_ms)| Event {
        after_ddl,
        description: format!("INSERT INTO {} (id {})", table(topic), row["id"]),
        topic,
        key: key(topic, &row["id"]),
        value: envelope(topic, "c", &row, ts_ms).to_string().into(),
        expected,
    })
    .collect()
}

/// An update of the row whose insert was dead-lettered, which must end up after it.
pub fn update() -> Event {
    let row = json!({"id": 3, "customer": "c-9", "coupon": "SUMMER"});
    Event {
        after_ddl: None,
        description: "UPDATE orders SET coupon = 'SUMMER' WHERE id = 3".into(),
        topic: ORDERS,
        key: key(ORDERS, &row["id"]),
        value: envelope(ORDERS, "u", &row, START_MS + 60_000)
            .to_string()
            .into(),
        expected: Fate::Forwarded,
    }
}

fn table(topic: &str) -> &str {
    topic.rsplit('.').next().unwrap_or(topic)
}

pub fn key(topic: &str, id: &Value) -> Vec<u8> {
    let schema = json!({"type": "struct", "fields": [column("id", id)], "optional": false, "name": format!("{topic}.Key")});
    json!({"schema": schema, "payload": {"id": id}})
        .to_string()
        .into()
}

fn column(name: &str, value: &Value) -> Value {
    json!({"type": if value.is_string() { "string" } else { "int64" }, "optional": name != "id", "field": name})
}

fn structure(field: &str, name: &str, example: &Value) -> Value {
    let columns: Vec<_> = example
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| column(name, value))
        .collect();
    json!({"type": "struct", "fields": columns, "optional": field != "source", "name": name, "field": field})
}

pub fn envelope(topic: &str, op: &str, row: &Value, ts_ms: i64) -> Value {
    let source = json!({
        "connector": "postgresql", "name": "shop", "ts_ms": ts_ms, "snapshot": "false", "db": "shop", "schema": "public", "table": table(topic),
    });
    let row_name = format!("{topic}.Value");
    let fields = [
        structure("before", &row_name, row),
        structure("after", &row_name, row),
        structure("source", "io.debezium.connector.postgresql.Source", &source),
        json!({"type": "string", "optional": false, "field": "op"}),
        column("ts_ms", &json!(ts_ms)),
    ];
    json!({
        "schema": {"type": "struct", "fields": fields, "optional": false, "name": format!("{topic}.Envelope"), "version": 2},
        "payload": {"before": null, "after": row, "source": source, "op": op, "ts_ms": ts_ms},
    })
}

//! Seeded change events of a made-up shop, shaped like those in `tests/captures`.

use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;

/// A Connect schema's type.
#[derive(Clone)]
pub enum Kind {
    Bool,
    Int32,
    Int64,
    Double,
    Text,
    /// `numeric` with eight digits before the point, and this many after it.
    Decimal(u8),
    Texts,
    Struct(String, Vec<Field>),
}

#[derive(Clone)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub optional: bool,
    pub logical: Option<&'static str>,
}

pub enum Datum {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// An array's items, or a struct's fields.
    List(Vec<Datum>),
}

#[derive(Clone, Copy)]
enum Column {
    Id,
    Count,
    /// A count that has become a `bigint`.
    LongCount,
    Flag,
    Reading,
    Money,
    /// Money that has been given four digits after the point.
    FineMoney,
    Email,
    /// Up to this many words, and mostly far fewer.
    Words(u16),
    Uuid,
    Status,
    Zoned,
    Micros,
    Date,
    Jsonb,
    Tags,
}

/// A name that ends in `?` is a nullable column's.
type Columns = &'static [(&'static str, Column)];

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

pub const TABLES: usize = 4;

#[rustfmt::skip]
const SHOP: [(&str, Columns); TABLES] = {
    use Column::*;
    [
        ("documents", &[("id", Id), ("rev", Count), ("title", Words(10)), ("body", Words(400)), ("meta?", Jsonb),
            ("edited_at", Zoned), ("words?", Tags)]),
        ("customers", &[("id", Id), ("email", Email), ("name", Words(4)), ("tier?", Status), ("created_at", Zoned),
            ("street?", Words(6)), ("phone?", Words(2))]),
        ("orders", &[("id", Id), ("customer_id", Count), ("ref", Uuid), ("status", Status), ("total", Money),
            ("fx_rate?", Reading), ("quantity", Count), ("gift", Flag), ("placed_at", Zoned), ("packed_at?", Micros),
            ("ship_by?", Date), ("attrs?", Jsonb), ("tags?", Tags), ("note?", Words(40))]),
        ("payments", &[("id", Id), ("order_ref", Uuid), ("amount", Money), ("fee?", Money), ("status", Status),
            ("risk", Reading), ("attempts", Count), ("captured", Flag), ("paid_at", Micros), ("settled_on?", Date),
            ("payer", Email), ("decline_reason?", Words(8))]),
    ]
};

/// Only this table has `REPLICA IDENTITY FULL`, so only its updates carry the old row.
const FULL_IDENTITY: &str = "payments";

#[rustfmt::skip]
const WORDS: [&str; 40] = [
    "the", "a", "of", "to", "and", "with", "for", "please", "leave", "parcel", "door", "kettle", "teapot", "invoice",
    "delivery", "customer", "returned", "warehouse", "Tuesday", "before", "after", "number", "street", "blue", "large",
    "steel", "gift", "wrapped", "delayed", "refund", "requested", "second", "floor", "ring", "twice", "replacement",
    "ordered", "stock", "courier", "signature",
];
/// Text that is not ASCII, or that JSON must escape.
#[rustfmt::skip]
const RARE_WORDS: [&str; 8] = ["Zoë", "Straße", "配送", "доставка", "🙂", "\"fragile\"", "line\nbreak", "C:\\orders"];

fn field(name: &'static str, kind: Kind) -> Field {
    Field {
        name: name.trim_end_matches('?'),
        kind,
        optional: name.ends_with('?'),
        logical: None,
    }
}

fn word(random: &mut Rng) -> String {
    match random.u8(..100) {
        0..3 => RARE_WORDS[random.usize(..RARE_WORDS.len())].into(),
        3..15 => random.u32(..100_000).to_string(),
        _ => WORDS[random.usize(..WORDS.len())].into(),
    }
}

impl Column {
    fn widened(self) -> Self {
        match self {
            Self::Count => Self::LongCount,
            Self::Money => Self::FineMoney,
            same => same,
        }
    }

    fn field(self, name: &'static str) -> Field {
        let (kind, logical) = match self {
            Self::Id | Self::LongCount => (Kind::Int64, None),
            Self::Count => (Kind::Int32, None),
            Self::Flag => (Kind::Bool, None),
            Self::Reading => (Kind::Double, None),
            Self::Money => (Kind::Decimal(2), Some(DECIMAL)),
            Self::FineMoney => (Kind::Decimal(4), Some(DECIMAL)),
            Self::Email | Self::Words(_) | Self::Status => (Kind::Text, None),
            Self::Uuid => (Kind::Text, Some("io.debezium.data.Uuid")),
            Self::Zoned => (Kind::Text, Some("io.debezium.time.ZonedTimestamp")),
            Self::Micros => (Kind::Int64, Some("io.debezium.time.MicroTimestamp")),
            Self::Date => (Kind::Int32, Some("io.debezium.time.Date")),
            Self::Jsonb => (Kind::Text, Some("io.debezium.data.Json")),
            Self::Tags => (Kind::Texts, None),
        };
        Field {
            logical,
            ..field(name, kind)
        }
    }

    fn draw(self, random: &mut Rng, id: i64, now_us: i64) -> Datum {
        let lately_us = now_us - random.i64(0..1 << 44);
        let mut words = |most: u16| {
            let count = f64::from(most).powf(random.f64()).round() as usize;
            (0..count).map(|_| word(random)).collect::<Vec<_>>()
        };
        match self {
            Self::Words(most) => Datum::Text(words(most).join(" ")),
            Self::Tags => Datum::List(words(6).into_iter().map(Datum::Text).collect()),
            Self::Id => Datum::Int(id),
            Self::Count | Self::LongCount => Datum::Int(1e6_f64.powf(random.f64()) as i64),
            Self::Flag => Datum::Bool(random.bool()),
            Self::Reading => Datum::Double(random.f64() * 100.0),
            Self::Money => Datum::Bytes(random.u32(..1 << 23).to_be_bytes()[1..].into()),
            Self::FineMoney => Datum::Bytes((random.u32(..1 << 23) * 100).to_be_bytes().into()),
            Self::Email => Datum::Text(format!("user{}@example.com", random.u32(..10_000_000))),
            Self::Uuid => Datum::Text(uuid::Uuid::from_u128(random.u128(..)).to_string()),
            Self::Status => Datum::Text(["new", "paid", "shipped"][random.usize(..3)].into()),
            Self::Zoned => {
                let time = UNIX_EPOCH + Duration::from_micros(lately_us as u64);
                Datum::Text(humantime::format_rfc3339_micros(time).to_string())
            }
            Self::Micros => Datum::Int(lately_us),
            Self::Date => Datum::Int(lately_us / 86_400_000_000),
            Self::Jsonb => {
                let object = serde_json::json!({"label": word(random), "size": random.u8(..)});
                Datum::Text(object.to_string())
            }
        }
    }
}

pub struct Table {
    pub topic: String,
    name: &'static str,
    columns: Columns,
    /// Whether the migration that drops a column also widens the counts and the money.
    pub widens: bool,
    pub random: Rng,
    newest_id: i64,
    now_us: i64,
    lsn: i64,
}

pub struct Change {
    pub key: Datum,
    pub envelope: Datum,
    pub is_delete: bool,
}

impl Table {
    /// The shop's tables in turn, each with a topic and a seed of its own.
    pub fn nth(prefix: &str, index: usize) -> Self {
        let (name, columns) = SHOP[index % TABLES];
        Self {
            topic: format!("{prefix}.public.{name}{index}"),
            name,
            columns,
            widens: false,
            random: Rng::with_seed(index as u64),
            newest_id: 1_000_000,
            now_us: 1_798_212_343_246_348,
            lsn: 50_217_816,
        }
    }

    fn columns(&self, drop_column: bool) -> impl Iterator<Item = (&'static str, Column)> + use<> {
        let widens = self.widens && drop_column;
        let kept = &self.columns[..self.columns.len() - usize::from(drop_column)];
        (kept.iter()).map(move |&(name, it)| (name, if widens { it.widened() } else { it }))
    }

    pub fn key_schema(&self) -> Field {
        let fields = vec![field("id", Kind::Int64)];
        field("", Kind::Struct(format!("{}.Key", self.topic), fields))
    }

    pub fn envelope_schema(&self, drop_column: bool) -> Field {
        use Kind::{Int64, Struct, Text};
        let columns = self.columns(drop_column);
        let row = columns.map(|(name, column)| column.field(name)).collect();
        let row = Struct(format!("{}.Value", self.topic), row);
        #[rustfmt::skip]
        let source = [
            ("version", Text), ("connector", Text), ("name", Text), ("ts_ms", Int64), ("snapshot?", Text),
            ("db", Text), ("sequence?", Text), ("ts_us?", Int64), ("ts_ns?", Int64), ("schema", Text),
            ("table", Text), ("txId?", Int64), ("lsn?", Int64), ("xmin?", Int64), ("origin?", Text),
            ("origin_lsn?", Int64),
        ];
        let block = [
            ("id", Text),
            ("total_order", Int64),
            ("data_collection_order", Int64),
        ];
        let of = |name: &str, fields: &[(&'static str, Kind)]| {
            let fields = fields.iter().map(|(name, kind)| field(name, kind.clone()));
            Struct(name.into(), fields.collect())
        };
        let source = of("io.debezium.connector.postgresql.Source", &source);
        let envelope = [
            ("before?", row.clone()),
            ("after?", row),
            ("source", source),
            ("transaction?", of("event.block", &block)),
            ("op", Text),
            ("ts_ms?", Int64),
            ("ts_us?", Int64),
            ("ts_ns?", Int64),
        ];
        field("", of(&format!("{}.Envelope", self.topic), &envelope))
    }

    fn row(&mut self, id: i64, drop_column: bool) -> Vec<Datum> {
        let columns = self.columns(drop_column);
        columns
            .map(
                |(name, column)| match name.ends_with('?') && self.random.u8(..10) < 3 {
                    true => Datum::Null,
                    false => column.draw(&mut self.random, id, self.now_us),
                },
            )
            .collect()
    }

    /// The next change. The new row's first text grows by `padding_bytes`.
    pub fn change(&mut self, drop_column: bool, padding_bytes: usize) -> Change {
        use Datum::{Int, List, Null};
        let op = match self.random.u8(..100) {
            _ if padding_bytes > 0 => "c",
            0..10 => "r",
            10..55 => "c",
            55..95 => "u",
            _ => "d",
        };
        let id = match op {
            "r" | "c" => self.newest_id + 1,
            _ => self.random.i64(1..self.newest_id),
        };
        self.newest_id = self.newest_id.max(id);
        let last_lsn = self.lsn;
        self.lsn += self.random.i64(60..900);
        self.now_us += self.random.i64(1..2000);
        let before = match op == "d" || (op == "u" && self.name == FULL_IDENTITY) {
            true => List(self.row(id, drop_column)),
            false => Null,
        };
        let mut after = self.row(id, drop_column);
        if let Some(Datum::Text(text)) = after.iter_mut().find(|it| matches!(it, Datum::Text(_))) {
            while text.len() < padding_bytes {
                text.extend([" ", &word(&mut self.random)]);
            }
        }

        let text = |text: &str| Datum::Text(text.into());
        let (then_us, lsn) = (self.now_us, self.lsn);
        let seen_ns = then_us * 1000 + self.random.i64(1_000_000..400_000_000);
        #[rustfmt::skip]
        let source = vec![
            text("3.6.3.Final"), text("postgresql"), text("shop"), Int(then_us / 1000),
            text(if op == "r" { "true" } else { "false" }), text("shop"), text(&format!(r#"["{last_lsn}","{lsn}"]"#)),
            Int(then_us), Int(then_us * 1000), text("public"), text(self.name), Int(lsn / 2000), Int(lsn), Null, Null,
            Null,
        ];
        let after = if op == "d" { Null } else { List(after) };
        let mut envelope = vec![before, after, List(source), Null, text(op)];
        envelope.extend([1_000_000, 1000, 1].map(|unit_ns| Int(seen_ns / unit_ns)));
        Change {
            key: List(vec![Int(id)]),
            envelope: List(envelope),
            is_delete: op == "d",
        }
    }
}

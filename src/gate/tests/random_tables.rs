//! Random tables and migrations, and their schemas as each format's converter writes them.

use std::collections::HashSet;

use bigdecimal::BigDecimal;
use chrono::NaiveDate;
use fastrand::Rng;

use super::*;
use crate::schema::tests::json_schema_of;
use crate::schema::{Datum, Moment};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Boolean,
    Integer(u8),
    Float,
    Double,
    /// With its precision and scale.
    Decimal(u32, u32),
    VariableDecimal,
    Text,
    /// With the first of its three values.
    Enum(u8),
    Json,
    Uuid,
    Bytes,
    Date,
    Millis,
    Micros,
    Zoned,
    Integers(u8),
}

/// Neighbours are alike, so that most changes of type are near misses.
#[rustfmt::skip]
const TYPES: [Type; 22] = {
    use Type::*;
    [Boolean, Integer(16), Integer(32), Integer(64), Float, Double, Decimal(6, 2), Decimal(12, 2), Decimal(12, 4),
     VariableDecimal, Text, Enum(0), Enum(1), Json, Uuid, Bytes, Date, Millis, Micros, Zoned, Integers(32), Integers(64)]
};

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub of: Type,
    pub is_nullable: bool,
}

impl Type {
    fn connect(self) -> Value {
        let named =
            |kind: &str, name: &str| json!({"type": kind, "name": format!("io.debezium.{name}")});
        match self {
            Self::Boolean => json!({"type": "boolean"}),
            Self::Integer(bits) => json!({"type": format!("int{bits}")}),
            Self::Float => json!({"type": "float"}),
            Self::Double => json!({"type": "double"}),
            Self::Decimal(precision, scale) => json!({
                "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
                "parameters": {"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()},
            }),
            Self::VariableDecimal => json!({
                "type": "struct", "name": "io.debezium.data.VariableScaleDecimal",
                "fields": [{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}],
            }),
            Self::Text => json!({"type": "string"}),
            Self::Enum(first) => json!({
                "type": "string", "name": "io.debezium.data.Enum",
                "parameters": {"allowed": format!("v{first},v{},v{}", first + 1, first + 2)},
            }),
            Self::Json => named("string", "data.Json"),
            Self::Uuid => named("string", "data.Uuid"),
            Self::Bytes => json!({"type": "bytes"}),
            Self::Date => named("int32", "time.Date"),
            Self::Millis => named("int64", "time.Timestamp"),
            Self::Micros => named("int64", "time.MicroTimestamp"),
            Self::Zoned => named("string", "time.ZonedTimestamp"),
            Self::Integers(bits) => {
                json!({"type": "array", "items": {"type": format!("int{bits}")}})
            }
        }
    }

    /// With whether it is a message, and so can be null whatever the column is.
    fn protobuf(self) -> (&'static str, bool) {
        match self {
            Self::Boolean => ("bool", false),
            Self::Integer(64) => ("int64", false),
            Self::Integer(_) => ("int32", false),
            Self::Float => ("float", false),
            Self::Double => ("double", false),
            Self::Decimal(..) => ("confluent.type.Decimal", true),
            Self::VariableDecimal => ("VariableScaleDecimal", true),
            Self::Text | Self::Enum(_) | Self::Json | Self::Uuid => ("string", false),
            Self::Bytes => ("bytes", false),
            Self::Date => ("google.type.Date", true),
            Self::Millis | Self::Micros | Self::Zoned => ("google.protobuf.Timestamp", true),
            Self::Integers(64) => ("repeated int64", true),
            Self::Integers(_) => ("repeated int32", true),
        }
    }

    /// Small values are likely, so that they often fit another type.
    fn value(self, random: &mut Rng, format: Format) -> Datum {
        let small = |random: &mut Rng, bits: u8| random.i64(..) >> (64 - bits) >> random.u8(..bits);
        let decimal =
            |digits: i64, scale: u32| Datum::Decimal(BigDecimal::new(digits.into(), scale.into()));
        let at = |random: &mut Rng, units: &[i128]| {
            let nanos = i128::from(random.i16(..)) * random.choice(units).unwrap();
            Datum::Timestamp(Moment::new(nanos, self == Self::Zoned))
        };
        let day = 86_400_000_000_000;
        match self {
            Self::Boolean => Datum::Boolean(random.bool()),
            Self::Integer(bits) => Datum::Integer(small(random, bits).into()),
            Self::Float => Datum::Float(f32::from(random.i8(..)) / 10.0),
            Self::Double => {
                Datum::Double(f64::from(random.i8(..)) / random.choice([1.0, 4.0, 3.0]).unwrap())
            }
            Self::Decimal(precision, scale) => {
                let digits = small(random, 64) % 10i64.pow(precision - 2);
                decimal(digits * random.choice([1, 100]).unwrap(), scale)
            }
            Self::VariableDecimal => decimal(small(random, 32), random.u32(..6)),
            Self::Text | Self::Json if random.u8(..8) == 0 => Datum::Unavailable,
            Self::Text => {
                let texts = [
                    "7",
                    "07",
                    "1.50",
                    "v1",
                    "v9",
                    "{}",
                    "",
                    "é \"\n",
                    "123e4567-e89b-12d3-a456-426614174000",
                ];
                Datum::Text(random.choice(texts).unwrap().into())
            }
            Self::Enum(first) => Datum::Text(format!("v{}", first + random.u8(..3))),
            Self::Json if matches!(format, Format::Protobuf | Format::PlainJson) => {
                Datum::Text("[1]".into())
            }
            Self::Json => Datum::Json(random.choice(["{\"a\": 1}", "7"]).unwrap().into()),
            Self::Uuid => Datum::Text(uuid::Uuid::from_u128(random.u128(..)).to_string()),
            Self::Bytes => Datum::Bytes(vec![random.u8(..); random.usize(..3)]),
            Self::Date => Datum::Date(NaiveDate::from_epoch_days(random.i16(..).into()).unwrap()),
            Self::Millis => at(random, &[day, 1_000_000]),
            Self::Micros | Self::Zoned => at(random, &[day, 1_000_000, 1000]),
            Self::Integers(bits) => Datum::Array(
                (0..random.u8(..3))
                    .map(|_| Datum::Integer(small(random, bits).into()))
                    .collect(),
            ),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub format: Format,
    pub has_envelope: bool,
    pub columns: Vec<Column>,
    names_given: usize,
}

impl Table {
    pub fn random(random: &mut Rng, format: Format) -> Self {
        let mut table = Self {
            format,
            has_envelope: format == Format::PlainJson || random.u8(..4) > 0,
            columns: Vec::new(),
            names_given: 0,
        };
        for _ in 0..random.u8(2..7) {
            table.add(random);
        }
        table
    }

    fn types(&self) -> Vec<Type> {
        let is_plain = |it: &Type| {
            matches!(
                it,
                Type::Boolean | Type::Integer(_) | Type::Text | Type::Json | Type::Integers(_)
            )
        };
        (TYPES
            .into_iter()
            .filter(|it| self.format != Format::PlainJson || is_plain(it)))
        .collect()
    }

    fn new_name(&mut self) -> String {
        self.names_given += 1;
        format!("c{}", self.names_given)
    }

    pub fn add(&mut self, random: &mut Rng) {
        let column = Column {
            name: self.new_name(),
            of: random.choice(self.types()).unwrap(),
            is_nullable: random.bool(),
        };
        self.columns
            .insert(random.usize(..=self.columns.len()), column);
    }

    pub fn retype(&mut self, random: &mut Rng, at: usize) {
        let types = self.types();
        let place = types
            .iter()
            .position(|it| *it == self.columns[at].of)
            .unwrap();
        let reach = random.choice([2, 2, types.len()]).unwrap();
        let step = types.len() + random.usize(..=2 * reach) - reach;
        self.columns[at].of = types[(place + step) % types.len()];
    }

    /// Gives the column's old name and its new one.
    pub fn rename(&mut self, at: usize) -> (String, String) {
        let new = self.new_name();
        (
            std::mem::replace(&mut self.columns[at].name, new.clone()),
            new,
        )
    }

    pub fn row(&self, random: &mut Rng) -> Datum {
        let cell = |it: &Column| {
            let is_list = self.format == Format::Protobuf && matches!(it.of, Type::Integers(_));
            let value = match it.is_nullable && !is_list && random.u8(..5) == 0 {
                true => Datum::Null,
                false => it.of.value(random, self.format),
            };
            (it.name.clone(), value)
        };
        Datum::Struct(self.columns.iter().map(cell).collect())
    }

    fn connect(&self) -> Value {
        let field = |name: &str, is_nullable: bool, mut of: Value| {
            (of["field"], of["optional"]) = (name.into(), is_nullable.into());
            of
        };
        let structure = |name: &str, fields: Vec<Value>| json!({"type": "struct", "name": name, "fields": fields});
        let columns = self.columns.iter();
        let row = structure(
            "t.Value",
            columns
                .map(|it| field(&it.name, it.is_nullable, it.of.connect()))
                .collect(),
        );
        if !self.has_envelope {
            return row;
        }
        let source = vec![field("ts_ms", false, json!({"type": "int64"}))];
        let envelope = vec![
            field("before", true, row.clone()),
            field("after", true, row),
            field("source", false, structure("s.Source", source)),
            field("op", false, json!({"type": "string"})),
        ];
        structure("t.Envelope", envelope)
    }

    fn protobuf(&self) -> String {
        let mut text = String::from("syntax = \"proto3\"; // é\n");
        let mut lines = String::new();
        for (number, column) in (1..).zip(&self.columns) {
            let (of, has_presence) = column.of.protobuf();
            let label = if column.is_nullable && !has_presence {
                "optional "
            } else {
                ""
            };
            lines += &format!(
                "  /* é */ {label}{of} {} = {number} [deprecated = false];\n",
                column.name
            );
        }
        for (name, file) in [
            ("confluent.type.Decimal", "confluent/type/decimal"),
            ("google.type.Date", "google/type/date"),
            ("google.protobuf.Timestamp", "google/protobuf/timestamp"),
        ] {
            text.extend(
                lines
                    .contains(name)
                    .then(|| format!("import \"{file}.proto\";\n")),
            );
        }
        if lines.contains("VariableScaleDecimal") {
            lines += "  message VariableScaleDecimal { int32 scale = 1; bytes value = 2; }\n";
        }
        if self.has_envelope {
            text += "message Envelope { Value before = 1; Value after = 2; Source source = 3; string op = 4; }\n";
        }
        text + &format!("message Value {{\n{lines}}}\nmessage Source {{ int64 ts_ms = 1; }}")
    }

    pub fn schema(&self) -> Arc<Schema> {
        let text = match self.format {
            Format::Avro => avro(&self.connect(), &mut HashSet::new()).to_string(),
            Format::JsonSchema => json_schema_of(&self.connect()).to_string(),
            Format::ConnectJson => self.connect().to_string(),
            Format::Protobuf => self.protobuf(),
            Format::PlainJson => return Schema::any_json(),
        };
        let schema = Schema::new(Definition::new(self.format, text));
        assert_eq!(schema.model().err(), None, "{schema:?}");
        Arc::new(schema)
    }
}

/// As Confluent's converter writes a Connect type.
fn avro(connect: &Value, defined: &mut HashSet<String>) -> Value {
    let name = connect["name"].as_str().unwrap_or_default();
    let mut schema = match connect["type"].as_str().unwrap() {
        "int16" => json!({"type": "int", "connect.type": "int16"}),
        "int32" => json!({"type": "int"}),
        "int64" => json!({"type": "long"}),
        "array" => json!({"type": "array", "items": avro(&connect["items"], defined)}),
        "struct" if !defined.insert(name.into()) => json!(name),
        "struct" => {
            let field = |it: &Value| {
                let mut field = json!({"name": it["field"], "type": avro(it, defined)});
                if it["optional"] == true {
                    field["default"] = Value::Null;
                }
                field
            };
            let fields = Value::from_iter(connect["fields"].as_array().unwrap().iter().map(field));
            let (namespace, name) = name.rsplit_once('.').unwrap();
            json!({"type": "record", "namespace": namespace, "name": name, "fields": fields})
        }
        same => json!({"type": same}),
    };
    for (ours, theirs) in [
        ("name", "connect.name"),
        ("parameters", "connect.parameters"),
    ] {
        if let Some(value) = connect.get(ours).filter(|_| schema.is_object()) {
            schema[theirs] = value.clone();
        }
    }
    match connect["optional"] == true {
        true => json!(["null", schema]),
        false => schema,
    }
}

//! Where each field of the written schema gets its value, worked out once for a pair of schemas.

use std::collections::HashMap;

use super::edits::{MAX_DEPTH, MAX_FIELDS, is_record};
use super::rescale::Rescale;
use super::rules::{ColumnRules, Level, Obstacle, Rows};
use super::value;
use crate::schema::avro::{self, Op};
use crate::schema::fault::join_path;
use crate::schema::model::{Field, Kind, Model, Node, Slot};
use crate::schema::row::{Datum, Fitted, Notation, read_slot, write_slot};
use crate::schema::{ChangeKind, Format, Logical, Schema, Validator, diff, protobuf};
use crate::text::printable;

pub struct Plan {
    /// In JSON, where an envelope is copied as it is, that of the row.
    pub root: RecordPlan,
    pub nulls_a_default: bool,
}

pub struct RecordPlan {
    pub from: Slot,
    pub to: Slot,
    /// One for each field of `to`, in its order.
    pub fields: Vec<FieldPlan>,
    /// One for each field of `from`, in its order.
    pub sources: Vec<Source>,
    pub by_name: HashMap<Box<[u8]>, usize>,
    /// Whether each source is used at most once, and after those before it.
    pub is_in_order: bool,
}

pub struct Source {
    /// In Avro.
    pub op: Op,
    /// The fields that take its value.
    pub targets: Vec<usize>,
}

pub struct FieldPlan {
    /// In Avro.
    pub op: Op,
    /// In JSON, its name and a colon.
    pub lead_in: Box<[u8]>,
    pub value: FieldValue,
}

pub enum FieldValue {
    /// As it is encoded. In JSON, nothing leaves the member out.
    Constant(Box<[u8]>),
    From(usize, Way),
}

/// How a value that is not null gets from one type to the other.
pub enum Way {
    Copy,
    /// It keeps its bytes if it fits in so many bits.
    Integer(u8),
    /// From one Avro decimal in `bytes` to another. The usual number needs no typed row.
    Rescale(Rescale),
    Record(RecordPlan),
    /// Through the typed row.
    Typed,
}

/// How a record is encoded: by an Avro type, or as the Protobuf message of that index.
#[derive(Clone, Copy)]
enum Encoding {
    Avro(Op),
    Protobuf(usize),
    Json,
}

#[derive(Clone, Copy)]
struct Side<'a> {
    model: &'a Model,
    validator: &'a Validator,
    slot: Slot,
    encoding: Encoding,
}

impl<'a> Side<'a> {
    fn root(schema: &'a Schema) -> Option<Self> {
        let (model, validator) = schema.codec().ok()?;
        let encoding = match validator {
            Validator::Avro(program) => Encoding::Avro(program.root),
            Validator::Protobuf(..) => Encoding::Protobuf(0),
            _ => Encoding::Json,
        };
        Some(Self {
            model,
            validator,
            slot: model.root,
            encoding,
        })
    }

    fn node(self) -> &'a Node {
        self.model.node(self.slot)
    }

    fn op(self) -> Op {
        match self.encoding {
            Encoding::Avro(op) => op,
            _ => Op::Empty,
        }
    }

    /// The record's fields, each as a side of its own.
    fn fields(self) -> Vec<(&'a Field, Self)> {
        let fields = self.node().fields();
        let encodings = match (self.validator, self.encoding) {
            (Validator::Avro(program), Encoding::Avro(op)) => {
                let fields = program.field_ops(program.present(op), self.node());
                fields.map(|(_, op)| Encoding::Avro(op)).collect()
            }
            (Validator::Protobuf(program, _), Encoding::Protobuf(index)) => {
                let steps = program.messages[index].fields().iter();
                let index = |it: &protobuf::WireField| it.message().map(Encoding::Protobuf);
                steps
                    .map(|it| index(it).unwrap_or(Encoding::Json))
                    .collect()
            }
            _ => vec![Encoding::Json; fields.len()],
        };
        let side = |(field, encoding): (&'a Field, _)| {
            let slot = field.slot;
            (
                field,
                Self {
                    slot,
                    encoding,
                    ..self
                },
            )
        };
        fields.iter().zip(encodings).map(side).collect()
    }
}

impl Plan {
    pub fn between(
        source: &Schema,
        written: &Schema,
        rows: Rows,
        rules: &ColumnRules,
    ) -> Result<Self, Vec<Obstacle>> {
        let no_row = || vec![Obstacle::whole("its row is not a record of columns")];
        let (mut from, mut to) = Side::root(source)
            .zip(Side::root(written))
            .ok_or_else(no_row)?;
        let mut level = Level::of_root(rows);
        if level == Level::Top && matches!(to.encoding, Encoding::Json) {
            let row = |side: Side<'_>| side.model.field(side.slot, "after").ok_or_else(no_row);
            (from.slot, to.slot, level) = (row(from)?, row(to)?, Level::Row);
        }
        let mut planner = Planner {
            rules,
            is_from_converter: written.definition().text.contains("connect.index"),
            path: Vec::new(),
            fields_left: MAX_FIELDS,
            nulls_a_default: false,
            obstacles: Vec::new(),
        };
        let root = planner.record(from, to, level, 0);
        let plan = Self {
            root,
            nulls_a_default: planner.nulls_a_default,
        };
        match planner.obstacles.is_empty() {
            true => Ok(plan),
            false => Err(planner.obstacles),
        }
    }
}

struct Planner<'a> {
    rules: &'a ColumnRules,
    /// Confluent's converter lists no property as required, yet needs each that takes no null.
    is_from_converter: bool,
    /// From the row down.
    path: Vec<&'a str>,
    fields_left: usize,
    nulls_a_default: bool,
    obstacles: Vec<Obstacle>,
}

impl<'a> Planner<'a> {
    fn record(&mut self, from: Side<'a>, to: Side<'a>, level: Level, depth: usize) -> RecordPlan {
        let (sources, targets) = (from.fields(), to.fields());
        self.fields_left = self.fields_left.saturating_sub(targets.len());
        let names = sources.iter().map(|(it, _)| it.name.as_bytes().into());
        let mut plan = RecordPlan {
            from: from.slot,
            to: to.slot,
            fields: Vec::with_capacity(targets.len()),
            sources: Vec::from_iter(sources.iter().map(|(_, it)| Source {
                op: it.op(),
                targets: Vec::new(),
            })),
            by_name: names.zip(0..).collect(),
            is_in_order: true,
        };
        let mut last_source = None;
        for (place, (field, target)) in targets.into_iter().enumerate() {
            let path_len = self.path.len();
            (self.path).extend((level != Level::Top).then_some(&*field.name));
            let mut names = self.rules.sources_of(&field.name, level);
            let value = match names.find_map(|name| plan.by_name.get(name.as_bytes())) {
                Some(&at) => {
                    let (source_field, source) = sources[at];
                    plan.is_in_order &= last_source.replace(at) < Some(at);
                    plan.sources[at].targets.push(place);
                    let way = self.way(source, target, level.of_field(&field.name), depth);
                    // Only the last member of a oneof on the wire counts.
                    if field.oneof.is_some()
                        && (field.oneof != source_field.oneof || matches!(way, Way::Typed))
                    {
                        self.obstruct("is in a oneof, and has changed".into());
                    }
                    FieldValue::From(at, way)
                }
                None => FieldValue::Constant(self.dropped(to, place, target, level).into()),
            };
            self.path.truncate(path_len);
            let lead_in = format!("{}:", serde_json::Value::from(&*field.name));
            plan.fields.push(FieldPlan {
                op: target.op(),
                lead_in: lead_in.as_bytes().into(),
                value,
            });
        }
        for (source, (field, _)) in plan.sources.iter().zip(&sources) {
            if source.targets.is_empty() {
                self.path.push(&field.name);
                self.obstruct("has no place in the schema that consumers have".into());
                self.path.pop();
            }
        }
        plan
    }

    fn obstruct(&mut self, what: String) {
        let path = join_path(self.path.iter().copied());
        let what = format!("`{path}` {what}");
        let obstacle = Obstacle { path, what };
        // `before` has the same ones as `after`.
        if self.obstacles.len() < 100 && !self.obstacles.contains(&obstacle) {
            self.obstacles.push(obstacle);
        }
    }

    fn way(&mut self, from: Side<'a>, to: Side<'a>, level: Level, depth: usize) -> Way {
        let (source, target, format) = (from.node(), to.node(), to.model.format);
        let is_protobuf = format == Format::Protobuf;
        // In Protobuf only a field with presence tells null from zero.
        if format == Format::PlainJson || is_protobuf && from.slot.nullable != to.slot.nullable {
            return Way::Typed;
        }
        let takes_all = |kind| {
            matches!(
                kind,
                ChangeKind::EnumValueAdded | ChangeKind::CapacityRaised
            )
        };
        let changes = diff((from.model, from.slot), (to.model, to.slot));
        let is_encoded_alike = match (from.validator, to.validator) {
            (Validator::Avro(ours), Validator::Avro(theirs)) => avro::is_encoded_alike(
                (ours, from.model, ours.present(from.op()), from.slot),
                (theirs, to.model, theirs.present(to.op()), to.slot),
            ),
            _ => true,
        };
        let is_bare = |it: &Node| it.traits().logical.is_none() && it.traits().capacity.is_none();
        let has_same_encoding = source.traits().encoding == target.traits().encoding;
        let is_group = |it: Side<'_>| is_protobuf && matches!(it.encoding, Encoding::Json);
        match (&source.kind, &target.kind) {
            _ if is_encoded_alike && changes.iter().all(|it| takes_all(it.kind)) => Way::Copy,
            // Text that became JSON, an enum or a UUID.
            (Kind::String, Kind::String) if is_bare(target) && !is_protobuf => Way::Copy,
            (Kind::Integer { .. }, Kind::Integer { bits })
                if [source, target]
                    .iter()
                    .all(|it| it.traits().logical.is_none())
                    && has_same_encoding =>
            {
                Way::Integer(*bits)
            }
            (Kind::Bytes, Kind::Bytes) if format == Format::Avro => {
                Rescale::between(source, target).map_or(Way::Typed, Way::Rescale)
            }
            _ if is_record(source) && is_record(target) && !is_group(from) && !is_group(to) => {
                match depth < MAX_DEPTH && self.fields_left > 0 {
                    true => Way::Record(self.record(from, to, level, depth + 1)),
                    false => Way::Typed,
                }
            }
            _ => Way::Typed,
        }
    }

    /// What stands in a field that the source no longer has. It is at `place` in `record`.
    fn dropped(&mut self, record: Side<'a>, place: usize, to: Side<'a>, level: Level) -> Vec<u8> {
        let (field, format) = (&record.node().fields()[place], to.model.format);
        let fill = self.rules.fill.get(&field.name);
        // Plain JSON does not show which columns are required.
        let fill = fill.filter(|_| !field.slot.nullable || format == Format::PlainJson);
        self.nulls_a_default |= field.default.as_deref().is_some_and(|it| it != "null");
        let is_unset = match format {
            Format::JsonSchema => field.may_be_absent && !self.is_from_converter,
            _ => matches!(level, Level::Top | Level::Envelope),
        };
        let datum = match fill.filter(|_| level == Level::Row) {
            Some(text) => read_slot(to.model, Some(to.slot), text.as_bytes(), Notation::People)
                .and_then(|datum| value::given(to.model, to.slot, datum)),
            None if field.slot.nullable => Ok(Datum::Null),
            None if is_unset && format != Format::Avro => return Vec::new(),
            None => {
                let name = toml::Value::from(printable(&field.name, 128));
                self.obstruct(match level {
                    Level::Row => format!(
                        "was required and is gone. Give it a value with fill = {{ {name} = {} }}",
                        example(to.node())
                    ),
                    _ => "was required and is gone".into(),
                });
                return Vec::new();
            }
        };
        let encoded = datum.and_then(|datum| encode(record, place, to, &datum));
        encoded.unwrap_or_else(|fault| {
            self.obstruct(format!(
                "has a value in the policy's `fill` that {}",
                fault.what
            ));
            Vec::new()
        })
    }
}

fn example(node: &Node) -> &'static str {
    match (Logical::of(node), &node.kind) {
        (Some(Logical::Date { .. }), _) => "1970-01-01",
        (Some(Logical::Time { is_zoned: true, .. }), _) => "\"00:00:00Z\"",
        (Some(Logical::Time { .. }), _) => "00:00:00",
        (Some(Logical::Timestamp { is_zoned: true, .. }), _) => "1970-01-01T00:00:00Z",
        (Some(Logical::Timestamp { .. }), _) => "1970-01-01T00:00:00",
        (Some(Logical::Json), _) => "\"{}\"",
        (Some(logical), _) if logical.is_decimal() => "0",
        (_, Kind::Integer { .. } | Kind::Float { .. }) => "0",
        (_, Kind::Boolean) => "false",
        (_, Kind::Array(_)) => "[]",
        _ => "\"\"",
    }
}

fn encode(record: Side<'_>, place: usize, to: Side<'_>, datum: &Datum) -> Fitted<Vec<u8>> {
    match (to.validator, record.encoding) {
        (Validator::Avro(program), _) => {
            avro::encode_value(program, to.model, (to.op(), to.slot), datum)
        }
        (Validator::Protobuf(program, _), Encoding::Protobuf(index)) => {
            let step = &program.messages[index].fields()[place];
            protobuf::encode_field(program, to.model, (step, to.slot), datum)
        }
        (Validator::PlainJson(_), _) => write_slot(to.model, None, datum),
        _ => write_slot(to.model, Some(to.slot), datum),
    }
}

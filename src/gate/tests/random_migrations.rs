//! For random pairs of schemas and random rows, adapting either refuses a row or keeps its meaning.
//! `MIGRATIONS` sets how many tables of each format are tried.

use fastrand::Rng;

use super::random_tables::Table;
use super::*;
use crate::policy::{Framing, Mode};
use crate::schema::tests::seeded;
use crate::schema::{Datum, decimal};

/// The conversions that the manual lists, beside those between values that are equal anyway.
fn mean_the_same(sent: &Datum, got: &Datum) -> bool {
    let one_way = |a: &Datum, b: &Datum| match (a, b) {
        (Datum::Text(a), Datum::Json(b)) => a == b,
        (Datum::Text(text), Datum::Integer(_) | Datum::Decimal(_) | Datum::Double(_)) => {
            text != "07" && decimal::parse(text).is_ok_and(|it| Datum::Decimal(it) == *b)
        }
        (Datum::Json(text), Datum::Integer(_)) => decimal::parse(text).is_ok(),
        (Datum::Text(text), Datum::Timestamp(_)) => b.to_json() == **text,
        (Datum::Boolean(flag), _) => Datum::Integer((*flag).into()) == *b,
        (Datum::Float(a), Datum::Double(b)) => f64::from(*a) == *b,
        (Datum::Date(date), Datum::Timestamp(at)) => {
            at.utc_nanos() == i128::from(date.to_epoch_days()) * 86_400_000_000_000
        }
        _ => false,
    };
    sent == got || one_way(sent, got) || one_way(got, sent)
}

#[derive(Default, Debug)]
struct Tally {
    adapted: usize,
    misfits: usize,
    held: usize,
}

/// One table's producer, its sidecar and a consumer.
struct Pipeline {
    scene: Scene,
    table: Table,
    now_ms: i128,
    /// The schema of the last record that the consumer got.
    consumed: Option<Arc<Schema>>,
    /// Whether any column may hold what its first type cannot.
    has_lossy_change: bool,
    may_be_held: bool,
}

impl Pipeline {
    fn migrate(&mut self, random: &mut Rng) {
        let (table, rules) = (
            &mut self.table,
            Arc::make_mut(&mut self.scene.policy.columns),
        );
        // A column that goes as another comes is held, as it may be a rename.
        let drops = random.bool();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..table.columns.len());
            match random.u8(..7) {
                0 | 1 => {
                    table.retype(random, at);
                    self.has_lossy_change = true;
                }
                2 => {
                    table.columns[at].is_nullable ^= true;
                    self.has_lossy_change |= table.columns[at].is_nullable;
                }
                3 => random.shuffle(&mut table.columns),
                4 => rules.renamed.extend([table.rename(at)]),
                _ if !drops => table.add(random),
                _ if table.columns.len() > 1 => {
                    table.columns.remove(at);
                    self.may_be_held = true;
                }
                _ => {}
            }
        }
    }

    fn value(&mut self, schema: &Arc<Schema>, datum: &Datum) -> Vec<u8> {
        let payload = (schema.encode(datum)).unwrap_or_else(|it| panic!("{it:?} {datum:?}"));
        let next = SchemaId::Id(self.scene.registry.len() as u32 + 1);
        let known = self.scene.registry.iter().find(|it| it.1 == schema);
        let id = known.map_or(next, |it| *it.0);
        let text = schema.definition().text.as_bytes();
        match (schema.format(), id) {
            (Format::ConnectJson, _) => {
                [b"{\"schema\":", text, b",\"payload\":", &payload, b"}"].concat()
            }
            (Format::PlainJson, _) | (_, SchemaId::Guid(_)) => payload,
            (format, SchemaId::Id(number)) => {
                self.scene.registry.insert(id, schema.clone());
                let indexes = &[0][..usize::from(format == Format::Protobuf)];
                framed(number, &[indexes, &payload].concat())
            }
        }
    }

    fn send(&mut self, random: &mut Rng, schema: &Arc<Schema>, tally: &mut Tally) {
        self.now_ms += 1;
        let (before, after) = match random.u8(..3) {
            0 => (self.table.row(random), self.table.row(random)),
            1 if self.consumed.is_some() => (self.table.row(random), Datum::Null),
            _ => (Datum::Null, self.table.row(random)),
        };
        let source = Datum::Struct(vec![("ts_ms".into(), Datum::Integer(self.now_ms))]);
        let names = ["before", "after", "source", "op"].map(String::from);
        let envelope = [before, after, source, Datum::Text("u".into())];
        let sent = match self.table.has_envelope {
            true => Datum::Struct(names.into_iter().zip(envelope).collect()),
            false => self.table.row(random),
        };
        let mut record = OwnedRecord {
            value: Some(self.value(schema, &sent).into()),
            ..OwnedRecord::default()
        };
        match self.scene.verdict("t", &(&record).into()) {
            Verdict::Adapted(adapted) => {
                tally.adapted += 1;
                record = adapted.apply(&record).unwrap();
                assert_eq!(record.value.as_ref().unwrap().len(), adapted.value_len());
                self.consume(
                    &record,
                    &schema.decode(&schema.encode(&sent).unwrap()).unwrap(),
                );
            }
            // With no order, an earlier schema passes as history.
            Verdict::Pass if !self.table.has_envelope => self.consumed = Some(schema.clone()),
            Verdict::Pass => drop(self.read(&record)),
            Verdict::Violation(it) if it.reason.starts_with("the event cannot be adapted") => {
                tally.misfits += 1;
                assert!(self.has_lossy_change, "{it:?}");
                assert!(it.change.is_some() && it.path.starts_with('c'), "{it:?}");
                assert!(it.reason.contains(&format!("`{}`", it.path)), "{it:?}");
            }
            Verdict::Violation(it) => {
                tally.held += 1;
                let causes = ["was required and is gone", "may be a rename"];
                assert!(
                    self.may_be_held && causes.iter().any(|c| it.reason.contains(c)),
                    "{it:?}"
                );
            }
            other => panic!("{other:?}"),
        }
    }

    /// Checks that the record is valid, and that its schema follows the last one additively.
    fn read(&mut self, record: &OwnedRecord) -> Datum {
        let schemas = |id, _| self.scene.lookup(id);
        let payload =
            (self.scene.gate).payload(&record.into(), Side::Value, Framing::Confluent, &schemas);
        let Payload { bytes, schema } = payload.unwrap().unwrap();
        schema.validate(bytes).unwrap();
        let last = self.consumed.replace(schema.clone());
        for change in last.iter().flat_map(|last| cdc::changes(last, &schema)) {
            assert_eq!(
                Policy::default().refuses(Side::Value, &change),
                None,
                "{change}"
            );
        }
        schema.decode(bytes).unwrap()
    }

    fn consume(&mut self, record: &OwnedRecord, sent: &Datum) {
        if !self.table.has_envelope {
            self.consumed = None;
        }
        let got = self.read(record);
        let rows = match self.table.has_envelope {
            true => Vec::from(
                ["before", "after"].map(|it| [sent, &got].map(|of| of.field(it).unwrap())),
            ),
            false => vec![[sent, &got]],
        };
        assert_eq!(
            [sent.field("source"), sent.field("op")],
            [got.field("source"), got.field("op")]
        );
        for row in rows {
            let [Datum::Struct(sent), Datum::Struct(got)] = row else {
                assert_eq!(row, [&Datum::Null; 2]);
                continue;
            };
            let (rules, mut unused) = (&self.scene.policy.columns, sent.clone());
            for (name, value) in got {
                let source =
                    (rules.names_of(name)).find_map(|name| sent.iter().find(|it| it.0 == name));
                let expected = source.map_or(&Datum::Null, |it| &it.1);
                assert!(
                    mean_the_same(expected, value),
                    "{name}: {expected:?} became {value:?}"
                );
                unused.retain(|it| Some(it) != source);
            }
            assert_eq!(unused, [], "these were dropped");
        }
    }
}

#[test]
fn an_adapted_row_is_valid_and_means_the_same_in_every_column_or_it_is_refused() {
    use Format::*;
    let tables = std::env::var("MIGRATIONS").map_or(30, |it| it.parse().unwrap());
    let mut random = seeded();
    for format in [Avro, ConnectJson, JsonSchema, Protobuf, PlainJson] {
        let mut tally = Tally::default();
        for _ in 0..tables {
            let mut pipeline = Pipeline {
                scene: Scene::default(),
                table: Table::random(&mut random, format),
                now_ms: 0,
                consumed: None,
                has_lossy_change: false,
                may_be_held: false,
            };
            pipeline.scene.policy.mode = Mode::Adapt;
            for _ in 0..4 {
                let schema = pipeline.table.schema();
                (0..4).for_each(|_| pipeline.send(&mut random, &schema, &mut tally));
                pipeline.migrate(&mut random);
            }
        }
        println!("{format}: {tally:?}");
        assert!(
            tally.adapted > 2 * tables && tally.misfits > tables / 10,
            "{format}: {tally:?}"
        );
    }
}

//! Rewrites the payloads of a changed schema to the schema that consumers have.
//!
//! `edits` finds the change's additive part, and `document` or `proto_file` adds it to the old
//! schema's text. `plan` then says where each field of that schema gets its value, and one module
//! for each encoding carries the plan out. A value that keeps its bytes is copied, and any other goes
//! through the typed row, so nothing is ever rounded, cut or nulled.

mod avro;
mod avro_names;
mod document;
mod edits;
mod json;
mod output;
mod plan;
mod proto_file;
mod protobuf;
mod rescale;
mod rules;
mod value;

use std::sync::Arc;

use self::edits::Edits;
pub use self::edits::Unpaired;
pub use self::output::{Length, Output};
use self::plan::Plan;
pub use self::rules::{ColumnRules, Obstacle, Rows};
pub use self::value::is_blank;
use super::{ChangeKind, Fault, Format, Schema, Validator};

/// The way from the payloads of one schema to those of the schema that is written in its place.
pub struct Adaptation {
    source: Arc<Schema>,
    written: Arc<Schema>,
    rows: Rows,
    plan: Plan,
}

impl Adaptation {
    /// The written schema is `old` with those changes to `source` that consumers take as they are.
    /// Both schemas must be of one format. Whether an unpaired column was renamed is the caller's to
    /// judge.
    pub fn new(
        old: Arc<Schema>,
        source: Arc<Schema>,
        rows: Rows,
        rules: &ColumnRules,
        accepts: &dyn Fn(ChangeKind) -> bool,
    ) -> (Result<Self, Vec<Obstacle>>, Unpaired) {
        // What is learned from plain JSON describes the row, and not its envelope.
        let in_schema = match old.format() {
            Format::PlainJson => Rows::AtTheTop,
            _ => rows,
        };
        match Edits::between(&old, &source, in_schema, rules, accepts) {
            Ok(edits) => (Self::by(&edits, old, source, rows, rules), edits.unpaired),
            Err(why) => (Err(vec![Obstacle::whole(why)]), Unpaired::default()),
        }
    }

    fn by(
        edits: &Edits,
        old: Arc<Schema>,
        source: Arc<Schema>,
        rows: Rows,
        rules: &ColumnRules,
    ) -> Result<Self, Vec<Obstacle>> {
        let whole = |what: String| vec![Obstacle::whole(what)];
        let edited = match old.format() {
            _ if edits.is_empty() => None,
            Format::Protobuf => Some(proto_file::edit(&old, &source, edits).map_err(whole)?),
            _ => Some(document::edit(&old, &source, edits).map_err(whole)?),
        };
        let written = edited.map_or(old, |it| Arc::new(Schema::new(it)));
        if let Err(why) = written.model() {
            return Err(whole(format!("its additions clash with the rest: {why}")));
        }
        Ok(Self {
            plan: Plan::between(&source, &written, edits.rows, rules)?,
            source,
            written,
            rows,
        })
    }

    pub fn written(&self) -> &Arc<Schema> {
        &self.written
    }

    /// Whether a dropped column has a default, which an event from before the column means.
    pub fn nulls_a_default(&self) -> bool {
        self.plan.nulls_a_default
    }

    pub fn weight_bytes(&self) -> usize {
        // The plan mirrors the written schema's model.
        self.source.weight_bytes() + 2 * self.written.weight_bytes()
    }

    /// Writes a valid payload under the written schema. The same payload always gives the same
    /// bytes, and the fault names the column that does not fit. Only a [`Length`] is sure to get
    /// every fault, so a payload is counted before it is written.
    ///
    /// `has_blanks` says that the row holds no values but its key. A blank that does not fit then
    /// becomes the written type's own.
    pub fn write(
        &self,
        payload: &[u8],
        has_blanks: bool,
        out: &mut impl Output,
    ) -> Result<(), Box<Fault>> {
        let ((from, source), (to, written)) = (self.source.codec()?, self.written.codec()?);
        let values = value::Values {
            from,
            to,
            has_blanks,
        };
        match (source, written) {
            (Validator::Avro(source), Validator::Avro(written)) => {
                avro::Writer::new(values, source, written).write(&self.plan, payload, out)
            }
            (Validator::Protobuf(source, _), Validator::Protobuf(written, _)) => {
                protobuf::Writer::new(values, source, written).write(&self.plan, payload, out)
            }
            // Only its validator knows all that a JSON Schema demands.
            (_, Validator::JsonSchema(program)) if out.only_counts(0) => {
                let mut whole = Vec::with_capacity(payload.len());
                json::Writer::new(values, None)
                    .write(&self.plan, self.rows, payload, &mut whole)?;
                program.validate(&whole).map(|()| out.put(&whole))
            }
            _ => json::Writer::new(values, self.written.columns())
                .write(&self.plan, self.rows, payload, out),
        }
    }
}

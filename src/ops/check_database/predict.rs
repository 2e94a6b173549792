//! The schema that a table's next event will have, on one side, in the format of its baseline.

use std::collections::HashMap;

use serde_json::Value;

use super::report::Finding;
use super::settings::{Encoding, Settings};
use crate::cdc::{
    Column, ColumnDefault, ConnectField, ConnectType, Converter, Engine, Table, TableName,
    adjusted_name, adjusted_names, is_envelope, older_type_of, row_or_root, types_of,
};
use crate::policy::{Evolution, Policy, Side};
use crate::schema::{ChangeKind, Columns, Definition, Kind, Model, Schema, Slot, diff};
use crate::text::printable;

pub struct Predictor<'a> {
    pub table: &'a Table,
    /// As the connector's lists name it.
    pub production_name: &'a TableName,
    pub settings: &'a Settings<'a>,
    pub policy: &'a Policy,
}

/// A field of the baseline.
struct Earlier<'a> {
    model: &'a Model,
    slot: Slot,
    default: Option<Value>,
}

impl Predictor<'_> {
    /// `None` if there will be none, or if `finding` now says why it cannot be known.
    pub fn schema(&self, side: Side, baseline: &Schema, finding: &mut Finding) -> Option<Schema> {
        let columns = self.columns(side);
        if side == Side::Key && columns.is_empty() {
            return Some(Schema::new(Definition::no_key()));
        }
        if baseline.definition().is_no_key() {
            return self.new_key(&columns);
        }
        let (format, encodings) = (
            baseline.format(),
            self.settings.encodings(side, baseline.format()),
        );
        let Some(likeliest) = encodings.first() else {
            finding.doubt(format!(
                "the {side} is in {format}, in which schemas are not predicted"
            ));
            return None;
        };
        let unexpected = format!("the {side}'s baseline is not a row as Debezium writes one");
        let model = baseline.model().ok();
        let record = model.map(|it| (it, &it.node(row_or_root(it)).kind));
        let Some((model, Kind::Record(old_fields))) = record else {
            finding.doubt(unexpected);
            return None;
        };
        let mut earlier = HashMap::new();
        for field in old_fields {
            let default = field
                .default
                .as_ref()
                .and_then(|it| serde_json::from_str(it).ok());
            let (slot, default) = (field.slot, default.filter(|it: &Value| !it.is_null()));
            earlier.insert(
                &*field.name,
                Earlier {
                    model,
                    slot,
                    default,
                },
            );
        }
        let mut fields = Vec::new();
        for column in columns {
            let name = self.field_name(&column.name, |it| earlier.contains_key(it));
            let earlier = earlier.get(&*name);
            if column.is_generated && self.streams_no_generated_columns() {
                if earlier.is_some() {
                    let name = printable(&name, 200);
                    finding.note(format!("`{name}` is generated, so only snapshots carry it"));
                }
                continue;
            }
            fields.extend(self.field(name, column, earlier, &encodings, finding));
        }
        // A row in plain JSON does not show whether it had an envelope, but flattening marks it.
        let is_plain_row = side == Side::Value && baseline.columns().is_some();
        let is_flattened = earlier.keys().any(|name| name.starts_with("__"));
        let has_own_fields = !is_envelope(baseline) && (!is_plain_row || is_flattened);
        let is_kept = |name: &str| has_own_fields && self.settings.adds_field(name);
        let schema = likeliest.converter.replace_row(baseline, &fields, is_kept);
        let schema = schema.filter(|it| it.model().is_ok());
        if schema.is_none() {
            finding.doubt(unexpected);
        }
        schema
    }

    /// Any key is a change for a table that had none, so only its columns' names matter.
    fn new_key(&self, columns: &[&Column]) -> Option<Schema> {
        let row = Value::from_iter(columns.iter().map(|it| (&it.name, Value::Null)));
        let columns = Columns::of(row.to_string().as_bytes()).ok()?;
        Some(Schema::new(columns.definition()))
    }

    fn columns(&self, side: Side) -> Vec<&Column> {
        let (table, name, connector) = (self.table, self.production_name, self.settings.connector);
        if side == Side::Value {
            let is_omitted =
                |it: &Column| connector.is_some_and(|c| c.omits_column(name, &it.name));
            return table.columns.iter().filter(|it| !is_omitted(it)).collect();
        }
        let named = connector.and_then(|it| it.key_columns(name));
        let in_any_case = |name: &str| {
            let mut columns = table.columns.iter();
            columns.find(|it| it.name.to_lowercase() == name.to_lowercase())
        };
        let names = named.as_deref().unwrap_or(table.event_key()).iter();
        names
            .filter_map(|it| table.column(it).or_else(|| in_any_case(it)))
            .collect()
    }

    fn streams_no_generated_columns(&self) -> bool {
        let is_pgoutput = match self.settings.connector {
            Some(connector) => connector.settings.lists("plugin.name", "pgoutput"),
            None => true,
        };
        self.table.engine == Engine::Postgres && is_pgoutput
    }

    /// With no connector, the name is the one that the baseline has, however it was adjusted.
    fn field_name(&self, column: &str, is_in_baseline: impl Fn(&str) -> bool) -> String {
        if self.settings.connector.is_some() {
            let mode = self.settings.get("field.name.adjustment.mode");
            return adjusted_name(column, mode.unwrap_or("none"));
        }
        adjusted_names(column)
            .into_iter()
            .find(|it| is_in_baseline(it))
            .unwrap_or_else(|| column.to_owned())
    }

    /// `None` if Debezium leaves the column out.
    fn field(
        &self,
        name: String,
        column: &Column,
        earlier: Option<&Earlier>,
        encodings: &[Encoding],
        finding: &mut Finding,
    ) -> Option<ConnectField> {
        let shown = printable(&name, 200);
        let (likeliest, others) = encodings.split_first()?;
        let types = |encoding: &Encoding| types_of(self.table, column, &encoding.modes);
        let unchanged = |encoding: &Encoding| {
            let mut types = types(encoding).into_iter();
            types.find(|it| earlier.is_some_and(|earlier| earlier.is_of(it, encoding.converter)))
        };
        let older = || {
            older_type_of(self.table, column).filter(|it| {
                !self.settings.types_seen.has("int8")
                    && earlier.is_some_and(|earlier| earlier.is_of(it, likeliest.converter))
            })
        };
        let connect_type = if let Some(same) = unchanged(likeliest) {
            same
        } else if let Some(found) = older() {
            finding.note(format!(
                "`{shown}` is taken for the int16 that Debezium made of a tinyint before 3.7"
            ));
            found
        } else if let Some((same, other)) = others.iter().find_map(|it| Some((unchanged(it)?, it)))
        {
            finding.doubt_setting(other.setting, &shown);
            other.converter.plain_form(same)
        } else {
            types(likeliest).into_iter().next()?
        };
        let default = ColumnDefault::of(self.table.engine, column, &connect_type);
        let earlier_default = earlier.and_then(|it| it.default.clone());
        let default = default.map(|it| it.written(likeliest.converter, earlier_default));
        let is_certain = default.as_ref().is_none_or(|(_, is_certain)| *is_certain);
        if !is_certain && self.policy.evolution == Evolution::Frozen {
            finding.doubt(format!(
                "the policy freezes the schema, and the default of `{shown}` cannot be compared"
            ));
        }
        Some(ConnectField {
            name,
            connect_type,
            default: default.map(|(value, _)| value),
        })
    }
}

impl Earlier<'_> {
    /// Whether it is this type, leaving aside its length, its labels and whether it takes null.
    fn is_of(&self, connect_type: &ConnectType, converter: Converter) -> bool {
        let field = ConnectField {
            name: "column".into(),
            connect_type: ConnectType {
                parameters: (connect_type.parameters.iter())
                    .filter(|(name, _)| !name.starts_with("__debezium"))
                    .cloned()
                    .collect(),
                ..connect_type.clone()
            },
            default: None,
        };
        let compare = |schema: Schema| {
            let model = schema.model().ok()?;
            let new = (model, model.field(model.root, "column")?);
            Some(diff((self.model, self.slot), new))
        };
        let changes = converter.record(&[field]).and_then(compare);
        changes.is_some_and(|all| all.iter().all(|it| it.kind > ChangeKind::TypeWidened))
    }
}

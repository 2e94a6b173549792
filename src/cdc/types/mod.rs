//! Column types: how a value that SQL gives and one that Debezium wrote are made comparable.
//!
//! SQL's text is read exactly, by the column's type (`sql`). That value, or an event's, is then
//! brought into the column's one form (`form`), which drops only what the connector's modes drop.
//! A value that cannot be brought into the form stays as it is, and so equals none of the table's.

mod choice;
mod family;
mod form;
mod interval;
mod literal;
mod mysql_json;
mod notation;
mod placeholder;
mod spatial;
mod sql;
mod temporal;
#[cfg(test)]
mod tests;

pub use self::family::TypeFamily;
use self::form::Form;
use self::placeholder::Placeholder;
use self::sql::SqlColumn;
use super::modes::Modes;
use super::table::{Column, Engine};
use crate::schema::{Datum, Model, Slot};
use crate::text::printable;

/// Reads one column's values, from SQL and from events, so that equal values give equal [`Datum`]s.
#[derive(Clone, Debug)]
pub struct Codec {
    column: SqlColumn,
    form: Form,
    /// Whether the source's column is an array. A replica may keep an array as JSON.
    is_array: bool,
    is_replica: bool,
    is_assumed: bool,
    /// What the form drops, if values that differ in the source can be equal in it.
    loss: Option<&'static str>,
    placeholder: Placeholder,
}

impl Codec {
    /// `field` is the column in the topic's newest schema, which outranks `modes` where it tells.
    /// The error says why the column cannot be compared.
    pub fn new(
        engine: Engine,
        column: &Column,
        modes: &Modes,
        field: Option<(&Model, Slot)>,
    ) -> Result<Self, String> {
        let mut column = SqlColumn::new(engine, column);
        if column.sql_type.has_domain_items {
            column.family = TypeFamily::Unknown;
        }
        let choice = choice::choose(&column, modes, field)?;
        if matches!(choice.form, Form::Unknown(_)) {
            column.family = TypeFamily::Unknown;
        }
        Ok(Self {
            form: choice.form,
            is_array: column.sql_type.is_array,
            is_replica: false,
            is_assumed: choice.is_assumed,
            loss: choice.loss,
            placeholder: Placeholder::new(&modes.placeholder),
            column,
        })
    }

    /// For the column of a sink's table that holds copies of `source`'s values.
    pub fn of_replica(engine: Engine, column: &Column, source: &Self) -> Result<Self, String> {
        let mut column = SqlColumn::new(engine, column);
        // What the connector does not know is compared by its text.
        if source.column.family == TypeFamily::Unknown
            && column.sql_type.name == source.column.sql_type.name
        {
            column.family = TypeFamily::Unknown;
        }
        if !choice::can_hold(&column, &source.column) {
            let (own, sources) = (column.type_name(), source.column.type_name());
            return Err(format!(
                "the replica's type `{own}` cannot be compared with the source's `{sources}`"
            ));
        }
        Ok(Self {
            column,
            form: source.form.in_replica(),
            is_replica: true,
            ..source.clone()
        })
    }

    /// Whether the reading of events rests on a mode that neither a schema nor a connector told.
    pub fn is_assumed(&self) -> bool {
        self.is_assumed
    }

    pub fn precision_note(&self) -> Option<&'static str> {
        self.loss
    }

    /// The SQL expression whose text [`Self::read_sql`] takes.
    pub fn select(&self, quoted_name: &str) -> String {
        self.column.select(quoted_name)
    }

    /// Takes a value other than NULL. MySQL's zero date gives what Debezium writes for it.
    pub fn read_sql(&self, text: &[u8]) -> Result<Datum, String> {
        let item = |text: &[u8]| {
            let value = self.column.read(text)?;
            Some(match self.is_replica {
                _ if self.form.has(&value) => value,
                true => self.form.convert(value),
                false => self.form.convert_source(value),
            })
        };
        let value = match (self.column.sql_type.is_array, self.is_array) {
            (true, _) => notation::array(text, self.column.array_delimiter(), &item),
            (false, true) => Some(self.read_event(notation::array_in_text(text))),
            (false, false) => item(text),
        };
        value.ok_or_else(|| format!("a value cannot be read as `{}`", self.column.type_name()))
    }

    /// Takes what `Schema::decode` gave, perhaps under no schema or an older type of the column.
    pub fn read_event(&self, value: Datum) -> Datum {
        match value {
            Datum::Null | Datum::Unavailable => value,
            _ if self.placeholder.is(&value, self.form) => Datum::Unavailable,
            Datum::Array(items) if self.is_array => {
                let items = items.into_iter().map(|item| self.form.convert(item));
                Datum::Array(items.collect())
            }
            _ if self.form.has(&value) => value,
            _ => self.form.convert(value),
        }
    }

    /// An SQL literal that `=`, `<` and `>` compare with the column as they would this value. It
    /// means the same whatever the session's quoting rules, character set and time zone.
    pub fn literal(&self, value: &Datum) -> Option<String> {
        if self.loss.is_some() || self.form.may_be_zero_date(value) {
            return None;
        }
        self.exact_literal(value)
    }

    /// Whether each value read from SQL has a literal, and `>` on that agrees with `ORDER BY`.
    pub fn pages_by_literal(&self) -> bool {
        let own = self.column.exact_form();
        self.loss.is_none() && self.column.is_ordered() && self.form.keeps_apart(own)
    }

    /// Reads a value as a person types it.
    pub fn parse(&self, typed: &str) -> Result<Datum, String> {
        let value = self.form.parse(typed);
        if self.exact_literal(&value).is_some() {
            return Ok(value);
        }
        let (typed, type_name) = (printable(typed, 80), self.column.type_name());
        let example = self.form.example();
        let example = example.map_or_else(String::new, |it| format!(", such as {it}"));
        Err(format!(
            "`{typed}` is not a key of type `{type_name}`{example}"
        ))
    }

    fn exact_literal(&self, value: &Datum) -> Option<String> {
        // A key's value does not tell an array's bounds, which `=` compares.
        if self.is_array {
            return None;
        }
        let stored = self.form.stored_as(self.column.exact_form(), value)?;
        literal::literal(&self.column, &stored)
    }
}

//! `--from` and `--to`, which bound the first column of the key. The order of text is its
//! collation's, so the source is asked which of the topic's keys are in the range.

use super::error::VerifyError;
use super::key::Key;
use super::layout::ComparedTable;
use crate::cdc::{Codec, Engine};
use crate::database::Session;
use crate::schema::Datum;

pub struct KeyRange {
    /// The column's place in the key.
    part: usize,
    codec: Codec,
    engine: Engine,
    column: String,
    table: String,
    /// Each with its operator and its literal.
    bounds: Vec<(&'static str, Datum, String)>,
}

impl KeyRange {
    /// `None` if neither bound is given.
    pub fn new(
        typed: &[Option<String>; 2],
        table: &ComparedTable,
    ) -> Result<Option<Self>, VerifyError> {
        let first = table.key_columns().next();
        let Some((part, name, codec)) = first.filter(|_| typed.iter().any(Option::is_some)) else {
            return Ok(None);
        };
        let mut bounds = Vec::new();
        for ((flag, operator), typed) in [("--from", ">="), ("--to", "<=")].into_iter().zip(typed) {
            let Some(typed) = typed else { continue };
            let refused = |why: &str| VerifyError::Other(format!("{flag} for `{name}`: {why}"));
            let value = codec.parse(typed).map_err(|why| refused(&why))?;
            let literal = codec.literal(&value);
            let literal = literal.ok_or_else(|| refused("events do not hold this key exactly"))?;
            bounds.push((operator, value, literal));
        }
        let engine = table.table.engine;
        Ok(Some(Self {
            part,
            codec: codec.clone(),
            engine,
            column: engine.quote(name),
            table: engine.quote_table(&table.table.name),
            bounds,
        }))
    }

    pub fn conditions(&self) -> Vec<String> {
        let condition =
            |(operator, _, literal): &_| format!("{} {operator} {literal}", self.column);
        self.bounds.iter().map(condition).collect()
    }

    fn value(&self, key: &Key) -> Option<Datum> {
        key.values().into_iter().nth(self.part)
    }

    /// `None` where only the database can tell.
    pub fn has(&self, key: &Key) -> Option<bool> {
        let Datum::Integer(value) = self.value(key)? else {
            return None;
        };
        self.bounds
            .iter()
            .try_fold(true, |so_far, bound| match bound {
                (">=", Datum::Integer(least), _) => Some(so_far && value >= *least),
                (_, Datum::Integer(greatest), _) => Some(so_far && value <= *greatest),
                _ => None,
            })
    }

    /// Whether each key is in the range. One that the column cannot hold is taken to be.
    pub async fn ask(
        &self,
        session: &mut Session,
        keys: &[&Key],
    ) -> Result<Vec<bool>, VerifyError> {
        // The empty first branch gives the others its type and collation.
        let (column, table) = (&self.column, &self.table);
        let place = self.engine.quote("headgate.place");
        let mut union = format!("SELECT 0 AS {place}, {column} FROM {table} WHERE 1 = 0");
        let mut is_inside = vec![true; keys.len()];
        for (at, key) in keys.iter().enumerate() {
            let literal = match self.value(key) {
                Some(Datum::Null) => Some("NULL".to_owned()),
                value => value.and_then(|it| self.codec.literal(&it)),
            };
            if let Some(literal) = literal {
                union += &format!(" UNION ALL SELECT {at}, {literal}");
                is_inside[at] = false;
            }
        }
        let conditions = self.conditions().join(" AND ");
        let query = format!("SELECT {place} FROM ({union}) AS t WHERE {conditions}");
        for found in session.texts(&query).await?.into_iter().flatten().flatten() {
            let known = found
                .parse()
                .ok()
                .and_then(|at: usize| is_inside.get_mut(at));
            known.into_iter().for_each(|it| *it = true);
        }
        Ok(is_inside)
    }
}

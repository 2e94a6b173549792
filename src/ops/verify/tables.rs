//! Looks up the table that events name, and decides whether it can be compared.

use std::collections::HashMap;
use std::sync::Arc;

use super::columns::{Columns, Refusal, column_of_field};
use super::error::VerifyError;
use super::key::KeyPart;
use super::layout::{ComparedTable, Layout};
use super::options::Verify;
use super::report::{Remark, Report};
use super::samples::Sample;
use crate::cdc::{Engine, Modes, Origin, Table, TableName};
use crate::database::Session;
use crate::ops::connectors::Connector;
use crate::schema::ColumnRules;

pub struct Tables<'a> {
    pub options: &'a Verify,
    pub topic: &'a str,
    /// The one that the source's session is in.
    pub database: Option<String>,
    pub samples: Vec<Sample>,
    /// The topic's policy says which columns its events have under an earlier name.
    pub rules: Arc<ColumnRules>,
}

impl Tables<'_> {
    /// The table of events that name none.
    fn default_table(&self) -> Option<TableName> {
        let by_connector = |it: &Connector| it.table_of_topic(self.topic);
        let by_name = || {
            let mut parts = self.topic.rsplit('.').map(str::to_owned);
            let (table, schema) = (parts.next()?, parts.next()?);
            Some(TableName { schema, table })
        };
        (self.options.tables.first().cloned())
            .or_else(|| self.options.connectors.iter().find_map(by_connector))
            .or_else(by_name)
    }

    fn connector(&self, origin: &Origin, name: &TableName) -> Option<usize> {
        let prefix = origin
            .connector
            .as_ref()
            .or(self.options.topic_prefix.as_ref());
        self.options.connectors.iter().position(|it| {
            let is_its = match prefix {
                Some(prefix) => it.topic_prefix() == Some(prefix),
                None => it.writes(self.topic) || self.options.connectors.len() == 1,
            };
            is_its && it.engine() == Some(self.options.source.engine()) && it.captures(name)
        })
    }

    /// `first` is an event of that origin. Returns the table's number, if it is newly compared.
    pub async fn look_up(
        &self,
        origin: Origin,
        first: Option<Sample>,
        (layout, report): (&mut Layout, &mut Report),
        session: &mut Session,
    ) -> Result<Option<u16>, VerifyError> {
        layout.origins.insert(origin.clone(), None);
        let has_schemas = session.engine() == Engine::Postgres;
        let Some(name) = origin.table_name(self.default_table().as_ref(), has_schemas) else {
            let reason = "its events name no table; give it as --table SCHEMA.TABLE";
            report.not_compared.push(Remark::of_topic(reason));
            return Ok(None);
        };
        let known = layout.tables.iter().position(|it| it.table.name == name);
        let compared = match self.check_origin(&origin, &name, known.map(|at| &*layout.tables[at]))
        {
            Ok(()) if known.is_some() => {
                layout.origins.insert(origin, known.map(|at| at as u16));
                return Ok(None);
            }
            Ok(()) => match session.table(&name).await? {
                Some(table) => self.compare(table, origin.clone(), first, layout, report),
                None if origin.table.is_none() => {
                    Err("there is no such table that this role may see; give it as --table".into())
                }
                None => Err("there is no such table that this role may see".into()),
            },
            Err(refusal) => Err(refusal),
        };
        match compared {
            Ok(mut table) => {
                if table.table.is_partitioned {
                    table.relatives = session.partition_relatives(&name).await?;
                    layout.has_partitioned_table = true;
                }
                let newest = self.newest(&origin);
                if let Some(newest) = newest.filter(|_| !has_schemas) {
                    self.note_hidden(&table.table, newest, session, report)
                        .await;
                }
                let number = layout.tables.len() as u16;
                report.tables.push(name.to_string());
                layout.tables.push(Arc::new(table));
                if let Some(newest) = newest.filter(|_| number == 0) {
                    layout.learn_bare_key(&newest.record_key, &newest.row);
                }
                layout.origins.insert(origin, Some(number));
                return Ok(Some(number));
            }
            Err(Refusal::Excluded(why)) => report.excluded.push(Remark::of_table(&name, why)),
            Err(Refusal::NotCompared(why)) => {
                report.not_compared.push(Remark::of_table(&name, why));
            }
        }
        Ok(None)
    }

    fn newest(&self, origin: &Origin) -> Option<&Sample> {
        let own = self.samples.iter().find(|it| it.origin == *origin);
        own.or(self.samples.first())
    }

    /// MySQL's catalog leaves out the columns on which the user has no right, as if they had been
    /// dropped. Only asking for all of them tells the two apart.
    async fn note_hidden(
        &self,
        table: &Table,
        newest: &Sample,
        session: &mut Session,
        report: &mut Report,
    ) {
        let fields = newest.row.iter().map(|it| &*it.0);
        let unknown =
            fields.filter(|it| !it.starts_with("__") && column_of_field(table, it).is_none());
        let unknown = Vec::from_iter(unknown);
        let all = format!(
            "SELECT * FROM {} LIMIT 0",
            table.engine.quote_table(&table.name)
        );
        if unknown.is_empty() || session.texts(&all).await.is_ok() {
            return;
        }
        for field in unknown {
            let (list, why) = match self.options.excludes_column(&table.name, field) {
                true => (&mut report.excluded, "by --exclude-column"),
                false => (&mut report.not_compared, "this user may not read it"),
            };
            list.push(Remark::of_column(&table.name, field, why));
        }
    }

    /// Whether the events can have come from the database that was given.
    fn check_origin(
        &self,
        origin: &Origin,
        name: &TableName,
        known: Option<&ComparedTable>,
    ) -> Result<(), Refusal> {
        if self.options.excludes_table(name) {
            return Err(Refusal::Excluded("by --exclude-table".into()));
        }
        let other_than = |own: &Option<String>, other: &Option<String>| {
            let both = own.clone().zip(other.clone());
            both.filter(|(own, other)| own != other)
        };
        if let Some((own, _)) = other_than(&origin.connector, &self.options.topic_prefix) {
            return Err(Refusal::Excluded(format!("as connector `{own}` wrote it")));
        }
        // A flattened row may name no database, but its connector does.
        let connector = self
            .connector(origin, name)
            .map(|at| &self.options.connectors[at]);
        let database = (origin.db.clone()).or_else(|| Some(connector?.database_name()?.into()));
        if self.options.source.engine() == Engine::Postgres
            && let Some((own, other)) = other_than(&database, &self.database)
        {
            return Err(
                format!("events are of the database `{own}`, and this is `{other}`").into(),
            );
        }
        match known.and_then(|it| other_than(&origin.connector, &it.origin.connector)) {
            Some((own, other)) => Err(format!(
                "the connectors `{own}` and `{other}` both write a table of this name; say which \
                 reads this database with --topic-prefix"
            )
            .into()),
            None => Ok(()),
        }
    }

    fn compare(
        &self,
        table: Table,
        origin: Origin,
        first: Option<Sample>,
        layout: &mut Layout,
        report: &mut Report,
    ) -> Result<ComparedTable, Refusal> {
        if table.hides_rows {
            return Err("row-level security hides rows from this role; give it BYPASSRLS".into());
        }
        if layout.tables.len() == usize::from(u16::MAX) {
            return Err(format!("the topic has more tables than the limit of {}", u16::MAX).into());
        }
        let connector_number = self.connector(&origin, &table.name);
        let connector = connector_number.map(|at| &self.options.connectors[at]);
        let modes = match connector {
            Some(connector) => Modes::of(table.engine, &connector.settings)?,
            None => Modes::assumed(table.engine),
        };
        for setting in connector.iter().flat_map(|it| it.unreadable_filters()) {
            let why = format!(
                "the connector's {setting} cannot be read here, and is taken to leave nothing out"
            );
            report.notes.push(Remark::of_table(&table.name, why));
        }
        let own = self.samples.iter().find(|it| it.origin == origin);
        let columns = Columns {
            options: self.options,
            table: &table,
            connector,
            modes,
            newest: self.newest(&origin),
            rules: &self.rules,
        };
        let fields = match layout.tables.is_empty() {
            true => columns.key_fields(),
            false => layout.key.clone(),
        };
        let own = own.or(first.as_ref());
        let key: Result<Vec<_>, _> = fields.iter().map(|it| columns.key_part(it, own)).collect();
        let key = key?;
        if !key.is_empty() && key.iter().all(|it| matches!(it, KeyPart::Constant(_))) {
            return Err("its events' key has none of its columns".into());
        }
        if key.is_empty() && self.options.is_key_range() {
            return Err("it has no key, so --from and --to do not apply".into());
        }
        layout.key = fields;
        layout.is_flattened |= columns.newest.is_some_and(|it| it.is_flattened);

        let (mut compared, mut by_field) = (Vec::new(), HashMap::new());
        for column in &table.columns {
            let remark = |why: &str| Remark::of_column(&table.name, &column.name, why);
            match columns.compare(column, layout) {
                Ok(column) => {
                    report
                        .notes
                        .extend(column.codec.precision_note().map(remark));
                    by_field.insert(column.field.clone(), compared.len());
                    for name in columns.field_names(&column.name) {
                        by_field.entry(name).or_insert(compared.len());
                    }
                    compared.push(column);
                }
                Err(Refusal::Excluded(why)) => report.excluded.push(remark(&why)),
                Err(Refusal::NotCompared(why)) => report.not_compared.push(remark(&why)),
            }
        }
        // Another column may really have the name that one is adjusted to.
        by_field.retain(|field, at| table.column(field).is_none() || compared[*at].name == *field);
        Ok(ComparedTable {
            origin,
            connector: connector_number,
            columns: compared,
            by_field,
            key,
            table,
            relatives: Vec::new(),
        })
    }
}

//! Reads replication slots and publications from PostgreSQL's catalogs, which every role may do.
//!
//! Columns that older servers lack are read through `to_jsonb`, so one query serves all versions.

use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Row;

use super::{Connection, Postgres};
use crate::database::error::{DatabaseError, in_time};

const POLL_EVERY: Duration = Duration::from_secs(5);

/// A standby has no position of its own to write at. The limit bounds the metrics' labels.
const SLOTS: &str = "
    SELECT slot_name::text, slot_type = 'logical', active,
           (head - restart_lsn)::bigint, (head - confirmed_flush_lsn)::bigint,
           to_jsonb(slot) ->> 'wal_status', (to_jsonb(slot) ->> 'safe_wal_size')::bigint,
           pg_is_in_recovery() AND (to_jsonb(slot) ->> 'synced')::boolean IS TRUE
    FROM pg_replication_slots slot,
         (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                      ELSE pg_current_wal_lsn() END AS head) wal
    ORDER BY restart_lsn, slot_name LIMIT 1000";

const SETTINGS: &str = "
    SELECT current_database()::text, current_setting('wal_level'),
           current_setting('max_slot_wal_keep_size', true)";

const TABLES: &str = "
    SELECT format('%s.%s', space.nspname, class.relname),
           EXISTS (SELECT FROM pg_index WHERE indrelid = class.oid AND indisprimary),
           bool_or(to_jsonb(publication) ->> 'pubtruncate' = 'true') IS TRUE,
           bool_and(to_jsonb(publication) ->> 'pubgencols' = 's') IS TRUE,
           ARRAY(SELECT attname::text FROM pg_attribute attribute
                 WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
                   AND to_jsonb(attribute) ->> 'attgenerated' <> '' ORDER BY attnum)
    FROM pg_publication_tables published
    JOIN pg_publication publication USING (pubname)
    JOIN pg_namespace space ON space.nspname = published.schemaname
    JOIN pg_class class ON class.relnamespace = space.oid AND class.relname = published.tablename
    GROUP BY class.oid, space.nspname, class.relname ORDER BY 1";

/// PostgreSQL asks for the identity of the partition that holds a row, also where changes are
/// published as its root's. Only an index that is valid and not deferrable can be one.
const WITHOUT_IDENTITY: &str = "
    WITH RECURSIVE tree (published, member) AS (
        SELECT format('%s.%s', space.nspname, class.relname), class.oid
        FROM pg_publication_tables published
        JOIN pg_publication publication USING (pubname)
        JOIN pg_namespace space ON space.nspname = published.schemaname
        JOIN pg_class class ON class.relnamespace = space.oid AND class.relname = published.tablename
        WHERE publication.pubupdate OR publication.pubdelete
      UNION
        SELECT published, inhrelid FROM tree
        JOIN pg_class parent ON parent.oid = member AND parent.relkind = 'p'
        JOIN pg_inherits ON inhparent = member)
    SELECT published, format('%s.%s', space.nspname, class.relname), class.relreplident::text,
           EXISTS (SELECT FROM pg_index WHERE indrelid = class.oid AND indisprimary)
    FROM tree
    JOIN pg_class class ON class.oid = member
    JOIN pg_namespace space ON space.oid = class.relnamespace
    WHERE class.relkind = 'r' AND class.relpersistence = 'p' AND class.relreplident <> 'f'
      AND NOT EXISTS (
          SELECT FROM pg_index WHERE indrelid = class.oid AND indisvalid AND indimmediate
            AND (class.relreplident = 'd' AND indisprimary
                 OR class.relreplident = 'i' AND indisreplident))
    ORDER BY 2, 1";

#[derive(Clone, Debug, Default)]
pub struct Slot {
    pub name: String,
    pub is_logical: bool,
    pub is_active: bool,
    /// `None` for a slot that is lost, or has never been read.
    pub retained_bytes: Option<i64>,
    pub lag_bytes: Option<i64>,
    pub wal_status: Option<String>,
    /// WAL that can be written before the slot is lost; `None` if there is no limit.
    pub safe_bytes: Option<i64>,
    /// A standby's copy of a slot of its primary, which nothing reads until a failover.
    pub is_copy: bool,
}

impl Slot {
    pub fn is_lost(&self) -> bool {
        self.wal_status.as_deref() == Some("lost")
    }
}

#[derive(Debug, Default)]
pub struct PublishedTable {
    /// `schema.table`, unquoted, as in its topic's name.
    pub name: String,
    pub has_primary_key: bool,
    pub publishes_truncates: bool,
    pub publishes_generated: bool,
    pub generated: Vec<String>,
}

/// A table or a partition whose updates or deletes are published, and so refused.
#[derive(Debug)]
pub struct WithoutIdentity {
    /// The `PublishedTable` that it is, or is a partition of.
    pub published_as: String,
    pub name: String,
    /// `relreplident`: `d`efault, `n`othing or `i`ndex.
    pub identity: String,
    pub has_primary_key: bool,
}

#[derive(Debug, Default)]
pub struct PostgresCatalog {
    pub database: String,
    pub wal_level: String,
    /// `None` before PostgreSQL 13.
    pub max_slot_wal_keep_size: Option<String>,
    pub slots: Vec<Slot>,
    pub tables: Vec<PublishedTable>,
    pub without_identity: Vec<WithoutIdentity>,
}

impl Postgres {
    pub async fn catalog(&self) -> Result<PostgresCatalog, DatabaseError> {
        in_time(async {
            let session = self.connect().await?;
            let settings = session.client.query_one(SETTINGS, &[]).await?;
            Ok(PostgresCatalog {
                database: settings.try_get(0)?,
                wal_level: settings.try_get(1)?,
                max_slot_wal_keep_size: settings.try_get(2)?,
                slots: session.rows(SLOTS, slot).await?,
                tables: session.rows(TABLES, table).await?,
                without_identity: session.rows(WITHOUT_IDENTITY, without_identity).await?,
            })
        })
        .await
    }

    /// Reports the slots every few seconds for ever, or `None` while they cannot be read.
    pub async fn watch_slots(self, report: impl Fn(Option<Vec<Slot>>)) {
        let (mut kept, mut last_error) = (None, None);
        loop {
            let reading = in_time(async {
                let session = match kept.take() {
                    Some(session) => session,
                    None => self.connect().await?,
                };
                let slots = session.rows(SLOTS, slot).await?;
                kept = Some(session);
                Ok(slots)
            })
            .await;
            let error = reading.as_ref().err().map(DatabaseError::to_string);
            match &error {
                _ if error == last_error => {}
                Some(error) => tracing::warn!(error, "cannot read PostgreSQL's slots"),
                None => tracing::info!("reading PostgreSQL's slots again"),
            }
            last_error = error;
            report(reading.ok());
            sleep(POLL_EVERY).await;
        }
    }
}

impl Connection {
    async fn rows<T>(
        &self,
        query: &str,
        read: fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>, tokio_postgres::Error> {
        let rows = self.client.query_typed(query, &[]).await?;
        rows.iter().map(read).collect()
    }
}

fn slot(row: &Row) -> Result<Slot, tokio_postgres::Error> {
    // The slot can move between the reading of the WAL's end and its own.
    let distance = |column| {
        Ok::<_, tokio_postgres::Error>(row.try_get::<_, Option<i64>>(column)?.map(|it| it.max(0)))
    };
    Ok(Slot {
        name: row.try_get(0)?,
        is_logical: row.try_get(1)?,
        is_active: row.try_get(2)?,
        retained_bytes: distance(3_usize)?,
        lag_bytes: distance(4)?,
        wal_status: row.try_get(5)?,
        safe_bytes: row.try_get(6)?,
        is_copy: row.try_get(7)?,
    })
}

fn table(row: &Row) -> Result<PublishedTable, tokio_postgres::Error> {
    Ok(PublishedTable {
        name: row.try_get(0)?,
        has_primary_key: row.try_get(1)?,
        publishes_truncates: row.try_get(2)?,
        publishes_generated: row.try_get(3)?,
        generated: row.try_get(4)?,
    })
}

fn without_identity(row: &Row) -> Result<WithoutIdentity, tokio_postgres::Error> {
    Ok(WithoutIdentity {
        published_as: row.try_get(0)?,
        name: row.try_get(1)?,
        identity: row.try_get(2)?,
        has_primary_key: row.try_get(3)?,
    })
}

//! Where the database's log ends, and how far connectors have read it. Every role may ask.

use super::error::DatabaseError;
use super::session::Session;
use crate::cdc::{Engine, GtidSet, LogEnd};

const POSTGRES: &str = "
    SELECT pg_is_in_recovery()::int, current_database(),
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                ELSE pg_current_wal_insert_lsn() END - '0/0'";

const SLOTS: &str = "
    SELECT slot_name, confirmed_flush_lsn - '0/0' FROM pg_replication_slots
    WHERE slot_type = 'logical' AND database = current_database()";

/// A comment with a version is run only by the server that it names.
const MYSQL: &str = "
    SELECT @@read_only, DATABASE(), CONCAT('' /*M!100000 , @@gtid_binlog_state */
                                              /*!80000 , @@global.gtid_executed */)";

pub struct Position {
    /// It may lag behind the server that the connector reads.
    pub is_standby: bool,
    /// The one that the session is in.
    pub database: Option<String>,
    /// `None` for a MySQL server without GTIDs.
    pub log_end: Option<LogEnd>,
}

impl Session {
    pub async fn position(&mut self) -> Result<Position, DatabaseError> {
        let engine = self.engine();
        let query = match engine {
            Engine::Postgres => POSTGRES,
            Engine::Mysql => MYSQL,
        };
        let row = self.texts(query).await?.pop().unwrap_or_default();
        let column = |at: usize| row.get(at).cloned().flatten();
        Ok(Position {
            is_standby: !matches!(column(0).as_deref(), Some("0" | "OFF")),
            database: column(1),
            log_end: column(2).and_then(|text| match engine {
                Engine::Postgres => text.parse().ok().map(LogEnd::Lsn),
                Engine::Mysql => GtidSet::parse(&text)
                    .filter(|it| !it.is_empty())
                    .map(LogEnd::Gtids),
            }),
        })
    }

    /// Each logical slot of this database, with the LSN before which Kafka has all its events.
    pub async fn confirmed_slots(&mut self) -> Result<Vec<(String, Option<i64>)>, DatabaseError> {
        if self.engine() != Engine::Postgres {
            return Ok(Vec::new());
        }
        let slot = |row: Vec<Option<String>>| {
            let lsn = row.get(1)?.as_ref().and_then(|it| it.parse().ok());
            Some((row.into_iter().next()??, lsn))
        };
        let rows = self.texts(SLOTS).await?;
        Ok(rows.into_iter().filter_map(slot).collect())
    }
}

//! What a MySQL or MariaDB server says of its binlog, and of the tables in it.

use std::collections::HashMap;

use super::error::DatabaseError;
use super::mysql::Mysql;
use super::session::{Database, Session};
use crate::cdc::TableName;

/// Unlike `@@name`, this does not fail on a server that lacks one of them.
const VARIABLES: &str = "
    SHOW GLOBAL VARIABLES WHERE variable_name IN (
        'version', 'basedir', 'log_bin', 'binlog_format', 'binlog_row_image',
        'binlog_row_value_options', 'log_bin_compress', 'binlog_legacy_event_pos', 'gtid_mode',
        'binlog_expire_logs_seconds', 'expire_logs_days', 'binlog_expire_logs_auto_purge')";

const BOOLEANS: &str = "
    SELECT DISTINCT TABLE_SCHEMA, TABLE_NAME FROM information_schema.COLUMNS
    WHERE COLUMN_TYPE = 'tinyint(1)' AND (TABLE_SCHEMA = DATABASE() OR DATABASE() IS NULL)";

#[derive(Clone, Debug)]
pub struct BinlogFile {
    pub name: String,
    pub bytes: i64,
}

#[derive(Debug, Default)]
pub struct MysqlCatalog {
    /// The global ones that bear on the binlog.
    pub variables: HashMap<String, String>,
    /// By the server's clock, which also stamps the binlog's events.
    pub now_s: i64,
    /// Oldest first. `None` if there is no binlog, or the user may not list it.
    pub binlogs: Option<Vec<BinlogFile>>,
    pub executed_gtids: String,
    /// Those that no binlog holds any more. MariaDB tells them only to one who may list binlogs.
    pub purged_gtids: Option<String>,
    /// Those that the user has any right to.
    pub tables: Vec<TableName>,
    /// Those that have a `BOOL`, which the server keeps as `tinyint(1)`.
    pub tables_with_booleans: Vec<TableName>,
}

impl MysqlCatalog {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn is_mariadb(&self) -> bool {
        (self.variable("version")).is_some_and(|it| it.contains("MariaDB"))
    }
}

impl Mysql {
    pub async fn catalog(&self) -> Result<MysqlCatalog, DatabaseError> {
        let session = &mut Database::Mysql(self.clone()).session().await?;
        let mut catalog = MysqlCatalog {
            variables: pairs(session, VARIABLES).await?.collect(),
            tables: session.tables().await?,
            tables_with_booleans: (pairs(session, BOOLEANS).await?)
                .map(|(schema, table)| TableName { schema, table })
                .collect(),
            ..MysqlCatalog::default()
        };
        let now = value(session, "SELECT UNIX_TIMESTAMP()").await?;
        catalog.now_s = now.and_then(|it| it.parse().ok()).unwrap_or_default();
        // A refusal is usual here. Any other fault also fails the query after it.
        catalog.binlogs = pairs(session, "SHOW BINARY LOGS").await.ok().map(|rows| {
            let file = |(name, bytes): (String, String)| BinlogFile {
                name,
                bytes: bytes.parse().unwrap_or_default(),
            };
            rows.map(file).collect()
        });
        // `SHOW VARIABLES` cuts a long set of GTIDs short.
        let (executed, purged) = if catalog.is_mariadb() {
            let oldest = catalog.binlogs.iter().flatten().next();
            let name = oldest.map(|it| hex::encode(&it.name));
            let purged = name.map(|it| format!("SELECT BINLOG_GTID_POS(X'{it}', 4)"));
            ("SELECT @@global.gtid_binlog_pos", purged)
        } else {
            let purged = "SELECT @@global.gtid_purged".to_owned();
            ("SELECT @@global.gtid_executed", Some(purged))
        };
        catalog.executed_gtids = value(session, executed).await?.unwrap_or_default();
        if let Some(query) = purged {
            catalog.purged_gtids = value(session, &query).await?;
        }
        Ok(catalog)
    }
}

/// The first two columns of each row.
async fn pairs(
    session: &mut Session,
    query: &str,
) -> Result<impl Iterator<Item = (String, String)> + use<>, DatabaseError> {
    let rows = session.texts(query).await?.into_iter().map(Vec::into_iter);
    Ok(rows.filter_map(|mut row| row.next()?.zip(row.next()?)))
}

async fn value(session: &mut Session, query: &str) -> Result<Option<String>, DatabaseError> {
    let rows = session.texts(query).await?;
    Ok(rows.into_iter().flatten().next().flatten())
}

//! One connection to either database. It can only read, and gives each value as text in a form that
//! no setting of the server changes.

use std::pin::pin;

use futures_util::TryStreamExt;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};
use tokio_postgres::SimpleQueryMessage;

use super::error::{DatabaseError, in_time};
use super::mysql::Mysql;
use super::postgres::{Connection, Postgres};
use crate::cdc::Engine;

/// These go with each query and end with it, so a pooler never hands them to another client.
const POSTGRES_SETTINGS: &str = "SET TRANSACTION READ ONLY; SET LOCAL TimeZone = 'UTC'; \
    SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'iso_8601'; \
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';";

/// A rate limit can leave the server waiting to write for longer than its default minute.
const MYSQL_SETTINGS: [&str; 3] = [
    "SET NAMES utf8mb4",
    "SET time_zone = '+00:00', sql_mode = '', sql_select_limit = 18446744073709551615, \
     autocommit = 1, net_write_timeout = 3600",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
];

#[derive(Clone)]
pub enum Database {
    Postgres(Box<Postgres>),
    Mysql(Mysql),
}

impl Database {
    pub fn engine(&self) -> Engine {
        match self {
            Self::Postgres(_) => Engine::Postgres,
            Self::Mysql(_) => Engine::Mysql,
        }
    }

    pub async fn session(&self) -> Result<Session, DatabaseError> {
        in_time(async {
            Ok(Session(match self {
                Self::Postgres(postgres) => Client::Postgres(postgres.connect().await?),
                Self::Mysql(mysql) => {
                    let mut connection = mysql.connect().await?;
                    for statement in MYSQL_SETTINGS {
                        connection.query_drop(statement).await?;
                    }
                    Client::Mysql(connection)
                }
            }))
        })
        .await
    }
}

enum Client {
    Postgres(Connection),
    Mysql(Conn),
}

pub struct Session(Client);

/// One row of an answer.
pub enum TextRow {
    Postgres(tokio_postgres::SimpleQueryRow),
    Mysql(mysql_async::Row),
}

impl TextRow {
    /// `None` for NULL. MySQL gives the bytes of a binary column as they are.
    pub fn get(&self, column: usize) -> Result<Option<&[u8]>, DatabaseError> {
        Ok(match self {
            Self::Postgres(row) => row.try_get(column)?.map(str::as_bytes),
            Self::Mysql(row) => match row.as_ref(column) {
                Some(Value::Bytes(bytes)) => Some(bytes),
                Some(Value::NULL) => None,
                _ => return Err(DatabaseError::Failed("a row lacks a column".into())),
            },
        })
    }

    fn width(&self) -> usize {
        match self {
            Self::Postgres(row) => row.len(),
            Self::Mysql(row) => row.len(),
        }
    }
}

impl Session {
    pub fn engine(&self) -> Engine {
        match self.0 {
            Client::Postgres(_) => Engine::Postgres,
            Client::Mysql(_) => Engine::Mysql,
        }
    }

    /// Hands over the rows as they arrive, for as long as the query takes.
    pub async fn each_row<E: From<DatabaseError>>(
        &mut self,
        query: &str,
        mut each: impl AsyncFnMut(TextRow) -> Result<(), E>,
    ) -> Result<(), E> {
        match &mut self.0 {
            Client::Postgres(connection) => {
                let query = format!("{POSTGRES_SETTINGS} {query}");
                let answer = connection.client.simple_query_raw(&query).await;
                let mut answer = pin!(answer.map_err(DatabaseError::from)?);
                while let Some(message) = answer.try_next().await.map_err(DatabaseError::from)? {
                    if let SimpleQueryMessage::Row(row) = message {
                        each(TextRow::Postgres(row)).await?;
                    }
                }
            }
            Client::Mysql(connection) => {
                let answer = connection.query_iter(query).await;
                let mut answer = answer.map_err(DatabaseError::from)?;
                while let Some(row) = answer.next().await.map_err(DatabaseError::from)? {
                    each(TextRow::Mysql(row)).await?;
                }
            }
        }
        Ok(())
    }

    /// The whole answer to a short question, such as one to the catalogs.
    pub async fn texts(&mut self, query: &str) -> Result<Vec<Vec<Option<String>>>, DatabaseError> {
        let mut rows = Vec::new();
        in_time(self.each_row(query, async |row| {
            let text = |column| {
                Ok(row
                    .get(column)?
                    .map(|it| String::from_utf8_lossy(it).into()))
            };
            let texts: Result<_, DatabaseError> = (0..row.width()).map(text).collect();
            rows.push(texts?);
            Ok(())
        }))
        .await?;
        Ok(rows)
    }
}

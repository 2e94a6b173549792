//! Why a database could not be read.

use std::error::Error;
use std::time::Duration;

use tokio::time::timeout;

use crate::text::printable;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("no answer within {} seconds", TIMEOUT.as_secs())]
    Timeout,
    #[error("{0}")]
    Failed(String),
}

impl From<tokio_postgres::Error> for DatabaseError {
    fn from(error: tokio_postgres::Error) -> Self {
        let text = match (error.as_db_error(), error.source()) {
            (Some(said), _) => said.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        };
        Self::Failed(printable(&text, 400))
    }
}

impl From<mysql_async::Error> for DatabaseError {
    fn from(error: mysql_async::Error) -> Self {
        let text = match error {
            mysql_async::Error::Server(said) => said.message,
            other => anyhow::Error::new(other).root_cause().to_string(),
        };
        Self::Failed(printable(&text, 400))
    }
}

/// For a login, or a question to the catalogs.
pub async fn in_time<T>(
    work: impl Future<Output = Result<T, DatabaseError>>,
) -> Result<T, DatabaseError> {
    let outcome = timeout(TIMEOUT, work).await;
    outcome.unwrap_or(Err(DatabaseError::Timeout))
}

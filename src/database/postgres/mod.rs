//! The connection to a PostgreSQL server.

mod replication;

use std::time::Duration;

use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

pub use self::replication::{PostgresCatalog, PublishedTable, Slot, WithoutIdentity};
use super::error::DatabaseError;

const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
}

pub(super) struct Connection {
    pub client: Client,
    _socket: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Postgres {
    pub fn new(mut config: Config, tls: rustls::ClientConfig) -> Self {
        if config.get_application_name().is_none() {
            config.application_name("headgate");
        }
        config.keepalives_idle(KEEPALIVE.min(config.get_keepalives_idle()));
        let tls = MakeRustlsConnect::new(tls);
        Self { config, tls }
    }

    pub(super) async fn connect(&self) -> Result<Connection, DatabaseError> {
        let (client, socket) = self.config.connect(self.tls.clone()).await?;
        let _socket = AbortOnDropHandle::new(tokio::spawn(socket));
        Ok(Connection { client, _socket })
    }
}

//! The way to a MySQL or MariaDB server.

use std::time::Duration;

use mysql_async::{Conn, Opts, OptsBuilder};

use super::error::DatabaseError;

const KEEPALIVE: Duration = Duration::from_secs(30);
/// MySQL's own limit on a row.
const MAX_PACKET_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub struct Mysql(Opts);

impl Mysql {
    pub fn new(options: OptsBuilder) -> Self {
        let options = options
            // Otherwise the client opens whichever local socket the server names.
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .max_allowed_packet(Some(MAX_PACKET_BYTES));
        Self(options.into())
    }

    pub(super) async fn connect(&self) -> Result<Conn, DatabaseError> {
        Ok(Conn::new(self.0.clone()).await?)
    }
}

//! The connection to a MySQL or MariaDB server.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use mysql_async::{Conn, Error, IoError, Opts, OptsBuilder};

use super::error::DatabaseError;

const KEEPALIVE: Duration = Duration::from_secs(30);
/// MySQL's own limit on a row.
const MAX_PACKET_BYTES: usize = 1 << 30;
/// What the server's key of 2,048 bits can hold.
const MAX_RSA_PASSWORD_BYTES: usize = 213;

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

    /// As `host:port`.
    pub fn address(&self) -> String {
        format!("{}:{}", self.0.ip_or_hostname(), self.0.tcp_port())
    }

    pub(super) async fn connect(&self) -> Result<Conn, DatabaseError> {
        // Without TLS the client encrypts the password with a key that the server sends. It panics
        // if the password is too long for that, or if the key is none.
        let is_long = self
            .0
            .pass()
            .is_some_and(|it| it.len() > MAX_RSA_PASSWORD_BYTES);
        if is_long && self.0.ssl_opts().is_none() {
            let why = format!("a password of over {MAX_RSA_PASSWORD_BYTES} bytes needs TLS");
            return Err(DatabaseError::Failed(why));
        }
        let login = AssertUnwindSafe(Conn::new(self.0.clone())).catch_unwind();
        let failed =
            |_| DatabaseError::Failed("the server's part of the login cannot be read".into());
        login.await.map_err(failed)?.map_err(|error| match error {
            // Its root cause does not say what is wrong with a certificate.
            Error::Io(IoError::Tls(why)) => DatabaseError::Failed(why.to_string()),
            other => other.into(),
        })
    }
}

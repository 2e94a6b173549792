//! The settings that lead to the source database, for the sidecar's gauges and for the doctor.

use std::path::PathBuf;

use anyhow::Context;
use tokio_postgres::Config;

use super::security::{authorities, secret};
use crate::database::postgres::Postgres;
use crate::tls;

#[derive(Clone, clap::Args)]
pub struct Database {
    /// The source database, whose replication slots are read: postgresql://USER@HOST:PORT/DATABASE
    #[arg(
        long,
        env = "HEADGATE_POSTGRES",
        hide_env_values = true,
        value_name = "URL"
    )]
    postgres: Option<String>,

    /// A file with that user's password; HEADGATE_POSTGRES_PASSWORD can hold the password instead
    #[arg(long, env = "HEADGATE_POSTGRES_PASSWORD_FILE", value_name = "FILE")]
    postgres_password_file: Option<PathBuf>,

    /// The authorities that sign its certificate, as PEM; implies TLS [default: the system's]
    #[arg(long, env = "HEADGATE_POSTGRES_CA", value_name = "FILE")]
    postgres_ca: Option<PathBuf>,
}

/// The URL can hold a password.
impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

impl Database {
    /// Reads the files, and does not connect yet.
    pub fn load(&self) -> anyhow::Result<Option<Postgres>> {
        let Some(url) = self.postgres.as_deref().filter(|it| !it.trim().is_empty()) else {
            return Ok(None);
        };
        let mut config = parse(url).context(
            "--postgres expects a URL such as postgresql://USER@HOST:5432/DATABASE?sslmode=require, \
             with special characters percent-encoded; give a CA as --postgres-ca",
        )?;
        let file = self.postgres_password_file.as_deref();
        if let Some(password) = secret(file, "HEADGATE_POSTGRES_PASSWORD")? {
            config.password(password);
        }
        let ca = authorities("--postgres-ca", &self.postgres_ca)?;
        if ca.is_some() {
            config.ssl_mode(tokio_postgres::config::SslMode::Require);
        }
        let tls = tls::client(ca.as_ref(), None).context("cannot set up TLS to PostgreSQL")?;
        Ok(Some(Postgres::new(config, tls)))
    }
}

/// The parser's own error is dropped, since it can quote part of a password.
fn parse(url: &str) -> Option<Config> {
    // A certificate is always verified in full, so these ask for nothing more.
    let url = (url.trim().trim_start_matches("jdbc:"))
        .replace("sslmode=verify-full", "sslmode=require")
        .replace("sslmode=verify-ca", "sslmode=require");
    let config: Config = url.parse().ok()?;
    (!config.get_hosts().is_empty()).then_some(config)
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    #[test]
    fn an_address_reads_the_same_as_libpq_and_jdbc_write_it() {
        for url in [
            "postgres://me:p%40ss@db:5433/shop?sslmode=verify-full",
            "jdbc:postgresql://db:5433/shop?user=me&password=p%40ss&sslmode=verify-ca",
            " host=db port=5433 user=me password='p@ss' dbname=shop sslmode=require\n",
        ] {
            let config = parse(url).unwrap();
            assert_eq!(config.get_password(), Some(&b"p@ss"[..]), "{url}");
            assert_eq!(
                (config.get_dbname(), config.get_ports()),
                (Some("shop"), &[5433][..])
            );
            assert_eq!(config.get_ssl_mode(), SslMode::Require);
        }
        assert!(
            ["db:5432", "postgresql:///shop", "mysql://db/shop"]
                .iter()
                .all(|it| parse(it).is_none())
        );
    }
}

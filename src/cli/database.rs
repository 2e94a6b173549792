//! The settings that lead to the source database, and to a sink's.

use std::path::PathBuf;

use anyhow::{Context, bail};
use mysql_async::{Opts, OptsBuilder, SslOpts};
use reqwest::Url;
use tokio_postgres::Config;

use super::security::{authorities, secret};
use crate::database::Database;
use crate::database::mysql::Mysql;
use crate::database::postgres::Postgres;
use crate::tls::{self, Certificates};

/// Parameters of a JDBC URL that change nothing for headgate, whose session sets its own.
const JDBC_ONLY: [&str; 5] = [
    "allowpublickeyretrieval",
    "characterencoding",
    "connectiontimezone",
    "servertimezone",
    "useunicode",
];

#[derive(Clone, clap::Args)]
pub struct PostgresArguments {
    /// The source database, which is only read: postgresql://USER@HOST:PORT/DATABASE
    #[arg(
        long,
        env = "HEADGATE_POSTGRES",
        hide_env_values = true,
        value_name = "URL"
    )]
    postgres: Option<String>,

    /// A file with that user's password; HEADGATE_POSTGRES_PASSWORD can hold the password instead
    #[arg(long, env = "HEADGATE_POSTGRES_PASSWORD_FILE", value_name = "FILE")]
    pub postgres_password_file: Option<PathBuf>,

    /// The authorities that sign its certificate, as PEM; implies TLS [default: the system's]
    #[arg(long, env = "HEADGATE_POSTGRES_CA", value_name = "FILE")]
    pub postgres_ca: Option<PathBuf>,
}

/// The URL can hold a password.
impl std::fmt::Debug for PostgresArguments {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PostgresArguments").finish_non_exhaustive()
    }
}

impl PostgresArguments {
    /// Reads the files, and does not connect yet.
    pub fn load(&self) -> anyhow::Result<Option<Postgres>> {
        let login = Login {
            name: "postgres",
            password_file: &self.postgres_password_file,
            ca: &self.postgres_ca,
        };
        let url = given(&self.postgres);
        url.map(|url| login.postgres(url)).transpose()
    }
}

#[derive(Clone, clap::Args)]
pub struct MysqlArguments {
    /// The source database, if it is MySQL or MariaDB: mysql://USER@HOST:PORT/DATABASE
    #[arg(
        long,
        env = "HEADGATE_MYSQL",
        hide_env_values = true,
        value_name = "URL"
    )]
    mysql: Option<String>,

    /// A file with that user's password; HEADGATE_MYSQL_PASSWORD can hold the password instead
    #[arg(long, env = "HEADGATE_MYSQL_PASSWORD_FILE", value_name = "FILE")]
    mysql_password_file: Option<PathBuf>,

    /// The authorities that sign its certificate, as PEM; implies TLS [default: the system's]
    #[arg(long, env = "HEADGATE_MYSQL_CA", value_name = "FILE")]
    mysql_ca: Option<PathBuf>,
}

impl MysqlArguments {
    pub fn load(&self) -> anyhow::Result<Option<Mysql>> {
        let login = Login {
            name: "mysql",
            password_file: &self.mysql_password_file,
            ca: &self.mysql_ca,
        };
        given(&self.mysql).map(|url| login.mysql(url)).transpose()
    }
}

/// For a command that needs one of the two.
#[derive(clap::Args)]
pub struct SourceDatabase {
    #[command(flatten)]
    postgres: PostgresArguments,

    #[command(flatten)]
    mysql: MysqlArguments,
}

impl SourceDatabase {
    pub fn load(&self) -> anyhow::Result<Database> {
        match (self.postgres.load()?, self.mysql.load()?) {
            (Some(postgres), None) => Ok(Database::Postgres(postgres.into())),
            (None, Some(mysql)) => Ok(Database::Mysql(mysql)),
            (None, None) => bail!("give the database as --postgres URL or --mysql URL"),
            (Some(_), Some(_)) => bail!(
                "both --postgres and --mysql are set, perhaps by the environment or --config; \
                 keep one, or pass the other as an empty text"
            ),
        }
    }
}

#[derive(clap::Args)]
pub struct ReplicaArguments {
    /// Also compare a sink's tables in this database: postgresql://... or mysql://...
    #[arg(
        long,
        env = "HEADGATE_REPLICA",
        hide_env_values = true,
        value_name = "URL"
    )]
    replica: Option<String>,

    /// A file with that user's password; HEADGATE_REPLICA_PASSWORD can hold the password instead
    #[arg(long, env = "HEADGATE_REPLICA_PASSWORD_FILE", value_name = "FILE")]
    replica_password_file: Option<PathBuf>,

    /// The authorities that sign its certificate, as PEM; implies TLS [default: the system's]
    #[arg(long, env = "HEADGATE_REPLICA_CA", value_name = "FILE")]
    replica_ca: Option<PathBuf>,
}

impl ReplicaArguments {
    pub fn load(&self) -> anyhow::Result<Option<Database>> {
        let login = Login {
            name: "replica",
            password_file: &self.replica_password_file,
            ca: &self.replica_ca,
        };
        let load = |url: &str| match after_mysql_scheme(url) {
            Some(_) => login.mysql(url).map(Database::Mysql),
            None => Ok(Database::Postgres(login.postgres(url)?.into())),
        };
        given(&self.replica).map(load).transpose()
    }
}

fn given(url: &Option<String>) -> Option<&str> {
    url.as_deref().filter(|it| !it.trim().is_empty())
}

/// The settings that go with the URL of the flag `name`.
struct Login<'a> {
    name: &'static str,
    password_file: &'a Option<PathBuf>,
    ca: &'a Option<PathBuf>,
}

impl Login<'_> {
    fn password(&self) -> anyhow::Result<Option<String>> {
        let variable = format!("HEADGATE_{}_PASSWORD", self.name.to_uppercase());
        secret(self.password_file.as_deref(), &variable)
    }

    fn authorities(&self) -> anyhow::Result<Option<Certificates>> {
        authorities(&format!("--{}-ca", self.name), self.ca)
    }

    fn expects(&self, example: &str) -> String {
        let name = self.name;
        format!(
            "--{name} expects a URL such as {example}, with special characters percent-encoded; \
             give a CA as --{name}-ca"
        )
    }

    fn postgres(&self, url: &str) -> anyhow::Result<Postgres> {
        let example = "postgresql://USER@HOST:5432/DATABASE?sslmode=require";
        let mut config = parse_postgres(url).with_context(|| self.expects(example))?;
        if let Some(password) = self.password()? {
            config.password(password);
        }
        let ca = self.authorities()?;
        if ca.is_some() {
            config.ssl_mode(tokio_postgres::config::SslMode::Require);
        }
        let tls = tls::client(ca.as_ref(), None).context("cannot set up TLS to PostgreSQL")?;
        Ok(Postgres::new(config, tls))
    }

    fn mysql(&self, url: &str) -> anyhow::Result<Mysql> {
        let example = "mysql://USER@HOST:3306/DATABASE?ssl-mode=REQUIRED";
        let (mut options, tls) = parse_mysql(url).with_context(|| self.expects(example))?;
        if let Some(password) = self.password()? {
            options = options.pass(Some(password));
        }
        let (mut tls, is_required) = (tls.options(), tls != MysqlTls::Off);
        let ca = self.authorities()?;
        if let Some(ca) = &ca {
            tls = tls.with_root_certs(vec![ca.pem.clone().into_bytes().into()]);
            tls = tls.with_disable_built_in_roots(true);
        }
        let tls = (is_required || ca.is_some()).then_some(tls);
        Ok(Mysql::new(options.ssl_opts(tls)))
    }
}

/// What a URL asks for. No URL turns off the check of a certificate's signature.
#[derive(Clone, Copy, Debug, PartialEq)]
enum MysqlTls {
    Off,
    /// The certificate that MySQL makes for itself names no host.
    AnyHost,
    Full,
}

impl MysqlTls {
    fn options(self) -> SslOpts {
        SslOpts::default().with_danger_skip_domain_validation(self == Self::AnyHost)
    }
}

fn after_mysql_scheme(url: &str) -> Option<&str> {
    let url = url.trim().trim_start_matches("jdbc:");
    (url.strip_prefix("mysql:")).or_else(|| url.strip_prefix("mariadb:"))
}

/// Takes the parameters as MySQL's own clients and both JDBC drivers spell them. The parsers' own
/// errors are dropped, since they can quote part of a password.
fn parse_mysql(url: &str) -> Option<(OptsBuilder, MysqlTls)> {
    let whole = Url::parse(&format!("mysql:{}", after_mysql_scheme(url)?)).ok()?;
    // A bare `/` or `#` in a password would make a host and a database of its parts.
    if whole.path().contains('@') || whole.fragment().is_some() || whole.host_str()?.is_empty() {
        return None;
    }
    let mut bare = whole.clone();
    bare.set_query(None);
    let mut options = OptsBuilder::from_opts(Opts::from_url(bare.as_str()).ok()?);
    let mut tls = MysqlTls::Off;
    for (key, value) in whole.query_pairs() {
        let [key, word] = [&key, &value].map(|it| it.to_lowercase().replace(['-', '_'], ""));
        match (&*key, &*word) {
            ("user", _) => options = options.user(Some(value)),
            ("password", _) => options = options.pass(Some(value)),
            ("sslmode", "disable" | "disabled") | ("usessl" | "requiressl", "false") => {}
            ("sslmode", "verifyca") => tls = MysqlTls::AnyHost,
            ("sslmode", "require" | "required" | "preferred" | "verifyidentity" | "verifyfull") => {
                tls = MysqlTls::Full;
            }
            ("usessl" | "requiressl", "true") if tls == MysqlTls::Off => tls = MysqlTls::Full,
            ("usessl" | "requiressl", "true") => {}
            ("enablecleartextplugin", "true") => options = options.enable_cleartext_plugin(true),
            _ if JDBC_ONLY.contains(&&*key) => {}
            _ => return None,
        }
    }
    Some((options, tls))
}

/// The parser's own error is dropped, since it can quote part of a password.
fn parse_postgres(url: &str) -> Option<Config> {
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
            let config = parse_postgres(url).unwrap();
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
                .all(|it| parse_postgres(it).is_none())
        );
    }

    #[test]
    fn a_mysql_address_reads_the_same_as_its_clients_and_jdbc_write_it() {
        for (url, expected) in [
            ("mysql://me:p%40ss@db:3307/shop", MysqlTls::Off),
            (
                " mariadb://me:p@ss@db:3307/shop?sslMode=verify-full\n",
                MysqlTls::Full,
            ),
            (
                "mysql://me:p%40ss@db:3307/shop?ssl-mode=VERIFY_CA&useSSL=true",
                MysqlTls::AnyHost,
            ),
            (
                "jdbc:mysql://db:3307/shop?user=me&password=p%40ss&useSSL=true&serverTimezone=UTC",
                MysqlTls::Full,
            ),
        ] {
            let (options, tls) = parse_mysql(url).unwrap();
            let options = Opts::from(options);
            assert_eq!((options.user(), options.pass()), (Some("me"), Some("p@ss")));
            assert_eq!(
                (options.db_name(), options.tcp_port(), tls),
                (Some("shop"), 3307, expected)
            );
        }
        for url in [
            "db:3306",
            "mysql:///shop",
            "mysql://me:12/34@db/shop",
            "mysql://me:12#34@db/shop",
            "mysql://db/shop?ssl-mode=REQUIERD",
            "mysql://db/shop?require_ssl=true&verify_ca=false",
        ] {
            assert!(parse_mysql(url).is_none(), "{url}");
        }
    }
}

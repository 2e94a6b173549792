//! The settings for TLS on headgate's own ports.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::{authorities, identity};
use crate::cli::files::reloading;
use crate::tls::{self, Acceptor};

#[derive(Clone, Debug, clap::Args)]
pub struct PortSecurity {
    /// The certificate that headgate's ports show, with its chain, as PEM
    #[arg(long, env = "HEADGATE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// That certificate's key, as PEM [default: in the certificate's file]
    #[arg(long, env = "HEADGATE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// The ports that use it [default: all]
    #[arg(
        long,
        env = "HEADGATE_TLS_ON",
        value_name = "PORTS",
        value_delimiter = ',',
        ignore_case = true
    )]
    tls_on: Vec<Port>,

    /// Take only Kafka and registry clients with a certificate from these authorities, as PEM
    #[arg(long, env = "HEADGATE_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Port {
    Clients,
    Admin,
    Registry,
}

impl PortSecurity {
    fn encrypts(&self, port: Port) -> bool {
        self.tls_cert.is_some() && (self.tls_on.is_empty() || self.tls_on.contains(&port))
    }

    pub fn admin_scheme(&self) -> &'static str {
        match self.encrypts(Port::Admin) {
            true => "https",
            false => "http",
        }
    }

    pub fn acceptor(&self, port: Port) -> anyhow::Result<Acceptor> {
        ensure!(
            self.tls_cert.is_some() || self.tls_on.is_empty(),
            "--tls-on needs --tls-cert"
        );
        ensure!(
            self.tls_client_ca.is_none()
                || self.encrypts(Port::Clients)
                || self.encrypts(Port::Registry),
            "--tls-client-ca needs --tls-cert, on the clients' or the registry's port"
        );
        ensure!(
            self.tls_cert.is_some() || self.tls_key.is_none(),
            "--tls-key needs --tls-cert"
        );
        if !self.encrypts(port) {
            return Ok(Acceptor::default());
        }
        let (what, client_ca) = match port {
            Port::Clients => ("the clients' port's certificates", &self.tls_client_ca),
            Port::Registry => ("the registry port's certificates", &self.tls_client_ca),
            // The admin has tokens, and probes have no certificate.
            Port::Admin => ("the admin port's certificate", &None),
        };
        let files = [&self.tls_cert, &self.tls_key, client_ca];
        let [cert, key, client_ca] = files.map(Clone::clone);
        let server = reloading(what, &files, move || {
            let own = identity("--tls", &cert, &key)?.context("--tls-cert is missing")?;
            let client_ca = authorities("--tls-client-ca", &client_ca)?;
            tls::server(&own, client_ca.as_ref()).context("cannot use --tls-cert")
        });
        server.map(Acceptor::new)
    }
}

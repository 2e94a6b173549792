//! How the cluster is reached: where, over what, and as whom when headgate speaks for itself.
//!
//! Raw connections use rustls and rsasl, and librdkafka its own OpenSSL, from the same settings.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use rdkafka::ClientConfig;
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

#[cfg(test)]
use super::in_memory::Process;
use super::{Link, LinkError};
use crate::budget::Pool;
use crate::text::printable;
use crate::tls::{self, Certificates, Identity, TlsError};
use crate::wire::RequestHeader;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Access {
    pub seeds: Vec<String>,
    pub tls: Option<Encryption>,
    pub login: Option<Login>,
    /// Set in a simulation, where it takes the place of the network.
    #[cfg(test)]
    pub in_memory: Option<Process>,
}

pub struct Encryption {
    ca: Option<Certificates>,
    identity: Option<Identity>,
    connector: TlsConnector,
}

impl Encryption {
    pub fn new(ca: Option<Certificates>, identity: Option<Identity>) -> Result<Self, TlsError> {
        let connector = Arc::new(tls::client(ca.as_ref(), identity.as_ref())?).into();
        Ok(Self {
            ca,
            identity,
            connector,
        })
    }
}

pub struct Login {
    /// As Kafka writes it.
    pub mechanism: &'static str,
    pub user: String,
    pub password: String,
}

/// The header of headgate's own requests, which `Link::call` completes.
pub fn own_header() -> RequestHeader {
    RequestHeader {
        api: ApiKey::ApiVersions,
        version: 0,
        correlation_id: 1,
        client_id: Some("headgate".into()),
    }
}

impl Access {
    pub fn new(seeds: Vec<String>, tls: Option<Encryption>, login: Option<Login>) -> Self {
        Self {
            seeds,
            tls,
            login,
            #[cfg(test)]
            in_memory: Process::current(),
        }
    }

    #[cfg(test)]
    pub fn plain(seed: String) -> Arc<Self> {
        Arc::new(Self::new(vec![seed], None, None))
    }

    /// A connection on which nothing has been said, so that a client can authenticate as itself.
    pub async fn dial(&self, address: &str, responses: &Pool) -> io::Result<Link> {
        #[cfg(test)]
        if let Some(process) = &self.in_memory {
            return Ok(Link::new(process.connect(), responses));
        }
        let connector = self.tls.as_ref().map(|tls| &tls.connector);
        let stream = timeout(CONNECT_TIMEOUT, tls::connect(address, connector)).await??;
        Ok(Link::new(stream, responses))
    }

    /// A connection under headgate's own identity. It never authenticates again: when its session
    /// ends the broker closes it, and the caller opens another.
    pub async fn link(&self, address: &str, responses: &Pool) -> Result<Link, LinkError> {
        self.introduce(self.dial(address, responses).await?).await
    }

    /// As `link`, but says what is likely wrong when a broker only hangs up, as it does on a client
    /// that lacks a certificate or a login.
    pub async fn probe(&self, address: &str, responses: &Pool) -> Result<Link, LinkError> {
        let lacks_certificate = self.tls.as_ref().is_some_and(|tls| tls.identity.is_none());
        let mut link = match self.introduce(self.dial(address, responses).await?).await {
            Err(LinkError::Io(_)) if lacks_certificate => Err(LinkError::HungUp("--kafka-cert")),
            link => link,
        }?;
        let no_topics = |_| MetadataRequest::default().with_topics(Some(Vec::new()));
        match link.call(&own_header(), 4, no_topics).await {
            Err(LinkError::Io(_)) if self.login.is_none() => Err(LinkError::HungUp("--kafka-sasl")),
            answer => answer.map(|_| link),
        }
    }

    async fn introduce(&self, mut link: Link) -> Result<Link, LinkError> {
        let hello = own_header();
        link.send(&[hello.encode_request(&ApiVersionsRequest::default())?])
            .await?;
        let (frame, _) = link.receive(&hello).await?;
        link.versions.learn(&hello, &frame)?;
        if let Some(login) = &self.login {
            login.authenticate(&mut link).await?;
        }
        Ok(link)
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        let protocol = match (&self.login, &self.tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        config
            .set("bootstrap.servers", self.seeds.join(","))
            .set("security.protocol", protocol);
        if let Some(tls) = &self.tls {
            match &tls.ca {
                Some(ca) => config.set("ssl.ca.pem", &ca.pem),
                None => config.set("ssl.ca.location", "probe"),
            };
            if let Some(own) = &tls.identity {
                config
                    .set("ssl.certificate.pem", &own.chain.pem)
                    .set("ssl.key.pem", &own.key_pem);
            }
        }
        if let Some(login) = &self.login {
            config
                .set("sasl.mechanism", login.mechanism)
                .set("sasl.username", &login.user)
                .set("sasl.password", &login.password);
        }
        config
    }
}

impl Login {
    async fn authenticate(&self, link: &mut Link) -> Result<(), LinkError> {
        let header = own_header();
        let hello = |_| SaslHandshakeRequest::default().with_mechanism(self.mechanism.into());
        let answer = link.call(&header, 1, hello).await?;
        if answer.error_code != 0 {
            let offered: Vec<_> = answer.mechanisms.iter().map(|it| it.as_str()).collect();
            return Err(refused(match offered.join(", ") {
                none if none.is_empty() => "its listener takes no SASL".to_owned(),
                offered => format!("its listener takes only {offered}"),
            }));
        }
        let config = SASLConfig::with_credentials(None, self.user.clone(), self.password.clone());
        let mechanism = Mechname::parse(self.mechanism.as_bytes()).map_err(refused)?;
        let mut session = SASLClient::new(config.map_err(refused)?)
            .start_suggested(&[mechanism])
            .map_err(refused)?;
        let mut challenge = None;
        loop {
            let mut said = Vec::new();
            let state = (session.step(challenge.as_deref(), &mut said)).map_err(refused)?;
            if state.has_sent_message() {
                let step = |_| SaslAuthenticateRequest::default().with_auth_bytes(said.into());
                let answer = link.call(&header, 1, step).await?;
                if answer.error_code != 0 {
                    return Err(refused(answer.error_message.unwrap_or_default()));
                }
                challenge = Some(answer.auth_bytes);
            }
            if state.is_finished() {
                return Ok(());
            }
        }
    }
}

fn refused(cause: impl ToString) -> LinkError {
    LinkError::Login(printable(&cause.to_string(), 300))
}

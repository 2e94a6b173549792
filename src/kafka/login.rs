//! How the cluster is reached: where, over what, and as whom when headgate speaks for itself.
//!
//! Raw connections use rustls and `sasl`, and librdkafka its own OpenSSL, from the same settings.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use rdkafka::ClientConfig;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

#[cfg(test)]
use super::in_memory::Process;
use super::link::{Link, LinkError, own_header};
use super::sasl::Login;
use crate::budget::Pool;
use crate::tls::{self, Certificates, Identity, TlsError};
use crate::wire::Codec;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Access {
    /// For headgate's own connections.
    pub seeds: Vec<String>,
    pub tls: Option<watch::Receiver<Encryption>>,
    pub login: Option<Login>,
    /// For the connections that headgate makes for its clients.
    pub client_seeds: Vec<String>,
    pub client_tls: Option<watch::Receiver<Encryption>>,
    /// For what headgate writes to its own topics. With none, each writer chooses.
    pub codec: Option<Codec>,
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

    pub(super) fn configure(&self, config: &mut ClientConfig) {
        match &self.ca {
            Some(ca) => config.set("ssl.ca.pem", &ca.pem),
            None => config.set("ssl.ca.location", "probe"),
        };
        if let Some(own) = &self.identity {
            config
                .set("ssl.certificate.pem", &own.chain.pem)
                .set("ssl.key.pem", &own.key_pem);
        }
    }
}

impl Access {
    /// One listener for clients and headgate alike, with no login.
    pub fn new(seeds: Vec<String>, tls: Option<watch::Receiver<Encryption>>) -> Self {
        Self {
            client_seeds: seeds.clone(),
            client_tls: tls.clone(),
            seeds,
            tls,
            login: None,
            codec: None,
            #[cfg(test)]
            in_memory: Process::current(),
        }
    }

    #[cfg(test)]
    pub fn plain(seed: String) -> Arc<Self> {
        Arc::new(Self::new(vec![seed], None))
    }

    /// If so, the addresses that brokers give headgate are not those for its clients.
    pub fn has_own_listener(&self) -> bool {
        self.seeds != self.client_seeds
    }

    /// A connection on which nothing has been said, so that a client can authenticate as itself.
    pub async fn dial(&self, address: &str, responses: &Pool) -> io::Result<Link> {
        self.open(address, &self.client_tls, responses).await
    }

    async fn open(
        &self,
        address: &str,
        tls: &Option<watch::Receiver<Encryption>>,
        responses: &Pool,
    ) -> io::Result<Link> {
        #[cfg(test)]
        if let Some(process) = &self.in_memory {
            return Ok(Link::new(process.connect(), responses));
        }
        let connector = tls.as_ref().map(|tls| tls.borrow().connector.clone());
        let stream = timeout(CONNECT_TIMEOUT, tls::connect(address, connector.as_ref())).await??;
        Ok(Link::new(stream, responses))
    }

    /// A connection under headgate's own identity. Once `Link::is_due` the caller opens another.
    /// Logging in again on the same one would fail whenever a new token names a new principal, as
    /// AWS's do.
    pub async fn link(&self, address: &str, responses: &Pool) -> Result<Link, LinkError> {
        let link = self.open(address, &self.tls, responses).await?;
        self.handshake(link).await
    }

    /// As `link`, but says what is likely wrong when a broker only hangs up, as it does on a client
    /// that lacks a certificate or a login.
    pub async fn probe(&self, address: &str, responses: &Pool) -> Result<Link, LinkError> {
        let link = self.open(address, &self.tls, responses).await?;
        let flag = match self.has_own_listener() {
            true => "--own-kafka-cert",
            false => "--kafka-cert",
        };
        let mut link = self.handshake(link).await.map_err(|error| match error {
            LinkError::NotKafka if self.has_own_listener() => LinkError::HungUp("--own-kafka-tls"),
            other => blame_certificate(other, &self.tls, flag),
        })?;
        let no_topics = |_| MetadataRequest::default().with_topics(Some(Vec::new()));
        match link.call(&own_header(), 4, no_topics).await {
            Err(LinkError::Io(_)) if self.login.is_none() => Err(LinkError::HungUp("--kafka-sasl")),
            answer => answer.map(|_| link),
        }
    }

    /// Asks the clients' listener for its versions, which is all that it says with no login.
    pub async fn probe_for_clients(&self, responses: &Pool) -> Result<(), LinkError> {
        let ask = async |seed: &String| {
            let mut link = self.dial(seed, responses).await?;
            let greeted = timeout(CONNECT_TIMEOUT, learn_versions(&mut link)).await;
            let greeted = greeted.map_err(io::Error::from)?;
            greeted.map_err(|error| blame_certificate(error, &self.client_tls, "--kafka-cert"))
        };
        let mut outcome = Ok(());
        for seed in &self.client_seeds {
            outcome = ask(seed).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn handshake(&self, mut link: Link) -> Result<Link, LinkError> {
        learn_versions(&mut link).await?;
        if let Some(login) = &self.login {
            let began = Instant::now();
            let session = login.authenticate(&mut link).await?;
            link.due = session.and_then(|life| began.checked_add(life / 5 * 4));
        }
        Ok(link)
    }

    /// All but what can change, which `OwnClient` adds: certificates, passwords and tokens.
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
        if let Some(login) = &self.login {
            config.set("sasl.mechanism", login.mechanism());
        }
        config
    }
}

async fn learn_versions(link: &mut Link) -> Result<(), LinkError> {
    let hello = own_header();
    link.send(&[hello.encode_request(&ApiVersionsRequest::default())?])
        .await?;
    let (frame, _) = link.receive(&hello).await?;
    Ok(link.versions.learn(&hello, &frame).map(drop)?)
}

fn blame_certificate(
    error: LinkError,
    tls: &Option<watch::Receiver<Encryption>>,
    flag: &'static str,
) -> LinkError {
    let has_none = tls
        .as_ref()
        .is_some_and(|it| it.borrow().identity.is_none());
    match error {
        LinkError::Io(_) if has_none => LinkError::HungUp(flag),
        other => other,
    }
}

//! Certificates, and streams that may or may not be encrypted.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::{ListenerExt, TapIo};
use futures_util::future::BoxFuture;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use rustls_platform_verifier::BuilderVerifierExt;
use tls_listener::{AsyncTls, TlsListener};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub type Stream = Either<TcpStream, Box<dyn Layered>>;

/// A stream that is no bare socket: one with TLS, or a simulation's pipe.
pub trait Layered: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    fn socket(&self) -> Option<&TcpStream>;
}

impl Layered for TlsStream<TcpStream> {
    fn socket(&self) -> Option<&TcpStream> {
        Some(self.get_ref().0)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("it holds no certificate in PEM form; export one if this is a keystore")]
    NoCertificate,
    // Without the parser's own error, which can quote the key.
    #[error("it holds no private key in PEM form, or one that is encrypted")]
    NoKey,
    #[error("the key does not belong to the first certificate")]
    WrongKey,
    #[error(transparent)]
    Unusable(rustls::Error),
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
}

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InconsistentKeys(_) => Self::WrongKey,
            other => Self::Unusable(other),
        }
    }
}

/// One or more certificates. The text is kept for librdkafka, which reads it itself.
#[derive(Clone)]
pub struct Certificates {
    pub pem: String,
    list: Vec<CertificateDer<'static>>,
}

impl Certificates {
    pub fn parse(pem: String) -> Result<Self, TlsError> {
        let list: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        let list = list.ok().filter(|list| !list.is_empty());
        let list = list.ok_or(TlsError::NoCertificate)?;
        Ok(Self { pem, list })
    }

    fn roots(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in &self.list {
            roots.add(certificate.clone())?;
        }
        Ok(roots)
    }
}

/// A chain of certificates with the key of the first.
pub struct Identity {
    pub chain: Certificates,
    pub key_pem: String,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    pub fn parse(chain: Certificates, key_pem: String) -> Result<Self, TlsError> {
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).map_err(|_| TlsError::NoKey)?;
        Ok(Self {
            chain,
            key_pem,
            key,
        })
    }
}

/// Must come before anything uses OpenSSL. Left to start by itself, it frees its state when the
/// process exits, while librdkafka's threads may still use theirs. That can abort a command that
/// has succeeded.
pub fn start_openssl() {
    openssl_sys::init();
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls_openssl::default_provider())
}

/// Must come before any HTTP client is built, since those take the process's provider.
pub fn install_provider() {
    // The only error is that it has been installed before.
    let _ = rustls_openssl::default_provider().install_default();
}

pub fn http_client() -> reqwest::ClientBuilder {
    install_provider();
    reqwest::Client::builder()
}

/// As `http_client`, with the authorities and the certificate of `client`.
pub fn https_client(
    ca: Option<&Certificates>,
    identity: Option<&Identity>,
) -> Result<reqwest::ClientBuilder, TlsError> {
    Ok(http_client().tls_backend_preconfigured(client(ca, identity)?))
}

/// Trusts `ca` alone, or else what the system trusts.
pub fn client(
    ca: Option<&Certificates>,
    identity: Option<&Identity>,
) -> Result<ClientConfig, TlsError> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match ca {
        Some(ca) => builder.with_root_certificates(ca.roots()?),
        None => builder.with_platform_verifier()?,
    };
    Ok(match identity {
        Some(own) => builder.with_client_auth_cert(own.chain.list.clone(), own.key.clone_key())?,
        None => builder.with_no_client_auth(),
    })
}

/// With `client_ca`, takes only clients that have a certificate from it.
pub fn server(own: &Identity, client_ca: Option<&Certificates>) -> Result<TlsAcceptor, TlsError> {
    let verifier = match client_ca {
        Some(ca) => {
            WebPkiClientVerifier::builder_with_provider(ca.roots()?.into(), provider()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(own.chain.list.clone(), own.key.clone_key())?;
    Ok(Arc::new(config).into())
}

/// Connects to `host:port`, whose certificate must name that host.
pub async fn connect(address: &str, tls: Option<&TlsConnector>) -> io::Result<Stream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = tls else {
        return Ok(Either::Left(socket));
    };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    let stream = tls.connect(name.map_err(io::Error::other)?, socket).await;
    let stream = stream.map_err(handshake_failed)?;
    Ok(Either::Right(Box::new(TlsStream::from(stream))))
}

fn handshake_failed(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("the TLS handshake failed: {error}"))
}

pub fn socket_of(stream: &Stream) -> Option<&TcpStream> {
    match stream {
        Either::Left(socket) => Some(socket),
        Either::Right(layered) => layered.socket(),
    }
}

/// What a port does with a new connection. The default is plain text.
#[derive(Clone, Default)]
pub struct Acceptor(Option<watch::Receiver<TlsAcceptor>>);

/// An HTTP port. Tapped, since that is how axum learns a peer's address from any listener.
pub type Listener = TapIo<TlsListener<TcpListener, Acceptor>, fn(&mut Stream)>;

impl Acceptor {
    /// Each connection gets the settings that are the latest when it is made.
    pub fn new(server: watch::Receiver<TlsAcceptor>) -> Self {
        Self(Some(server))
    }

    pub fn listener(self, port: TcpListener) -> Listener {
        TlsListener::new(self, port).tap_io(|_| {})
    }

    pub async fn greet(self, socket: TcpStream) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let Some(tls) = self.0.map(|server| server.borrow().clone()) else {
            return Ok(Either::Left(socket));
        };
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await?;
        let stream = TlsStream::from(stream.map_err(handshake_failed)?);
        Ok(Either::Right(Box::new(stream)))
    }
}

impl AsyncTls<TcpStream> for Acceptor {
    type Stream = Stream;
    type Error = io::Error;
    type AcceptFuture = BoxFuture<'static, io::Result<Stream>>;

    fn accept(&self, socket: TcpStream) -> Self::AcceptFuture {
        Box::pin(self.clone().greet(socket))
    }
}

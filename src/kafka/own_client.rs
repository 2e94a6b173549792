//! Keeps one of rdkafka's clients logged in while passwords, tokens and certificates change.
//!
//! A running client can be handed a password or a token, and logs in again by itself before its
//! session ends. It cannot be handed certificates, so a new client takes its place.

use std::ffi::{CString, c_char};
use std::future::pending;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::rd_kafka_oauthbearer_set_token;
use rdkafka::client::Client;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::login::{Access, Encryption};
use super::sasl::Login;
use crate::credentials::Token;

/// What librdkafka is told of every token's end, which is the year 2200. It would refuse one that
/// this machine's clock takes for expired, and that is for the broker to judge.
const FAR_EXPIRY_MS: i64 = 7_258_118_400_000;

/// An admin client, a producer or a consumer.
pub trait ClientKind: Send + Sync + Sized + 'static {
    type Context: ClientContext + Default;

    fn create(config: &ClientConfig) -> KafkaResult<Self>;
    fn base(&self) -> &Client<Self::Context>;
}

macro_rules! client_kind {
    ($kind:ident, $context:ident, $base:ident) => {
        impl<C: $context + Default + 'static> ClientKind for $kind<C> {
            type Context = C;

            fn create(config: &ClientConfig) -> KafkaResult<Self> {
                Self::from_config_and_context(config, C::default())
            }

            fn base(&self) -> &Client<C> {
                self.$base()
            }
        }
    };
}

client_kind!(AdminClient, ClientContext, inner);
client_kind!(ThreadedProducer, ProducerContext, client);
client_kind!(StreamConsumer, ConsumerContext, client);

pub struct OwnClient<C> {
    pub client: Arc<C>,
    config: ClientConfig,
    login: Option<Login>,
    /// It has seen the certificates that the client was made with.
    tls: Option<watch::Receiver<Encryption>>,
    _renewing_login: Option<AbortOnDropHandle<()>>,
}

impl<C: ClientKind> OwnClient<C> {
    /// `config` starts from `Access::client_config`.
    pub fn new(access: &Access, config: ClientConfig) -> KafkaResult<Self> {
        Self::create(config, access.login.clone(), access.tls.clone())
    }

    fn create(
        mut config: ClientConfig,
        login: Option<Login>,
        mut tls: Option<watch::Receiver<Encryption>>,
    ) -> KafkaResult<Self> {
        if let Some(tls) = &mut tls {
            tls.borrow_and_update().configure(&mut config);
        }
        if let Some(Login::Password { account, .. }) = &login {
            config
                .set("sasl.username", &account.user)
                .set("sasl.password", &*account.password.borrow());
        }
        let client = Arc::new(C::create(&config)?);
        let start = |login| tokio::spawn(renew_login(Arc::downgrade(&client), login));
        Ok(Self {
            _renewing_login: login.clone().map(start).map(AbortOnDropHandle::new),
            client,
            config,
            login,
            tls,
        })
    }

    /// The client to take this one's place, if the certificates have changed since it was asked.
    pub fn successor(&mut self) -> Option<Self> {
        let tls = self.tls.as_mut();
        tls.filter(|it| it.has_changed().unwrap_or(false))?
            .mark_unchanged();
        let made = Self::create(self.config.clone(), self.login.clone(), self.tls.clone());
        made.inspect_err(|error| {
            tracing::error!(%error, "librdkafka refuses the new certificates, and the old ones stay");
        })
        .ok()
    }

    /// Resolves when there is a successor to ask for.
    pub async fn outdated(&self) {
        if let Some(mut tls) = self.tls.clone()
            && tls.changed().await.is_ok()
        {
            return;
        }
        pending().await
    }
}

/// For a client that keeps nothing between calls. A call under way ends on the one that it began on.
pub struct SharedClient<C>(Mutex<OwnClient<C>>);

impl<C: ClientKind> SharedClient<C> {
    pub fn new(access: &Access, config: ClientConfig) -> KafkaResult<Self> {
        OwnClient::new(access, config).map(|own| Self(own.into()))
    }

    pub fn current(&self) -> Arc<C> {
        let mut own = self.0.lock();
        let _replaced = own.successor().map(|new| std::mem::replace(&mut *own, new));
        let client = own.client.clone();
        // The old client waits for its threads when it is dropped, and no other caller should.
        drop(own);
        client
    }
}

/// Hands the client each password or token as it comes.
async fn renew_login<C: ClientKind>(client: Weak<C>, mut login: Login) {
    loop {
        let Some(handed) = client.upgrade().map(|it| set_login(&*it, &mut login)) else {
            return;
        };
        if let Err(error) = handed {
            tracing::error!(%error, "librdkafka refuses the new password or token");
        }
        let changed = match &mut login {
            Login::Password { account, .. } => account.password.changed().await,
            Login::Token { tokens, .. } => tokens.0.changed().await,
        };
        if changed.is_err() {
            return;
        }
    }
}

fn set_login(client: &impl ClientKind, login: &mut Login) -> KafkaResult<()> {
    match login {
        Login::Password { account, .. } => {
            let password = account.password.borrow_and_update();
            client.base().sasl_set_credentials(&account.user, &password)
        }
        Login::Token { tokens, extensions } => match &*tokens.0.borrow_and_update() {
            Some(Ok(token)) => set_token(client.base(), token, extensions),
            // The client connects once it has one.
            _ => Ok(()),
        },
    }
}

/// rdkafka's own callback passes no extensions, and its admin client never calls it.
#[expect(unsafe_code)]
fn set_token(
    client: &Client<impl ClientContext>,
    token: &Token,
    extensions: &[(String, String)],
) -> KafkaResult<()> {
    let token = CString::new(token.text())?;
    let texts = extensions.iter().flat_map(|(name, value)| [name, value]);
    let texts: Result<Vec<_>, _> = texts.map(|it| CString::new(it.as_str())).collect();
    let texts = texts?;
    let mut pointers = Vec::from_iter(texts.iter().map(|it| it.as_ptr()));
    let mut cause: [c_char; 256] = [0; 256];
    // SAFETY: the client is alive, every text is a C string that outlives the call, and both lengths
    // are those of their buffers. librdkafka copies what it keeps, and takes its own lock.
    let status = unsafe {
        rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            token.as_ptr(),
            FAR_EXPIRY_MS,
            c"headgate".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            cause.as_mut_ptr(),
            cause.len(),
        )
    };
    match status {
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        error => Err(KafkaError::Global(error.into())),
    }
}

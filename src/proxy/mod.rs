//! Sockets for Kafka clients. Each client connection has one connection to a broker. Several of a
//! producer's requests may be `under_way` on it, and they are answered in order.
//!
//! `requests` reads them, and `dispatch` hands each to `produce`, `fetch` or `relay`.
//! `transactions` has what concerns a transaction as a whole.

mod connection;
mod dispatch;
mod fetch;
mod pace;
mod pauses;
mod ports;
mod produce;
mod relay;
mod requests;
mod transactions;
mod under_way;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::fetch::{OnDamage, Reassemble};
pub use self::pauses::Pauses;
pub use self::ports::{Listener, Ports};
use crate::clock::now_ms;
use crate::kafka::routes::Brokers;
use crate::kafka::writers::DeadLetterWriter;
use crate::metrics::Metrics;
use crate::protocol::Producers;
use crate::protocol::members::SeenMembers;
use crate::services::Services;
use crate::tls::Acceptor;

/// How long a new connection may send no request, if others may need its place. While there is
/// room it may stay, since some clients connect before they have anything to ask.
const SILENCE_WHEN_FULL: Duration = Duration::from_secs(5);
/// How long connections have to end before producers are saved. A sidecar drains for 25 seconds.
const SAVE_AFTER: Duration = Duration::from_secs(20);

/// How clients are served.
pub struct ProxySettings {
    pub tls: Acceptor,
    pub max_connections: usize,
    /// The most requests of one connection that are served at once.
    pub max_in_flight: usize,
    /// The host that clients are told; by default, the one they connected to.
    pub advertise: Option<String>,
    pub reassemble: Reassemble,
    pub on_damage: OnDamage,
}

/// What all connections share.
pub struct Proxy {
    pub services: Arc<Services>,
    pub metrics: Arc<Metrics>,
    pub dead_letters: Arc<DeadLetterWriter>,
    pub producers: Mutex<Producers>,
    pub pauses: Pauses,
    pub ports: Ports,
    pub tls: Acceptor,
    max_in_flight: usize,
    /// A permit for each connection that may still be opened.
    connection_permits: Arc<Semaphore>,
    /// Tells whenever the last of those is taken.
    filled: watch::Sender<()>,
    pub members: Mutex<SeenMembers>,
    pub advertise: Option<String>,
    pub reassemble: Reassemble,
    pub on_damage: OnDamage,
    pub draining: CancellationToken,
    /// Held while a producer's saved sequence numbers are taken up.
    restoring: tokio::sync::Mutex<()>,
    /// Connections in headgate's own name, once a client's rights have not been enough.
    own_brokers: Mutex<Option<Arc<Brokers>>>,
    uploads: produce::Uploads,
    fetch_progress: fetch::KeptProgress,
}

impl Proxy {
    pub fn new(
        services: Arc<Services>,
        metrics: Arc<Metrics>,
        ports: Ports,
        settings: ProxySettings,
        draining: CancellationToken,
    ) -> Self {
        Self {
            metrics,
            dead_letters: Arc::new(DeadLetterWriter::new(
                &services.dead_letter_topic,
                &services.cluster,
                &services.budget,
            )),
            producers: Mutex::new(Producers::new(services.budget.caches.producers)),
            pauses: Pauses::new(services.state.clone()),
            ports,
            tls: settings.tls,
            max_in_flight: settings.max_in_flight,
            connection_permits: Arc::new(Semaphore::new(settings.max_connections)),
            filled: watch::Sender::default(),
            members: Mutex::new(SeenMembers::new(now_ms())),
            advertise: settings.advertise,
            reassemble: settings.reassemble,
            on_damage: settings.on_damage,
            draining,
            restoring: Default::default(),
            own_brokers: Mutex::default(),
            uploads: Default::default(),
            fetch_progress: fetch::KeptProgress::default(),
            services,
        }
    }

    /// Serves each port as it opens. Once draining, saves the transactional producers, and returns
    /// when every connection has ended.
    pub async fn serve(self: Arc<Self>, mut listeners: mpsc::UnboundedReceiver<Listener>) {
        let tasks = TaskTracker::new();
        let accept_all = async {
            while let Some(listener) = listeners.recv().await {
                tasks.spawn(self.clone().accept(listener, tasks.clone()));
            }
        };
        let serving = async { tokio::join!(accept_all, self.remove_saved_producers()) };
        self.draining.run_until_cancelled(serving).await;
        tasks.close();
        let _ = timeout(SAVE_AFTER, tasks.wait()).await;
        self.save_producers().await;
        tasks.wait().await;
    }

    /// Whether new connections are closed.
    pub fn is_full(&self) -> bool {
        self.connection_permits.available_permits() == 0
    }

    /// Resolves when a connection that is made now, and sends no request, must give up its place.
    fn silent_too_long(&self) -> impl Future<Output = ()> + use<> {
        let mut filled = self.filled.subscribe();
        if self.is_full() {
            filled.mark_changed();
        }
        async move {
            sleep(SILENCE_WHEN_FULL).await;
            // The sender outlives every connection.
            let _ = filled.changed().await;
        }
    }

    async fn accept(self: Arc<Self>, listener: Listener, tasks: TaskTracker) {
        while let Some(accepted) = self
            .draining
            .run_until_cancelled(listener.listener.accept())
            .await
        {
            match accepted {
                Ok((client, peer)) => {
                    if let Ok(permit) = self.connection_permits.clone().try_acquire_owned() {
                        if self.is_full() {
                            self.filled.send_replace(());
                        }
                        let serving =
                            dispatch::serve_client(self.clone(), client, peer, listener.node());
                        tasks.spawn(serving.map(|()| drop(permit)));
                    } else {
                        tracing::warn!(%peer, "closing new connections; raise --max-connections");
                    }
                }
                Err(error) => {
                    // Most likely out of file descriptors, which only time mends.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

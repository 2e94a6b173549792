//! Sockets for Kafka clients. Each client connection has one connection to a broker, and its
//! requests are served in order, one at a time.

mod client;
mod connection;
mod fetch;
mod heavy;
mod ports;
mod produce;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::fetch::{OnDamage, Reassemble};
pub use self::ports::{Door, Ports};
use crate::broker::{Cluster, DeadLetters};
use crate::budget::Budget;
use crate::conversation::Producers;
use crate::gate::Gate;
use crate::metrics::Metrics;
use crate::policy::Policies;
use crate::registry::Registry;
use crate::state::State;
use crate::store::Store;
use crate::tls::Acceptor;

const WARN_EVERY: Duration = Duration::from_secs(10);

/// What all connections share.
pub struct Proxy {
    pub budget: Arc<Budget>,
    pub metrics: Arc<Metrics>,
    pub policies: Arc<RwLock<Policies>>,
    pub registry: Arc<Registry>,
    pub cluster: Cluster,
    pub state: Arc<State>,
    pub dead_letters: Arc<DeadLetters>,
    pub store: Option<Store>,
    pub gate: Gate,
    pub producers: Mutex<Producers>,
    pub ports: Ports,
    pub tls: Acceptor,
    /// A permit for each connection that may still be opened.
    pub seats: Arc<Semaphore>,
    /// The host that clients are told; by default, the one they connected to.
    pub advertise: Option<String>,
    pub chunk_bytes: usize,
    pub reassemble: Reassemble,
    pub on_damage: OnDamage,
    pub draining: CancellationToken,
}

impl Proxy {
    /// Serves each port as it opens. Once draining, returns when every connection has ended.
    pub async fn serve(self: Arc<Self>, mut doors: mpsc::UnboundedReceiver<Door>) {
        let tasks = TaskTracker::new();
        while let Some(Some(door)) = self.draining.run_until_cancelled(doors.recv()).await {
            tasks.spawn(self.clone().accept(door, tasks.clone()));
        }
        tasks.close();
        tasks.wait().await;
    }

    async fn accept(self: Arc<Self>, door: Door, tasks: TaskTracker) {
        let mut warned: Option<Instant> = None;
        while let Some(accepted) = self
            .draining
            .run_until_cancelled(door.listener.accept())
            .await
        {
            match accepted {
                Ok((client, peer)) => {
                    if let Ok(seat) = self.seats.clone().try_acquire_owned() {
                        let serving = connection::serve(self.clone(), client, peer, door.node);
                        tasks.spawn(serving.map(|()| drop(seat)));
                    } else if warned.is_none_or(|then| then.elapsed() > WARN_EVERY) {
                        warned = Some(Instant::now());
                        tracing::warn!(%peer, "closing new connections; raise --max-connections");
                    }
                }
                Err(error) => {
                    // Most likely out of file descriptors, which only time mends.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

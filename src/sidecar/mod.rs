//! A sidecar's life: it reaches Kafka, becomes ready, watches what that rests on, and drains.

mod adapted_counts;
mod backlog;
mod deliveries;
mod file_edits;
mod messages;
mod own_record;
mod readiness;
mod registry_password;
mod traffic;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::adapted_counts::OwnCounts;
pub use self::backlog::{Backlog, Count};
use self::messages::Messenger;
use self::own_record::OwnRecord;
use crate::budget::Budget;
use crate::credentials::Account;
use crate::database::postgres::Postgres;
use crate::format::state::sidecar::{FileMistake, SidecarId};
use crate::metrics::Metrics;
use crate::ops::connectors::Connect;
use crate::ops::notify::Notify;
use crate::ops::state::keep_pruned;
use crate::proxy::{OnDamage, Ports, Proxy, ProxySettings, Reassemble};
use crate::registry::server::{RegistryPort, RegistryServer};
use crate::services::{Options, Services};
use crate::tls::{self, Acceptor};

const INSPECT_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Inside the 30 seconds that Kubernetes allows by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

/// `Err` holds the reason why the sidecar is not ready.
pub type Readiness = Result<(), String>;

/// What a sidecar is made from, besides its ports.
pub struct Config {
    pub services: Options,
    /// This machine's name, for people to know the sidecar by.
    pub host: String,
    pub listen: SocketAddr,
    pub advertise: Option<String>,
    pub client_tls: Acceptor,
    pub max_connections: usize,
    pub max_in_flight: usize,
    pub reassemble: Reassemble,
    pub on_damage: OnDamage,
    /// Paths with their text, for the built-in registry.
    pub schema_files: Vec<(String, String)>,
    pub connect: Option<Connect>,
    pub notify: Notify,
}

/// What the admin sees of a sidecar, from its start on.
pub struct Running {
    pub id: SidecarId,
    pub metrics: Arc<Metrics>,
    pub budget: Arc<Budget>,
    /// Cancelled once the sidecar takes no more work.
    pub draining: CancellationToken,
    /// Work that outlives the request that began it. Draining waits for it.
    pub tasks: TaskTracker,
    pub connect: Option<Connect>,
    pub backlog: Arc<Backlog>,
    /// Why the files of policies and schemas are refused as they are now.
    pub file_mistakes: watch::Sender<Vec<FileMistake>>,
    readiness: watch::Sender<Readiness>,
    pub proxy: OnceLock<Arc<Proxy>>,
}

impl Running {
    fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            id: SidecarId::random(),
            metrics: Arc::default(),
            budget: config.services.budget.clone(),
            draining: CancellationToken::new(),
            tasks: TaskTracker::new(),
            readiness: watch::Sender::new(Err("starting".to_owned())),
            connect: config.connect.clone(),
            backlog: Arc::default(),
            file_mistakes: watch::Sender::default(),
            proxy: OnceLock::new(),
        })
    }

    pub fn readiness(&self) -> Readiness {
        // Asked here, since the channel learns of this only at the next inspection.
        let understood = self.services().map(|it| it.state.check_understood());
        understood.transpose().map_err(|error| error.to_string())?;
        self.readiness.borrow().clone()?;
        match self.proxy.get().is_some_and(|proxy| proxy.is_full()) {
            true => Err("it has as many connections as --max-connections allows".to_owned()),
            false => Ok(()),
        }
    }

    /// `None` until the state topic has been read.
    pub fn services(&self) -> Option<&Arc<Services>> {
        self.proxy.get().map(|proxy| &proxy.services)
    }

    pub async fn ready(&self) {
        // We hold a sender, so the channel cannot close.
        let _ = self.readiness.subscribe().wait_for(Result::is_ok).await;
    }

    fn report(&self, readiness: Readiness) {
        self.readiness.send_if_modified(|current| {
            if *current == readiness || self.draining.is_cancelled() {
                return false;
            }
            match &readiness {
                Ok(()) => tracing::info!("ready"),
                Err(reason) => tracing::warn!(reason, "not ready"),
            }
            *current = readiness;
            true
        });
    }

    async fn until_ok<T, E: ToString, F: Future<Output = Result<T, E>>>(
        &self,
        step: impl Fn() -> F,
    ) -> T {
        loop {
            match step().await {
                Ok(value) => return value,
                Err(error) => self.report(Err(error.to_string())),
            }
            sleep(RETRY_EVERY).await;
        }
    }
}

/// The registry port, once it is bound.
pub struct RegistrySocket {
    pub address: SocketAddr,
    pub listener: tls::Listener,
    /// What its clients must log in with.
    pub account: Option<Account>,
}

pub struct Sidecar {
    pub running: Arc<Running>,
    serving: JoinHandle<anyhow::Result<()>>,
    _registry: AbortOnDropHandle<std::io::Result<()>>,
    _slots: AbortOnDropHandle<()>,
}

impl Sidecar {
    /// Returns at once. Kafka is reached in the background, however long that takes.
    pub fn start(
        config: Config,
        bootstrap: TcpListener,
        registry: RegistrySocket,
        postgres: watch::Receiver<Option<Postgres>>,
    ) -> Self {
        let running = Running::new(&config);
        let registry_port = RegistryPort::new(registry.address, running.tasks.clone());
        let router = registry_password::guard(registry_port.clone().router(), registry.account);
        let registry = axum::serve(registry.listener, router);
        let slots = watch_slots(postgres, running.metrics.clone());
        Self {
            _slots: AbortOnDropHandle::new(tokio::spawn(slots)),
            _registry: AbortOnDropHandle::new(tokio::spawn(registry.into_future())),
            serving: tokio::spawn(serve(
                config,
                running.clone(),
                registry_port,
                Some(bootstrap),
            )),
            running,
        }
    }

    /// Resolves if what Kafka holds rules out these settings. The sidecar has then stopped.
    pub async fn refused(&mut self) -> anyhow::Result<()> {
        (&mut self.serving).await?
    }

    /// Takes no more requests, answers those that it has read, and lets jobs end their
    /// transactions.
    pub async fn drain(self) {
        let running = &self.running;
        running.draining.cancel();
        running
            .readiness
            .send_modify(|readiness| *readiness = Err("draining".to_owned()));
        tracing::info!("draining");
        running.tasks.close();
        let ended = async { tokio::join!(self.serving, running.tasks.wait()) };
        match timeout(DRAIN_TIMEOUT, ended).await {
            Ok(_) => tracing::info!("stopped"),
            Err(_) => {
                tracing::warn!("stopped with requests unanswered, which their clients will retry")
            }
        }
    }
}

/// Connects anew whenever the login's files change.
async fn watch_slots(mut login: watch::Receiver<Option<Postgres>>, metrics: Arc<Metrics>) {
    loop {
        let Some(postgres) = login.borrow_and_update().clone() else {
            return;
        };
        tokio::select! {
            () = postgres.watch_slots(|slots| metrics.set_slots(slots)) => {}
            Ok(()) = login.changed() => {}
        }
    }
}

/// A sidecar for a simulation, which hands its clients to `Running::proxy` itself.
#[cfg(test)]
pub fn without_ports(config: Config) -> (Arc<Running>, impl Future<Output = anyhow::Result<()>>) {
    let running = Running::new(&config);
    let registry_port = RegistryPort::new(config.listen, running.tasks.clone());
    (running.clone(), serve(config, running, registry_port, None))
}

async fn serve(
    config: Config,
    running: Arc<Running>,
    registry_port: Arc<RegistryPort>,
    bootstrap: Option<TcpListener>,
) -> anyhow::Result<()> {
    let draining = &running.draining;
    let Some(services) = draining
        .run_until_cancelled(readiness::connect(&config.services, &running))
        .await
    else {
        return Ok(());
    };
    let services = services?;
    let own_record = OwnRecord::new(&running, &services, &config);
    let announced = running.until_ok(|| own_record.announce());
    if draining.run_until_cancelled(announced).await.is_none() {
        return Ok(());
    }
    registry_port.open(RegistryServer::new(
        services.registry.clone(),
        services.state.clone(),
        services.policies.in_force.clone(),
        config.schema_files,
    ));
    let (listeners, opened) = mpsc::unbounded_channel();
    let ports = Ports::new(config.listen, config.services.access, listeners.clone());
    let settings = ProxySettings {
        tls: config.client_tls,
        max_connections: config.max_connections,
        max_in_flight: config.max_in_flight,
        advertise: config.advertise,
        reassemble: config.reassemble,
        on_damage: config.on_damage,
    };
    let (metrics, stop) = (running.metrics.clone(), draining.clone());
    let proxy = Arc::new(Proxy::new(services.clone(), metrics, ports, settings, stop));
    running.proxy.get_or_init(|| proxy.clone());
    let loops = async {
        tokio::join!(
            readiness::watch(&running, &proxy, bootstrap, &listeners),
            repair_registry(&services),
            services.policies.follow(),
            keep_pruned(&services),
            file_edits::audit_all(&services.state, running.id)
        )
    };
    // A task of its own, since this one accepts the clients.
    let messenger = Messenger::new(running.clone(), services.clone(), config.notify);
    let messenger = AbortOnDropHandle::new(tokio::spawn(messenger.run()));
    let served = async {
        tokio::join!(
            proxy.clone().serve(opened),
            messenger,
            draining.run_until_cancelled(loops)
        )
    };
    let own_counts = OwnCounts {
        id: running.id,
        state: &services.state,
        metrics: &running.metrics,
    };
    // A sidecar that drains may still write dead letters, so it counts as running.
    tokio::select! {
        biased;
        _ = served => {}
        () = own_record.keep() => {}
        () = own_counts.keep() => {}
        () = proxy.pauses.answer_all(running.id) => {}
    }
    tokio::join!(own_counts.stop(), own_record.stop());
    Ok(())
}

async fn repair_registry(services: &Services) {
    loop {
        if let Err(error) = services.registry.repair().await {
            tracing::warn!(%error, "cannot put back a lifted compatibility level");
        }
        sleep(INSPECT_EVERY).await;
    }
}

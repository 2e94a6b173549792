//! Wires a sidecar together, brings it to readiness, watches what that rests on, and drains it.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::policy_files;
use super::security::{Port, is_loopback};
use super::settings::Settings;
use crate::admin::{Admin, Backend, Readiness, Tokens};
use crate::broker::{Access, Cluster, ClusterError, DeadLetters};
use crate::budget::Budget;
use crate::conversation::Producers;
use crate::front::{self, Front};
use crate::gate::Gate;
use crate::metrics::Metrics;
use crate::policy::Policies;
use crate::proxy::{Door, Ports, Proxy};
use crate::registry::{Registry, Remote};
use crate::state::{Rulebook, State};
use crate::store::Store;
use crate::tls::Acceptor;

const INSPECT_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Inside the 30 seconds that Kubernetes allows by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

pub struct Sidecar {
    /// The bootstrap address.
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub rulebook: Arc<Rulebook>,
    readiness: watch::Sender<Readiness>,
    draining: CancellationToken,
    serving: JoinHandle<anyhow::Result<()>>,
    _admin: AbortOnDropHandle<std::io::Result<()>>,
    _registry: AbortOnDropHandle<std::io::Result<()>>,
    _slots: Option<AbortOnDropHandle<()>>,
}

/// What exists before Kafka has been reached.
struct Parts {
    settings: Settings,
    access: Arc<Access>,
    remote_registry: Option<Remote>,
    tls: Acceptor,
    budget: Arc<Budget>,
    metrics: Arc<Metrics>,
    rulebook: Arc<Rulebook>,
    admin: Arc<Admin>,
    registry_port: Arc<front::Port>,
    objects: Option<Arc<dyn ObjectStore>>,
    readiness: watch::Sender<Readiness>,
    draining: CancellationToken,
}

impl Sidecar {
    /// Binds the ports and returns. Kafka is reached in the background, however long that takes.
    pub async fn start(
        settings: Settings,
        policies: Policies,
        tokens: Tokens,
    ) -> anyhow::Result<Self> {
        check_lending(&settings)?;
        let objects = settings
            .target
            .store
            .as_ref()
            .map(|store| store.open())
            .transpose()
            .context("cannot open --store")?;
        let (access, remote_registry) = (
            settings.target.access()?,
            settings.target.remote_registry()?,
        );
        let tls = settings.tls.acceptor(Port::Clients)?;
        let admin_tls = settings.tls.acceptor(Port::Admin)?;
        let registry_tls = settings.tls.acceptor(Port::Registry)?;
        let postgres = settings.database.load()?;
        let listener = bind("--listen", settings.listen).await?;
        let admin_listener = bind("--admin", settings.admin).await?;
        let registry_listener = bind("--registry-listen", settings.registry_listen).await?;
        let registry_address = registry_listener.local_addr()?;
        let is_itself = |url| front::is_at(url, registry_address);
        anyhow::ensure!(
            !settings.target.registry.as_ref().is_some_and(is_itself),
            "--registry names headgate's own --registry-listen; give the real registry, or leave it out for the built-in one"
        );
        let address = listener.local_addr()?;
        tracing::info!(listen = %address, registry_listen = %registry_address, admin = %admin_listener.local_addr()?, kafka = settings.target.kafka.join(","), "starting");
        let readiness = watch::Sender::new(Err("starting".to_owned()));
        let admin = Arc::new(Admin {
            address: admin_listener.local_addr()?,
            tokens,
            readiness: readiness.subscribe(),
            metrics: Arc::default(),
            budget: Arc::new(Budget::new(settings.memory_budget)),
            backend: OnceLock::new(),
        });
        let admin_listener = admin_tls.listener(admin_listener);
        let registry_listener = registry_tls.listener(registry_listener);
        let parts = Parts {
            access,
            remote_registry,
            tls,
            budget: admin.budget.clone(),
            metrics: admin.metrics.clone(),
            rulebook: Arc::new(Rulebook::new(policies, objects.is_some())),
            admin: admin.clone(),
            registry_port: front::Port::new(registry_address),
            objects,
            readiness,
            draining: CancellationToken::new(),
            settings,
        };
        Ok(Self {
            address,
            admin: admin.address,
            rulebook: parts.rulebook.clone(),
            readiness: parts.readiness.clone(),
            draining: parts.draining.clone(),
            _slots: postgres.map(|postgres| {
                let metrics = admin.metrics.clone();
                let watching = postgres.watch_slots(move |slots| metrics.set_slots(slots));
                AbortOnDropHandle::new(tokio::spawn(watching))
            }),
            _admin: AbortOnDropHandle::new(tokio::spawn(admin.serve(admin_listener))),
            _registry: AbortOnDropHandle::new(tokio::spawn(
                axum::serve(registry_listener, parts.registry_port.clone().router()).into_future(),
            )),
            serving: tokio::spawn(parts.serve(listener)),
        })
    }

    pub async fn ready(&self) {
        // We hold a sender, so the channel cannot close.
        let _ = self.readiness.subscribe().wait_for(Result::is_ok).await;
    }

    /// Resolves if what Kafka holds rules out these settings. The sidecar has then stopped.
    pub async fn refused(&mut self) -> anyhow::Result<()> {
        (&mut self.serving).await?
    }

    /// Takes no more requests, and answers those that it has read.
    pub async fn drain(self) {
        self.draining.cancel();
        self.readiness
            .send_modify(|readiness| *readiness = Err("draining".to_owned()));
        tracing::info!("draining");
        match timeout(DRAIN_TIMEOUT, self.serving).await {
            Ok(_) => tracing::info!("stopped"),
            Err(_) => {
                tracing::warn!("stopped with requests unanswered, which their clients will retry")
            }
        }
    }
}

fn check_lending(settings: &Settings) -> anyhow::Result<()> {
    let is_lent = settings.target.security.lends_certificate();
    anyhow::ensure!(
        !is_lent || is_loopback(settings.listen) || settings.lend_certificate,
        "with --kafka-cert and no --kafka-sasl, whoever reaches --listen {} has headgate's own \
         rights in Kafka; listen on loopback, or accept that with --lend-certificate",
        settings.listen
    );
    Ok(())
}

async fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} ({flag})"))
}

impl Parts {
    async fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        let (doors, opened) = mpsc::unbounded_channel();
        let Some(proxy) = self
            .draining
            .run_until_cancelled(self.assemble(doors.clone()))
            .await
        else {
            return Ok(());
        };
        let (proxy, target) = (proxy?, &self.settings.target);
        let (dead_letters, state) = (&target.dead_letter_topic, &target.state_topic);
        self.admin.backend.get_or_init(|| {
            Backend::new(proxy.clone(), self.rulebook.clone(), dead_letters, state)
        });
        let repairing = self.draining.run_until_cancelled(async {
            loop {
                if let Err(error) = proxy.registry.repair().await {
                    tracing::warn!(%error, "cannot put back a lifted compatibility level");
                }
                sleep(INSPECT_EVERY).await;
            }
        });
        let watching = self.draining.run_until_cancelled(async {
            let mut bootstrap = Some(Door {
                listener,
                node: None,
            });
            loop {
                let readiness = self.inspect(&proxy).await;
                if let Some(door) = bootstrap.take() {
                    // Nobody receives once the proxy is draining.
                    let _ = doors.send(door);
                }
                let pause = if readiness.is_ok() {
                    INSPECT_EVERY
                } else {
                    RETRY_EVERY
                };
                self.report(readiness.map_err(|error| error.to_string()));
                sleep(pause).await;
            }
        });
        tokio::join!(proxy.clone().serve(opened), watching, repairing);
        Ok(())
    }

    async fn assemble(&self, doors: mpsc::UnboundedSender<Door>) -> anyhow::Result<Arc<Proxy>> {
        let (settings, budget) = (&self.settings, &self.budget);
        let cluster = self
            .until_ok(|| {
                Cluster::connect(
                    self.access.clone(),
                    settings.max_message_bytes,
                    &budget.responses,
                )
            })
            .await;
        let state = self
            .until_ok(|| State::open(&cluster, &settings.target.state_topic, &budget.outgoing))
            .await;
        if timeout(INSPECT_EVERY, state.caught_up()).await.is_err() {
            self.report(Err(format!(
                "still reading topic `{}`",
                settings.target.state_topic
            )));
            state.caught_up().await;
        }
        let state = Arc::new(state);
        let mut store = None;
        if let Some(objects) = self.objects.clone() {
            let cluster_id = self.until_ok(|| cluster.id()).await;
            store = Some(Store::new(objects, cluster_id, state.clone()));
        }
        let following = self.rulebook.follow(&state);
        tokio::spawn(self.draining.clone().run_until_cancelled_owned(following));
        let registry = Registry::new(self.remote_registry.clone(), state.clone())?;
        let registry = Arc::new(registry.caching(budget.caches.registry));
        registry.check_kind()?;
        let schema_files = policy_files::read_schemas(settings.schemas.as_deref())?;
        self.registry_port.open(Front::new(
            registry.clone(),
            state.clone(),
            self.rulebook.in_force.clone(),
            schema_files,
        ));
        Ok(Arc::new(Proxy {
            budget: budget.clone(),
            metrics: self.metrics.clone(),
            policies: self.rulebook.in_force.clone(),
            registry,
            dead_letters: Arc::new(DeadLetters::new(
                &settings.target.dead_letter_topic,
                &cluster,
                budget,
            )),
            cluster,
            state,
            store,
            gate: Gate::new(budget.caches.gate),
            producers: Mutex::new(Producers::new(budget.caches.producers)),
            ports: Ports::new(settings.listen, self.access.clone(), doors),
            tls: self.tls.clone(),
            seats: Arc::new(Semaphore::new(settings.max_connections as usize)),
            advertise: settings.advertise.clone(),
            chunk_bytes: settings.chunk_bytes,
            reassemble: settings.reassemble,
            on_damage: settings.on_damage,
            draining: self.draining.clone(),
        }))
    }

    async fn until_ok<T, F: Future<Output = Result<T, ClusterError>>>(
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

    /// Readiness rests on Kafka and on headgate's two topics, never on the registry.
    async fn inspect(&self, proxy: &Proxy) -> anyhow::Result<()> {
        let ports = async {
            let nodes = proxy
                .cluster
                .nodes(&self.settings.target.state_topic)
                .await?;
            anyhow::Ok(proxy.ports.learn(nodes, &proxy.state).await?)
        };
        let (state, dead_letters, ports) = tokio::join!(
            proxy.state.inspect(&proxy.cluster),
            proxy.dead_letters.inspect(&proxy.cluster),
            ports
        );
        state.and(dead_letters)?;
        ports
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
}

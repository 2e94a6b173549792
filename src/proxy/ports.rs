//! One port for each broker, just above the bootstrap port, and the address behind each.
//!
//! A new broker takes the port of one that has long been gone, so a cluster that keeps replacing
//! its brokers needs no more ports than it has brokers at a time. A client that dials a port for
//! its former broker is told that this is not the leader, as when an address changes hands.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::budget::Pool;
use crate::format::state::{BrokersSeen, Kind};
use crate::kafka::{Access, Link, Node};
use crate::state::{State, StateError};

const OPEN_PORTS_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a broker may go unlisted and still keep its port. That is ample for a restart.
const GONE_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error("a new broker has no port yet: {0}")]
    State(#[from] StateError),
    #[error("a new broker has no port yet: the state topic does not answer")]
    Timeout,
    #[error("cannot open port {port} for broker {node}: {error}; free it, or move --listen")]
    Bind {
        node: i32,
        port: usize,
        error: io::Error,
    },
}

/// An open port, and the broker that it leads to; any broker, for the bootstrap port.
pub struct Listener {
    pub listener: TcpListener,
    pub node: Option<Arc<AtomicI32>>,
}

impl Listener {
    pub fn node(&self) -> Option<i32> {
        Some(self.node.as_ref()?.load(Ordering::Relaxed))
    }
}

struct OpenPort {
    number: u16,
    /// Shared with its listener.
    node: Arc<AtomicI32>,
}

struct Broker {
    /// On the clients' listener. With `--own-kafka`, only an answer to a client tells it.
    address: Option<String>,
    /// Cancelled once the address is known.
    placed: CancellationToken,
    last_listed: Instant,
}

pub struct Ports {
    listen: SocketAddr,
    access: Arc<Access>,
    started: Instant,
    next_seed: AtomicUsize,
    brokers: RwLock<HashMap<i32, Broker>>,
    /// By their places in the state's order.
    open: RwLock<BTreeMap<usize, OpenPort>>,
    /// Held while ports are being opened.
    listeners: tokio::sync::Mutex<mpsc::UnboundedSender<Listener>>,
}

impl Ports {
    /// With port 0 in `listen`, the system chooses the brokers' ports too.
    pub fn new(
        listen: SocketAddr,
        access: Arc<Access>,
        listeners: mpsc::UnboundedSender<Listener>,
    ) -> Self {
        Self {
            listen,
            access,
            started: Instant::now(),
            next_seed: 0.into(),
            brokers: RwLock::default(),
            open: RwLock::default(),
            listeners: listeners.into(),
        }
    }

    pub fn port(&self, node: i32) -> Option<u16> {
        let open = self.open.read();
        let found = (open.values()).find(|port| port.node.load(Ordering::Relaxed) == node);
        found.map(|port| port.number)
    }

    /// Notes where clients reach these brokers, and opens a port for any that has none.
    pub async fn learn(&self, nodes: Vec<Node>, state: &State) -> Result<(), PortError> {
        self.learn_at(nodes, true, state, Instant::now()).await
    }

    /// As `learn`, from headgate's own metadata, whose addresses may be another listener's.
    pub async fn learn_own(&self, nodes: Vec<Node>, state: &State) -> Result<(), PortError> {
        let is_for_clients = !self.access.has_own_listener();
        (self.learn_at(nodes, is_for_clients, state, Instant::now())).await
    }

    async fn learn_at(
        &self,
        nodes: Vec<Node>,
        is_for_clients: bool,
        state: &State,
        now: Instant,
    ) -> Result<(), PortError> {
        #[cfg(test)]
        if self.access.in_memory.is_some() {
            return Ok(());
        }
        let mut new = Vec::from_iter(nodes.iter().map(|node| node.id));
        for node in nodes {
            let mut brokers = self.brokers.write();
            let broker = brokers.entry(node.id).or_insert_with(|| Broker {
                address: None,
                placed: CancellationToken::new(),
                last_listed: now,
            });
            broker.last_listed = now;
            if is_for_clients {
                broker.address = Some(node.address);
                broker.placed.cancel();
            }
        }
        self.follow(state);
        new.retain(|id| self.port(*id).is_none());
        if new.is_empty() {
            return Ok(());
        }
        new.sort_unstable();
        new.dedup();
        tokio::time::timeout(OPEN_PORTS_TIMEOUT, self.open_for(new, state, now))
            .await
            .unwrap_or(Err(PortError::Timeout))
    }

    /// Points each open port at the broker that has its place now, and returns that order.
    fn follow(&self, state: &State) -> Vec<i32> {
        // Taken first, so that an older order never replaces a newer one.
        let open = self.open.write();
        let order = state.port_order();
        for (place, port) in open.iter() {
            if let Some(node) = order.get(*place) {
                port.node.store(*node, Ordering::Relaxed);
            }
        }
        order
    }

    /// Those of `order` that no broker has listed for long, while this sidecar was there to hear.
    fn forget_gone(&self, mut order: Vec<i32>, now: Instant) -> Vec<i32> {
        let is_long_ago = |then| now.duration_since(then) >= GONE_AFTER;
        let mut brokers = self.brokers.write();
        brokers.retain(|_, broker| !is_long_ago(broker.last_listed));
        order.retain(|node| is_long_ago(self.started) && !brokers.contains_key(node));
        order
    }

    async fn open_for(&self, new: Vec<i32>, state: &State, now: Instant) -> Result<(), PortError> {
        let listeners = self.listeners.lock().await;
        let order = state.port_order();
        let nodes = Vec::from_iter(new.iter().copied().filter(|node| !order.contains(node)));
        if !nodes.is_empty() {
            let mut gone = self.forget_gone(order, now);
            gone.truncate(nodes.len());
            state.append(&BrokersSeen { nodes, gone }.encode()).await?;
        }
        let mut outcome = Ok(());
        for (place, node) in self.follow(state).into_iter().enumerate() {
            if !new.contains(&node) || self.open.read().contains_key(&place) {
                continue;
            }
            let port = if self.listen.port() == 0 {
                0
            } else {
                usize::from(self.listen.port()) + 1 + place
            };
            match self.bind(port).await {
                Ok((listener, number)) => {
                    tracing::info!(node, port = number, "opened a port for a broker");
                    let node = Arc::new(AtomicI32::new(node));
                    // Nobody receives once the proxy is draining.
                    let _ = listeners.send(Listener {
                        listener,
                        node: Some(node.clone()),
                    });
                    self.open.write().insert(place, OpenPort { number, node });
                }
                Err(error) => outcome = Err(PortError::Bind { node, port, error }),
            }
        }
        outcome
    }

    async fn bind(&self, port: usize) -> io::Result<(TcpListener, u16)> {
        let listener = TcpListener::bind((
            self.listen.ip(),
            u16::try_from(port).map_err(io::Error::other)?,
        ))
        .await?;
        let port = listener.local_addr()?.port();
        Ok((listener, port))
    }

    /// Connects to `node`, or for the bootstrap port to the first broker that accepts. If that one
    /// stands in for another, the token is cancelled once it should no longer.
    pub async fn connect(
        &self,
        node: Option<i32>,
        responses: &Pool,
    ) -> io::Result<(Link, Option<CancellationToken>)> {
        let (candidates, superseded) = self.candidates(node);
        let mut outcome = Err(io::Error::other("the broker is not in the cluster"));
        for address in candidates {
            outcome = self.access.dial(&address, responses).await;
            if outcome.is_ok() {
                break;
            }
        }
        Ok((outcome?, superseded))
    }

    /// Any broker stands in for one whose address is not known, until the token says that it is.
    fn candidates(&self, node: Option<i32>) -> (Vec<String>, Option<CancellationToken>) {
        let brokers = self.brokers.read();
        let superseded = match node.map(|node| brokers.get(&node)) {
            None => None,
            Some(None) => return (Vec::new(), None),
            Some(Some(broker)) => match &broker.address {
                Some(address) => return (vec![address.clone()], None),
                None => Some(broker.placed.clone()),
            },
        };
        let seeds = &self.access.client_seeds;
        let mut any = seeds.clone();
        any.rotate_left(self.next_seed.fetch_add(1, Ordering::Relaxed) % seeds.len());
        let known = brokers.values().filter_map(|it| it.address.as_ref());
        any.extend(known.filter(|it| !seeds.contains(it)).cloned());
        (any, superseded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::tests::Kafka;

    struct Sidecar {
        ports: Ports,
        state: Arc<State>,
        opened: mpsc::UnboundedReceiver<Listener>,
        listeners: Vec<Listener>,
    }

    impl Sidecar {
        async fn start(kafka: &Kafka) -> Self {
            let (listeners, opened) = mpsc::unbounded_channel();
            let access = Access::plain("unused:1".into());
            Self {
                ports: Ports::new(([127, 0, 0, 1], 0).into(), access, listeners),
                state: kafka.state().await,
                opened,
                listeners: Vec::new(),
            }
        }

        /// Returns the broker behind each port, in the order of their opening.
        async fn hears(&mut self, ids: &[i32], minutes: u64) -> Vec<i32> {
            let nodes = ids.iter().map(|id| Node::new(*id, "unused", 1)).collect();
            let now = self.ports.started + Duration::from_secs(60 * minutes);
            (self.ports.learn_at(nodes, true, &self.state, now).await).unwrap();
            (self.listeners).extend(std::iter::from_fn(|| self.opened.try_recv().ok()));
            let behind = self.listeners.iter().map(|it| {
                let (node, address) = (it.node().unwrap(), it.listener.local_addr().unwrap());
                assert_eq!(self.ports.port(node), Some(address.port()));
                node
            });
            behind.collect()
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_new_broker_takes_the_port_of_one_that_has_long_been_gone() {
        let kafka = Kafka::start();
        let (mut first, mut second) = (Sidecar::start(&kafka).await, Sidecar::start(&kafka).await);
        assert_eq!(first.hears(&[2, 1], 0).await, [1, 2]);
        assert_eq!(second.hears(&[1, 2], 0).await, [1, 2]);
        assert_eq!(first.hears(&[1, 3], 9).await, [1, 2, 3]);
        assert_eq!(first.hears(&[1, 4], 11).await, [1, 4, 3]);
        assert_eq!(second.hears(&[1, 3, 4], 1).await, [1, 4, 3]);
        assert_eq!(first.hears(&[1, 2, 4], 12).await, [1, 4, 3, 2]);
        for round in 1..10 {
            let behind = first.hears(&[1, 100 + round], 20 * round as u64).await;
            assert_eq!((behind.len(), behind[0]), (4, 1));
        }

        // One that has just started knows of no broker that it is gone, and opens no port in vain.
        let mut third = Sidecar::start(&kafka).await;
        assert_eq!(third.hears(&[1, 7], 0).await, [1, 7]);
        assert_eq!(third.state.port_order()[4], 7);
    }
}

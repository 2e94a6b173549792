//! One port for each broker, just above the bootstrap port, and the address behind each.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::budget::Pool;
use crate::kafka::{Access, Link, Node};
use crate::state::{State, StateError};

const OPEN_PORTS_TIMEOUT: Duration = Duration::from_secs(5);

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
    pub node: Option<i32>,
}

impl Listener {
    #[allow(dead_code)]
    pub fn node(&self) -> Option<i32> {
        self.node
    }
}

pub struct Ports {
    listen: SocketAddr,
    access: Arc<Access>,
    next_seed: AtomicUsize,
    addresses: RwLock<HashMap<i32, String>>,
    open: RwLock<HashMap<i32, u16>>,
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
            next_seed: 0.into(),
            addresses: RwLock::default(),
            open: RwLock::default(),
            listeners: listeners.into(),
        }
    }

    pub fn port(&self, node: i32) -> Option<u16> {
        self.open.read().get(&node).copied()
    }

    /// Notes where these brokers are, and opens a port for any that has none.
    pub async fn learn(&self, nodes: Vec<Node>, state: &State) -> Result<(), PortError> {
        #[cfg(test)]
        if self.access.in_memory.is_some() {
            return Ok(());
        }
        let new: Vec<_> = nodes
            .iter()
            .map(|node| node.id)
            .filter(|id| self.port(*id).is_none())
            .collect();
        self.addresses
            .write()
            .extend(nodes.into_iter().map(|node| (node.id, node.address)));
        if new.is_empty() {
            return Ok(());
        }
        tokio::time::timeout(OPEN_PORTS_TIMEOUT, self.open_for(new, state))
            .await
            .unwrap_or(Err(PortError::Timeout))
    }

    async fn open_for(&self, mut nodes: Vec<i32>, state: &State) -> Result<(), PortError> {
        let listeners = self.listeners.lock().await;
        let order = state.port_order();
        nodes.retain(|node| !order.contains(node));
        if !nodes.is_empty() {
            state.assign_ports(nodes).await?;
        }
        let mut outcome = Ok(());
        for (place, node) in state
            .port_order()
            .into_iter()
            .enumerate()
            .filter(|(_, node)| self.port(*node).is_none())
        {
            let port = if self.listen.port() == 0 {
                0
            } else {
                usize::from(self.listen.port()) + 1 + place
            };
            match self.bind(port).await {
                Ok((listener, port)) => {
                    tracing::info!(node, port, "opened a port for a broker");
                    self.open.write().insert(node, port);
                    // Nobody receives once the proxy is draining.
                    let _ = listeners.send(Listener {
                        listener,
                        node: Some(node),
                    });
                }
                // The port of a broker that has left matters only if that broker comes back.
                Err(_) if !self.addresses.read().contains_key(&node) => {}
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

    /// Connects to `node`, or for the bootstrap port to the first broker that accepts.
    pub async fn connect(&self, node: Option<i32>, responses: &Pool) -> io::Result<Link> {
        let candidates: Vec<String> = match node {
            Some(node) => self
                .addresses
                .read()
                .get(&node)
                .cloned()
                .into_iter()
                .collect(),
            None => {
                let mut seeds = self.access.seeds.clone();
                seeds.rotate_left(
                    self.next_seed.fetch_add(1, Ordering::Relaxed) % self.access.seeds.len(),
                );
                seeds.extend(
                    self.addresses
                        .read()
                        .values()
                        .filter(|known| !self.access.seeds.contains(known))
                        .cloned(),
                );
                seeds
            }
        };
        let mut outcome = Err(io::Error::other("the broker is not in the cluster"));
        for address in candidates {
            outcome = self.access.dial(&address, responses).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

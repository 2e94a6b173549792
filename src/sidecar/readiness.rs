//! What readiness rests on: reaching Kafka and reading the state topic at the start, and from then
//! on an inspection every few seconds.

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{INSPECT_EVERY, RETRY_EVERY, Running};
use crate::kafka::ClusterError;
use crate::proxy::{Listener, Proxy};
use crate::services::{Options, Services};
use crate::state::StateError;

/// Tries each step until it succeeds. An error means that Kafka's state rules these settings out.
pub async fn connect(options: &Options, running: &Running) -> anyhow::Result<Arc<Services>> {
    let cluster = running.until_ok(|| options.cluster()).await;
    if options.access.has_own_listener() {
        running.until_ok(|| reach_clients_listener(options)).await;
    }
    let state = running.until_ok(|| options.state(&cluster)).await;
    if timeout(INSPECT_EVERY, state.caught_up()).await.is_err() {
        running.report(Err(format!(
            "still reading topic `{}`",
            options.state_topic
        )));
        state.caught_up().await;
    }
    running
        .until_ok(|| state.take_up(&options.dead_letter_topic))
        .await;
    let store = running.until_ok(|| options.store(&cluster, &state)).await;
    let services = Services::new(options, cluster, state, store)?;
    services.registry.check_kind()?;
    Ok(Arc::new(services))
}

/// With a listener of its own, headgate would otherwise be ready with a mistake in `--kafka`.
async fn reach_clients_listener(options: &Options) -> Result<(), ClusterError> {
    let access = &options.access;
    let reached = access.probe_for_clients(&options.budget.responses).await;
    reached.map_err(|error| ClusterError::Unreachable(access.client_seeds.join(","), error))
}

/// Never ends. The bootstrap port takes clients once the first inspection is over.
pub async fn watch(
    running: &Running,
    proxy: &Proxy,
    bootstrap: Option<TcpListener>,
    listeners: &mpsc::UnboundedSender<Listener>,
) {
    let mut bootstrap = bootstrap.map(|listener| Listener {
        listener,
        node: None,
    });
    loop {
        let readiness = inspect(proxy).await;
        if let Some(listener) = bootstrap.take() {
            // Nobody receives once the proxy is draining.
            let _ = listeners.send(listener);
        }
        let pause = if readiness.is_ok() {
            INSPECT_EVERY
        } else {
            RETRY_EVERY
        };
        running.report(readiness.map_err(|error| error.to_string()));
        sleep(pause).await;
    }
}

/// Readiness rests on Kafka and on headgate's two topics, never on the registry.
async fn inspect(proxy: &Proxy) -> anyhow::Result<()> {
    let Services {
        cluster,
        state,
        state_topic,
        ..
    } = &*proxy.services;
    let ports = async {
        anyhow::Ok(
            proxy
                .ports
                .learn_own(cluster.nodes(state_topic).await?, state)
                .await?,
        )
    };
    let (state_topic, dead_letters, ports) =
        tokio::join!(state.inspect(), inspect_dead_letters(proxy), ports);
    state.check_understood()?;
    state_topic?;
    dead_letters?;
    ports
}

/// A topic that was lost is not made anew, and takes no letters until a person has seen to it.
async fn inspect_dead_letters(proxy: &Proxy) -> anyhow::Result<()> {
    let Services {
        cluster,
        state,
        dead_letter_topic,
        ..
    } = &*proxy.services;
    let known = state.inspect_dead_letter_topic(dead_letter_topic).await;
    if let Err(StateError::Cluster(lost @ ClusterError::DeadLettersLost(..))) = &known {
        proxy.dead_letters.refuse(lost);
    }
    known?;
    Ok(proxy.dead_letters.inspect(cluster).await?)
}

//! `headgate run`: a sidecar, until a signal ends it.

use std::io::IsTerminal;

use anyhow::ensure;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::files::Watch;
use super::settings::{LogFormat, Settings};
use super::start::start;
use super::tokens;

/// Listeners, headgate's own Kafka clients, and HTTP connections.
const OWN_FILES: u64 = 1024;

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    ensure!(
        *settings.target.dead_letter_topic != settings.target.state_topic,
        "--dead-letter-topic and --state-topic must differ"
    );
    start_logging(settings.log_format, settings.log_level);
    make_room_for(settings.max_connections)?;
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut hangup = signal(SignalKind::hangup())?;
    let mut files = Watch::new(|| settings.policy_files.digest());
    let (policies, tokens) = (settings.load_policies()?, tokens::load(&settings)?);
    let mut started = start(&settings, policies, tokens).await?;
    loop {
        tokio::select! {
            refused = started.sidecar.refused() => return refused,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => files.catch_up(),
            () = files.changed() => {}
        }
        match settings.load_policies() {
            Ok(policies) => {
                started.policies.update(Some(policies));
                tracing::info!("policies reloaded");
            }
            Err(error) => tracing::error!(
                error = format!("{error:#}"),
                "the new policies are refused, and the old ones stay"
            ),
        }
    }
    tokio::select! {
        () = started.sidecar.drain() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

/// Each connection takes two sockets, and many systems start a process with room for 1,024.
fn make_room_for(connections: u32) -> std::io::Result<()> {
    let wanted = 2 * u64::from(connections) + OWN_FILES;
    let allowed = rlimit::increase_nofile_limit(wanted)?;
    if allowed < wanted {
        tracing::info!(
            allowed,
            wanted,
            "the limit on open files is too low for --max-connections"
        );
    }
    Ok(())
}

fn start_logging(format: LogFormat, level: Level) {
    // Libraries are held to warnings, since their details can quote what passes through them.
    let filter = Targets::new()
        .with_default(level.min(Level::WARN))
        .with_target("headgate", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
}

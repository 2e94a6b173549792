//! `headgate run`: a sidecar, until a signal ends it.

mod log;

use anyhow::ensure;
use tokio::signal::unix::{SignalKind, signal};

use super::files::Watch;
use super::settings::Settings;
use super::start::start;
use super::stop::StopSignals;
use super::tokens;
use crate::format::state::sidecar::FileMistake;
use crate::policy::{Mistake, PolicyErrors};
use crate::text::printable;

/// Listeners, headgate's own Kafka clients, and HTTP connections.
const OWN_FILES: u64 = 1024;
/// The mistakes in refused files go into the sidecar's record in the state topic.
const MAX_MISTAKES: usize = 100;

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    ensure!(
        *settings.target.dead_letter_topic != settings.target.state_topic,
        "--dead-letter-topic and --state-topic must differ"
    );
    let _log = log::start(settings.log_format, settings.log_level);
    raise_open_files_limit(settings.max_connections)?;
    let mut stop = StopSignals::catch()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut files = Watch::new(|| settings.policy_files.digest());
    let policies = settings.load_policies()?;
    let tokens = tokens::load(&settings.admin_access, settings.admin)?;
    let mut started = start(&settings, policies, tokens).await?;
    loop {
        tokio::select! {
            refused = started.sidecar.refused() => return refused,
            () = stop.next() => break,
            _ = hangup.recv() => files.catch_up(),
            () = files.changed() => {}
        }
        let loaded = settings.load_policies();
        let mistakes = loaded
            .as_ref()
            .err()
            .map(|error| mistakes_in(error, &settings))
            .unwrap_or_default();
        (started.sidecar.running.file_mistakes).send_replace(mistakes);
        match loaded {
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
        _ = stop.interrupt.recv() => {}
    }
    Ok(())
}

/// Each connection takes two sockets, and many systems start a process with room for 1,024.
fn raise_open_files_limit(connections: u32) -> std::io::Result<()> {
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

/// Why files were refused, for the admin to show.
fn mistakes_in(error: &anyhow::Error, settings: &Settings) -> Vec<FileMistake> {
    let Some(errors) = error.downcast_ref::<PolicyErrors>() else {
        return vec![FileMistake {
            file: None,
            line: None,
            line_text: None,
            message: printable(&format!("{error:#}"), 1000),
        }];
    };
    let files = settings.policy_files.read_policies().unwrap_or_default();
    let line_text = |mistake: &Mistake| {
        let (_, text) = files.iter().find(|(name, _)| *name == mistake.file)?;
        let line = text
            .trim_start_matches('\u{feff}')
            .lines()
            .nth(mistake.line - 1)?;
        // One likely mistake is a destination's address or secret in place of its name.
        let may_be_secret = line.contains("://") || line.contains("whsec_");
        (!may_be_secret).then(|| printable(line, 200))
    };
    let shown = errors.mistakes().iter().take(MAX_MISTAKES);
    Vec::from_iter(shown.map(|it| FileMistake {
        file: Some(it.file.clone()),
        line: Some(it.line),
        line_text: line_text(it),
        message: it.message.clone(),
    }))
}

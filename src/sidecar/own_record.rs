//! Keeps this sidecar's record in the state topic true, and removes those of stopped sidecars.
//!
//! Only a sidecar whose own record is there removes another's, so the last one to stop leaves its
//! record for commands to read.

use std::time::Duration;

use futures_util::future::try_join_all;
use rdkafka::error::RDKafkaErrorCode::MessageSizeTooLarge;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::traffic::TrafficReporter;
use super::{Config, RETRY_EVERY, Running};
use crate::clock::now_ms;
use crate::format::state::Kind;
use crate::format::state::sidecar::{File, Heartbeat, OutsideRegistry, SidecarId, SidecarRecord};
use crate::ops::notify::Destinations;
use crate::registry::Remote;
use crate::services::Services;
use crate::state::{StateError, differences};

const MAX_RECORD_BYTES: usize = 4 << 20;
/// How often sidecars check on each other. One that runs alone never does.
const CHECK_EVERY: Duration = Duration::from_secs(300);
const CHECK_EVERY_WHILE_DIFFERING: Duration = Duration::from_secs(30);
/// A sidecar that cannot say that it stops is found out like one that was killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct OwnRecord<'a> {
    id: SidecarId,
    running: &'a Running,
    services: &'a Services,
    destinations: watch::Receiver<Destinations>,
    /// All but what files say.
    settings: SidecarRecord,
    /// The last record that was too large with its files' texts. Held by whoever writes.
    too_large: Mutex<Option<SidecarRecord>>,
}

impl<'a> OwnRecord<'a> {
    pub fn new(running: &'a Running, services: &'a Services, config: &Config) -> Self {
        let options = &config.services;
        let settings = SidecarRecord {
            host: config.host.clone(),
            listen: config.listen.to_string(),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            state_topic: options.state_topic.clone(),
            dead_letter_topic: options.dead_letter_topic.clone(),
            registry: options.remote_registry.as_ref().map(without_secrets),
            has_store: options.objects.is_some(),
            max_message_bytes: options.max_message_bytes,
            chunk_bytes: options.chunk_bytes,
            ..SidecarRecord::default()
        };
        Self {
            id: running.id,
            running,
            services,
            destinations: config.notify.destinations.clone(),
            settings,
            too_large: Mutex::default(),
        }
    }

    fn current(&self) -> SidecarRecord {
        let policies = self.services.policies.in_force.read();
        let (files, schemas) = (policies.policy_files(), policies.needed_schema_files());
        SidecarRecord {
            policies: (files.iter())
                .map(|(name, text)| (name.clone(), File::toml(text)))
                .collect(),
            schemas: schemas
                .map(|(name, text)| (name.clone(), File::json(text)))
                .collect(),
            destinations: self.destinations.borrow().keys().cloned().collect(),
            mistakes: self.running.file_mistakes.borrow().clone(),
            ..self.settings.clone()
        }
    }

    /// Writes the first record. Notes as stopped whoever had this host and port before, and the
    /// sidecars of the topic that this one was copied from.
    pub async fn announce(&self) -> Result<(), StateError> {
        let (state, own) = (&self.services.state, &self.settings);
        self.write(&self.current()).await?;
        for other in state.sidecars().running() {
            let is_gone = other.record.as_ref().is_some_and(|it| {
                (&it.host, &it.listen) == (&own.host, &own.listen)
                    || it.state_topic != own.state_topic
            });
            if other.id != self.id && is_gone {
                state.note_stopped(other.id).await?;
            }
        }
        Ok(())
    }

    /// Never ends.
    pub async fn keep(&self) {
        tokio::join!(self.follow(), self.check_others());
    }

    pub async fn stop(&self) {
        let stopped = self.services.state.note_stopped(self.id);
        if !matches!(timeout(STOP_TIMEOUT, stopped).await, Ok(Ok(()))) {
            tracing::info!("cannot note in the state topic that this sidecar stops");
        }
    }

    async fn follow(&self) {
        let mut sidecars = self.services.state.watch_sidecars();
        let mut policies = self.services.policies.watch();
        let mut mistakes = self.running.file_mistakes.subscribe();
        let (mut destinations, mut traffic) =
            (self.destinations.clone(), TrafficReporter::default());
        let (mut record, mut has_failed) = (self.current(), false);
        loop {
            let outcome = self.catch_up(&record, &mut traffic).await;
            if let Some(error) = outcome.as_ref().err().filter(|_| !has_failed) {
                tracing::warn!(%error, "cannot keep this sidecar's record in the state topic");
            }
            has_failed = outcome.is_err();
            // The senders live as long as the services do.
            tokio::select! {
                biased;
                _ = policies.changed() => record = self.current(),
                _ = mistakes.changed() => record = self.current(),
                Ok(()) = destinations.changed() => record = self.current(),
                _ = sidecars.changed() => {}
                () = sleep(RETRY_EVERY), if has_failed => {}
            }
        }
    }

    async fn catch_up(
        &self,
        record: &SidecarRecord,
        traffic: &mut TrafficReporter,
    ) -> Result<(), StateError> {
        let state = &self.services.state;
        self.write(record).await?;
        let sidecars = state.sidecars();
        if (sidecars.silent_since(sidecars.request_offset)).any(|id| id == self.id) {
            // First, so that whoever waits for the heartbeat has both.
            if sidecars.traffic_asked_at.is_some() {
                traffic.report(self.running, state).await;
            }
            let heartbeat = Heartbeat {
                running: true,
                not_ready: self.running.readiness().err(),
                members: (self.running.proxy.get()).map(|it| it.members.lock().list(now_ms())),
            };
            state.put_of(self.id, &heartbeat).await?;
        }
        let others = Vec::from_iter(sidecars.stopped().filter(|id| *id != self.id));
        try_join_all(others.into_iter().map(|id| state.remove_sidecar(id))).await?;
        Ok(())
    }

    /// Does nothing if the topic has this record, and takes the sidecar for running.
    async fn write(&self, record: &SidecarRecord) -> Result<(), StateError> {
        let mut too_large = self.too_large.lock().await;
        if too_large.as_ref() != Some(record) {
            match self.write_as_it_is(record).await {
                Err(StateError::Write(error))
                    if error.rdkafka_error_code() == Some(MessageSizeTooLarge) => {}
                written => return written,
            }
            tracing::warn!(
                "the policy and schema files are too large for the state topic, so commands need \
                 --policies and --schemas"
            );
            *too_large = Some(record.clone());
        }
        self.write_as_it_is(&record.without_texts()).await
    }

    async fn write_as_it_is(&self, record: &SidecarRecord) -> Result<(), StateError> {
        let Services { state, budget, .. } = self.services;
        let sidecars = state.sidecars();
        let own = sidecars.get(self.id).filter(|it| it.is_running);
        if own.and_then(|it| it.record.as_deref()) == Some(record) {
            return Ok(());
        }
        let value = record.encode().value;
        if value.len() > MAX_RECORD_BYTES.min(budget.outgoing.capacity_bytes() / 2) {
            let error = rdkafka::error::KafkaError::MessageProduction(MessageSizeTooLarge);
            return Err(error.into());
        }
        (state.put(&self.id.key::<SidecarRecord>(), Some(&value))).await
    }

    /// Asks for heartbeats at the start, and then whenever nobody else has for a while.
    async fn check_others(&self) {
        let state = &self.services.state;
        let (mut last_request, mut asked_at) = (state.sidecars().check_offset, None);
        // So that one sidecar's request comes first, and spares the others theirs.
        let spread = 1.0 + fastrand::f32() / 2.0;
        loop {
            let sidecars = state.sidecars();
            if sidecars.check_offset != last_request {
                (last_request, asked_at) = (sidecars.check_offset, Some(Instant::now()));
            }
            let running = sidecars.running();
            let every = match differences(&running).is_empty() {
                true => CHECK_EVERY,
                false => CHECK_EVERY_WHILE_DIFFERING,
            };
            if running.iter().any(|it| it.id != self.id)
                && asked_at.is_none_or(|at| at.elapsed() >= every.mul_f32(spread))
                && let Err(error) = state.check_sidecars().await
            {
                tracing::debug!(%error, "cannot check on the other sidecars");
            }
            sleep(RETRY_EVERY).await;
        }
    }
}

fn without_secrets(remote: &Remote) -> OutsideRegistry {
    let url = &remote.url;
    let plain = format!("{}{}", url.origin().ascii_serialization(), url.path());
    OutsideRegistry {
        needs_login: plain != url.as_str(),
        url: plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_url_that_can_hold_a_secret_is_recorded() {
        let recorded = |url: &str| {
            let remote = Remote::new(url.parse().unwrap(), Default::default());
            let OutsideRegistry { url, needs_login } = without_secrets(&remote);
            (url, needs_login)
        };
        let plain = "https://registry:8081/apis/ccompat/v7";
        assert_eq!(recorded(plain), (plain.to_owned(), false));
        for url in [
            "https://me:secret@registry:8081/apis/ccompat/v7",
            "https://secret@registry:8081/apis/ccompat/v7",
            "https://registry:8081/apis/ccompat/v7?token=secret",
            "https://registry:8081/apis/ccompat/v7#secret",
        ] {
            assert_eq!(recorded(url), (plain.to_owned(), true));
        }
    }
}

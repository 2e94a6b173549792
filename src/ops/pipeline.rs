//! Connects a command to its pipeline. Each policy and setting that was not given is taken from the
//! sidecars' records in the state topic.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use reqwest::Url;

use crate::credentials::HttpLogin;
use crate::format::state::sidecar::{SidecarRecord, Texts};
use crate::kafka::Cluster;
use crate::policy::Policies;
use crate::protocol::topic::check_name;
use crate::registry::Remote;
use crate::services::{Options, Services};
use crate::state::{KnownSidecar, LivePolicies, Setting, State, differences};
use crate::text::printable;

/// Below this, a chunk's headers leave little room for content.
pub const MIN_MESSAGE_BYTES: usize = 4096;

/// What a command does, and so what sidecars must agree on.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// Decodes records, and writes nothing.
    Read,
    /// Discards or trims dead letters.
    Resolve,
    /// Lists, shows or rejects changes, which needs no store. Policies only tell which are adapting.
    Changes,
    /// The same, and registers a schema.
    Approve,
    /// Writes records by their verdicts.
    Replay(Sizes),
    /// Says what `Replay` would do.
    DryRun(Sizes),
    /// Makes baselines, perhaps before any sidecar has made the state topic.
    Seed { is_dry_run: bool },
}

/// The sizes that a command was told to write in.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub max_message_bytes: Option<usize>,
    pub chunk_bytes: Option<usize>,
}

impl Purpose {
    pub fn uses_policies(self) -> bool {
        !matches!(self, Self::Changes | Self::Approve)
    }

    fn judges(self) -> bool {
        matches!(self, Self::Replay(_) | Self::DryRun(_) | Self::Seed { .. })
    }

    fn sizes(self) -> Sizes {
        match self {
            Self::Replay(sizes) | Self::DryRun(sizes) => sizes,
            _ => Sizes::default(),
        }
    }

    fn uses(self, setting: Setting) -> bool {
        match setting {
            Setting::Policies | Setting::Schemas => self.uses_policies(),
            Setting::Registry | Setting::DeadLetterTopic => true,
            Setting::Store | Setting::MaxMessageBytes | Setting::ChunkBytes => self.judges(),
        }
    }

    /// Whether the setting decides what is written.
    fn writes_by(self, setting: Setting) -> bool {
        match self {
            Self::Replay(_) => true,
            Self::Seed { is_dry_run } => !is_dry_run,
            Self::Resolve => setting == Setting::DeadLetterTopic,
            Self::Approve => setting == Setting::Registry,
            Self::Read | Self::Changes | Self::DryRun(_) => false,
        }
    }
}

/// What a command was told outright, beside what its `Options` show.
#[derive(Default)]
pub struct Given {
    pub policies: Option<Texts>,
    pub schemas: Option<Texts>,
    /// The files of ./policies, or why they cannot be read. Any sidecar's record outranks them.
    pub stray_policies: Option<Result<Texts, String>>,
    /// Whether that option is more than its default.
    pub has_dead_letter_topic: bool,
    pub registry_login: HttpLogin,
    /// This machine's name.
    pub host: String,
}

pub async fn connect(
    mut options: Options,
    given: Given,
    purpose: Purpose,
    warn: &(dyn Fn(String) + Sync),
) -> anyhow::Result<Services> {
    let sizes = purpose.sizes();
    options.max_message_bytes = sizes.max_message_bytes;
    options.chunk_bytes = sizes.chunk_bytes.unwrap_or(options.chunk_bytes);
    let command = Command {
        options,
        given,
        purpose,
        warn,
    };
    command.connect().await
}

struct Command<'a> {
    options: Options,
    given: Given,
    purpose: Purpose,
    warn: &'a (dyn Fn(String) + Sync),
}

impl Command<'_> {
    async fn connect(mut self) -> anyhow::Result<Services> {
        let (mut cluster, state) = self.read_state().await?;
        let sidecar = self.choose_sidecar(&state).await?;
        let record = sidecar.as_ref().and_then(|it| it.record.as_deref());
        if let Some(record) = record {
            let connected_with = self.options.max_message_bytes;
            self.take_settings(record)?;
            if self.options.max_message_bytes != connected_with {
                cluster = self.options.cluster().await?;
            }
        }
        if self.purpose.uses_policies() {
            let files = self.policies(sidecar.as_ref())?;
            // A policy that needs the sidecars' store is in force without it, and fails only where
            // it needs it.
            let has_store = self.is_given(Setting::Store) || record.is_none_or(|it| it.has_store);
            self.options.policies = Arc::new(LivePolicies::new(files, has_store));
        } else if let Some(Ok(files)) = sidecar.as_ref().map(|it| self.policies(Some(it))) {
            self.options.policies = Arc::new(LivePolicies::new(files, true));
        }
        let store = self.options.store(&cluster, &state).await?;
        Ok(Services::new(&self.options, cluster, state, store)?)
    }

    async fn read_state(&self) -> anyhow::Result<(Cluster, Arc<State>)> {
        let options = &self.options;
        if let Purpose::Seed { is_dry_run } = self.purpose {
            let (cluster, topic) = (options.cluster().await?, &options.state_topic);
            match cluster.partitions(topic).await? {
                Some(_) => {}
                None if is_dry_run => {
                    let state = State::empty(&cluster, topic, &options.budget.outgoing);
                    return Ok((cluster, state.into()));
                }
                None => {
                    let state = options.whole_state(&cluster).await?;
                    state.check_not_lost().await?;
                    return Ok((cluster, state));
                }
            }
        }
        Ok(options.read_state().await?)
    }

    fn is_given(&self, setting: Setting) -> bool {
        let (options, given, sizes) = (&self.options, &self.given, self.purpose.sizes());
        match setting {
            Setting::Policies => given.policies.is_some(),
            Setting::Schemas => given.schemas.is_some(),
            Setting::Registry => options.remote_registry.is_some(),
            Setting::DeadLetterTopic => given.has_dead_letter_topic,
            Setting::Store => options.objects.is_some(),
            Setting::MaxMessageBytes => sizes.max_message_bytes.is_some(),
            Setting::ChunkBytes => sizes.chunk_bytes.is_some(),
        }
    }

    /// Whether the command takes the setting from the sidecars.
    fn takes(&self, setting: Setting) -> bool {
        self.purpose.uses(setting) && !self.is_given(setting)
    }

    /// How these sidecars differ in what the command would take from them.
    fn disagreements(&self, sidecars: &[&KnownSidecar]) -> Vec<(Setting, String)> {
        let differences = differences(sidecars).into_iter();
        let mut found = Vec::from_iter(differences.map(|it| (it.setting, it.to_string())));
        for sidecar in sidecars.iter().filter(|it| it.record.is_none()) {
            let cause = format!("the record of {} needs a newer headgate", sidecar.name());
            found.insert(0, (Setting::Policies, cause));
        }
        found.retain(|(setting, _)| self.takes(*setting));
        found
    }

    /// The sidecar that wrote its record last. `None` if none ever has.
    async fn choose_sidecar(&self, state: &State) -> anyhow::Result<Option<KnownSidecar>> {
        let binding = |sidecars: &[&KnownSidecar]| {
            let mut found = self.disagreements(sidecars);
            found.retain(|(setting, _)| self.purpose.writes_by(*setting));
            found
        };
        let mut sidecars = state.sidecars();
        // One of them may have been killed, and then it has no say.
        let must_check = !binding(&sidecars.all()).is_empty() && !sidecars.running().is_empty();
        if must_check {
            let checked = state.check_sidecars().await;
            checked.context("the sidecars disagree, and cannot be asked which of them run")?;
            sidecars = state.sidecars();
        }
        let (all, running) = (sidecars.all(), sidecars.running());
        let (settings, lines): (Vec<_>, Vec<_>) = binding(&running).into_iter().unzip();
        let mut flags = Vec::from_iter(settings.iter().map(|it| it.flag()));
        flags.dedup();
        ensure!(
            lines.is_empty(),
            "the sidecars disagree, so nothing was written:\n  {}\nGive them the same files and \
             settings, or wait until their rollout has ended. To choose for this command, pass {}.",
            lines.join("\n  "),
            flags.join(" and ")
        );

        let candidates = match must_check && !running.is_empty() {
            true => running,
            false => all,
        };
        let Some(chosen) = candidates.first() else {
            return Ok(None);
        };
        for (_, line) in self.disagreements(&candidates) {
            let name = chosen.name();
            (self.warn)(format!(
                "the sidecars disagree, and the newest, {name}, counts: {line}"
            ));
        }
        Ok(Some((*chosen).clone()))
    }

    fn take_settings(&mut self, record: &SidecarRecord) -> anyhow::Result<()> {
        if self.takes(Setting::DeadLetterTopic) {
            let state_topic = &self.options.state_topic;
            ensure!(
                record.state_topic == *state_topic,
                "`{state_topic}` is a copy of `{}` that no sidecar has run on yet, so its \
                 dead-letter topic is not known; pass --dead-letter-topic",
                printable(&record.state_topic, 300)
            );
            let name = check_name(&record.dead_letter_topic).map_err(anyhow::Error::msg);
            self.options.dead_letter_topic = name.context("the sidecars' --dead-letter-topic")?;
        }
        if self.takes(Setting::Registry) {
            let login = std::mem::take(&mut self.given.registry_login);
            match registry_url(record, &self.given.host) {
                Ok(url) => self.options.remote_registry = url.map(|url| Remote::new(url, login)),
                // A command that meets no schema id does without.
                Err(cause) => (self.warn)(cause),
            }
        }
        if self.takes(Setting::MaxMessageBytes) {
            let bytes = record.max_message_bytes;
            self.options.max_message_bytes = bytes.map(|it| it.max(MIN_MESSAGE_BYTES));
        }
        if self.takes(Setting::ChunkBytes) {
            self.options.chunk_bytes = record.chunk_bytes.max(MIN_MESSAGE_BYTES);
        }
        Ok(())
    }

    fn parse(&self, policies: &Texts, schemas: &Texts) -> anyhow::Result<Policies> {
        let own_topics = [&*self.options.dead_letter_topic, &*self.options.state_topic];
        Ok(Policies::parse_with_schemas(
            policies,
            schemas,
            &own_topics,
        )?)
    }

    fn policies(&self, sidecar: Option<&KnownSidecar>) -> anyhow::Result<Policies> {
        let (given, record) = (&self.given, sidecar.and_then(|it| it.record.as_deref()));
        let schemas = (given.schemas.clone()).or_else(|| record?.schema_texts());
        if let Some(policies) = &given.policies {
            return self.parse(policies, &schemas.unwrap_or_default());
        }
        let Some(sidecar) = sidecar else {
            let stray = given.stray_policies.clone();
            let used = stray.as_ref().map_or("no policy file", |_| "./policies");
            (self.warn)(format!(
                "no sidecar has recorded its policies and settings, so {used} is used; upgrade \
                 the sidecars, or pass their --policies"
            ));
            let stray = stray.transpose().map_err(anyhow::Error::msg)?;
            return self.parse(&stray.unwrap_or_default(), &schemas.unwrap_or_default());
        };
        let name = sidecar.name();
        let parsed = match record.map(|it| (it.policy_texts().zip(schemas), &it.release)) {
            Some((Some((policies, schemas)), release)) => {
                self.parse(&policies, &schemas).with_context(|| {
                    format!(
                        "the policies of sidecar {name}, which runs headgate {}, cannot be used \
                         here; use that version, or pass --policies and --schemas",
                        printable(release, 64)
                    )
                })
            }
            Some((None, _)) => Err(anyhow!(
                "the files of sidecar {name} are too large for the state topic; pass --policies \
                 and --schemas"
            )),
            None => Err(anyhow!(
                "the record of sidecar {name} needs a newer headgate; upgrade, or pass --policies"
            )),
        };
        match parsed {
            // Most records can be read without them.
            Err(error) if !self.purpose.judges() => {
                (self.warn)(format!("{error:#}"));
                self.parse(&Texts::new(), &Texts::new())
            }
            parsed => parsed,
        }
    }
}

/// The sidecars' outside registry, or why a command on `host` cannot use it as it is recorded.
fn registry_url(record: &SidecarRecord, host: &str) -> Result<Option<Url>, String> {
    let Some(registry) = &record.registry else {
        return Ok(None);
    };
    let unusable = |cause: &str| {
        let url = &registry.url;
        format!("the sidecars' registry, {url}, {cause}; pass --registry if records name schemas")
    };
    let url = Url::parse(&registry.url).map_err(|_| unusable("is no URL"))?;
    let name = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let address = name.parse::<std::net::IpAddr>();
    let is_local = name == "localhost" || address.is_ok_and(|it| it.is_loopback());
    if registry.needs_login {
        Err(unusable("needs a login, which is never recorded"))
    } else if is_local && record.host != host {
        // Another registry may listen there on this machine, with other schemas under its ids.
        Err(unusable(&format!("is local to {}", record.host)))
    } else {
        Ok(Some(url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::state::sidecar::OutsideRegistry;

    #[test]
    fn a_registry_on_the_sidecars_loopback_is_not_looked_for_on_another_machine() {
        let is_used = |url: &str, host| {
            let record = SidecarRecord {
                host: "pod".into(),
                registry: Some(OutsideRegistry {
                    url: url.into(),
                    needs_login: false,
                }),
                ..SidecarRecord::default()
            };
            registry_url(&record, host).is_ok()
        };
        for url in ["http://localhost:1/", "http://127.0.0.2/", "http://[::1]/"] {
            assert!(is_used(url, "pod") && !is_used(url, "laptop"), "{url}");
        }
        assert!(is_used("http://registry:8081/", "laptop"));
    }
}

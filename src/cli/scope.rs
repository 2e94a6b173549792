//! Connects a command to its pipeline. Each policy and setting that was not given is taken from the
//! sidecars' records in the state topic.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use reqwest::Url;

use super::policy_files::PolicyFiles;
use super::sizes::BatchSizes;
use super::target::{Target, host_name};
use crate::format::state::sidecar::SidecarRecord;
use crate::policy::Policies;
use crate::protocol::topic::check_name;
use crate::services::{Options, Services};
use crate::state::{KnownSidecar, LivePolicies, Setting, State, differences};
use crate::text::printable;

/// What a command does, and so what sidecars must agree on.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Decodes records, and writes nothing.
    Read,
    /// Discards or trims dead letters.
    Resolve,
    /// Lists, shows or rejects changes, which needs no policy and no store.
    Changes,
    /// The same, and registers a schema.
    Approve,
    /// Writes records by their verdicts.
    Replay(&'a BatchSizes),
    /// Says what `Replay` would do.
    DryRun(&'a BatchSizes),
}

impl<'a> Purpose<'a> {
    fn uses_policies(self) -> bool {
        !matches!(self, Self::Changes | Self::Approve)
    }

    fn sizes(self) -> Option<&'a BatchSizes> {
        match self {
            Self::Replay(sizes) | Self::DryRun(sizes) => Some(sizes),
            _ => None,
        }
    }

    fn uses(self, setting: Setting) -> bool {
        match setting {
            Setting::Policies | Setting::Schemas => self.uses_policies(),
            Setting::Registry | Setting::DeadLetterTopic => true,
            _ => self.sizes().is_some(),
        }
    }

    /// Whether the setting decides what is written.
    fn writes_by(self, setting: Setting) -> bool {
        match self {
            Self::Replay(_) => true,
            Self::Resolve => setting == Setting::DeadLetterTopic,
            Self::Approve => setting == Setting::Registry,
            Self::Read | Self::Changes | Self::DryRun(_) => false,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which pipeline")]
pub struct Scope {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    policy_files: PolicyFiles,
}

impl Scope {
    pub async fn connect(&self, purpose: Purpose<'_>) -> anyhow::Result<Services> {
        let services = self.connect_despite_mistakes(purpose).await?;
        let mistake = services.policies.first_mistake();
        if let Some(mistake) = mistake.filter(|_| purpose.uses_policies()) {
            bail!("a stored policy cannot be used here: {mistake}");
        }
        Ok(services)
    }

    /// Leaves it to the caller to look for a stored policy that cannot be used.
    pub async fn connect_despite_mistakes(&self, purpose: Purpose<'_>) -> anyhow::Result<Services> {
        let mut target = self.target.clone();
        // No decision touches the store, which a laptop may have no way to open.
        target.store.take_if(|_| !purpose.uses_policies());
        let mut options = target.options_without_policy_files()?;
        if let Some(sizes) = purpose.sizes() {
            options = sizes.apply(options);
        }
        let (mut cluster, state) = options.read_state().await?;

        let sidecar = self.choose_sidecar(&state, purpose).await?;
        let record = sidecar.as_ref().and_then(|it| it.record.as_deref());
        if let Some(record) = record {
            let connected_with = options.max_message_bytes;
            self.take_settings(record, purpose, &mut options)?;
            if options.max_message_bytes != connected_with {
                cluster = options.cluster().await?;
            }
        }
        if purpose.uses_policies() {
            let own_topics = [&*options.dead_letter_topic, &*options.state_topic];
            let files = self.policies(sidecar.as_ref(), purpose, &own_topics)?;
            // A policy that needs the sidecars' store is in force without it, and fails only where
            // it needs it.
            let has_store = target.store.is_some() || record.is_none_or(|it| it.has_store);
            options.policies = Arc::new(LivePolicies::new(files, has_store));
        }
        let store = options.store(&cluster, &state).await?;
        Ok(Services::new(&options, cluster, state, store)?)
    }

    fn is_given(&self, setting: Setting, purpose: Purpose<'_>) -> bool {
        let (target, sizes) = (&self.target, purpose.sizes());
        match setting {
            Setting::Policies => self.policy_files.policies.is_some(),
            Setting::Schemas => self.policy_files.schemas.is_some(),
            Setting::Registry => target.registry.is_some(),
            Setting::DeadLetterTopic => target.dead_letter_topic.is_given,
            Setting::Store => target.store.is_some(),
            Setting::MaxMessageBytes => sizes.is_some_and(|it| it.max_message_bytes.is_some()),
            Setting::ChunkBytes => sizes.is_some_and(|it| it.chunk_bytes.is_given),
        }
    }

    /// How these sidecars differ in what the command would take from them.
    fn disagreements(
        &self,
        sidecars: &[&KnownSidecar],
        purpose: Purpose<'_>,
    ) -> Vec<(Setting, String)> {
        let differences = differences(sidecars).into_iter();
        let mut found = Vec::from_iter(differences.map(|it| (it.setting, it.to_string())));
        for sidecar in sidecars.iter().filter(|it| it.record.is_none()) {
            let cause = format!("the record of {} needs a newer headgate", sidecar.name());
            found.insert(0, (Setting::Policies, cause));
        }
        found.retain(|(setting, _)| purpose.uses(*setting) && !self.is_given(*setting, purpose));
        found
    }

    /// The sidecar that wrote its record last. `None` if none ever has.
    async fn choose_sidecar(
        &self,
        state: &State,
        purpose: Purpose<'_>,
    ) -> anyhow::Result<Option<KnownSidecar>> {
        let binding = |sidecars: &[&KnownSidecar]| {
            let mut found = self.disagreements(sidecars, purpose);
            found.retain(|(setting, _)| purpose.writes_by(*setting));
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
        for (_, line) in self.disagreements(&candidates, purpose) {
            let name = chosen.name();
            eprintln!("warning: the sidecars disagree, and the newest, {name}, counts: {line}");
        }
        Ok(Some((*chosen).clone()))
    }

    fn take_settings(
        &self,
        record: &SidecarRecord,
        purpose: Purpose<'_>,
        options: &mut Options,
    ) -> anyhow::Result<()> {
        let takes = |setting| purpose.uses(setting) && !self.is_given(setting, purpose);
        if takes(Setting::DeadLetterTopic) {
            ensure!(
                record.state_topic == options.state_topic,
                "`{}` is a copy of `{}` that no sidecar has run on yet, so its dead-letter topic \
                 is not known; pass --dead-letter-topic",
                options.state_topic,
                printable(&record.state_topic, 300)
            );
            let name = check_name(&record.dead_letter_topic).map_err(anyhow::Error::msg);
            options.dead_letter_topic = name.context("the sidecars' --dead-letter-topic")?;
        }
        if takes(Setting::Registry) {
            match registry_url(record, &host_name()) {
                Ok(url) => options.remote_registry = self.target.registry_at(url)?,
                // A command that meets no schema id does without.
                Err(cause) => eprintln!("warning: {}", printable(&cause, 1000)),
            }
        }
        if takes(Setting::MaxMessageBytes) {
            options.max_message_bytes = record.max_message_bytes.map(BatchSizes::at_least_smallest);
        }
        if takes(Setting::ChunkBytes) {
            options.chunk_bytes = BatchSizes::at_least_smallest(record.chunk_bytes);
        }
        Ok(())
    }

    fn policies(
        &self,
        sidecar: Option<&KnownSidecar>,
        purpose: Purpose<'_>,
        own_topics: &[&str],
    ) -> anyhow::Result<Policies> {
        let files = &self.policy_files;
        let Some(sidecar) = sidecar else {
            if files.policies.is_none() {
                let used = files.folder().map_or("no policy file", |_| "./policies");
                eprintln!(
                    "warning: no sidecar has recorded its policies and settings, so {used} is \
                     used; upgrade the sidecars, or pass their --policies"
                );
            }
            return files.load(own_topics);
        };
        let (policies, schemas) = files.read_given()?;
        let record = sidecar.record.as_deref();
        let recorded = match record {
            Some(record) => (
                policies.or_else(|| record.policy_texts()),
                schemas.or_else(|| record.schema_texts()),
            ),
            None => (policies, schemas.or(Some(Vec::new()))),
        };
        let name = sidecar.name();
        let parsed = match recorded {
            (Some(policies), Some(schemas)) => {
                let parsed = Policies::parse_with_schemas(&policies, &schemas, own_topics);
                if files.policies.is_some() {
                    return Ok(parsed?);
                }
                let release = printable(record.map_or("", |it| &it.release), 64);
                parsed.with_context(|| {
                    format!(
                        "the policies of sidecar {name}, which runs headgate {release}, cannot be \
                         used here; use that version, or pass --policies and --schemas"
                    )
                })
            }
            _ if record.is_none() => Err(anyhow::anyhow!(
                "the record of sidecar {name} needs a newer headgate; upgrade, or pass --policies"
            )),
            _ => Err(anyhow::anyhow!(
                "the files of sidecar {name} are too large for the state topic; pass --policies \
                 and --schemas"
            )),
        };
        match parsed {
            // Records can be read without the files that are not at hand.
            Err(error) if purpose.sizes().is_none() => {
                eprintln!("warning: {error:#}");
                match files.policies {
                    Some(_) => files.load(own_topics),
                    None => Ok(Policies::parse(&[], own_topics)?),
                }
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

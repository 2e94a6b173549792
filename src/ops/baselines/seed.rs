//! Gives topics their first baselines, so that the first event which a sidecar sees is already
//! compared with something.
//!
//! A baseline that exists is left as it is. Each record states the revision that it follows, so the
//! fold also ignores one that a sidecar has overtaken.

use std::collections::{BTreeSet, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::error::SeedError;
use super::list::{self, Listed};
use super::samples::{Sample, Samples};
use super::trial::{Stop, Trial};
use crate::clock::now_ms;
use crate::format::state::Kind;
use crate::format::state::acts::{Act, Action};
use crate::format::state::baselines::Baseline;
use crate::gate::{Admission, Baselines, Lookup, MAX_BASELINES, Side, TopicBaselines};
use crate::ops::{audit, is_chosen};
use crate::policy::{Evolution, Expected, Policy};
use crate::registry::Call;
use crate::schema::SchemaId;
use crate::services::Services;
use crate::text::counted;

const TOPICS_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
pub enum SeedSource {
    /// The last so many of each partition.
    Records(i64),
    /// The latest versions of `<topic>-key` and `<topic>-value`.
    Registry,
}

pub struct Seed {
    pub topics: Vec<WildMatch>,
    pub source: SeedSource,
    pub is_dry_run: bool,
    pub by: String,
}

/// What became of one topic. The serialised form is released, so fields may only be added.
#[derive(Serialize)]
pub struct Seeded {
    pub topic: String,
    pub seeded: Vec<Listed>,
    /// The baselines that it had.
    pub kept: Vec<Listed>,
    /// Why its values have no baseline, if so.
    pub reason: Option<String>,
    /// Whether that is because its records or its subject could not be read as its policy says.
    pub has_failed: bool,
}

impl Seed {
    pub async fn run(&self, services: &Services) -> Result<Vec<Seeded>, SeedError> {
        let names = services.cluster.topic_names(&services.state_topic).await?;
        let chosen = BTreeSet::from_iter(names.iter().filter(|it| is_chosen(&self.topics, it)));
        let governed = (chosen.into_iter()).filter_map(|it| Some((it, services.governing(it)?)));
        let seeding = stream::iter(governed)
            .map(async |(topic, policy)| self.seed(services, topic, &policy).await);
        let all: Vec<_> = seeding.buffered(TOPICS_AT_ONCE).try_collect().await?;
        match all.is_empty() {
            true => Err(SeedError::NoTopic),
            false => Ok(all),
        }
    }

    async fn seed(
        &self,
        services: &Services,
        topic: &str,
        policy: &Policy,
    ) -> Result<Seeded, SeedError> {
        let compares = policy.evolution != Evolution::None && policy.format != Expected::Bytes;
        let mut samples = match self.source {
            _ if !compares => Samples::default(),
            SeedSource::Records(count) => Samples::read(services, topic, policy, count).await?,
            SeedSource::Registry => from_registry(services, topic, policy).await?,
        };
        let fork = || services.state.baselines().fork(topic);
        let mut writer = Writer {
            services,
            topic,
            fork: self.is_dry_run.then(fork),
            seeded: HashSet::new(),
        };
        for sample in samples.take_newest_first() {
            writer.add(sample).await?;
        }
        writer.refine(policy, &samples).await?;

        let is_seeded = |it: &Listed| writer.seeded.iter().any(|of| it.is_of(of.0, &of.1));
        let all = list::of(topic, &writer.baselines());
        let has_value = all.iter().any(|it| it.side == Side::Value);
        let (seeded, kept): (Vec<_>, _) = all.into_iter().partition(is_seeded);
        let has_failed = !has_value && samples.obstacle.is_some();
        let reason = samples.obstacle.unwrap_or_else(|| {
            String::from(match self.source {
                _ if !compares => "its policy compares no schemas",
                SeedSource::Registry => "the registry has no subject for its values",
                _ if samples.has_records => {
                    "none of its last records is a row with a schema to keep"
                }
                _ => "it has no records",
            })
        });
        if !self.is_dry_run && !seeded.is_empty() {
            let source = match self.source {
                SeedSource::Records(_) => "the topic's newest records",
                SeedSource::Registry => "the registry",
            };
            let act = Act {
                topic: Some(topic.to_owned()),
                what: Some(format!(
                    "{} from {source}",
                    counted(seeded.len(), "baseline")
                )),
                ..Act::new(Action::BaselinesSeeded, &self.by)
            };
            audit::record(&services.state, act).await?;
        }
        Ok(Seeded {
            topic: topic.to_owned(),
            seeded,
            kept,
            reason: (!has_value).then_some(reason),
            has_failed,
        })
    }
}

async fn from_registry(
    services: &Services,
    topic: &str,
    policy: &Policy,
) -> Result<Samples, SeedError> {
    #[derive(Deserialize)]
    struct Version {
        id: u32,
    }
    let (mut samples, none) = (Samples::default(), TopicBaselines::default());
    let source = services.dry_run_judge().source;
    for side in [Side::Key, Side::Value] {
        let subject = format!("{topic}-{side}");
        let latest = Call::get(&["subjects", &subject, "versions", "latest"]);
        let Some(Version { id }) = services.registry.find(&latest).await? else {
            continue;
        };
        let found = source.fetch_all(topic, &[(SchemaId::Id(id), side)]).await?;
        let Some(Lookup::Found(schema)) = found.first() else {
            samples.obstacle = Some(format!("the registry does not serve the id of `{subject}`"));
            continue;
        };
        match (services.gate).judge_schema(topic, policy, &none, side, schema) {
            Admission::Accepted {
                baseline: Some(record),
            } => {
                let Baseline { event, moves, .. } = Baseline::decode(&record.value)?;
                (moves.into_iter()).for_each(|it| samples.add(Sample::new(it, &event, (0, 0))));
            }
            Admission::Refused { violation, .. } => {
                samples.obstacle = Some(violation.reason.clone());
            }
            Admission::Accepted { .. } | Admission::Adapted => {}
        }
    }
    Ok(samples)
}

/// Writes one topic's state records.
struct Writer<'a> {
    services: &'a Services,
    topic: &'a str,
    /// Takes them in a dry run.
    fork: Option<Baselines>,
    /// The side and the record type of each baseline that it has made.
    seeded: HashSet<(Side, String)>,
}

impl Writer<'_> {
    fn baselines(&self) -> TopicBaselines {
        match &self.fork {
            Some(fork) => fork.of(self.topic),
            None => self.services.state.baselines().of(self.topic),
        }
    }

    async fn append(&mut self, record: &Baseline) -> Result<(), SeedError> {
        let record = record.encode();
        match &mut self.fork {
            Some(fork) => fork.apply(record.kind, now_ms(), &record.value)?,
            None => drop(self.services.state.append_with_timeout(&record).await?),
        }
        Ok(())
    }

    /// The first sample of a baseline makes it, and each later one is its own table's schema.
    async fn add(&mut self, sample: Sample) -> Result<(), SeedError> {
        let (has_table, mut first) = (sample.table().is_some(), sample.first);
        let (side, record_type) = (first.side, first.record_type.clone());
        let mut record = Baseline::of(self.topic, sample.event);
        let baselines = self.baselines();
        if let Some(history) = baselines.history(side, &record_type) {
            if has_table && self.seeded.contains(&(side, record_type)) {
                first.revision = history.revision;
                record.table_moves.push(first);
                self.append(&record).await?;
            }
        } else if baselines.histories().len() < MAX_BASELINES {
            let fingerprint = first.schema.fingerprint();
            record.moves.push(first);
            self.append(&record).await?;
            let now = self.baselines();
            let made = now.history(side, &record_type);
            if made.is_some_and(|it| it.definition.fingerprint() == fingerprint) {
                self.seeded.insert((side, record_type));
            }
        }
        Ok(())
    }

    /// Lets the gate learn from other rows in plain JSON what the newest one's nulls have hidden.
    async fn refine(&mut self, policy: &Policy, samples: &Samples) -> Result<(), SeedError> {
        let mut judge = Trial::judge(self.services);
        for row in samples.plain_rows.values() {
            judge.source.baselines = self.baselines();
            let mut record = match judge.judge_one(self.topic, policy, row).await {
                Err(Stop::Wants(it)) if it.kind == Baseline::KIND => Baseline::decode(&it.value)?,
                Err(Stop::Failed(error)) => return Err(error.into()),
                _ => continue,
            };
            let is_ours = |side, of: &String| self.seeded.contains(&(side, of.clone()));
            (record.moves).retain(|it| it.refines && is_ours(it.side, &it.record_type));
            // The row is an older one, and so says nothing of where its table stands.
            record.moves.iter_mut().for_each(|it| it.table = None);
            record.table_moves.clear();
            if !record.moves.is_empty() {
                self.append(&record).await?;
            }
        }
        Ok(())
    }
}

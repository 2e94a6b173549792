//! One run of the doctor. A part that cannot be reached is a finding, and the rest goes on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use tokio::time::timeout;

use super::Severity::{Serious, Warning};
use super::addresses::Address;
use super::connector::{self, Surroundings};
use super::kafka::{self, Facts, Operation};
use super::readers::Readers;
use super::schema_history::{self, History};
use super::survey::Survey;
use super::{Part, Report, apis, mysql, postgres, sidecars};
use crate::budget::Budget;
use crate::cdc::Engine;
use crate::database::mysql::Mysql;
use crate::database::postgres::Postgres;
use crate::format::state::sidecar::SidecarRecord;
use crate::kafka::{Access, Cluster, OwnTopic};
use crate::ops::connectors::{Connect, Connector};
use crate::policy::Policies;
use crate::state::State;

/// Gives room for the metadata of a million partitions.
const BUDGET_BYTES: usize = 512 << 20;
const READ_STATE_WITHIN: Duration = Duration::from_secs(30);

pub struct Doctor {
    pub kafka: Arc<Access>,
    pub state_topic: String,
    pub dead_letter_topic: String,
    /// If not, the sidecars' own replaces it.
    pub is_dead_letter_topic_given: bool,
    pub has_store: bool,
    /// Empty for all that belong to the pipeline.
    pub topics: Vec<String>,
    pub connect: Option<Connect>,
    /// Empty for all of Debezium's.
    pub connector_names: Vec<String>,
    pub connector_files: Vec<Connector>,
    pub surroundings: Surroundings,
    pub postgres: Option<Postgres>,
    pub mysql: Option<Mysql>,
    pub max_retained_bytes: i64,
}

impl Doctor {
    pub async fn examine(mut self) -> Report {
        let mut report = Report::default();
        let (mut connectors, mut sinks) = (std::mem::take(&mut self.connector_files), Vec::new());
        match &self.connect {
            Some(connect) => connectors.extend(
                self.fetch_connectors(connect, &mut sinks, &mut report)
                    .await,
            ),
            None if connectors.is_empty() => {
                report.unchecked(
                    Part::Connector,
                    "everything; give --connect or --connector-file",
                );
            }
            None => {}
        }

        let (mut judged, mut histories) = (BTreeSet::new(), None);
        match self.survey(&connectors, &mut judged, &mut report).await {
            Ok((facts, found, readers)) => {
                histories = Some(found);
                kafka::judge(&facts, self.has_store, &mut report);
                if facts.topics.iter().all(|it| it.own.is_some()) {
                    let what = "data topics, as none is known yet or visible to headgate; name one with --topic";
                    report.unchecked(Part::Kafka, what);
                }
                for broker in &facts.brokers {
                    self.surroundings.addresses.learn(broker);
                }
                let sinks = sinks
                    .iter()
                    .chain(connectors.iter().filter(|it| it.is_sink()));
                readers.judge(&Vec::from_iter(sinks), &self.surroundings, &mut report);
            }
            Err(error) => report.on(Part::Kafka, "").add(
                Serious,
                "unreachable",
                format!("Kafka cannot be asked: {error}."),
                "Check that the brokers run, and --kafka with its TLS and SASL settings.",
            ),
        }

        for connector in &connectors {
            let is_judged = judged.iter().any(|topic| connector.writes(topic));
            connector::judge(connector, &self.surroundings, is_judged, &mut report);
            let addresses = &self.surroundings.addresses;
            schema_history::judge(connector, histories.as_deref(), addresses, &mut report);
        }
        self.databases(&connectors, &mut report).await;
        report.checked.sort_by_key(|it| it.part);
        report.unchecked.sort_by_key(|it| it.part);
        report
    }

    /// Also fills `sinks` with those that were not chosen, since any may read the chosen ones' topics.
    async fn fetch_connectors(
        &self,
        connect: &Connect,
        sinks: &mut Vec<Connector>,
        report: &mut Report,
    ) -> Vec<Connector> {
        let all = match connect.connectors().await {
            Ok(all) => all,
            Err(error) => {
                report.on(Part::Connector, "").add(
                    Serious,
                    "unreachable",
                    format!("Connect cannot be asked: {error}."),
                    "Check that the worker runs, and that --connect is its REST URL, with user:password@ if it needs them.",
                );
                return Vec::new();
            }
        };
        let names = &self.connector_names;
        for name in names
            .iter()
            .filter(|name| all.iter().all(|it| it.name != **name))
        {
            let (problem, fix) = (
                "Connect has no such connector.",
                "Create it, or take a name from GET /connectors.",
            );
            report
                .on(Part::Connector, name)
                .add(Serious, "missing-connector", problem, fix);
        }
        let (mut chosen, others): (Vec<_>, _) =
            all.into_iter().partition(|it| match names.is_empty() {
                true => it.is_debezium(),
                false => names.contains(&it.name),
            });
        if names.is_empty() {
            for other in others.iter().filter(|it| !it.is_sink()) {
                let what = format!(
                    "{}, which is not Debezium's; name it with --connector",
                    other.name
                );
                report.unchecked(Part::Connector, what);
            }
            if chosen.is_empty() {
                let (problem, fix) = (
                    "Connect runs no Debezium connector.",
                    "Create one. --connector-file checks it beforehand.",
                );
                report
                    .on(Part::Connector, "")
                    .add(Warning, "missing-connector", problem, fix);
            }
        }
        sinks.extend(others.into_iter().filter(Connector::is_sink));
        for connector in &mut chosen {
            connector.active_topics = connect.active_topics(&connector.name).await;
            if schema_history::topic_of(connector).is_some()
                || connector.engine() == Some(Engine::Mysql)
            {
                connector.stored_offset = connect.stored_offset(connector).await;
            }
        }
        chosen
    }

    /// Also fills `judged` with the topics that have a baseline, and judges the state topic.
    async fn survey(
        &mut self,
        connectors: &[Connector],
        judged: &mut BTreeSet<String>,
        report: &mut Report,
    ) -> anyhow::Result<(Facts, Vec<History>, Readers)> {
        let budget = Budget::new(BUDGET_BYTES);
        let cluster = Cluster::connect(self.kafka.clone(), None, &budget.responses).await?;
        let mut survey = Survey::open(&cluster, &self.kafka.seeds).await?;
        let (mut known, mut policies) = (survey.topic_names().await?, None);
        let mut readable_state = None;
        if known.contains(&self.state_topic)
            && (cluster.is_embedded() || cluster.versions().offers(ApiKey::DescribeConfigs))
            && survey
                .rights_to(&self.state_topic)
                .await?
                .allow(Operation::Read)
        {
            let state = State::open(&cluster, &self.state_topic, &budget.outgoing).await?;
            // What has been read by then is evidence enough.
            let _ = timeout(READ_STATE_WITHIN, state.caught_up()).await;
            judged.extend(state.baselines().topics().map(str::to_owned));
            let known_sidecars = state.sidecars();
            sidecars::judge(&known_sidecars, report);
            sidecars::judge_unreadable(&self.state_topic, &state.unreadable(), report);
            if let Some(record) = known_sidecars
                .all()
                .first()
                .and_then(|it| it.record.as_ref())
            {
                let files = self.take_settings(record);
                policies = files.map(|it| it.with_stored(&state.policies(), self.has_store));
            }
            readable_state = Some(state);
        }
        let own_names = [&*self.state_topic, &*self.dead_letter_topic];
        sidecars::judge_losses(&cluster, readable_state.as_ref(), own_names, report).await;
        let own = |name: &str| match name {
            _ if name == self.state_topic => Some(OwnTopic::State),
            _ if name == self.dead_letter_topic => Some(OwnTopic::DeadLetters),
            _ => None,
        };
        known.extend(judged.iter().cloned());
        known.extend(connectors.iter().flat_map(|it| it.active_topics.clone()));

        let policies = policies.map_or_else(|| Policies::parse(&[], &own_names), Ok)?;
        known.retain(|topic| {
            let is_written = connectors.iter().all(Connector::is_sink)
                || connectors.iter().any(|it| it.writes(topic));
            self.topics.is_empty() && is_written && policies.governing(topic).is_some()
        });
        let mut names = known.clone();
        names.extend(
            self.topics
                .iter()
                .cloned()
                .chain(own_names.map(str::to_owned)),
        );
        let mut facts = survey.facts(&names, own).await?;
        if !cluster.is_embedded() {
            apis::judge(cluster.versions(), facts.reports_rights(), report);
        }
        // The state topic and Connect both remember topics that have been deleted.
        facts
            .topics
            .retain(|it| !it.is_missing() || !known.contains(&it.name));
        let names = connectors.iter().filter_map(schema_history::topic_of);
        let histories = survey
            .histories(&names.map(str::to_owned).collect())
            .await?;
        let rules = (&policies, self.has_store);
        let readers = Readers::find(&cluster, readable_state.as_ref(), &facts, rules).await;
        Ok((facts, histories, readers))
    }

    /// Takes what was not given from a sidecar. Returns its policies, if they can be read here.
    fn take_settings(&mut self, record: &SidecarRecord) -> Option<Policies> {
        // A record that was copied with its topic names the original dead-letter topic.
        if !self.is_dead_letter_topic_given && record.state_topic == self.state_topic {
            self.dead_letter_topic = record.dead_letter_topic.clone();
        }
        self.has_store |= record.has_store;
        let registry = &mut self.surroundings.addresses.registry;
        if registry.is_none() {
            *registry = (record.registry.as_ref()).and_then(|it| Address::parse(&it.url));
        }
        let (policies, schemas) = record.policy_texts().zip(record.schema_texts())?;
        let own_topics = [&*self.state_topic, &*self.dead_letter_topic];
        Policies::parse_with_schemas(&policies, &schemas, &own_topics).ok()
    }

    /// A database that is not given counts as not checked, unless the pipeline is on the other.
    async fn databases(&self, connectors: &[Connector], report: &mut Report) {
        let is_read = |engine| connectors.iter().any(|it| it.engine() == Some(engine));
        let on_postgres = self.postgres.is_some() || is_read(Engine::Postgres);
        let on_mysql = self.mysql.is_some() || is_read(Engine::Mysql);
        match &self.postgres {
            Some(server) => self.postgres(server, report).await,
            None if on_postgres || !on_mysql => {
                report.unchecked(Part::Postgres, "everything; give --postgres");
            }
            None => {}
        }
        match &self.mysql {
            Some(server) => Self::mysql(server, connectors, report).await,
            None if on_mysql || !on_postgres => {
                report.unchecked(Part::Mysql, "everything; give --mysql");
            }
            None => {}
        }
    }

    async fn postgres(&self, server: &Postgres, report: &mut Report) {
        match server.catalog().await {
            Ok(catalog) => postgres::judge(&catalog, self.max_retained_bytes, &self.topics, report),
            Err(error) => report.on(Part::Postgres, "").add(
                Serious,
                "unreachable",
                format!("PostgreSQL cannot be asked: {error}."),
                "Check that it runs, and --postgres with its password. A private or self-signed certificate needs --postgres-ca, or sslmode=disable.",
            ),
        }
    }

    async fn mysql(server: &Mysql, connectors: &[Connector], report: &mut Report) {
        match server.catalog().await {
            Ok(catalog) => mysql::judge(&catalog, &server.address(), connectors, report),
            Err(error) => report.on(Part::Mysql, "").add(
                Serious,
                "unreachable",
                format!("MySQL cannot be asked: {error}."),
                "Check that it runs, and --mysql with its password. TLS takes --mysql-ca or ssl-mode=REQUIRED, and the certificate that MySQL makes for itself also ssl-mode=VERIFY_CA.",
            ),
        }
    }
}

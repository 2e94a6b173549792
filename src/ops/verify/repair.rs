//! Mends a topic: Debezium is asked for a snapshot of the rows that are missing or differ, and
//! extra rows are deleted. What cannot be proved safe is left, with the reason.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::deletes::Deletes;
use super::error::VerifyError;
use super::key::Key;
use super::options::RepairOptions;
use super::provenance::Provenance;
use super::records::{Cursor, Events};
use super::report::{Cause, Hop, Kind, Repaired};
use super::settle::Settle;
use super::tally::Found;
use crate::cdc::{Content, Engine, Op, snapshot_signal};
use crate::clock::now_ms;
use crate::kafka::Start;
use crate::kafka::routes::Brokers;
use crate::kafka::writers::TransactionalWriter;
use crate::ops::transactions::{TRANSACTION_TIMEOUT, transactional_id};
use crate::wire::{Batch, OwnedRecord};

/// Debezium keeps a signal's filter in every offset that it commits. For more, the whole table is
/// asked for.
const MAX_KEYS: usize = 5_000;
const MAX_FILTER_BYTES: usize = 256 << 10;
/// In a quiet MySQL, a read-only snapshot's first rows wait for the server's heartbeat, which by
/// default comes every 48 seconds.
const FIRST_ROW_WAIT: Duration = Duration::from_secs(75);
/// The least that is waited for each later row.
const NEXT_ROW_WAIT: Duration = Duration::from_secs(10);
const POLL_EVERY: Duration = Duration::from_millis(300);

const READ_ONLY_RACE: &str = "with read.only=true, a signal can fail the task of Debezium's \
    PostgreSQL connector; restart the task if it does, or give the connector a signal table";

#[derive(Default)]
struct Wanted {
    count: u64,
    /// The first of them.
    keys: Vec<Key>,
}

pub struct Repair<'a> {
    options: &'a RepairOptions,
    brokers: &'a Brokers,
    provenance: Provenance,
    repaired: &'a mut Repaired,
    writer: Option<TransactionalWriter<'a>>,
    /// By table.
    wanted: BTreeMap<u16, Wanted>,
}

impl<'a> Repair<'a> {
    pub fn new(
        (options, repaired): (&'a RepairOptions, &'a mut Repaired),
        brokers: &'a Brokers,
        provenance: Provenance,
    ) -> Self {
        Self {
            options,
            brokers,
            provenance,
            repaired,
            writer: None,
            wanted: BTreeMap::new(),
        }
    }

    /// Deletes at once, and notes what needs a snapshot. `cursor` is where the topic was compared.
    pub async fn mend(
        &mut self,
        settle: &mut Settle<'_>,
        found: &[Found],
        cursor: &Cursor,
    ) -> Result<(), VerifyError> {
        let mut extra = Vec::new();
        for found in found {
            match (self.objection(settle, found), found.at) {
                (Some(why), _) => self.repaired.leave(found.rows, why),
                (None, Some(at)) if found.kind == Kind::Extra => extra.push((at, found)),
                (None, _) => {
                    let wanted = self.wanted.entry(found.table).or_default();
                    wanted.count += 1;
                    let has_room = wanted.keys.len() < MAX_KEYS;
                    wanted.keys.extend(has_room.then(|| found.key.clone()));
                }
            }
        }
        if extra.is_empty() {
            return Ok(());
        }
        let log_end = match self.provenance.check(settle).await? {
            Ok(log_end) => log_end,
            Err(why) => {
                self.repaired.leave(extra.len() as u64, why);
                return Ok(());
            }
        };
        let settings = settle.services.cluster.fetch_settings(settle.topic).await?;
        let deletes = Deletes {
            settle,
            brokers: self.brokers,
            log_end,
            max_batch_bytes: settings.max_batch_bytes.min(1 << 20),
        };
        self.start_writer(settle).await?;
        (deletes.write(extra, cursor, self.writer.as_mut(), self.repaired)).await
    }

    async fn start_writer(&mut self, settle: &Settle<'_>) -> Result<(), VerifyError> {
        if self.writer.is_none() && !self.options.is_dry_run {
            let id = transactional_id(&settle.services.state_topic, settle.topic);
            let started = TransactionalWriter::start(self.brokers, &id, TRANSACTION_TIMEOUT);
            self.writer = Some(started.await?);
        }
        Ok(())
    }

    fn objection(&self, settle: &Settle<'_>, found: &Found) -> Option<&'static str> {
        let Settle {
            services,
            topic,
            layout,
            ..
        } = *settle;
        let is_pending = |id: &String| {
            let baselines = services.state.baselines().of(topic);
            baselines.pending().iter().any(|it| it.id == *id)
        };
        let select = &settle.source.selects[usize::from(found.table)];
        let has_literal = || select.condition(&[found.key.values()]).is_some();
        Some(match &found.cause {
            _ if found.hop == Hop::TopicToReplica => {
                "the topic is right, and the replica is only read"
            }
            _ if layout.key.is_empty() => "the table has no key, so no event can replace a row",
            _ if services.strict_holds().iter().any(|it| it.0 == topic) => {
                "the topic is held under strict order; release it first"
            }
            Some(Cause::WaitingLetter {
                change: Some(id), ..
            }) if is_pending(id) => "a change holds the row's event; decide on that first",
            Some(Cause::KeyChanged) => {
                "the key has other columns than today's, and a delete could hit a live row"
            }
            _ if found.kind == Kind::Extra && found.has_changed => {
                "the row changed while it was compared; run it again"
            }
            _ if found.kind == Kind::Extra && !select.could_have(&found.key.values()) => {
                "the key names another shard, which was not read"
            }
            _ if found.kind == Kind::Extra && !has_literal() => {
                "the key cannot be written in SQL, so it may have been misread"
            }
            _ => return None,
        })
    }

    /// Sends the signals, and waits for their rows.
    pub async fn finish(mut self, settle: &Settle<'_>) -> Result<(), VerifyError> {
        let Settle {
            services,
            topic,
            layout,
            ..
        } = *settle;
        let before = Events::open(services, topic, Start::End, false).await?;
        let (mut awaited, mut is_any_whole) = (HashSet::new(), false);
        for (number, Wanted { count, keys }) in std::mem::take(&mut self.wanted) {
            let (signal_topic, prefix) = match self.channel(settle, number).await? {
                Ok(channel) => channel,
                Err(why) => {
                    self.repaired.leave(count, &why);
                    continue;
                }
            };
            let (select, name) = (
                &settle.source.selects[usize::from(number)],
                &layout.table(number).table.name,
            );
            let filter = select.condition(&Vec::from_iter(keys.iter().map(Key::values)));
            let filter =
                filter.filter(|it| count <= MAX_KEYS as u64 && it.len() <= MAX_FILTER_BYTES);
            let is_whole = filter.is_none();
            let range =
                (!select.range.is_empty()).then(|| format!("({})", select.range.join(" AND ")));
            let id = format!("headgate-{}", Uuid::new_v4().simple());
            let Some(signal) = snapshot_signal(&id, name, filter.or(range).as_deref()) else {
                let why =
                    "an incremental snapshot would misread the table's name; take another kind";
                self.repaired.leave(count, why);
                continue;
            };
            if is_whole {
                self.repaired.whole_tables.push(name.to_string());
                is_any_whole = true;
            }
            self.start_writer(settle).await?;
            if let Some(writer) = &mut self.writer {
                let record = OwnedRecord {
                    timestamp: now_ms(),
                    key: Some(prefix.into()),
                    value: Some(signal.to_string().into()),
                    ..OwnedRecord::default()
                };
                let batch = Batch::transactional([record.draft()], usize::MAX);
                let batch = batch.expect("a batch with a record and no limit can be built");
                // Debezium reads no other partition.
                writer.write(&signal_topic, 0, batch).await?;
                writer.end(true).await?;
                awaited.extend(keys.iter().map(|it| it.hash));
            }
            self.repaired.snapshotted += count;
            let connector = layout
                .table(number)
                .connector
                .map(|at| &settle.options.connectors[at]);
            if connector
                .is_some_and(|it| it.engine() == Some(Engine::Postgres) && it.is_read_only())
            {
                self.repaired.warning = Some(READ_ONLY_RACE);
            }
            self.repaired.signals.push(signal);
        }
        (self.await_rows(settle, before.cursor(), awaited, is_any_whole)).await
    }

    /// The signal topic, and the key that the connector answers to.
    async fn channel(
        &self,
        settle: &Settle<'_>,
        table: u16,
    ) -> Result<Result<(String, String), String>, VerifyError> {
        let (options, table) = (settle.options, settle.layout.table(table));
        let connector = table.connector.map(|at| &options.connectors[at]);
        let topic = (self.options.signal_topic.as_deref()).or_else(|| connector?.signal_topic());
        let prefix = (table
            .origin
            .connector
            .as_deref()
            .or(options.topic_prefix.as_deref()))
        .or_else(|| connector?.topic_prefix());
        Ok(match (topic, prefix) {
            _ if connector.is_some_and(|it| !it.is_read_only() && !it.has_signal_table()) => Err(
                "the connector cannot take incremental snapshots; give it signal.data.collection, and \
                 signal.enabled.channels=source,kafka"
                    .into(),
            ),
            _ if connector.is_some_and(|it| it.is_stopped()) => {
                Err("the connector's task is not running, so it would not answer a signal".into())
            }
            (None, _) if connector.is_some() => Err(
                "the connector reads no signals from Kafka; add kafka to signal.enabled.channels"
                    .into(),
            ),
            (None, _) => {
                Err("the signal topic is unknown; give --connect or --signal-topic".into())
            }
            (_, None) => Err("the connector is unknown; give --connect or --topic-prefix".into()),
            (Some(topic), Some(prefix)) => match self.brokers.topic(topic).await? {
                Some(_) => Ok((topic.to_owned(), prefix.to_owned())),
                None => Err(format!("there is no signal topic `{topic}`")),
            },
        })
    }

    /// Until each key has had an event, or no snapshot's row has come for a while.
    async fn await_rows(
        &mut self,
        settle: &Settle<'_>,
        mut cursor: Cursor,
        mut awaited: HashSet<u128>,
        is_any_whole: bool,
    ) -> Result<(), VerifyError> {
        let Settle {
            services,
            topic,
            layout,
            options,
            ..
        } = *settle;
        let mut deadline = Instant::now() + options.settle.max(FIRST_ROW_WAIT);
        let (is_open_ended, mut entries) = (is_any_whole && !awaited.is_empty(), Vec::new());
        while (is_open_ended || !awaited.is_empty()) && Instant::now() < deadline {
            sleep(POLL_EVERY).await;
            let mut events = Events::after(services, topic, &cursor, false).await?;
            while let Some(event) = events.next().await? {
                if matches!(&event.content, Content::Row(row) if row.op == Op::Read) {
                    deadline = Instant::now() + options.settle.max(NEXT_ROW_WAIT);
                }
                let _ = layout.entries(event, &mut entries);
                for entry in entries.drain(..) {
                    awaited.remove(&entry.key.hash);
                }
            }
            cursor = events.cursor();
        }
        if !awaited.is_empty() {
            let why = "no row came after the signal; see the connector's task and log, and the dead letters";
            self.repaired.leave(awaited.len() as u64, why);
        }
        Ok(())
    }
}

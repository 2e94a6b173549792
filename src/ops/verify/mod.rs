//! Compares a topic with its tables, and with a sink's copy of them, while writes go on.
//!
//! Each row and each event becomes an entry: the hash of its key, and one hash for each column.
//! Entries are sorted by that key's hash, so memory is bounded and no collation matters. A key that
//! differs is only a suspect until the topic has had the time to show what was read.
//!
//! | Module | Job |
//! |---|---|
//! | `options`, `progress`, `report`, `error` | What is asked, how far it has come, what was found, and what can fail |
//! | `records`, `samples` | Reading the topic's events; the newest of each table |
//! | `fast_path`, `hash_cache` | The quick way from the usual record to its entry; values that repeat |
//! | `tables`, `columns`, `replica`, `layout` | Which tables and columns are compared; what an event does to which key |
//! | `bare_key`, `unseen` | Keys that name no fields; tables that no event names |
//! | `select`, `range` | Reading a table; `--from` and `--to` |
//! | `key`, `row`, `sort` | Entries, their fold, and sorting them |
//! | `scan`, `merge` | The first reading of all sides, and their comparison |
//! | `compare`, `suspect` | One row against another; what is seen of a key that differed |
//! | `settle`, `catch_up` | Watching those keys; proof that the topic has caught up |
//! | `tally`, `explain` | Verdicts, totals and causes |
//! | `repair`, `deletes`, `provenance` | Mending the topic, and when not to |

pub mod bare_key;
mod catch_up;
mod columns;
mod compare;
mod deletes;
mod error;
mod explain;
mod fast_path;
mod hash_cache;
mod key;
mod layout;
mod merge;
mod options;
mod progress;
mod provenance;
mod range;
mod records;
mod repair;
mod replica;
mod report;
mod row;
mod samples;
mod scan;
mod select;
mod settle;
mod sort;
mod suspect;
mod tables;
mod tally;
mod unseen;

use std::sync::Arc;

use wildmatch::WildMatch;

use self::catch_up::Checkpoint;
pub use self::error::VerifyError;
use self::merge::Merge;
pub use self::options::{RepairOptions, Verify};
pub use self::progress::{Progress, Stage};
use self::provenance::Provenance;
use self::repair::Repair;
pub use self::report::{Cause, Counts, Difference, Hop, Kind, Remark, Repaired, Report, Total};
use self::scan::{TableReader, scan};
use self::select::RateLimit;
use self::settle::{Reader, Settle};
use self::tables::Tables;
use self::tally::Tally;
use super::dead_letters::DeadLetters;
use crate::clock::now_ms;
use crate::format::state::verification::VerifyOutcome;
use crate::services::Services;

/// A snapshot can bring a new column into the topic, which the other rows then lack.
const MAX_REPAIR_ROUNDS: usize = 2;

impl Verify {
    /// The topics that match, apart from headgate's own. Both databases are tried first.
    pub async fn topics(
        &self,
        services: &Services,
        patterns: &[WildMatch],
    ) -> Result<Vec<String>, VerifyError> {
        self.source.session().await?;
        if let Some(replica) = &self.replica {
            let failed = |why| VerifyError::Table("the replica".into(), format!("{why}"));
            replica.session().await.map_err(failed)?;
        }
        let mut topics = services.cluster.topic_names(&services.state_topic).await?;
        topics.retain(|it| *it != services.state_topic && *it != services.dead_letter_topic);
        for pattern in patterns {
            if !topics.iter().any(|topic| pattern.matches(topic)) {
                return Err(VerifyError::NoTopic(pattern.to_string()));
            }
        }
        let is_signals =
            |topic: &str| (self.connectors.iter()).any(|it| it.signal_topic() == Some(topic));
        let is_wanted = |topic: &&String| {
            patterns.iter().any(|it| it.matches(topic)) && !is_signals(topic.as_str())
        };
        let mut topics = Vec::from_iter(topics.iter().filter(is_wanted).cloned());
        topics.sort_unstable();
        if topics.len() > 1 && !self.tables.is_empty() {
            let why = "--table names the tables of one topic, and --topic matches several";
            return Err(VerifyError::Other(why.into()));
        }
        Ok(topics)
    }

    /// Repairs too, if that was asked for. `None` for a topic that holds no table's events.
    pub async fn topic(
        &self,
        services: &Services,
        topic: &str,
    ) -> Result<Option<Report>, VerifyError> {
        let Some(options) = &self.repair else {
            return self.compare(services, topic, None).await;
        };
        let mut repaired = Repaired {
            is_dry_run: options.is_dry_run,
            ..Repaired::default()
        };
        let mut report = self.compare(services, topic, Some(&mut repaired)).await?;
        repaired.found = report.as_ref().map(|it| it.counts).unwrap_or_default();
        let mut mended = 0;
        for round in 1..=MAX_REPAIR_ROUNDS {
            let so_far = repaired.deleted + repaired.snapshotted + repaired.overtaken;
            if options.is_dry_run || std::mem::replace(&mut mended, so_far) == so_far {
                break;
            }
            report = self.compare(services, topic, None).await?;
            let is_added = |it: &Difference| it.cause == Some(Cause::ColumnAdded);
            if round < MAX_REPAIR_ROUNDS
                && report.iter().flat_map(|it| &it.differences).any(is_added)
            {
                repaired.left.clear();
                report = self.compare(services, topic, Some(&mut repaired)).await?;
            }
        }
        Ok(report.map(|report| Report {
            repair: Some(repaired),
            ..report
        }))
    }

    /// So that the console and the metrics show it.
    pub async fn record(&self, services: &Services, report: &Report) -> Result<(), VerifyError> {
        Ok((services.state.record_verification(report.verification())).await?)
    }

    async fn compare(
        &self,
        services: &Services,
        topic: &str,
        repaired: Option<&mut Repaired>,
    ) -> Result<Option<Report>, VerifyError> {
        self.progress.restart(Stage::Reading, 0);
        let mut report = Report::new(topic, self.is_key_range(), now_ms());
        let Some(samples) = samples::samples(services, topic).await? else {
            return Ok(None);
        };
        let compared = self.compare_tables(services, samples, &mut report, repaired);
        match compared.await {
            // Other topics' tables may still be read.
            Err(error @ VerifyError::Table(..)) => report
                .not_compared
                .push(Remark::of_topic(error.to_string())),
            other => other?,
        }
        report.conclude(now_ms());
        if report.tables.is_empty() && report.outcome == VerifyOutcome::Equal {
            return Ok(None);
        }
        Ok(Some(report))
    }

    async fn compare_tables(
        &self,
        services: &Services,
        samples: Vec<samples::Sample>,
        report: &mut Report,
        repaired: Option<&mut Repaired>,
    ) -> Result<(), VerifyError> {
        let (topic, mut session) = (&report.topic.clone(), self.source.session().await?);
        let newest = samples.iter().filter_map(|it| it.streamed).collect();
        let tables = Tables {
            options: self,
            topic,
            database: session.position().await?.database,
            samples,
            rules: services
                .governing(topic)
                .unwrap_or_default()
                .columns
                .clone(),
        };
        let scanned = scan(services, tables, &mut session, report).await?;
        let layout = &scanned.layout;
        if layout.tables.is_empty() {
            return Ok(());
        }
        let (mut replica, mut in_replica) = (None, None);
        if let Some(database) = &self.replica {
            let selects = replica::selects(
                (self, topic),
                layout,
                &mut database.session().await?,
                report,
            )
            .await?;
            let selects = Vec::from_iter(selects.into_iter().map(Arc::new));
            if !selects.is_empty() {
                let reader = TableReader::start(self, database);
                selects.iter().for_each(|it| reader.read(it.clone()));
                in_replica = Some(reader.finish().await?);
                (report.in_replica, report.replica_counts) =
                    (Some(Total::default()), Some(Counts::default()));
                replica = Some(Reader {
                    session: database.session().await?,
                    limit: RateLimit::new(self.rate),
                    selects,
                });
            }
        }
        // The first may have been idle for longer than the server allows.
        let mut session = self.source.session().await?;
        let checkpoint = Checkpoint::note(&mut session, self.settle).await?;
        let provenance = Provenance {
            newest,
            has_unseen_tables: self.note_routed(&mut session, report).await?,
        };
        let dead_letters = DeadLetters::connect(services).await?;
        let has_both_sides = scanned
            .in_table
            .next_hash()
            .and(scanned.in_topic.next_hash())
            .is_some();
        let repair = self.repair.as_ref().zip(repaired);
        let merge = Merge {
            dead_letters: &dead_letters,
            settle: Settle {
                services,
                options: self,
                topic,
                layout,
                source: Reader {
                    session,
                    limit: RateLimit::new(self.rate),
                    selects: scanned.selects,
                },
                replica,
                first: (scanned.cursor, checkpoint),
            },
            tally: Tally::new(layout, report, self.max_listed, has_both_sides),
            repair: repair.map(|it| Repair::new(it, &dead_letters.brokers, provenance)),
            range: scanned.range,
            listed: Vec::new(),
        };
        merge
            .run((scanned.in_table, scanned.in_topic, in_replica))
            .await
    }
}

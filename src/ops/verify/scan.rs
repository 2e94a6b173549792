//! The first reading of a topic and of its tables, side by side, into sorted entries.
//!
//! The topic's end is fixed before any row is read. So a topic that is right shows each row that
//! was read, at that end or later.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use tokio::runtime::Builder;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::error::VerifyError;
use super::fast_path::FastPath;
use super::layout::{Layout, Unplaced};
use super::options::Verify;
use super::range::KeyRange;
use super::records::{Cursor, Events};
use super::report::{Remark, Report};
use super::row::{At, Entry};
use super::samples::Sample;
use super::select::{RateLimit, Select};
use super::sort::{RUN_BYTES, Sorted, Sorter};
use super::tables::Tables;
use crate::cdc::{Content, Engine, Op, Origin};
use crate::database::{Database, Session};
use crate::kafka::Start;
use crate::services::Services;
use crate::text::counted;

/// One in so many of the new rows that go the general way is learned from.
const LEARN_EVERY: u32 = 32;

/// Reads the tables that it is given, one after another, on a thread of its own.
pub struct TableReader {
    selects: mpsc::Sender<Arc<Select>>,
    thread: JoinHandle<Result<Sorted, VerifyError>>,
    _stop: DropGuard,
}

impl TableReader {
    pub fn start(options: &Verify, database: &Database) -> Self {
        let (selects, wanted) = mpsc::channel::<Arc<Select>>();
        let (database, progress, rate) = (database.clone(), options.progress.clone(), options.rate);
        let stop = CancellationToken::new();
        let _stop = stop.clone().drop_guard();
        let thread = tokio::task::spawn_blocking(move || {
            // With the socket on this thread too, no row has to be handed over.
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (mut sorter, mut limit) = (Sorter::new(RUN_BYTES), RateLimit::new(rate));
            for select in wanted {
                let read = runtime.block_on(stop.run_until_cancelled(async {
                    let each = |row: &_| {
                        progress.advance();
                        Ok(sorter.push(&select.entry(row)?)?)
                    };
                    select
                        .read_all((&mut database.session().await?, &mut limit), each)
                        .await
                }));
                read.transpose()?;
            }
            Ok(sorter.finish()?)
        });
        Self {
            selects,
            thread,
            _stop,
        }
    }

    pub fn read(&self, select: Arc<Select>) {
        // A thread that has failed says why at the end.
        let _ = self.selects.send(select);
    }

    pub async fn finish(self) -> Result<Sorted, VerifyError> {
        drop(self.selects);
        self.thread.await.map_err(std::io::Error::from)?
    }
}

pub struct Scanned {
    pub layout: Layout,
    pub selects: Vec<Arc<Select>>,
    pub range: Option<KeyRange>,
    pub cursor: Cursor,
    pub in_topic: Sorted,
    pub in_table: Sorted,
}

struct Scan<'a> {
    tables: Tables<'a>,
    session: &'a mut Session,
    report: &'a mut Report,
    layout: Layout,
    selects: Vec<Arc<Select>>,
    range: Option<KeyRange>,
    reader: TableReader,
}

pub async fn scan(
    services: &Services,
    tables: Tables<'_>,
    session: &mut Session,
    report: &mut Report,
) -> Result<Scanned, VerifyError> {
    let (options, topic) = (tables.options, tables.topic);
    let events = Events::open(services, topic, Start::Beginning, false).await?;
    let mut scan = Scan {
        reader: TableReader::start(options, &options.source),
        tables,
        session,
        report,
        layout: Layout::default(),
        selects: Vec::new(),
        range: None,
    };
    for sample in scan.tables.samples.clone() {
        scan.look_up(sample.origin, None).await?;
    }
    let (mut sorter, cursor) = scan.fold(events, false).await?;
    if scan.layout.truncated().next().is_some() {
        // Only now is it known which events a truncate has undone.
        drop(sorter);
        let mut events = Events::open(services, topic, Start::Beginning, false).await?;
        events.stop_at(&cursor);
        (sorter, _) = scan.fold(events, true).await?;
    }
    scan.look_up_the_rest().await?;
    Ok(Scanned {
        in_topic: sorter.finish()?,
        in_table: scan.reader.finish().await?,
        layout: scan.layout,
        selects: scan.selects,
        range: scan.range,
        cursor,
    })
}

impl Scan<'_> {
    async fn look_up(&mut self, origin: Origin, first: Option<Sample>) -> Result<(), VerifyError> {
        if self.layout.origins.contains_key(&origin) {
            return Ok(());
        }
        let (options, known) = (self.tables.options, (&mut self.layout, &mut *self.report));
        let Some(number) = self
            .tables
            .look_up(origin, first, known, self.session)
            .await?
        else {
            return Ok(());
        };
        let table = &self.layout.tables[usize::from(number)];
        let (mut select, range) = (
            Select::of_source(number, table),
            KeyRange::new(&options.range, table)?,
        );
        match &range {
            Some(range) => select.range = range.conditions(),
            None => (options.progress).expect(table.table.estimated_rows.unwrap_or(0)),
        }
        self.range = self.range.take().or(range);
        let select = Arc::new(select);
        self.reader.read(select.clone());
        self.selects.push(select);
        Ok(())
    }

    /// Tables of which the topic has no row.
    async fn look_up_the_rest(&mut self) -> Result<(), VerifyError> {
        let has_schemas = self.session.engine() == Engine::Postgres;
        let given = self.tables.options.tables.iter().map(|name| Origin {
            connector: None,
            db: (!has_schemas).then(|| name.schema.clone()),
            schema: has_schemas.then(|| name.schema.clone()),
            table: Some(name.table.clone()),
        });
        for origin in Vec::from_iter(self.layout.truncated().cloned().chain(given)) {
            self.look_up(origin, None).await?;
        }
        if self.layout.origins.is_empty() {
            self.look_up(Origin::default(), None).await?;
        }
        Ok(())
    }

    fn keep(&self, entry: &Entry, sorter: &mut Sorter) -> std::io::Result<()> {
        match self.range.as_ref().and_then(|it| it.has(&entry.key)) {
            Some(false) => Ok(()),
            _ => sorter.push(entry),
        }
    }

    async fn fold(
        &mut self,
        mut events: Events<'_>,
        knows_truncates: bool,
    ) -> Result<(Sorter, Cursor), VerifyError> {
        let progress = &self.tables.options.progress;
        progress.expect(events.max_count().await?);
        let (mut fast_path, mut until_learning) = (None::<FastPath>, 0);
        let (mut sorter, mut entries) = (Sorter::new(RUN_BYTES), Vec::new());
        let (mut unplaced, mut must_read_again) = (BTreeMap::<_, (u64, At)>::new(), false);
        while let Some((record, is_damaged)) = events.next_record().await? {
            progress.advance();
            let usable = fast_path.as_ref().filter(|_| !is_damaged);
            if let Some(entry) = usable.and_then(|it| it.entry(&self.layout, &record)) {
                if !must_read_again {
                    self.keep(&entry, &mut sorter)?;
                }
                continue;
            }
            let event = events.decoder.event(record.clone(), is_damaged).await?;
            let at = event.at;
            match &event.content {
                Content::Row(row) if row.op == Op::Truncate => {
                    self.layout.note_truncate(row, at);
                    must_read_again = !knows_truncates;
                }
                Content::Row(row) if self.layout.table_of(row).is_none() => {
                    (self.look_up(row.origin().to_owned(), Sample::of(&event))).await?;
                }
                _ => {}
            }

            if let Err(Unplaced(what)) = self.layout.entries(event, &mut entries) {
                unplaced.entry(what).or_insert((0, at)).0 += 1;
            }
            // Whether a truncate has undone an event depends on its position.
            if let [entry] = &entries[..]
                && entry.row.copies == 1
                && !knows_truncates
            {
                if until_learning == 0 {
                    let learned =
                        FastPath::learn(&mut events.decoder, &self.layout, (&record, entry));
                    fast_path = learned.await?.or(fast_path);
                }
                until_learning = (until_learning + LEARN_EVERY - 1) % LEARN_EVERY;
            }
            for entry in entries.drain(..).filter(|_| !must_read_again) {
                self.keep(&entry, &mut sorter)?;
            }
        }
        for (what, (count, first)) in unplaced.into_iter().filter(|_| !must_read_again) {
            self.report.not_compared.push(Remark::of_topic(format!(
                "the topic has {what}: {}, the first at offset {} of partition {}",
                counted(count, "record"),
                first.place.offset,
                first.partition
            )));
        }
        Ok((sorter, events.cursor()))
    }
}

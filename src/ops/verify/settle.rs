//! Watches suspects while writes go on, until each is cleared, the topic has provably passed what
//! was read, or `--settle` is over.
//!
//! A heartbeat holds only the connector's clock, so it proves nothing itself. It moves PostgreSQL's
//! slot, though, and Connect confirms a position only once Kafka has every event before it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::error::VerifyError;
use super::layout::{Layout, is_before};
use super::options::Verify;
use super::records::{Cursor, Event, Events};
use super::row::{Fold, Row};
use super::select::{Pace, Select};
use super::suspect::Suspect;
use crate::cdc::{Content, LogEnd, Op, Source};
use crate::database::Session;
use crate::kafka::Start;
use crate::services::Services;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The source or the replica.
pub struct Reader {
    pub session: Session,
    pub pace: Pace,
    pub selects: Vec<Arc<Select>>,
}

impl Reader {
    async fn rows(
        &mut self,
        layout: &Layout,
        suspects: &[&mut Suspect],
    ) -> Result<Vec<Row>, VerifyError> {
        let folds = suspects.iter().map(|it| (it.key.hash, Fold::default()));
        let mut folds: HashMap<_, _> = folds.collect();
        for select in &self.selects {
            let keys = suspects.iter().map(|it| &it.key);
            let read = select.some((&mut self.session, &mut self.pace), keys, |entry, _| {
                if let Some(fold) = folds.get_mut(&entry.key.hash) {
                    layout.fold(fold, entry.effect, entry.row);
                }
                Ok(())
            });
            read.await?;
        }
        let row = |it: &&mut Suspect| folds.remove(&it.key.hash).unwrap_or_default().into_row();
        Ok(suspects.iter().map(row).collect())
    }
}

/// Where the source's log ended just after rows were read.
#[derive(Clone)]
pub struct Position {
    /// `None` if it has no positions, or is a standby, whose rows may be older than the topic's.
    log_end: Option<LogEnd>,
    deadline: Instant,
    /// The partitions that have an event from after it.
    passed: HashSet<i32>,
    /// Where the topic ended, open transactions included, once the slots had confirmed it.
    confirmed_by: Option<Cursor>,
    /// Whether the latest reading of the topic met events from before it.
    is_approached: bool,
}

impl Position {
    pub async fn note(session: &mut Session, settle: Duration) -> Result<Self, VerifyError> {
        let position = session.position().await?;
        Ok(Self {
            log_end: position.log_end.filter(|_| !position.is_standby),
            deadline: Instant::now() + settle,
            passed: HashSet::new(),
            confirmed_by: None,
            is_approached: false,
        })
    }

    fn on_event(&mut self, partition: i32, op: Op, source: &Source) {
        let is_within = (self.log_end.as_ref()).and_then(|end| source.is_within(end));
        // A snapshot's rows come in no order of the log.
        if op == Op::Read || is_within == Some(true) {
            self.is_approached = true;
        } else if is_within == Some(false) {
            self.passed.insert(partition);
        }
    }

    fn on_slots(&mut self, confirmed: &[Option<i64>], written: &Cursor) {
        if let Some(LogEnd::Lsn(end)) = self.log_end
            && confirmed.iter().min().is_some_and(|it| *it >= Some(end))
        {
            self.confirmed_by.get_or_insert_with(|| written.clone());
        }
    }

    /// A row that the topic lacks could come in any partition.
    fn is_passed_for(&self, suspect: &Suspect, cursor: &Cursor) -> bool {
        let own = suspect
            .topic
            .latest()
            .at
            .filter(|_| !suspect.key.packed.is_empty());
        (self.confirmed_by.as_ref()).is_some_and(|it| has_reached(cursor, it))
            || own.is_some_and(|at| self.passed.contains(&at.partition))
            || self.passed.len() == cursor.ends.len()
    }
}

fn has_reached(cursor: &Cursor, other: &Cursor) -> bool {
    (other.ends.iter()).all(|(partition, end)| cursor.ends.get(partition) >= Some(end))
}

/// What is known of the topic, for a suspect that it has not cleared.
#[derive(Clone, Copy, PartialEq)]
pub enum CatchUp {
    /// It has every event from before the row was read.
    Passed,
    /// Events from before then were still arriving.
    Behind,
    /// A transaction that stays open hides the records after its first.
    Blocked,
    Unknown,
}

pub struct Settle<'a> {
    pub services: &'a Services,
    pub options: &'a Verify,
    pub topic: &'a str,
    pub layout: &'a Layout,
    pub source: Reader,
    pub replica: Option<Reader>,
    /// Where the first reading of the topic ended, and that of the tables.
    pub first: (Cursor, Position),
}

/// How far the topic was followed, and the positions after the first and the second reading.
pub struct Settled {
    pub cursor: Cursor,
    positions: Vec<Position>,
    /// Whether the last round fell short of what had been written by the round before it.
    is_blocked: bool,
}

impl Settled {
    /// A row that has not changed was read long ago, and needs no new wait.
    fn position(&self, suspect: &Suspect) -> &Position {
        let later = self
            .positions
            .get(1)
            .filter(|_| suspect.table.has_changed());
        later.unwrap_or(&self.positions[0])
    }

    pub fn catch_up(&self, suspect: &Suspect) -> CatchUp {
        match self.position(suspect) {
            position if position.is_passed_for(suspect, &self.cursor) => CatchUp::Passed,
            _ if self.is_blocked => CatchUp::Blocked,
            position if position.is_approached && position.passed.is_empty() => CatchUp::Behind,
            _ => CatchUp::Unknown,
        }
    }

    fn is_awaited(&self, suspect: &Suspect) -> bool {
        let is_on_its_way = suspect.agreed.is_none() && self.catch_up(suspect) != CatchUp::Passed;
        (is_on_its_way || !suspect.is_replica_cleared)
            && Instant::now() < self.position(suspect).deadline
    }
}

impl Settle<'_> {
    pub async fn watch(&mut self, suspects: &mut [Suspect]) -> Result<Settled, VerifyError> {
        let mut settled = Settled {
            cursor: self.first.0.clone(),
            positions: vec![self.first.1.clone()],
            is_blocked: false,
        };
        let (mut pause, mut is_last, mut earlier) = (FIRST_PAUSE, false, Cursor::default());
        loop {
            let mut open = Vec::from_iter(suspects.iter_mut().filter(|it| !it.is_cleared()));
            if open.is_empty() {
                return Ok(settled);
            }
            // What a slot has confirmed is in the topic that is read after it.
            let confirmed = self.confirmed().await?;
            let written = Events::open(self.services, self.topic, Start::End, true).await?;
            let written = written.cursor();
            (settled.positions.iter_mut()).for_each(|it| it.on_slots(&confirmed, &written));
            self.follow(&mut open, &mut settled).await?;
            settled.is_blocked = !has_reached(&settled.cursor, &earlier);
            earlier = written;
            open.retain(|it| !it.is_cleared());
            let began = Instant::now();
            self.read_again(&mut open).await?;
            if settled.positions.len() == 1 {
                let noted = Position::note(&mut self.source.session, self.options.settle);
                settled.positions.push(noted.await?);
            }
            open.retain(|it| !it.is_cleared());
            // One more round after the wait, for a commit that reaches partitions one by one.
            let is_over = !open.iter().any(|it| settled.is_awaited(it));
            if open.is_empty() || is_over && is_last {
                return Ok(settled);
            }
            is_last = is_over;
            // A table with no key is read whole each time, and gets a rest in proportion.
            let rest = (began.elapsed() * 3).min(self.options.settle).max(pause);
            sleep(if is_last { pause } else { rest }).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }

    /// Of the connectors' slots where those are known, and otherwise of all.
    pub async fn confirmed(&mut self) -> Result<Vec<Option<i64>>, VerifyError> {
        let slot_of = |number: Option<usize>| {
            let settings = &self.options.connectors[number?].settings;
            Some(settings.get("slot.name").unwrap_or("debezium")).filter(|it| !it.contains("${"))
        };
        let tables = self.layout.tables.iter();
        let own: Option<HashSet<_>> = tables.map(|it| slot_of(it.connector)).collect();
        let slots = self.source.session.confirmed_slots().await?.into_iter();
        let slots = slots.filter(|(name, _)| own.as_ref().is_none_or(|it| it.contains(&**name)));
        Ok(slots.map(|(_, lsn)| lsn).collect())
    }

    async fn read_again(&mut self, open: &mut [&mut Suspect]) -> Result<(), VerifyError> {
        // In this order, the replica holds nothing newer than what the table is seen to.
        let mut copies = match &mut self.replica {
            Some(replica) => replica.rows(self.layout, open).await?.into_iter(),
            None => Vec::new().into_iter(),
        };
        let rows = self.source.rows(self.layout, open).await?;
        for (suspect, row) in open.iter_mut().zip(rows) {
            suspect.on_read(self.layout, row, copies.next());
        }
        Ok(())
    }

    async fn follow(
        &self,
        open: &mut [&mut Suspect],
        settled: &mut Settled,
    ) -> Result<(), VerifyError> {
        let layout = self.layout;
        let places = open.iter().enumerate().map(|(at, it)| (it.key.hash, at));
        let places: HashMap<_, _> = places.collect();
        // One connector's position says nothing of another's.
        let connectors = layout.tables.iter().map(|it| &it.origin.connector);
        let has_one_connector = connectors.collect::<HashSet<_>>().len() == 1;
        (settled.positions.iter_mut()).for_each(|it| it.is_approached = false);

        let mut events = Events::after(self.services, self.topic, &settled.cursor, false).await?;
        let mut entries = Vec::new();
        while let Some(event) = events.next().await? {
            let mut placed = None;
            if let Event {
                at,
                content: Content::Row(row),
                ..
            } = &event
                && let Some(Some(table)) = layout.table_of(row)
            {
                let own = placed.insert((*at, row.source()));
                for position in settled.positions.iter_mut().filter(|_| has_one_connector) {
                    position.on_event(at.partition, row.op, &own.1);
                }
                for suspect in open.iter_mut().take_while(|_| row.op == Op::Truncate) {
                    if suspect.topic.latest().table == table
                        && (suspect.last_event).is_none_or(|last| is_before(&last, own))
                    {
                        suspect.on_truncate(layout);
                    }
                }
            }
            // An event that has no place clears no suspect.
            let _ = layout.entries(event, &mut entries);
            for entry in entries.drain(..) {
                if let Some(&at) = places.get(&entry.key.hash) {
                    open[at].last_event = placed.or(open[at].last_event);
                    open[at].on_event(layout, entry.effect, entry.row);
                }
            }
        }
        settled.cursor = events.cursor();
        Ok(())
    }
}

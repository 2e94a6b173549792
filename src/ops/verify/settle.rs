//! Watches suspects while writes go on, until each is cleared, the topic has provably passed what
//! was read, or `--settle` is over.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::catch_up::{Checkpoint, Settled, has_reached};
use super::error::VerifyError;
use super::layout::{Layout, is_before};
use super::options::Verify;
use super::records::{Cursor, Event, Events};
use super::row::{Fold, Row};
use super::select::{RateLimit, Select};
use super::suspect::Suspect;
use crate::cdc::{Content, Op};
use crate::database::Session;
use crate::kafka::Start;
use crate::services::Services;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The source or the replica.
pub struct Reader {
    pub session: Session,
    pub limit: RateLimit,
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
            let read = select.read_keys((&mut self.session, &mut self.limit), keys, |entry, _| {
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

/// What is needed to read a topic and its tables again, after their first reading.
pub struct Settle<'a> {
    pub services: &'a Services,
    pub options: &'a Verify,
    pub topic: &'a str,
    pub layout: &'a Layout,
    pub source: Reader,
    pub replica: Option<Reader>,
    /// Where the first reading of the topic ended, and that of the tables.
    pub first: (Cursor, Checkpoint),
}

impl Settle<'_> {
    pub async fn watch(&mut self, suspects: &mut [Suspect]) -> Result<Settled, VerifyError> {
        let mut settled = Settled {
            cursor: self.first.0.clone(),
            checkpoints: vec![self.first.1.clone()],
            is_blocked: false,
        };
        let (mut pause, mut is_last, mut earlier) = (FIRST_PAUSE, false, Cursor::default());
        loop {
            let mut open = Vec::from_iter(suspects.iter_mut().filter(|it| !it.is_cleared()));
            if open.is_empty() {
                return Ok(settled);
            }
            // What a slot has confirmed is in the topic that is read after it.
            let confirmed = self.confirmed_lsns().await?;
            let written = Events::open(self.services, self.topic, Start::End, true).await?;
            let written = written.cursor();
            (settled.checkpoints.iter_mut()).for_each(|it| it.on_slots(&confirmed, &written));
            self.follow(&mut open, &mut settled).await?;
            settled.is_blocked = !has_reached(&settled.cursor, &earlier);
            earlier = written;
            open.retain(|it| !it.is_cleared());
            let began = Instant::now();
            self.read_again(&mut open).await?;
            if settled.checkpoints.len() == 1 {
                let noted = Checkpoint::note(&mut self.source.session, self.options.settle);
                settled.checkpoints.push(noted.await?);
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

    /// The LSN that each slot has confirmed: the connectors' slots if those are known, and otherwise all.
    pub async fn confirmed_lsns(&mut self) -> Result<Vec<Option<i64>>, VerifyError> {
        let slot_of = |number: Option<usize>| self.options.connectors[number?].slot_name();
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
        (settled.checkpoints.iter_mut()).for_each(|it| it.is_approached = false);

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
                for checkpoint in settled.checkpoints.iter_mut().filter(|_| has_one_connector) {
                    checkpoint.on_event(at.partition, row.op, &own.1);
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

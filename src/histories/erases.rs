//! The erases that run beside all else in a history, and what they take from its evidence.

use std::collections::BTreeSet;

use tokio::task::JoinHandle;

use super::Report;
use super::database::number_of;
use super::headgate::{DEAD_LETTER_TOPIC, STATE_TOPIC, connect_for};
use crate::format::dead_letter::Letter;
use crate::format::dead_letter::moved::Moved;
use crate::format::state::mark::{Mark, Outcome};
use crate::format::state::{Kind, kind_of};
use crate::kafka::in_memory::{Broker, Process};
use crate::ops::dead_letters::{DeadLetters, Erase, EraseError};
use crate::ops::pipeline::Purpose;

struct RunningErase {
    /// It gives `None` if the erase was killed.
    task: JoinHandle<Option<anyhow::Result<bool>>>,
    may_fail: bool,
}

#[derive(Default)]
pub struct Erases(Vec<RunningErase>);

impl Erases {
    pub fn start(&mut self, process: Process, force: bool, may_fail: bool) {
        let task = tokio::spawn(async move {
            let told = process.clone().run(erase(force)).await;
            process.exit();
            told
        });
        self.0.push(RunningErase { task, may_fail });
    }

    pub async fn finish(&mut self, report: &mut Report) -> anyhow::Result<()> {
        for erase in self.0.drain(..) {
            match erase.task.await? {
                None => report.count("a killed erase"),
                Some(Ok(true)) => report.count("an erase that moved waiting letters"),
                Some(Err(error)) if !erase.may_fail => return Err(error.context("an erase fails")),
                Some(_) => {}
            }
        }
        Ok(())
    }
}

/// Returns whether it has cut the topic in front of letters that wait.
async fn erase(force: bool) -> anyhow::Result<bool> {
    let services = connect_for(Purpose::Resolve).await?;
    let erase = Erase {
        force,
        leaves_segments: true,
        ..Erase::default()
    };
    match erase.run(&DeadLetters::connect(&services).await?).await {
        Ok(erased) => Ok(!erased.partitions.is_empty() && erased.waiting > 0),
        Err(EraseError::Fenced) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// The events whose letters were discarded, from all that was ever written, erased or not.
pub fn discarded(broker: &Broker) -> BTreeSet<usize> {
    let written = |topic: &str| broker.topics[topic].committed(true).into_iter();
    let marks = written(STATE_TOPIC).filter_map(|it| {
        let record = it.record.content;
        let is_mark = kind_of(&record.key?) == Mark::KIND;
        Mark::decode(&record.value.filter(|_| is_mark)?).ok()
    });
    let marks = Vec::from_iter(marks);
    let originals = written(DEAD_LETTER_TOPIC)
        .filter(|it| Moved::read(it.record.content.headers.view()).is_none());
    let letters = originals.filter_map(|it| Letter::read(it.record, None));
    let is_discarded = |letter: &Letter| {
        let has_it = |(first, last): &(i64, i64)| (first..=last).contains(&&letter.place.offset);
        let first = marks.iter().find(|mark| {
            mark.letter_partition == letter.letter_partition && mark.offsets.iter().any(has_it)
        });
        first.is_some_and(|mark| mark.outcome == Outcome::Discarded)
    };
    (letters
        .filter(is_discarded)
        .map(|it| number_of(&it.content)))
    .collect()
}

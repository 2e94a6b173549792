//! Copies the records of one partition that must stay to its end, in one transaction.

use uuid::Uuid;

use super::EraseError;
use super::survey::Plan;
use crate::clock::now_ms;
use crate::format::dead_letter::moved::Moved;
use crate::kafka::writers::TransactionalWriter;
use crate::ops::dead_letters::DeadLetters;
use crate::ops::dead_letters::letter_log::LetterLog;
use crate::wire::{BATCH_HEADER_BYTES, Batch, Codec, OwnedRecord};

const BATCH_BYTES: usize = 1_000_000;

pub struct Copier<'c, 'a> {
    pub dead_letters: &'a DeadLetters<'a>,
    pub producer: &'c mut TransactionalWriter<'a>,
    pub topic_id: Uuid,
    pub max_batch_bytes: usize,
}

impl Copier<'_, '_> {
    /// Returns where to cut. Every record before that has been copied, unless the plan erases it.
    pub async fn copy(
        &mut self,
        partition: i32,
        log: &mut LetterLog<'_>,
        plan: &Plan,
    ) -> Result<i64, EraseError> {
        // The margin is for compression, which makes random bytes a little longer.
        let full_bytes = (self.max_batch_bytes - self.max_batch_bytes / 64).min(BATCH_BYTES);
        let move_id = log.end().await?;
        let (mut cut, mut has_written) = (move_id, false);
        let (mut batch, mut bytes, mut index) = (Vec::new(), BATCH_HEADER_BYTES, 0);
        log.skip_to(0);
        loop {
            let copy = match log.next(cut).await? {
                Some(entry) if plan.erases(&entry.record) => continue,
                None if batch.is_empty() => break,
                None => None,
                Some(entry) => {
                    let (offset, content) = (entry.record.place.offset, entry.record.content);
                    let moved = Moved {
                        offset,
                        timestamp: content.timestamp,
                        topic_id: self.topic_id,
                        move_id,
                        index,
                        is_overtaken: entry.is_overtaken || plan.overtaken.contains(&offset),
                    };
                    index += 1;
                    // Detached, so that it does not keep its whole batch in memory.
                    Some(moved.copy(content.draft().into(), now_ms()))
                }
            };
            let fits = |copy: &OwnedRecord| bytes + copy.most_bytes_in_batch() <= full_bytes;
            if !batch.is_empty() && !copy.as_ref().is_some_and(fits) {
                let first = self.write(partition, std::mem::take(&mut batch)).await?;
                // Letters may have come in front of the first copy, and these are read next.
                if !std::mem::replace(&mut has_written, true) {
                    cut = first;
                }
                bytes = BATCH_HEADER_BYTES;
            }
            bytes += copy.as_ref().map_or(0, OwnedRecord::most_bytes_in_batch);
            batch.extend(copy);
        }
        self.producer.end(true).await?;
        log.rest();
        Ok(cut)
    }

    /// Returns the first record's offset.
    async fn write(
        &mut self,
        partition: i32,
        records: Vec<OwnedRecord>,
    ) -> Result<i64, EraseError> {
        let DeadLetters { services, brokers } = self.dead_letters;
        let codecs = brokers
            .codec()
            .map_or([Codec::Lz4, Codec::Gzip], |it| [it; 2]);
        let batch = codecs.into_iter().chain([Codec::None]).find_map(|codec| {
            let drafts = records.iter().map(OwnedRecord::draft);
            Batch::blank(true).rebuild(codec, drafts, self.max_batch_bytes)
        });
        let batch = batch.ok_or_else(|| {
            let bytes = records.iter().map(OwnedRecord::most_bytes_in_batch);
            EraseError::NoRoom(BATCH_HEADER_BYTES + bytes.sum::<usize>())
        })?;
        let written = (self.producer).write(&services.dead_letter_topic, partition, batch);
        Ok(written.await?.start)
    }
}

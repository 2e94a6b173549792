//! Makes dead letters of refused records.

use std::collections::HashMap;

use uuid::Uuid;

use super::{LABELS, VERSION};
use crate::format::chunk::{Cut, SPARE_BYTES};
use crate::format::content::Layout;
use crate::format::reserved;
use crate::policy::Violation;
use crate::wire::produce::TopicPartition;
use crate::wire::{BATCH_HEADER_BYTES, Draft, HeaderList, ProducerSequence, Record};

/// librdkafka refuses to read a record with very many headers, so those are packed.
const MAX_PLAIN_HEADERS: usize = 1000;

/// Enough for the labels of most letters.
pub fn likely_label_bytes(violation: &Violation) -> usize {
    640 + violation.path.len() + violation.reason.len()
}

/// Makes the dead letters of one batch.
pub struct Sender<'a> {
    pub origin: &'a TopicPartition,
    pub policy: &'a str,
    /// The producer whose transaction the records belonged to.
    pub transaction: Option<ProducerSequence>,
    /// An idempotent producer's batch, which tells a retry from an equal record sent again.
    pub batch: Option<ProducerSequence>,
    /// The next letter's.
    pub serial: i64,
    /// From [`TopicFacts::labels`](super::TopicFacts::labels).
    pub topic_labels: HeaderList,
    /// How often each content was seen, so that equal records of one batch get different ids.
    seen: HashMap<u128, u32>,
}

impl<'a> Sender<'a> {
    pub fn new(
        origin: &'a TopicPartition,
        policy: &'a str,
        transaction: Option<ProducerSequence>,
    ) -> Self {
        Self {
            origin,
            policy,
            transaction,
            batch: None,
            serial: 0,
            topic_labels: HeaderList::default(),
            seen: HashMap::new(),
        }
    }

    /// One source partition always uses one dead-letter partition, which keeps its order.
    pub fn partition(&self, partitions: u32) -> i32 {
        let topic = crc_fast::crc32_iscsi(self.origin.topic.as_bytes());
        (topic.wrapping_add(self.origin.partition as u32) % partitions.max(1)) as i32
    }

    /// Depends only on what the client sent, so that a retry repeats it in any process.
    fn id(&mut self, record: &Record<'_>) -> u128 {
        let mut hash = blake3::Hasher::new();
        let (producer_id, epoch, sequence) =
            (self.batch).map_or((-1, -1, -1), |it| (it.producer_id, it.epoch, it.sequence));
        // Some clients give a retry new timestamps, and sequence numbers tell batches apart.
        let timestamp = self.batch.map_or(record.timestamp, |_| 0);
        hash.update(&producer_id.to_be_bytes())
            .update(&epoch.to_be_bytes())
            .update(&sequence.to_be_bytes())
            .update(self.origin.topic.as_bytes())
            .update(&[0])
            .update(&self.origin.partition.to_be_bytes())
            .update(&timestamp.to_be_bytes())
            .update(record.body);
        let digest = hash.finalize();
        let content = u128::from_be_bytes(std::array::from_fn(|index| digest.as_bytes()[index]));
        let earlier = self
            .seen
            .entry(content)
            .and_modify(|count| *count += 1)
            .or_insert(0);
        content.wrapping_add(u128::from(*earlier))
    }

    /// `None` if `max_bytes` leaves no room beside the headers that explain the letter.
    pub fn letter<'r>(
        &mut self,
        record: Record<'r>,
        violation: &Violation,
        position: i64,
        max_bytes: usize,
        group: impl FnOnce() -> Uuid,
    ) -> Option<DeadLetter<'r>> {
        let mut labels = HeaderList::with_capacity(likely_label_bytes(violation));
        let [
            for_partition,
            for_position,
            for_timestamp,
            for_producer,
            for_epoch,
        ] = &mut [itoa::Buffer::new(); 5];
        let id = format!("{:032x}", self.id(&record));
        let values: [Option<&str>; LABELS.len()] = [
            Some(VERSION),
            Some(&id),
            Some(&self.origin.topic),
            Some(for_partition.format(self.origin.partition)),
            Some(for_position.format(position)),
            Some(for_timestamp.format(record.timestamp)),
            Some(self.policy),
            Some(violation.rule.name()),
            Some(&violation.path),
            Some(&violation.reason),
            violation.change.as_deref(),
            self.transaction
                .map(|it| for_producer.format(it.producer_id)),
            self.transaction.map(|it| for_epoch.format(it.epoch)),
        ];
        for (name, value) in LABELS.iter().zip(values) {
            if let Some(value) = value {
                labels.push(name.as_bytes(), Some(value.as_bytes()));
            }
        }

        labels.push_text(super::serial::HEADER, self.serial);
        self.serial += 1;
        labels.extend(self.topic_labels.view());
        let labels_len = labels.view().encoded_len();
        let plain_headers = record.headers.count() <= MAX_PLAIN_HEADERS
            && record
                .headers
                .iter()
                .all(|(name, _)| !name.contains(&0) && str::from_utf8(name).is_ok());
        let len = BATCH_HEADER_BYTES
            + 32
            + record.body.len()
            + reserved::growth(record.headers)
            + labels_len;
        let cut = if plain_headers && len <= max_bytes {
            None
        } else {
            let layouts = [
                Layout::Value,
                Layout::Record { keyed: true },
                Layout::Record { keyed: false },
            ];
            // A letter's chunks name no previous one, which leaves more room to its labels.
            let labels_len = labels_len - SPARE_BYTES;
            let (group, usable) = (group(), &layouts[usize::from(!plain_headers)..]);
            Some(
                usable
                    .iter()
                    .find_map(|layout| Cut::new(&record, *layout, labels_len, max_bytes, group))?,
            )
        };
        Some(DeadLetter {
            record,
            labels,
            cut,
        })
    }
}

pub struct DeadLetter<'a> {
    record: Record<'a>,
    labels: HeaderList,
    cut: Option<Cut>,
}

impl<'a> DeadLetter<'a> {
    /// The records to write, in order: one, or its chunks.
    pub fn into_drafts(self) -> impl Iterator<Item = Draft<'a>> {
        (0..self.cut.as_ref().map_or(1, Cut::count)).map(move |index| match &self.cut {
            Some(cut) => cut.chunk(&self.record, index, None, Some(self.labels.view())),
            None => {
                let mut draft = reserved::escape(&self.record);
                draft.headers.extend(self.labels.view());
                draft
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Rule;
    use crate::wire::{Batch, Codec};

    fn letters(batch: &Batch, max_bytes: usize) -> Vec<Batch> {
        let origin = TopicPartition {
            topic: "orders".into(),
            partition: 2,
        };
        let mut sender = Sender::new(
            &origin,
            "default",
            Some(ProducerSequence {
                producer_id: 7,
                epoch: 1,
                sequence: 0,
            }),
        );
        sender.batch = batch.stamp();
        let violation = Violation {
            rule: Rule::Malformed,
            path: "$".into(),
            reason: "why".into(),
            change: Some("c1".into()),
        };
        let records = batch.inflated();
        let letters = records.iter().map(|record| {
            sender
                .letter(record, &violation, 41, max_bytes, Uuid::nil)
                .unwrap()
        });
        letters
            .map(|letter| Batch::of(Codec::None, letter.into_drafts()))
            .collect()
    }

    fn id_of(letter: &Batch) -> Vec<u8> {
        let records = letter.inflated();
        records.get(0).headers.last("headgate.id").unwrap().to_vec()
    }

    #[test]
    fn the_stored_format_does_not_change() {
        let stored = letters(&Batch::of_values(Codec::None, [&b"{"[..]]), 10_000)[0].inflated();
        let text = |bytes| str::from_utf8(bytes).unwrap();
        let headers: Vec<_> = stored
            .get(0)
            .headers
            .iter()
            .map(|(name, value)| format!("{}={}", text(name), text(value.unwrap())))
            .collect();
        assert_eq!(
            headers.join(" "),
            "headgate.version=1 headgate.id=c00d609f05217f31c2f8ecbb1ab0e112 headgate.topic=orders \
             headgate.partition=2 headgate.position=41 headgate.timestamp=1000 headgate.policy=default \
             headgate.rule=malformed headgate.path=$ headgate.reason=why headgate.change=c1 \
             headgate.producer-id=7 headgate.producer-epoch=1 headgate.serial=0"
        );
    }

    #[test]
    fn a_retry_repeats_ids_and_equal_records_of_one_batch_do_not() {
        let batch = Batch::of_values(Codec::None, [&b"{"[..]; 2]);
        let ids = || {
            letters(&batch, 10_000)
                .iter()
                .map(id_of)
                .collect::<Vec<_>>()
        };
        assert_eq!(ids(), ids());
        assert_ne!(ids()[0], ids()[1]);
    }

    #[test]
    fn an_idempotent_producers_equal_record_in_a_later_batch_is_no_repeat() {
        let id = |sequence| {
            let batch = Batch::of_values(Codec::None, [&b"{"[..]]).stamped(ProducerSequence {
                producer_id: 1,
                epoch: 0,
                sequence,
            });
            id_of(&letters(&batch, 10_000)[0])
        };
        assert_eq!(id(0), id(0));
        assert_ne!(id(0), id(1));
    }

    #[test]
    fn a_last_chunk_that_is_full_still_fits() {
        // The layout's header, and an index, a count and a length of ten digits each.
        const MAY_GROW_BY: usize = 29 + 24;
        for length in 2000..3400 {
            let batch = Batch::of_values(Codec::None, [&vec![b'{'; length][..]]);
            for chunk in letters(&batch, 2000)[0].inflated().iter() {
                let most = BATCH_HEADER_BYTES + chunk.max_len() + MAY_GROW_BY;
                assert!(most <= 2000, "{length}");
            }
        }
    }

    #[test]
    fn a_huge_key_or_a_binary_header_name_is_stored_whole() {
        let mut binary = HeaderList::default();
        binary.push(b"\xff\0", None);
        for (key, headers) in [(&[7; 9000][..], HeaderList::default()), (b"k", binary)] {
            let batch = Batch::of(
                Codec::None,
                [Draft {
                    timestamp: 1,
                    key: Some(key),
                    value: None,
                    headers,
                }],
            );
            let chunks = letters(&batch, 2000)[0].inflated();
            assert_eq!(
                chunks.get(0).headers.last("headgate.chunk.layout"),
                Some(&b"record"[..])
            );
            let joined: Vec<u8> = chunks
                .iter()
                .flat_map(|chunk| chunk.value.unwrap())
                .copied()
                .collect();
            assert_eq!(joined, batch.inflated().get(0).body);
        }
    }
}

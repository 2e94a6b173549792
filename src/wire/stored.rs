//! Batches as a broker hands them to a consumer, and the batch of one record that replaces one.

use bytes::{BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use super::batch::*;
use super::record::record_parts;
use super::{Codec, HeaderList, Records, WireError};

const LOG_APPEND_TIME_BIT: i16 = 0x08;

/// One whole batch of magic 2.
#[derive(Clone, Copy)]
pub struct StoredBatch<'a> {
    bytes: &'a [u8],
}

impl<'a> StoredBatch<'a> {
    /// Whether a partition's records start in a format from before Kafka had headers.
    pub fn is_older_format(records: &[u8]) -> bool {
        records.get(MAGIC).is_some_and(|magic| *magic < 2)
    }

    /// Each whole batch of a partition's records, with where it starts. A broker may cut the last
    /// one short, and older formats have no headers; neither is listed.
    pub fn all(records: &'a [u8]) -> impl Iterator<Item = (usize, Self)> {
        let mut end = 0;
        let entries = std::iter::from_fn(move || {
            let (start, rest) = (end, &records[end..]);
            let len = u32::from_be_bytes(*rest.get(LENGTH..)?.first_chunk()?) as usize;
            let bytes = rest.get(..len.checked_add(LENGTH + 4)?)?;
            end += bytes.len();
            Some((start, Self { bytes }))
        });
        entries
            .filter(|(_, batch)| batch.bytes.len() >= BATCH_HEADER_BYTES && batch.bytes[MAGIC] == 2)
    }

    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.bytes[at + index])
    }

    fn attributes(self) -> i16 {
        i16::from_be_bytes(self.field(ATTRIBUTES))
    }

    pub fn len(self) -> usize {
        self.bytes.len()
    }

    pub fn base_offset(self) -> i64 {
        i64::from_be_bytes(self.field(0))
    }

    /// Compaction can leave this past the batch's last record.
    pub fn last_offset(self) -> i64 {
        self.base_offset()
            .saturating_add(i32::from_be_bytes(self.field(LAST_OFFSET_DELTA)).into())
    }

    pub fn count(self) -> usize {
        usize::try_from(i32::from_be_bytes(self.field(COUNT))).unwrap_or(0)
    }

    pub fn codec(self) -> Option<Codec> {
        Codec::ALL
            .get((self.attributes() & CODEC_BITS) as usize)
            .copied()
    }

    pub fn is_control(self) -> bool {
        self.attributes() & CONTROL_BIT != 0
    }

    /// The producer whose transaction the batch belongs to, or ends.
    pub fn transaction(self) -> Option<i64> {
        (self.attributes() & TRANSACTIONAL_BIT != 0)
            .then(|| i64::from_be_bytes(self.field(PRODUCER_ID)))
    }

    pub fn epoch(self) -> i16 {
        i16::from_be_bytes(self.field(PRODUCER_EPOCH))
    }

    pub fn leader_epoch(self) -> i32 {
        i32::from_be_bytes(self.field(LENGTH + 4))
    }

    pub fn crc(self) -> u32 {
        u32::from_be_bytes(self.field(CRC))
    }

    pub fn payload(self) -> &'a [u8] {
        &self.bytes[BATCH_HEADER_BYTES..]
    }

    pub fn is_intact(self) -> bool {
        crc_fast::crc32_iscsi(&self.bytes[ATTRIBUTES..]) == self.crc()
    }

    pub fn records(self, inflated_payload: Bytes) -> Result<Records, WireError> {
        Records::index(
            inflated_payload,
            i64::from_be_bytes(self.field(BASE_TIMESTAMP)),
            self.count(),
        )
    }

    /// A batch of one record, from the same producer, transaction and leader epoch as this one.
    pub fn single(
        self,
        offset: i64,
        timestamp: i64,
        key: Option<Bytes>,
        value: Option<Bytes>,
        headers: HeaderList,
    ) -> Vec<Bytes> {
        let mut header = self.field(0);
        (&mut header[ATTRIBUTES..]).put_i16(self.attributes() & !CODEC_BITS);
        let mut timestamps = &mut header[BASE_TIMESTAMP..];
        timestamps.put_i64(timestamp);
        if self.attributes() & LOG_APPEND_TIME_BIT == 0 {
            timestamps.put_i64(timestamp);
        }
        finish(header, offset, record_parts(key, value, headers))
    }
}

fn finish(mut header: [u8; BATCH_HEADER_BYTES], offset: i64, mut parts: Vec<Bytes>) -> Vec<Bytes> {
    let mut start = &mut header[..];
    start.put_i64(offset);
    start.put_i32(
        (BATCH_HEADER_BYTES - LENGTH - 4 + parts.iter().map(Bytes::len).sum::<usize>()) as i32,
    );
    (&mut header[LAST_OFFSET_DELTA..]).put_i32(0);
    (&mut header[COUNT..]).put_i32(1);
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&header[ATTRIBUTES..]);
    parts.iter().for_each(|part| digest.update(part));
    (&mut header[CRC..]).put_u32(digest.finalize() as u32);
    parts.insert(0, Bytes::copy_from_slice(&header));
    parts
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::wire::ProducerSequence;

    #[test]
    fn another_decoder_reads_what_replaces_a_batch() {
        let original = Batch::of_values(Codec::Gzip, [&b"a"[..], b"b"]).stamped(ProducerSequence {
            producer_id: 9,
            epoch: 1,
            sequence: 0,
        });
        let bytes = original.whole().to_bytes();
        let (_, batch) = StoredBatch::all(&bytes).next().unwrap();
        let parts = batch.single(41, 77, None, Some("whole".into()), HeaderList::default());
        let sets = RecordBatchDecoder::decode_all(&mut Bytes::from(parts.concat())).unwrap();
        let records: Vec<_> = sets.iter().flat_map(|set| &set.records).collect();
        let seen: Vec<_> = records
            .iter()
            .map(|record| (record.offset, record.control, record.producer_id))
            .collect();
        assert_eq!(seen, [(41, false, 9)]);
        assert_eq!(
            (records[0].timestamp, &records[0].key, &records[0].value),
            (77, &None, &Some("whole".into()))
        );
    }

    #[test]
    fn a_batch_cut_short_is_not_listed() {
        let bytes = Batch::of_values(Codec::None, [&b"a"[..]])
            .whole()
            .to_bytes()
            .repeat(2);
        for len in 0..=bytes.len() {
            assert_eq!(
                StoredBatch::all(&bytes[..len]).count(),
                len / (bytes.len() / 2)
            );
        }
    }
}

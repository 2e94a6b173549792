//! Record batches of magic 2: checked as a broker checks them, restamped in place, or rebuilt.

use bytes::{BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use super::{Codec, Draft, Records, WireError, crc};

pub const BATCH_HEADER_BYTES: usize = 61;

// Where each field of the header starts.
pub(super) const LENGTH: usize = 8;
pub(super) const MAGIC: usize = 16;
pub(super) const CRC: usize = 17;
pub(super) const ATTRIBUTES: usize = 21;
pub(super) const LAST_OFFSET_DELTA: usize = 23;
pub(super) const BASE_TIMESTAMP: usize = 27;
pub(super) const PRODUCER_ID: usize = 43;
pub(super) const PRODUCER_EPOCH: usize = 51;
pub(super) const BASE_SEQUENCE: usize = 53;
pub(super) const COUNT: usize = 57;

pub(super) const CODEC_BITS: i16 = 0x07;
pub(super) const TRANSACTIONAL_BIT: i16 = 0x10;
pub(super) const CONTROL_BIT: i16 = 0x20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch's CRC does not match its bytes")]
    Checksum,
    #[error("the batch is invalid: {0}")]
    Invalid(#[from] WireError),
}

/// Who wrote a batch, and its place in that producer's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSequence {
    pub producer_id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

impl ProducerSequence {
    /// Where the producer's next batch starts, if this one has `count` records.
    pub fn after(self, count: i32) -> Self {
        Self {
            sequence: Self::advance(self.sequence, count),
            ..self
        }
    }

    /// Sequences wrap after 2^31 - 1.
    pub fn advance(sequence: i32, count: i32) -> i32 {
        sequence.wrapping_add(count) & i32::MAX
    }

    /// How far `to` lies ahead of `from`, across a wrap; negative if it lies behind.
    pub fn distance(from: i32, to: i32) -> i32 {
        to.wrapping_sub(from) << 1 >> 1
    }
}

/// A batch's bytes. The header is apart so that it can change while the payload stays shared.
#[derive(Clone, Debug)]
pub struct Encoded {
    pub header: [u8; BATCH_HEADER_BYTES],
    pub payload: Bytes,
}

impl Encoded {
    pub fn len(&self) -> usize {
        BATCH_HEADER_BYTES + self.payload.len()
    }

    pub fn count(&self) -> i32 {
        i32::from_be_bytes(self.field(COUNT))
    }

    pub fn to_bytes(&self) -> Bytes {
        [&self.header[..], &self.payload].concat().into()
    }

    /// The CRC must be right beforehand.
    pub fn restamp(&mut self, stamp: ProducerSequence) {
        let before = self.header;
        let mut fields = &mut self.header[PRODUCER_ID..];
        fields.put_i64(stamp.producer_id);
        fields.put_i16(stamp.epoch);
        fields.put_i32(stamp.sequence);
        if self.header == before {
            return;
        }
        if self.payload.len() < crc::WORTH_PATCHING_BYTES {
            return self.seal();
        }
        let [before, after] = [&before, &self.header].map(|header| &header[ATTRIBUTES..]);
        let stated = u32::from_be_bytes(self.field(CRC));
        let patched = crc::patch(stated, before, after, self.payload.len());
        self.header[CRC..ATTRIBUTES].copy_from_slice(&patched.to_be_bytes());
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.header[at + index])
    }

    fn checksum(&self) -> [u8; 4] {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.header[ATTRIBUTES..]);
        digest.update(&self.payload);
        (digest.finalize() as u32).to_be_bytes()
    }

    fn seal(&mut self) {
        let checksum = self.checksum();
        self.header[CRC..ATTRIBUTES].copy_from_slice(&checksum);
    }
}

/// A client's batch with a valid header.
#[derive(Clone, Debug)]
pub struct Batch {
    encoded: Encoded,
    codec: Codec,
}

impl Batch {
    /// Reads the header alone; `verify` checks the rest.
    pub fn parse(bytes: &Bytes) -> Result<Self, BatchError> {
        let header = *bytes.first_chunk().ok_or(WireError::Truncated)?;
        let encoded = Encoded {
            header,
            payload: bytes.slice(BATCH_HEADER_BYTES..),
        };
        let attributes = i16::from_be_bytes(encoded.field(ATTRIBUTES));
        let last_offset_delta = i32::from_be_bytes(encoded.field(LAST_OFFSET_DELTA));
        let invalid = |cause| Err(WireError::Invalid(cause).into());
        if header[MAGIC] != 2 {
            return invalid("its magic is not 2");
        }
        if attributes & CONTROL_BIT != 0 {
            return invalid("clients may not write control batches");
        }
        if encoded.count() < 1 || last_offset_delta != encoded.count() - 1 {
            return invalid("it is empty, or its record count disagrees with its offsets");
        }
        let Some(&codec) = Codec::ALL.get((attributes & CODEC_BITS) as usize) else {
            return invalid("its compression codec is unknown");
        };
        let batch = Self { encoded, codec };
        if batch
            .stamp()
            .is_some_and(|stamp| stamp.epoch < 0 || stamp.sequence < 0)
        {
            return invalid("it has a producer id with a negative epoch or sequence");
        }
        Ok(batch)
    }

    /// An uncompressed batch for a transaction of headgate's own. `None` if it has no record, or
    /// would pass `max_bytes`.
    pub fn transactional<'r>(
        drafts: impl IntoIterator<Item = Draft<'r>>,
        max_bytes: usize,
    ) -> Option<Encoded> {
        Self::blank(true).rebuild(Codec::None, drafts.into_iter(), max_bytes)
    }

    /// A batch with no records and no producer yet, to `rebuild` and `restamp`.
    pub fn blank(is_transactional: bool) -> Self {
        let mut header = [0; BATCH_HEADER_BYTES];
        header[LENGTH + 4..MAGIC].fill(0xff);
        header[MAGIC] = 2;
        header[PRODUCER_ID..COUNT].fill(0xff);
        (&mut header[ATTRIBUTES..]).put_i16(TRANSACTIONAL_BIT * i16::from(is_transactional));
        let payload = Bytes::new();
        Self {
            encoded: Encoded { header, payload },
            codec: Codec::None,
        }
    }

    /// A well-formed batch that holds no record.
    pub fn empty() -> Bytes {
        let mut encoded = Self::blank(false).encoded;
        (&mut encoded.header[LENGTH..]).put_i32((BATCH_HEADER_BYTES - LENGTH - 4) as i32);
        encoded.seal();
        encoded.to_bytes()
    }

    pub fn verify(&self) -> Result<(), BatchError> {
        if self.len() != self.encoded.len() {
            return Err(WireError::Invalid("a partition must hold exactly one whole batch").into());
        }
        if self.encoded.checksum() != self.encoded.field(CRC) {
            return Err(BatchError::Checksum);
        }
        Ok(())
    }

    /// The size that its header states, which is what a broker holds against a topic's limit.
    pub fn len(&self) -> usize {
        (u32::from_be_bytes(self.encoded.field(LENGTH)) as usize).saturating_add(LENGTH + 4)
    }

    pub fn count(&self) -> usize {
        self.encoded.count() as usize
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// The CRC that it would have with zero for its header's two timestamps. Records hold only
    /// their distance from the first, so this stays the same when all move together.
    pub fn crc_without_timestamps(&self) -> u32 {
        let stated = u32::from_be_bytes(self.encoded.field(CRC));
        let timestamps = &self.encoded.header[BASE_TIMESTAMP..PRODUCER_ID];
        let following = self.len().saturating_sub(PRODUCER_ID);
        crc::patch(
            stated,
            timestamps,
            &[0; PRODUCER_ID - BASE_TIMESTAMP],
            following,
        )
    }

    pub fn payload(&self) -> &Bytes {
        &self.encoded.payload
    }

    fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.encoded.field(ATTRIBUTES))
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL_BIT != 0
    }

    /// `None` for a producer that is not idempotent.
    pub fn stamp(&self) -> Option<ProducerSequence> {
        let stamp = ProducerSequence {
            producer_id: i64::from_be_bytes(self.encoded.field(PRODUCER_ID)),
            epoch: i16::from_be_bytes(self.encoded.field(PRODUCER_EPOCH)),
            sequence: i32::from_be_bytes(self.encoded.field(BASE_SEQUENCE)),
        };
        (stamp.producer_id >= 0).then_some(stamp)
    }

    pub fn records(&self, inflated_payload: Bytes) -> Result<Records, BatchError> {
        let base_timestamp = i64::from_be_bytes(self.encoded.field(BASE_TIMESTAMP));
        Ok(Records::index(
            inflated_payload,
            base_timestamp,
            self.count(),
        )?)
    }

    pub fn whole(&self) -> Encoded {
        self.encoded.clone()
    }

    /// A batch of the same producer with other records, or `None` if it would pass `max_bytes`.
    pub fn rebuild<'a>(
        &self,
        codec: Codec,
        records: impl Iterator<Item = Draft<'a>>,
        max_bytes: usize,
    ) -> Option<Encoded> {
        let (mut count, mut first_timestamp, mut max_timestamp) = (0, None, -1);
        let payload = codec.deflate(max_bytes.checked_sub(BATCH_HEADER_BYTES)?, |out| {
            let mut scratch = Vec::new();
            for record in records {
                record.write(
                    out,
                    *first_timestamp.get_or_insert(record.timestamp),
                    i64::from(count),
                    &mut scratch,
                )?;
                max_timestamp = record.timestamp.max(max_timestamp);
                count += 1;
            }
            Ok(())
        })?;
        let mut header = self.encoded.header;
        (&mut header[LENGTH..]).put_i32((BATCH_HEADER_BYTES - LENGTH - 4 + payload.len()) as i32);
        let mut fields = &mut header[ATTRIBUTES..];
        fields.put_i16(self.attributes() & !CODEC_BITS | codec as i16);
        fields.put_i32(count - 1);
        fields.put_i64(first_timestamp?);
        fields.put_i64(max_timestamp);
        (&mut header[COUNT..]).put_i32(count);
        let mut encoded = Encoded {
            header,
            payload: payload.into(),
        };
        encoded.seal();
        Some(encoded)
    }
}

#[cfg(test)]
mod samples {
    use super::*;

    impl Encoded {
        pub fn reread(&self) -> Batch {
            let batch = Batch::parse(&self.to_bytes()).unwrap();
            batch.verify().unwrap();
            batch
        }
    }

    impl Batch {
        pub fn of<'a>(codec: Codec, records: impl IntoIterator<Item = Draft<'a>>) -> Self {
            Self::blank(false)
                .rebuild(codec, records.into_iter(), usize::MAX)
                .unwrap()
                .reread()
        }

        pub fn of_values<'a>(codec: Codec, values: impl IntoIterator<Item = &'a [u8]>) -> Self {
            let draft = |value| Draft {
                timestamp: 1000,
                key: Some(b"key"),
                value: Some(value),
                headers: Default::default(),
            };
            Self::of(codec, values.into_iter().map(draft))
        }

        pub fn stamped(&self, stamp: ProducerSequence) -> Self {
            let mut encoded = self.whole();
            encoded.restamp(stamp);
            encoded.reread()
        }

        pub fn inflated(&self) -> Records {
            self.records(self.codec.inflate(self.payload(), 1 << 24).unwrap().into())
                .unwrap()
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::wire::HeaderList;

    fn drafts() -> [Draft<'static>; 2] {
        let mut headers = HeaderList::default();
        headers.push(b"h", Some(b"1"));
        headers.push(b"h", None);
        [
            Draft {
                timestamp: 5000,
                key: None,
                value: Some(b""),
                headers,
            },
            Draft {
                timestamp: 10,
                key: Some(b"k"),
                value: None,
                headers: HeaderList::default(),
            },
        ]
    }

    #[test]
    fn rebuilding_keeps_nulls_repeated_headers_and_timestamps_out_of_order() {
        for codec in Codec::ALL {
            let records = Batch::of(codec, drafts()).inflated();
            let (first, second) = (records.get(0), records.get(1));
            assert_eq!(
                (first.timestamp, first.key, first.value),
                (5000, None, Some(&b""[..]))
            );
            assert_eq!(
                first.headers.iter().collect::<Vec<_>>(),
                [(&b"h"[..], Some(&b"1"[..])), (b"h", None)]
            );
            assert_eq!(
                (second.timestamp, second.key, second.value),
                (10, Some(&b"k"[..]), None)
            );
        }
    }

    #[test]
    fn another_decoder_reads_a_restamped_batch() {
        let batch = Batch::of(Codec::None, drafts()).stamped(ProducerSequence {
            producer_id: 9,
            epoch: 2,
            sequence: 40,
        });
        let records = RecordBatchDecoder::decode(&mut batch.whole().to_bytes())
            .unwrap()
            .records;
        let seen: Vec<_> = records
            .iter()
            .map(|r| (r.producer_id, r.producer_epoch, r.sequence, r.timestamp))
            .collect();
        assert_eq!(seen, [(9, 2, 40, 5000), (9, 2, 41, 10)]);
    }

    #[test]
    fn a_restamped_batch_of_any_size_has_the_right_crc() {
        for len in [0, crc::WORTH_PATCHING_BYTES, 300_001] {
            let stamp = ProducerSequence {
                producer_id: 1 << 40,
                epoch: 3,
                sequence: 77,
            };
            let mut encoded = Batch::of_values(Codec::None, [&vec![7; len][..]]).whole();
            encoded.restamp(stamp);
            assert_eq!(encoded.checksum(), encoded.field(CRC));
        }
    }

    #[test]
    fn new_timestamps_leave_a_batch_recognisable_and_new_content_does_not() {
        for codec in Codec::ALL {
            let known_by = |timestamps: [i64; 2], value: &'static [u8]| {
                let draft = |timestamp| Draft {
                    timestamp,
                    key: None,
                    value: Some(value),
                    headers: HeaderList::default(),
                };
                let batch = Batch::of(codec, timestamps.map(draft));
                (batch.crc_without_timestamps(), batch.inflated().digest())
            };
            let first = known_by([1000, 1002], b"a");
            assert_eq!(known_by([7000, 7002], b"a"), first);
            assert_eq!(known_by([7000, 9000], b"a").1, first.1);
            let other = known_by([1000, 1002], b"b");
            assert!(other.0 != first.0 && other.1 != first.1);
        }
    }

    #[test]
    fn any_damage_under_the_checksum_is_refused() {
        let bytes = Batch::of(Codec::None, drafts()).whole().to_bytes();
        for at in (LENGTH..LENGTH + 4).chain(MAGIC..bytes.len()) {
            let mut damaged = bytes.to_vec();
            damaged[at] ^= 0x41;
            assert!(
                Batch::parse(&damaged.into())
                    .and_then(|batch| batch.verify())
                    .is_err(),
                "byte {at}"
            );
        }
    }

    #[test]
    fn damaged_records_are_an_error_or_read_in_full() {
        let batch = Batch::of(Codec::None, drafts());
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let mut payload = batch.payload().to_vec();
            let at = random.usize(..payload.len());
            payload[at] = random.u8(..);
            for record in batch.records(payload.into()).iter().flat_map(Records::iter) {
                assert_eq!(record.headers.iter().count(), record.headers.count());
            }
        }
    }
}

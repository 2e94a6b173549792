//! Records inside a batch.

use std::io::{self, Write};
use std::num::NonZeroU64;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use super::headers::Names;
use super::reader::{length_of, put_varint, varint_len};
use super::{HeaderList, Headers, Reader, WireError};

/// The most that a record's length, attributes, timestamp and offset can take.
const MAX_PREFIX_BYTES: usize = 5 + 1 + 10 + 5;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub timestamp: i64,
    /// From its batch's base offset.
    pub offset_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// Key, value and headers as Kafka encodes them.
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The most this takes at any place in a batch.
    pub fn max_len(&self) -> usize {
        MAX_PREFIX_BYTES + self.body.len()
    }

    #[inline(always)]
    fn read(batch: &mut Reader<'a>, base_timestamp: i64) -> Result<Self, WireError> {
        let Some(bytes) = batch.varbytes()? else {
            return Err(WireError::Invalid("a record has a negative length"));
        };
        let mut reader = Reader::new(bytes, false);
        reader.u8()?;
        let timestamp = base_timestamp.wrapping_add(reader.varint()?);
        let offset_delta = reader.varint()?;
        Ok(Self {
            offset_delta,
            ..Self::split(timestamp, reader.rest())?
        })
    }

    /// Reads a key, value and headers in Kafka's encoding.
    pub fn from_body(timestamp: i64, body: &'a [u8]) -> Result<Self, WireError> {
        let record = Self::split(timestamp, body)?;
        record.headers.check(&mut Names::default()).map(|()| record)
    }

    #[inline(always)]
    fn split(timestamp: i64, body: &'a [u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(body, false);
        let (key, value) = (reader.varbytes()?, reader.varbytes()?);
        let count = usize::try_from(reader.varint()?)
            .map_err(|_| WireError::Invalid("a header count is negative"))?;
        Ok(Self {
            timestamp,
            offset_delta: 0,
            key,
            value,
            headers: Headers {
                count,
                bytes: reader.rest(),
                names: Names::ANY,
            },
            body,
        })
    }
}

/// A record about to be written.
#[derive(Clone, Debug)]
pub struct Draft<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: HeaderList,
}

impl Draft<'_> {
    fn body_len(&self) -> usize {
        let field_len =
            |field: Option<&[u8]>| varint_len(length_of(field)) + field.map_or(0, <[u8]>::len);
        field_len(self.key)
            + field_len(self.value)
            + varint_len(self.headers.count as i64)
            + self.headers.bytes.len()
    }

    /// The most this takes at any place in a batch.
    pub fn max_len(&self) -> usize {
        MAX_PREFIX_BYTES + self.body_len()
    }

    /// `numbers` is scratch space.
    pub(super) fn write(
        &self,
        out: &mut dyn Write,
        base_timestamp: i64,
        offset_delta: i64,
        numbers: &mut Vec<u8>,
    ) -> io::Result<()> {
        let timestamp_delta = self.timestamp.wrapping_sub(base_timestamp);
        let len = 1 + varint_len(timestamp_delta) + varint_len(offset_delta) + self.body_len();
        numbers.clear();
        // The attributes byte is unused and zero, which reads the same as a varint.
        for number in [len as i64, 0, timestamp_delta, offset_delta] {
            put_varint(numbers, number);
        }
        for (len, bytes) in [
            (length_of(self.key), self.key),
            (length_of(self.value), self.value),
            (self.headers.count as i64, Some(&self.headers.bytes[..])),
        ] {
            put_varint(numbers, len);
            out.write_all(numbers)?;
            out.write_all(bytes.unwrap_or_default())?;
            numbers.clear();
        }
        Ok(())
    }
}

/// Encodes the only record of a batch as parts, which share its key and value.
pub(super) fn record_parts(
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: HeaderList,
) -> Vec<Bytes> {
    let varint = |number| {
        let mut bytes = Vec::new();
        put_varint(&mut bytes, number);
        Bytes::from(bytes)
    };
    // Attributes, timestamp delta and offset delta are all zero.
    let mut parts = vec![Bytes::new(), Bytes::from_static(&[0; 3])];
    for field in [key, value] {
        parts.push(varint(length_of(field.as_deref())));
        parts.extend(field);
    }
    parts.extend([varint(headers.count as i64), headers.bytes.into()]);
    parts[0] = varint(parts.iter().map(Bytes::len).sum::<usize>() as i64);
    parts
}

/// Puts records one after another, with no more copying than that takes.
pub struct RecordsBuilder {
    bytes: Vec<u8>,
    starts: Vec<u32>,
    /// Of the records that these are made from.
    base_timestamp: i64,
    names: Names,
}

impl RecordsBuilder {
    /// For records whose headers have no names but those in `like`.
    pub fn new(like: &Records, capacity_bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(capacity_bytes),
            starts: Vec::with_capacity(like.len()),
            base_timestamp: like.base_timestamp,
            names: like.names,
        }
    }

    fn begin(&mut self, record: &Record<'_>, body_len: usize) -> Option<()> {
        self.starts.push(self.bytes.len().try_into().ok()?);
        let timestamp_delta = record.timestamp.wrapping_sub(self.base_timestamp);
        let len = 1 + varint_len(timestamp_delta) + varint_len(record.offset_delta) + body_len;
        for number in [len as i64, 0, timestamp_delta, record.offset_delta] {
            put_varint(&mut self.bytes, number);
        }
        Some(())
    }

    /// `None` past 4 GiB.
    pub fn push(&mut self, record: &Record<'_>) -> Option<()> {
        self.begin(record, record.body.len())?;
        self.bytes.extend_from_slice(record.body);
        Some(())
    }

    /// The record with other headers, and with the value that `write` appends. Also `None` if that
    /// fails, or does not take `value_len` bytes.
    pub fn push_changed(
        &mut self,
        record: &Record<'_>,
        headers: Headers<'_>,
        value_len: usize,
        write: impl FnOnce(&mut Vec<u8>) -> Option<()>,
    ) -> Option<()> {
        let key = record.key.unwrap_or_default();
        let numbers = [
            length_of(record.key),
            value_len as i64,
            headers.count as i64,
        ];
        let numbers_len: usize = numbers.into_iter().map(varint_len).sum();
        self.begin(
            record,
            numbers_len + key.len() + value_len + headers.bytes.len(),
        )?;
        put_varint(&mut self.bytes, numbers[0]);
        self.bytes.extend_from_slice(key);
        put_varint(&mut self.bytes, numbers[1]);
        let end = self.bytes.len() + value_len;
        write(&mut self.bytes).filter(|()| self.bytes.len() == end)?;
        put_varint(&mut self.bytes, numbers[2]);
        self.bytes.extend_from_slice(headers.bytes);
        Some(())
    }

    pub fn finish(self) -> Records {
        Records {
            bytes: self.bytes.into(),
            base_timestamp: self.base_timestamp,
            starts: self.starts,
            names: self.names,
        }
    }
}

/// A batch's records, inflated and known to be well formed.
#[derive(Default)]
pub struct Records {
    bytes: Bytes,
    base_timestamp: i64,
    starts: Vec<u32>,
    names: Names,
}

impl Records {
    pub fn index(bytes: Bytes, base_timestamp: i64, count: usize) -> Result<Self, WireError> {
        let mut starts = Vec::with_capacity(count.min(bytes.len()));
        let mut reader = Reader::new(&bytes, false);
        let (mut names, mut checked) = (Names::default(), None);
        for _ in 0..count {
            starts.push(
                u32::try_from(reader.position())
                    .map_err(|_| WireError::Invalid("it inflates past 4 GiB"))?,
            );
            let headers = Record::read(&mut reader, base_timestamp)?.headers;
            // Debezium gives every record the same ones.
            let encoded = Some((headers.count, headers.bytes));
            if encoded != checked {
                headers.check(&mut names)?;
                checked = encoded;
            }
        }
        if !reader.rest().is_empty() {
            return Err(WireError::Invalid("it has bytes after its last record"));
        }
        Ok(Self {
            bytes,
            base_timestamp,
            starts,
            names,
        })
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// A field of one of these records, with no copy.
    pub fn share(&self, field: &[u8]) -> Bytes {
        self.bytes.slice_ref(field)
    }

    /// Of all the records' headers.
    pub fn names(&self) -> Names {
        self.names
    }

    pub fn len_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Of every key, value and header, and of no timestamp. It reads all the records.
    pub fn digest(&self) -> NonZeroU64 {
        let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
        self.iter().for_each(|record| digest.update(record.body));
        NonZeroU64::new(digest.finalize()).unwrap_or(NonZeroU64::MAX)
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Record<'_> {
        let mut reader = Reader::new(&self.bytes[self.starts[index] as usize..], false);
        let mut record =
            Record::read(&mut reader, self.base_timestamp).expect("`index` has read this record");
        record.headers.names = self.names;
        record
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}

//! Record batches, built ahead of time so that sending one costs only its checksum.

use std::io::{Read, Write};
use std::time::UNIX_EPOCH;

use anyhow::Context;
use bytes::{BufMut, Bytes, BytesMut};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::formats::{Converter, Format, Register, put_sized, put_zigzag};
use crate::shop::Table;

const HEADER_BYTES: usize = 61;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const TIMESTAMPS: usize = 27;

/// What Debezium 3.6 puts on every record.
const HEADERS: [(&str, &str); 4] = [
    ("__debezium.context.connectorLogicalName", "shop"),
    ("__debezium.context.taskId", "0"),
    ("__debezium.context.connectorName", "postgresql"),
    (
        "__debezium.context.runId",
        "01a2adce-d458-76a9-b358-5131ce852ba3",
    ),
];

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Codec {
    #[default]
    None = 0,
    Lz4 = 3,
    Zstd = 4,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Recipe {
    #[arg(long, value_enum, default_value_t)]
    pub codec: Codec,
    /// The most that a batch of several records holds, before compression
    #[arg(long, default_value_t = 16 << 10)]
    pub batch_bytes: usize,
    /// The share of events whose table has lost a column
    #[arg(long, default_value_t = 0.0)]
    pub violating: f64,
    /// Grows one text of each row to this size
    #[arg(long, default_value_t = 0)]
    pub padding_bytes: usize,
}

#[derive(Clone)]
pub struct Batch {
    pub bytes: Bytes,
    pub events: usize,
    pub violating: usize,
}

impl Batch {
    /// Does only what its codec's library must, into a buffer that is large enough already.
    pub fn inflate(
        &self,
        codec: Codec,
        zstd: &mut zstd::bulk::Decompressor<'_>,
        into: &mut Vec<u8>,
    ) -> std::io::Result<usize> {
        let payload = &self.bytes[HEADER_BYTES..];
        into.clear();
        match codec {
            Codec::None => Ok(0),
            Codec::Lz4 => FrameDecoder::new(payload).read_to_end(into),
            Codec::Zstd => zstd.decompress_to_buffer(payload, into),
        }
    }

    /// Gives the batch the present time, and a producer's id and sequence number.
    pub fn stamp(&mut self, producer: Option<(i64, i32)>) {
        let mut bytes = BytesMut::from(std::mem::take(&mut self.bytes));
        let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let (id, sequence) = producer.unwrap_or((-1, -1));
        let mut fields = &mut bytes[TIMESTAMPS..];
        fields.put_i64(now_ms);
        fields.put_i64(now_ms);
        fields.put_i64(id);
        fields.put_i16(if producer.is_some() { 0 } else { -1 });
        fields.put_i32(sequence);
        let crc = crc_fast::crc32_iscsi(&bytes[ATTRIBUTES..]);
        (&mut bytes[CRC..]).put_u32(crc);
        self.bytes = bytes.freeze();
    }
}

#[derive(Default)]
pub struct Draft {
    records: Vec<u8>,
    count: usize,
    violating: usize,
}

impl Draft {
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>, headers: &[(&str, &str)]) {
        // No attributes, and the batch's own time.
        let mut record = vec![0, 0];
        put_zigzag(&mut record, self.count as i64);
        put_sized(&mut record, key);
        match value {
            Some(value) => put_sized(&mut record, value),
            None => put_zigzag(&mut record, -1),
        }
        put_zigzag(&mut record, headers.len() as i64);
        for (name, value) in headers {
            put_sized(&mut record, name.as_bytes());
            put_sized(&mut record, value.as_bytes());
        }
        put_sized(&mut self.records, &record);
        self.count += 1;
    }

    pub fn finish(self, codec: Codec) -> anyhow::Result<Batch> {
        let payload = match codec {
            Codec::None => self.records,
            Codec::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(&self.records)?;
                encoder.finish()?
            }
            // As a stream, like the Java client's, which does not state its size.
            Codec::Zstd => zstd::encode_all(&self.records[..], zstd::DEFAULT_COMPRESSION_LEVEL)?,
        };
        let mut bytes = BytesMut::with_capacity(HEADER_BYTES + payload.len());
        bytes.put_i64(0);
        bytes.put_i32((HEADER_BYTES - 12 + payload.len()) as i32);
        bytes.put_i32(-1);
        bytes.put_i8(2);
        bytes.resize(ATTRIBUTES, 0);
        bytes.put_i16(codec as i16);
        bytes.put_i32(self.count as i32 - 1);
        bytes.resize(HEADER_BYTES - 4, 0);
        bytes.put_i32(self.count as i32);
        bytes.put_slice(&payload);
        let mut batch = Batch {
            bytes: bytes.freeze(),
            events: self.count,
            violating: self.violating,
        };
        batch.stamp(None);
        Ok(batch)
    }
}

pub struct Event {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub violates: bool,
    is_delete: bool,
}

/// A table and its converters.
pub struct Source {
    pub table: Table,
    key: Converter,
    value: Converter,
    value_without_column: Option<Converter>,
    random: fastrand::Rng,
}

impl Source {
    pub fn new(
        mut table: Table,
        format: Format,
        may_violate: bool,
        register: Register<'_>,
    ) -> anyhow::Result<Self> {
        let mut converter = |side, schema| {
            let subject = format!("{}-{side}", table.topic);
            Converter::new(format, schema, &subject, register)
        };
        Ok(Self {
            key: converter("key", table.key_schema())?,
            value: converter("value", table.envelope_schema(false))?,
            value_without_column: may_violate
                .then(|| converter("value", table.envelope_schema(true)))
                .transpose()?,
            random: table.random.fork(),
            table,
        })
    }

    fn violating(&self) -> anyhow::Result<&Converter> {
        (self.value_without_column.as_ref()).context("the table has no violating schema")
    }

    pub fn event(&mut self, recipe: Recipe) -> anyhow::Result<Event> {
        let violates = self.random.f64() < recipe.violating;
        let change = self.table.change(violates, recipe.padding_bytes);
        Ok(Event {
            key: self.key.write(&change.key)?,
            value: match violates {
                true => self.violating()?.write(&change.envelope)?,
                false => self.value.write(&change.envelope)?,
            },
            violates,
            is_delete: change.is_delete,
        })
    }

    pub fn batch(&mut self, recipe: Recipe) -> anyhow::Result<Batch> {
        let mut draft = Draft::default();
        loop {
            let Event {
                key,
                value,
                violates,
                is_delete,
            } = self.event(recipe)?;
            let (full_bytes, count) = (draft.records.len(), draft.count);
            draft.push(&key, Some(&value), &HEADERS);
            // A tombstone always passes, so a violating delete gets none.
            if is_delete && !violates {
                draft.push(&key, None, &HEADERS);
            }
            if count > 0 && HEADER_BYTES + draft.records.len() > recipe.batch_bytes {
                draft.records.truncate(full_bytes);
                draft.count = count;
                return draft.finish(recipe.codec);
            }
            draft.violating += usize::from(violates);
            if draft.records.len() >= recipe.batch_bytes {
                return draft.finish(recipe.codec);
            }
        }
    }

    /// Shows that the checks are on: an event that lacks a column, and one that lacks its last byte.
    pub fn probe(&mut self) -> anyhow::Result<Batch> {
        let mut draft = Draft::default();
        let change = self.table.change(true, 1);
        let value = self.violating()?.write(&change.envelope)?;
        draft.push(&self.key.write(&change.key)?, Some(&value), &HEADERS);
        let change = self.table.change(false, 1);
        let value = self.value.write(&change.envelope)?;
        let cut = &value[..value.len() - 1];
        draft.push(&self.key.write(&change.key)?, Some(cut), &HEADERS);
        draft.violating = 2;
        draft.finish(Codec::None)
    }
}

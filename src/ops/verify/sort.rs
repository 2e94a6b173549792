//! Sorts entries by their key's hash in bounded memory: in runs, which wait in one unnamed
//! temporary file and are then merged. The entries of one key keep their order.
//!
//! A hash needs no collation, so the table and the topic can each be read in any order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Cursor, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};

use bytes::{Buf, BufMut, TryGetError};

use super::key::Key;
use super::row::{At, Effect, Entry, Row};
use crate::wire::Place;

/// A run that the processor's cache holds is put in order much sooner.
pub const RUN_BYTES: usize = 4 << 20;
const BLOCK_BYTES: usize = 128 << 10;
/// For the buffers of all runs together, while they are merged.
const MERGE_BYTES: usize = 16 << 20;
/// A key's hash, and the length of the rest.
const HEADER_BYTES: usize = 20;

pub struct Sorter {
    run_bytes: usize,
    entries: Vec<u8>,
    /// Each entry's hash in two halves, which need no padding, and where it starts and ends.
    index: Vec<(u64, u64, u32, u32)>,
    file: Option<Arc<File>>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(run_bytes: usize) -> Self {
        Self {
            run_bytes,
            entries: Vec::new(),
            index: Vec::new(),
            file: None,
            runs: Vec::new(),
        }
    }

    pub fn push(&mut self, entry: &Entry) -> io::Result<()> {
        let (hash, start) = (entry.key.hash, self.entries.len() as u32);
        encode(entry, &mut self.entries);
        let end = self.entries.len() as u32;
        (self.index).push(((hash >> 64) as u64, hash as u64, start, end));
        if self.entries.len() >= self.run_bytes {
            let file = match self.file.clone() {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile()?.into()).clone(),
            };
            let start = self.runs.last().map_or(0, |run| run.end);
            let bytes = self.entries.len() + HEADER_BYTES * self.index.len();
            self.write_run(BufWriter::with_capacity(1 << 18, &*file))?;
            self.runs.push(start..start + bytes as u64);
        }
        Ok(())
    }

    fn write_run(&mut self, mut out: impl Write) -> io::Result<()> {
        self.index.sort_unstable();
        for (high, low, start, end) in self.index.drain(..) {
            out.write_all([high, low].map(u64::to_be_bytes).as_flattened())?;
            out.write_all(&(end - start).to_be_bytes())?;
            out.write_all(&self.entries[start as usize..end as usize])?;
        }
        self.entries.clear();
        out.flush()
    }

    /// The last run stays in memory, so a small table needs no disk.
    pub fn finish(mut self) -> io::Result<Sorted> {
        let mut last = Vec::with_capacity(self.entries.len() + HEADER_BYTES * self.index.len());
        self.write_run(&mut last)?;
        let buffer_bytes = (MERGE_BYTES / self.runs.len().max(1)).clamp(1 << 10, 1 << 18);
        let mut runs: Vec<Box<dyn Read + Send>> = Vec::new();
        for (range, file) in self.runs.into_iter().zip(self.file.iter().cycle()) {
            let run = Run(file.clone(), range);
            runs.push(Box::new(BufReader::with_capacity(buffer_bytes, run)));
        }
        runs.push(Box::new(Cursor::new(last)));
        let (sender, blocks) = mpsc::sync_channel(4);
        std::thread::Builder::new().spawn(move || {
            // With nobody left to read, there is nobody to tell either.
            let merged = merge(runs, |block| sender.send(Ok(block)).is_ok());
            let _ = sender.send(merged.map(|()| Vec::new()));
        })?;
        let mut sorted = Sorted {
            blocks,
            block: Vec::new(),
            at: 0,
        };
        sorted.next_block()?;
        Ok(sorted)
    }
}

/// The part of the file that is still to be read.
struct Run(Arc<File>, Range<u64>);

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min((self.1.end - self.1.start) as usize);
        let read = self.0.read_at(&mut buffer[..most], self.1.start)?;
        self.1.start += read as u64;
        Ok(read)
    }
}

/// The hash, the run and the length of a run's next entry.
type Head = Reverse<(u128, usize, u32)>;

fn next_head(run: &mut impl Read, number: usize) -> io::Result<Option<Head>> {
    let mut header = [0; HEADER_BYTES];
    let read = run.read(&mut header)?;
    if read == 0 {
        return Ok(None);
    }
    run.read_exact(&mut header[read..])?;
    let mut header = &header[..];
    Ok(Some(Reverse((header.get_u128(), number, header.get_u32()))))
}

/// Gives blocks of whole entries, none of them empty, for as long as `take` takes them.
fn merge(mut runs: Vec<Box<dyn Read + Send>>, take: impl Fn(Vec<u8>) -> bool) -> io::Result<()> {
    let mut heads = BinaryHeap::new();
    for (number, run) in runs.iter_mut().enumerate() {
        heads.extend(next_head(run, number)?);
    }
    while !heads.is_empty() {
        let mut block = Vec::with_capacity(2 * BLOCK_BYTES);
        while let Some(mut head) = heads.peek_mut().filter(|_| block.len() < BLOCK_BYTES) {
            let Reverse((hash, number, length)) = *head;
            block.put_u128(hash);
            block.put_u32(length);
            let start = block.len();
            block.resize(start + length as usize, 0);
            runs[number].read_exact(&mut block[start..])?;
            match next_head(&mut runs[number], number)? {
                Some(next) => *head = next,
                None => drop(PeekMut::pop(head)),
            }
        }
        if !take(block) {
            break;
        }
    }
    Ok(())
}

/// The runs are merged on a thread of their own, which ends with an empty block.
pub struct Sorted {
    blocks: mpsc::Receiver<io::Result<Vec<u8>>>,
    block: Vec<u8>,
    at: usize,
}

impl Sorted {
    fn next_block(&mut self) -> io::Result<()> {
        (self.block, self.at) = (self.blocks.recv().map_err(io::Error::other)??, 0);
        Ok(())
    }

    pub fn next_hash(&self) -> Option<u128> {
        (&self.block[self.at..]).try_get_u128().ok()
    }

    /// The next entry, if its key has this hash.
    pub fn next_of(&mut self, hash: u128) -> io::Result<Option<Entry>> {
        let mut rest = &self.block[self.at..];
        if rest.try_get_u128().ok() != Some(hash) {
            return Ok(None);
        }
        let length = rest.get_u32() as usize;
        let entry = decode(hash, &rest[..length])?;
        self.at += HEADER_BYTES + length;
        if self.at == self.block.len() {
            self.next_block()?;
        }
        Ok(Some(entry))
    }
}

fn encode(Entry { key, effect, row }: &Entry, out: &mut Vec<u8>) {
    out.put_u8(*effect as u8);
    out.put_i8(row.copies as i8);
    out.put_u16(row.table);
    out.put_i32(row.at.map_or(-1, |at| at.partition));
    if let Some(at) = row.at {
        out.put_i64(at.place.first_offset);
        out.put_i64(at.place.offset);
        out.put_i64(at.timestamp);
    }
    out.put_u16(row.columns.len() as u16);
    row.columns.iter().for_each(|it| out.put_u64(*it));
    out.put_slice(&key.packed);
}

fn decode(hash: u128, mut bytes: &[u8]) -> Result<Entry, TryGetError> {
    let effect = match bytes.try_get_u8()? {
        it if it == Effect::Replace as u8 => Effect::Replace,
        it if it == Effect::Unreadable as u8 => Effect::Unreadable,
        _ => Effect::Add,
    };
    let (copies, table) = (bytes.try_get_i8()?.into(), bytes.try_get_u16()?);
    let at = match bytes.try_get_i32()? {
        ..0 => None,
        partition => Some(At {
            partition,
            place: Place {
                first_offset: bytes.try_get_i64()?,
                offset: bytes.try_get_i64()?,
            },
            timestamp: bytes.try_get_i64()?,
        }),
    };
    let count = usize::from(bytes.try_get_u16()?);
    let (columns, packed) = bytes.split_at((8 * count).min(bytes.len()));
    let columns = columns
        .as_chunks()
        .0
        .iter()
        .map(|it| u64::from_be_bytes(*it));
    let (columns, packed) = (columns.collect(), packed.to_vec());
    Ok(Entry {
        key: Key { hash, packed },
        effect,
        row: Row {
            copies,
            table,
            columns,
            at,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::Datum;

    #[test]
    fn entries_come_back_whole_by_key_and_within_a_key_in_their_order() {
        let mut chance = fastrand::Rng::with_seed(12);
        for run_bytes in [1, 700, RUN_BYTES] {
            let entry = |offset: i64| Entry {
                key: Key::of(&[Datum::Integer(chance.i128(0..40))]),
                effect: [Effect::Replace, Effect::Unreadable, Effect::Add][chance.usize(..3)],
                row: Row {
                    copies: chance.i64(-1..2),
                    table: chance.u16(..),
                    columns: vec![chance.u64(..); chance.usize(..4)],
                    at: chance.bool().then_some(At {
                        partition: 3,
                        place: Place {
                            first_offset: offset - 1,
                            offset,
                        },
                        timestamp: -1,
                    }),
                },
            };
            let mut entries = Vec::from_iter((0..500).map(entry));
            let mut sorter = Sorter::new(run_bytes);
            entries.iter().for_each(|it| sorter.push(it).unwrap());
            let (mut sorted, mut found) = (sorter.finish().unwrap(), Vec::new());
            while let Some(hash) = sorted.next_hash() {
                found.extend(sorted.next_of(hash).unwrap());
            }
            entries.sort_by_key(|it| it.key.hash);
            assert_eq!(found, entries, "runs of {run_bytes} bytes");
        }
    }
}

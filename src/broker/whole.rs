//! Joins chunks for headgate's own readers, which read a topic forwards through librdkafka.

use std::ffi::CStr;
use std::{ptr, slice};

use bytes::Bytes;
use lru::LruCache;
use rdkafka::Message;
use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;

use crate::chunk::{self, Label};
use crate::content::{Damage, Restored};
use crate::wire::HeaderList;

/// Two of the largest records at once. The groups untouched for longest give way, which are those
/// that a failed write left unfinished.
const MAX_UNFINISHED_BYTES: usize = 288 << 20;
const GROUP_BYTES: usize = 256;

/// A record, with its chunks joined if it had any. A claim check's pointer stays a pointer.
#[derive(Clone, Debug)]
pub struct Whole {
    pub partition: i32,
    /// That of its last chunk.
    pub offset: i64,
    pub first_offset: i64,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: HeaderList,
}

/// A record's headers. Use this and not `Message::headers`, which panics on a name that is not UTF-8.
#[expect(unsafe_code)]
pub fn headers_of(record: &BorrowedMessage<'_>) -> HeaderList {
    let mut headers = HeaderList::default();
    let (mut list, mut name, mut value, mut len) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    // SAFETY: the message owns the list and all that it points to, and outlives this function. When
    // a call succeeds, librdkafka has set `name` to a C string, and `value` to null or `len` bytes.
    unsafe {
        let mut status = rd_kafka_message_headers(record.ptr(), &mut list);
        while status == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            status = rd_kafka_header_get_all(
                list,
                headers.view().count(),
                &mut name,
                &mut value,
                &mut len,
            );
            if status == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                let value =
                    (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), len));
                headers.push(CStr::from_ptr(name).to_bytes(), value);
            }
        }
    }
    headers
}

struct Group {
    first_offset: i64,
    next: usize,
    content: Vec<u8>,
}

/// Serves one topic.
pub struct Joiner {
    groups: LruCache<(i32, String), Group>,
    unfinished_bytes: usize,
}

impl Default for Joiner {
    fn default() -> Self {
        Self {
            groups: LruCache::unbounded(),
            unfinished_bytes: 0,
        }
    }
}

impl Joiner {
    /// `None` for any chunk but a group's last. A group that began before the reader did is
    /// `Damage::Missing`.
    pub fn push(&mut self, record: &BorrowedMessage<'_>) -> Result<Option<Whole>, Damage> {
        self.push_stored(Whole {
            partition: record.partition(),
            offset: record.offset(),
            first_offset: record.offset(),
            timestamp: record.timestamp().to_millis().unwrap_or(-1),
            key: record.key().map(Bytes::copy_from_slice),
            value: record.payload().map(Bytes::copy_from_slice),
            headers: headers_of(record),
        })
    }

    /// As `push`, for a record or chunk that was fetched in another way.
    pub fn push_stored(&mut self, record: Whole) -> Result<Option<Whole>, Damage> {
        let Some(label) = Label::read(record.headers.view())? else {
            return Ok(Some(record));
        };

        let (is_last, key) = (label.is_last(), (record.partition, label.group));
        let mut group = match self.groups.pop(&key) {
            Some(group) => {
                self.unfinished_bytes -= GROUP_BYTES + group.content.len();
                group
            }
            None => Group {
                first_offset: record.offset,
                next: 0,
                content: Vec::new(),
            },
        };
        if label.index == group.next {
            group
                .content
                .extend_from_slice(record.value.as_deref().unwrap_or_default());
            group.next += 1;
        }
        if is_last {
            if group.next != label.count {
                return Err(Damage::Missing);
            }
            let (key, headers) = (record.key.as_deref(), record.headers.view());
            let Restored {
                key,
                value,
                headers,
            } = chunk::HEADERS.restore(key, headers, group.content.into())?;
            return Ok(Some(Whole {
                first_offset: group.first_offset,
                key,
                value,
                headers,
                ..record
            }));
        }
        self.unfinished_bytes += GROUP_BYTES + group.content.len();
        self.groups.put(key, group);
        while self.unfinished_bytes > MAX_UNFINISHED_BYTES
            && let Some((_, group)) = self.groups.pop_lru()
        {
            self.unfinished_bytes -= GROUP_BYTES + group.content.len();
        }
        Ok(None)
    }
}

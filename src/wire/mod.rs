//! Kafka's frames and record batches.
//!
//! Whatever a client sends is read here, by code that checks each length against the bytes
//! present. `kafka-protocol` allocates from counts on the wire, so it decodes only what brokers
//! answer.

mod batch;
mod compression;
mod crc;
pub mod fetch;
mod frame;
mod headers;
mod owned;
pub mod produce;
mod reader;
mod record;
mod stored;

pub use batch::{BATCH_HEADER_BYTES, Batch, BatchError, Encoded, ProducerSequence};
pub use compression::{Codec, InflateError, compresses_to};
pub use frame::{Request, RequestHeader, api_of, decode_response, encode_response};
pub use headers::{HeaderList, Headers};
pub use owned::{OwnedRecord, Place, StoredRecord};
pub use reader::{Reader, WireError};
pub use record::{Draft, Record, Records, RecordsBuilder};
pub use stored::StoredBatch;

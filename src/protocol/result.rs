//! What a producer is told about each batch.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::protocol::StrBytes;

use crate::wire::BatchError;
use crate::wire::produce::TopicPartition;

pub type BatchResult = Result<Ack, ProduceError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub base_offset: i64,
    pub log_append_time_ms: i64,
    pub log_start_offset: i64,
}

impl Ack {
    pub const NOTHING_WRITTEN: Self = Self {
        base_offset: -1,
        log_append_time_ms: -1,
        log_start_offset: -1,
    };

    pub fn from_broker(response: PartitionProduceResponse) -> BatchResult {
        match ResponseError::try_from_code(response.error_code) {
            None | Some(ResponseError::DuplicateSequenceNumber) => Ok(Self {
                base_offset: response.base_offset,
                log_append_time_ms: response.log_append_time_ms,
                log_start_offset: response.log_start_offset,
            }),
            Some(_) => Err(ProduceError(Box::new(response))),
        }
    }
}

/// An error for one batch, ours or the broker's with its leader hint.
#[derive(Clone, Debug, PartialEq)]
pub struct ProduceError(Box<PartitionProduceResponse>);

impl ProduceError {
    pub fn new(error: ResponseError, reason: impl std::fmt::Display) -> Self {
        let response = PartitionProduceResponse::default()
            .with_error_code(error.code())
            .with_base_offset(-1)
            .with_error_message(Some(StrBytes::from_string(format!("headgate: {reason}"))));
        Self(Box::new(response))
    }

    /// Every client retries NOT_ENOUGH_REPLICAS with no new epoch and no metadata refresh.
    pub fn try_again(reason: impl std::fmt::Display) -> Self {
        Self::new(ResponseError::NotEnoughReplicas, reason)
    }

    /// Retriable too, and tells the client that the batch may be written.
    pub fn in_doubt(reason: impl std::fmt::Display) -> Self {
        Self::new(ResponseError::RequestTimedOut, reason)
    }

    pub fn out_of_time() -> Self {
        Self::try_again(
            "the request's timeout passed while it was received and worked on, or while it waited \
             for memory or for earlier requests; if this goes on, raise the client's timeout",
        )
    }

    /// Makes a transactional client abort, and most take a new epoch. The Java client would retry
    /// with a log start offset of -1, and start over in the same epoch with a higher one.
    pub fn abort_transaction(cause: &str) -> Self {
        let reason = format!("abort the transaction and send it again: {cause}");
        let mut refusal = Self::new(ResponseError::UnknownProducerId, reason);
        refusal.0.log_start_offset = -2;
        refusal
    }

    pub fn error(&self) -> ResponseError {
        ResponseError::try_from_code(self.0.error_code).unwrap_or(ResponseError::UnknownServerError)
    }

    pub fn reason(&self) -> &str {
        self.0.error_message.as_deref().unwrap_or_default()
    }

    /// The records that the broker names as the cause, by their index in the piece it was sent.
    pub fn refused_records(&self) -> impl Iterator<Item = usize> {
        self.0
            .record_errors
            .iter()
            .filter_map(|error| usize::try_from(error.batch_index).ok())
    }

    /// Whether the broker objects to the batch's producer id, epoch or sequence numbers.
    pub fn disputes_sequence(&self) -> bool {
        use ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber, UnknownProducerId};
        matches!(
            self.error(),
            OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch
        )
    }

    /// Whether a broker that answers this has certainly not appended the batch. Leader errors and
    /// timeouts can follow an append.
    pub fn is_definite(&self) -> bool {
        use ResponseError::*;
        matches!(
            self.error(),
            MessageTooLarge
                | RecordListTooLarge
                | InvalidRecord
                | InvalidTimestamp
                | CorruptMessage
                | NotEnoughReplicas
                | TopicAuthorizationFailed
                | TransactionalIdAuthorizationFailed
        )
    }

    /// The same refusal, once part of the batch may be in the log.
    pub fn after_a_write(mut self) -> Self {
        if self.error() == ResponseError::NotEnoughReplicas {
            self.0.error_code = ResponseError::RequestTimedOut.code();
        }
        self
    }
}

impl From<BatchError> for ProduceError {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::Checksum => Self::new(ResponseError::CorruptMessage, error),
            BatchError::Invalid(_) => Self::new(ResponseError::InvalidRecord, error),
        }
    }
}

pub fn produce_response(
    results: impl Iterator<Item = (TopicPartition, BatchResult)>,
) -> ProduceResponse {
    let mut topics: Vec<TopicProduceResponse> = Vec::new();
    for (target, result) in results {
        let partition = match result {
            Ok(ack) => PartitionProduceResponse::default()
                .with_base_offset(ack.base_offset)
                .with_log_append_time_ms(ack.log_append_time_ms)
                .with_log_start_offset(ack.log_start_offset),
            Err(refusal) => *refusal.0,
        }
        .with_index(target.partition);
        match topics
            .last_mut()
            .filter(|topic| topic.name.as_str() == &*target.topic)
        {
            Some(topic) => topic.partition_responses.push(partition),
            None => topics.push(
                TopicProduceResponse::default()
                    .with_name(StrBytes::from_string(target.topic.to_string()).into())
                    .with_partition_responses(vec![partition]),
            ),
        }
    }
    ProduceResponse::default().with_responses(topics)
}

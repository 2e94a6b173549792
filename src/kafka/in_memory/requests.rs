//! The requests that headgate makes on its own connections and on its clients'.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::broker::Broker;
use crate::wire::{Batch, RequestHeader, encode_response};

pub const HOST: &str = "in-memory";
pub const PORT: i32 = 9092;

/// Makes a response, with the help of chance where a broker has a choice.
type Handler<R> = fn(&mut Broker, R, &mut fastrand::Rng) -> <R as Request>::Response;

pub fn answer(broker: &mut Broker, frame: Bytes, random: &mut fastrand::Rng) -> Bytes {
    let (header, body_offset) = RequestHeader::decode(&frame).unwrap();
    let exchange = Exchange {
        body: frame.slice(body_offset..),
        header,
        broker,
        random,
    };
    match exchange.header.api {
        // With no range given, headgate takes the version that it wants.
        ApiKey::ApiVersions => exchange.with(|_, _: ApiVersionsRequest, _| Default::default()),
        ApiKey::Metadata => exchange.with(metadata),
        ApiKey::ListOffsets => exchange.with(list_offsets),
        ApiKey::Fetch => exchange.with(fetch),
        ApiKey::Produce => exchange.with(produce),
        ApiKey::InitProducerId => exchange.with(init_producer_id),
        ApiKey::AddPartitionsToTxn => exchange.with(add_partitions),
        ApiKey::EndTxn => exchange.with(end_transaction),
        ApiKey::FindCoordinator => exchange.with(|_, _: FindCoordinatorRequest, _| {
            let response = FindCoordinatorResponse::default();
            response.with_host(HOST.into()).with_port(PORT)
        }),
        api => panic!("the in-memory Kafka does not answer {api:?}"),
    }
}

struct Exchange<'a> {
    header: RequestHeader,
    body: Bytes,
    broker: &'a mut Broker,
    random: &'a mut fastrand::Rng,
}

impl Exchange<'_> {
    fn with<R: Request>(mut self, handler: Handler<R>) -> Bytes {
        let request = R::decode(&mut self.body, self.header.version).unwrap();
        encode_response(&self.header, &handler(self.broker, request, self.random)).unwrap()
    }
}

fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

fn metadata(
    broker: &mut Broker,
    request: MetadataRequest,
    _: &mut fastrand::Rng,
) -> MetadataResponse {
    let topics = request.topics.unwrap().into_iter().map(|asked| {
        let found = broker.topics.get(asked.name.as_ref().unwrap().as_str());
        let answer = MetadataResponseTopic::default().with_name(asked.name);
        let Some(topic) = found else {
            return answer.with_error_code(ResponseError::UnknownTopicOrPartition.code());
        };
        let partition = |index| MetadataResponsePartition::default().with_partition_index(index);
        answer
            .with_topic_id(topic.id)
            .with_partitions((0..topic.partitions.len() as i32).map(partition).collect())
    });
    let node = MetadataResponseBroker::default();
    MetadataResponse::default()
        .with_brokers(vec![node.with_host(HOST.into()).with_port(PORT)])
        .with_topics(topics.collect())
}

fn list_offsets(
    broker: &mut Broker,
    mut request: ListOffsetsRequest,
    _: &mut fastrand::Rng,
) -> ListOffsetsResponse {
    let topic = request.topics.remove(0);
    let partitions = topic.partitions.iter().map(|asked| {
        let partition = broker.partition(&topic.name, asked.partition_index);
        let offset = partition.map(|partition| match asked.timestamp {
            -1 => partition.offsets.end,
            -2 => partition.offsets.start,
            time => (partition.records_from(0))
                .find(|record| record.content.timestamp >= time)
                .map_or(-1, |record| record.place.offset),
        });
        ListOffsetsPartitionResponse::default()
            .with_partition_index(asked.partition_index)
            .with_error_code(code(&offset))
            .with_offset(offset.unwrap_or(-1))
    });
    let answer = ListOffsetsTopicResponse::default().with_partitions(partitions.collect());
    ListOffsetsResponse::default().with_topics(vec![answer.with_name(topic.name)])
}

fn fetch(
    broker: &mut Broker,
    mut request: FetchRequest,
    random: &mut fastrand::Rng,
) -> FetchResponse {
    let topic = request.topics.remove(0);
    let asked = &topic.partitions[0];
    // A response ends with its segment, so it may hold less than it has room for.
    let max_batches = [random.usize(1..4), usize::MAX][usize::from(random.u8(..8) > 0)];
    let partition = broker.partition(&topic.topic, asked.partition);
    let batches = partition.and_then(|it| it.fetch(asked.fetch_offset, max_batches));
    let partition = PartitionData::default()
        .with_partition_index(asked.partition)
        .with_error_code(code(&batches))
        .with_records(batches.ok());
    let answer = FetchableTopicResponse::default().with_partitions(vec![partition]);
    FetchResponse::default().with_responses(vec![answer.with_topic(topic.topic)])
}

fn produce(broker: &mut Broker, request: ProduceRequest, _: &mut fastrand::Rng) -> ProduceResponse {
    let transactional_id = request.transactional_id.as_ref().map(|id| id.as_str());
    let topics = request.topic_data.into_iter().map(|topic| {
        let partitions = topic.partition_data.into_iter().map(|data| {
            let batch = Batch::parse(&data.records.unwrap()).unwrap();
            let first = broker.append((&topic.name, data.index), &batch, transactional_id);
            PartitionProduceResponse::default()
                .with_index(data.index)
                .with_error_code(code(&first))
                .with_base_offset(first.unwrap_or(-1))
        });
        TopicProduceResponse::default()
            .with_partition_responses(partitions.collect())
            .with_name(topic.name)
    });
    ProduceResponse::default().with_responses(topics.collect())
}

fn init_producer_id(
    broker: &mut Broker,
    request: InitProducerIdRequest,
    _: &mut fastrand::Rng,
) -> InitProducerIdResponse {
    let timeout = Duration::from_millis(request.transaction_timeout_ms as u64);
    let issued = match request.transactional_id {
        Some(id) => broker.init_transactional(&id, timeout),
        None => Ok((broker.new_producer_id(), 0)),
    };
    let (id, epoch) = issued.unwrap_or((-1, -1));
    InitProducerIdResponse::default()
        .with_error_code(code(&issued))
        .with_producer_id(id.into())
        .with_producer_epoch(epoch)
}

fn add_partitions(
    broker: &mut Broker,
    mut request: AddPartitionsToTxnRequest,
    _: &mut fastrand::Rng,
) -> AddPartitionsToTxnResponse {
    let topic = request.v3_and_below_topics.remove(0);
    let id = &request.v3_and_below_transactional_id;
    let producer = (
        request.v3_and_below_producer_id.0,
        request.v3_and_below_producer_epoch,
    );
    let partitions = topic.partitions.iter().map(|index| {
        let joined = broker.join_transaction(id, producer, (&topic.name, *index));
        AddPartitionsToTxnPartitionResult::default()
            .with_partition_index(*index)
            .with_partition_error_code(code(&joined))
    });
    let answer = AddPartitionsToTxnTopicResult::default()
        .with_results_by_partition(partitions.collect())
        .with_name(topic.name);
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(vec![answer])
}

fn end_transaction(
    broker: &mut Broker,
    request: EndTxnRequest,
    random: &mut fastrand::Rng,
) -> EndTxnResponse {
    let ended = broker.end_transaction(
        &request.transactional_id,
        (request.producer_id.0, request.producer_epoch),
        request.committed,
        Duration::from_millis(random.u64(..4).saturating_sub(2)),
    );
    EndTxnResponse::default().with_error_code(code(&ended))
}

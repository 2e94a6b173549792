//! A bare, blocking Kafka client for a cluster of one broker. Any error ends the benchmark, since
//! a retry would be measured as work.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiVersionsRequest, FetchRequest, InitProducerIdRequest, MetadataRequest, ProduceRequest,
    RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::batches::Batch;

const PRODUCE_VERSION: i16 = 11;
const FETCH_VERSION: i16 = 12;
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Connection {
    socket: TcpStream,
    frame: BytesMut,
    producer_id: Option<i64>,
    sequences: HashMap<TopicName, i32>,
}

impl Connection {
    pub fn open(address: &str) -> anyhow::Result<Self> {
        let socket = TcpStream::connect(address).with_context(|| format!("reaching {address}"))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        let mut connection = Self::on(socket);
        connection.call(&ApiVersionsRequest::default(), 2)?;
        Ok(connection)
    }

    fn on(socket: TcpStream) -> Self {
        Self {
            socket,
            frame: BytesMut::new(),
            producer_id: None,
            sequences: HashMap::new(),
        }
    }

    /// For reading acknowledgements on another thread.
    pub fn reader(&self) -> anyhow::Result<Self> {
        Ok(Self::on(self.socket.try_clone()?))
    }

    /// The address that the broker is advertised at.
    pub fn broker(&mut self) -> anyhow::Result<String> {
        let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
        let brokers = self.call(&no_topics, 12)?.brokers;
        let broker = brokers.first().context("no broker")?;
        Ok(format!("{}:{}", broker.host, broker.port))
    }

    pub fn become_idempotent(&mut self) -> anyhow::Result<()> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        // A new broker has no ids to give for a moment.
        for _ in 0..600 {
            let response = self.call(&request, 4)?;
            if response.error_code == 0 {
                self.producer_id = Some(response.producer_id.0);
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        bail!("the broker gives no producer id")
    }

    pub fn produce(&mut self, topic: &TopicName, batch: &mut Batch) -> anyhow::Result<()> {
        let sequence = self.sequences.entry(topic.clone()).or_default();
        batch.stamp(self.producer_id.map(|id| (id, *sequence)));
        *sequence += batch.events as i32;
        let partition = PartitionProduceData::default().with_records(Some(batch.bytes.clone()));
        let topic = TopicProduceData::default()
            .with_name(topic.clone())
            .with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(PATIENCE.as_millis() as i32)
            .with_topic_data(vec![topic]);
        self.send(&request, PRODUCE_VERSION)
    }

    pub fn await_ack(&mut self) -> anyhow::Result<()> {
        let response = self.receive::<ProduceRequest>(PRODUCE_VERSION)?;
        let topic = response.responses.first().context("no topic")?;
        let partition = topic.partition_responses.first().context("no partition")?;
        ensure!(partition.error_code == 0, "refused: {topic:?}");
        Ok(())
    }

    /// Fetches once, with the Java consumer's sizes, and moves each offset on, or back to the start
    /// from the end. Gives the number of records and of bytes.
    pub fn fetch(
        &mut self,
        offsets: &mut HashMap<TopicName, i64>,
    ) -> anyhow::Result<(usize, usize)> {
        let topics = offsets.iter().map(|(topic, offset)| {
            let partition = FetchPartition::default()
                .with_fetch_offset(*offset)
                .with_partition_max_bytes(1 << 20);
            FetchTopic::default()
                .with_topic(topic.clone())
                .with_partitions(vec![partition])
        });
        let request = FetchRequest::default()
            .with_max_bytes(50 << 20)
            .with_topics(topics.collect());
        let (mut records, mut bytes) = (0, 0);
        for topic in self.call(&request, FETCH_VERSION)?.responses {
            let offset = offsets.get_mut(&topic.topic).context("another topic")?;
            for partition in topic.partitions {
                ensure!(partition.error_code == 0, "error {}", partition.error_code);
                let mut rest = partition.records.unwrap_or_default();
                while let Some(batch) = whole_batch(&mut rest) {
                    let count = (&batch[57..]).get_i32();
                    ensure!((&batch[..]).get_i64() == *offset, "a gap at {offset}");
                    *offset += i64::from(count);
                    records += count as usize;
                    bytes += batch.len();
                }
                if *offset == partition.high_watermark {
                    *offset = 0;
                }
            }
        }
        Ok((records, bytes))
    }

    fn call<R: Request>(&mut self, request: &R, version: i16) -> anyhow::Result<R::Response> {
        self.send(request, version)?;
        self.receive::<R>(version)
    }

    fn send<R: Request>(&mut self, request: &R, version: i16) -> anyhow::Result<()> {
        self.frame.resize(4, 0);
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some("load".into()))
            .encode(&mut self.frame, R::header_version(version))?;
        request.encode(&mut self.frame, version)?;
        let length = self.frame.len() as u32 - 4;
        self.frame[..4].copy_from_slice(&length.to_be_bytes());
        Ok(self.socket.write_all(&self.frame)?)
    }

    fn receive<R: Request>(&mut self, version: i16) -> anyhow::Result<R::Response> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut frame)?;
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        R::Response::decode(&mut frame, version)
    }
}

/// A broker cuts a partition's last batch short.
fn whole_batch(rest: &mut Bytes) -> Option<Bytes> {
    let length = 12 + rest.get(8..12)?.get_u32() as usize;
    (length <= rest.len()).then(|| rest.split_to(length))
}

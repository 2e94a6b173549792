//! A whole cycle on the embedded broker, run as a task in the way that a server runs it.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::kafka::Item;
use crate::kafka::log::PartitionLog;
use crate::ops::dead_letters::{Letters, Status, trim};
use crate::services::tests::{LETTERS, services};

/// A letter of `orders` at position 0, or else a record of it.
async fn produce(producer: &FutureProducer, letter_id: Option<u8>, key: &str, value: &str) {
    let mut record = FutureRecord::to("orders").partition(0);
    if let Some(id) = letter_id {
        let id = format!("{id:032x}");
        let labels = [
            ("headgate.version", "1"),
            ("headgate.id", &id),
            ("headgate.topic", "orders"),
            ("headgate.partition", "0"),
            ("headgate.position", "0"),
            ("headgate.timestamp", "1000"),
        ];
        let headers = labels
            .into_iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header {
                    key,
                    value: Some(value),
                })
            });
        record = FutureRecord::to(LETTERS).partition(0).headers(headers);
    }
    producer
        .send(record.key(key).payload(value), None)
        .await
        .unwrap();
}

async fn values(dead_letters: &DeadLetters<'_>) -> Vec<String> {
    let mut log = PartitionLog::new(&dead_letters.brokers, "orders", 0, 0);
    let (end, mut values) = (log.end().await.unwrap(), Vec::new());
    while let Some(batch) = log.next(end).await.unwrap() {
        for item in log.open(&batch).unwrap() {
            let Item::Whole(record) = item else { continue };
            values.push(String::from_utf8(record.content.value.unwrap().into()).unwrap());
        }
    }
    values
}

async fn cycle(kafka: String) {
    let services = services(kafka).await;
    let producer = services.cluster.client_config().create().unwrap();
    produce(&producer, Some(1), "a", "1").await;
    produce(&producer, Some(2), "b", "{").await;
    produce(&producer, None, "a", "2").await;

    let (dead_letters, all) = (
        DeadLetters::connect(&services).await.unwrap(),
        Filter::default(),
    );

    for replayed in [1, 0] {
        let (progress, cancel) = (watch::Sender::default(), CancellationToken::new());
        Replay::default()
            .run(&dead_letters, &progress, &cancel)
            .await
            .unwrap();
        assert_eq!(progress.borrow().replayed, replayed);
        assert_eq!(progress.borrow().left[0].cause, "malformed");
        assert_eq!(values(&dead_letters).await, ["2", "1", "2"]);
    }
    let discard = Replay {
        by: "ada".into(),
        discard_because: Some("broken".into()),
        ..Replay::default()
    };
    let progress = watch::Sender::default();
    discard
        .run(&dead_letters, &progress, &CancellationToken::new())
        .await
        .unwrap();
    assert_eq!(progress.borrow().discarded, 1);

    let mut discarded = Letters::open(&dead_letters, &all, Status::Discarded)
        .await
        .unwrap();
    let letter = discarded.next().await.unwrap().unwrap();
    let view = discarded.view(*letter).await.unwrap();
    assert_eq!(view.resolved_why.as_deref(), Some("broken"));
    let waiting = Letters::count(&dead_letters, &all, Status::Waiting)
        .await
        .unwrap();
    assert!(waiting.groups.is_empty());
    assert_eq!(trim(&dead_letters, true).await.unwrap().trimmed, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_embedded_broker_can_replay_and_discard() {
    let broker = MockCluster::new(1).unwrap();
    tokio::spawn(cycle(broker.bootstrap_servers()))
        .await
        .unwrap();
}

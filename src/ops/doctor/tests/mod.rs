//! Each check, as one change to a sound pipeline.

mod binlog;

use serde_json::{Value, json};

use super::Severity::{Advice, Serious, Warning};
use super::kafka::{Broker, Facts, Operation, Partition, Rights, TopicFacts};
use super::*;
use crate::cdc::Properties;
use crate::database::postgres::{PostgresCatalog, PublishedTable, Slot};
use crate::kafka::{Configs, OwnTopic};
use crate::ops::connectors::{Connector, ConnectorStatus};

type Found = Vec<(Severity, &'static str)>;
type Case<T> = (fn(&mut T), Severity, &'static str);

const BOOTSTRAP: &str = "producer.override.bootstrap.servers";
const AVRO: &str = "io.confluent.connect.avro.AvroConverter";

fn found(report: &Report) -> Found {
    report
        .findings
        .iter()
        .map(|it| (it.severity, it.check))
        .collect()
}

fn connector_with(changes: &Value) -> Connector {
    let mut settings = json!({
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "topic.prefix": "shop",
        BOOTSTRAP: "localhost:9192",
        "producer.override.max.request.size": 140_000_000,
        "producer.override.buffer.memory": "280000000",
        "producer.override.enable.idempotence": true,
        "producer.override.sasl.mechanism": "OAUTHBEARER",
        "producer.override.compression.type": "zstd",
        "errors.retry.timeout": " -1 ",
        "heartbeat.interval.ms": "10000",
        "max.queue.size.in.bytes": 256 << 20,
        "skipped.operations": "none",
        "value.converter": AVRO,
        "value.converter.ignore.default.for.nullables": true,
        "value.converter.schema.registry.url": "http://127.0.0.1:9191",
        "value.converter.max.retries": "100",
    });
    (settings.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
    Connector::new("shop", Properties::from_json(&settings).unwrap())
}

fn review(connector: &Connector, worker: Option<&str>, is_judged: bool) -> Report {
    let address = |text| Address::parse(text).unwrap();
    let around = Surroundings {
        worker: worker.map(|text| Properties::parse(text, "bootstrap.servers").unwrap()),
        heap_bytes: Some(1 << 30),
        addresses: Addresses {
            listen: address("0.0.0.0:9192"),
            registry_listen: address("127.0.0.1:9191"),
            brokers: vec![address("kafka-1:29092")],
            registry: Some(address("https://me:secret@localhost/registry")),
        },
    };
    let mut report = Report::default();
    connector::judge(connector, &around, is_judged, &mut report);
    report
}

#[test]
fn each_bad_setting_of_a_connector_gives_its_finding_alone() {
    let url = "value.converter.schema.registry.url";
    let mechanism = "producer.override.sasl.mechanism";
    for (key, value, severity, check) in [
        (BOOTSTRAP, "", Serious, "kafka-route"),
        (
            BOOTSTRAP,
            "localhost:9192, PLAINTEXT://KAFKA-1:29092",
            Serious,
            "kafka-route",
        ),
        (BOOTSTRAP, "another-name:29092", Serious, "kafka-route"),
        (BOOTSTRAP, "localhost:7000", Warning, "kafka-route"),
        (BOOTSTRAP, "a:9192,b:9192", Warning, "kafka-route"),
        (BOOTSTRAP, "localhost", Serious, "invalid-setting"),
        (mechanism, "AWS_MSK_IAM", Serious, "client-login"),
        (mechanism, "GSSAPI", Serious, "client-login"),
        (url, "http://registry:8081", Serious, "registry-route"),
        (
            url,
            "http://localhost:9191,https://localhost",
            Serious,
            "registry-route",
        ),
        (url, "http://localhost:7001", Warning, "registry-route"),
        ("value.converter", "", Warning, "registry-route"),
        (
            "value.converter",
            "io.apicurio.registry.utils.converter.AvroConverter",
            Warning,
            "registry-route",
        ),
        (
            "producer.override.max.request.size",
            "",
            Serious,
            "max-request-size",
        ),
        (
            "producer.override.max.request.size",
            "10000000",
            Warning,
            "max-request-size",
        ),
        (
            "producer.override.max.request.size",
            "140MB",
            Serious,
            "invalid-setting",
        ),
        (
            "producer.override.buffer.memory",
            "",
            Serious,
            "buffer-memory",
        ),
        ("producer.override.acks", "1", Serious, "acks"),
        (
            "producer.override.enable.idempotence",
            "",
            Warning,
            "idempotence",
        ),
        (
            "producer.override.compression.type",
            "None",
            Advice,
            "compression",
        ),
        ("errors.retry.timeout", "60000", Warning, "retry-timeout"),
        ("errors.tolerance", "ALL", Serious, "errors-tolerance"),
        (
            "event.processing.failure.handling.mode",
            "warn",
            Serious,
            "failure-mode",
        ),
        ("skipped.operations", "", Warning, "skipped-truncates"),
        ("skipped.operations", "d, t", Warning, "skipped-truncates"),
        (
            "value.converter",
            "JsonConverter",
            Warning,
            "null-as-default",
        ),
        (
            "value.converter.ignore.default.for.nullables",
            "",
            Warning,
            "null-as-default",
        ),
        ("heartbeat.interval.ms", "0", Warning, "heartbeat"),
        ("topic.heartbeat.prefix", "pulse", Advice, "heartbeat"),
        ("max.queue.size.in.bytes", "", Warning, "queue-bytes"),
        (
            "max.queue.size.in.bytes",
            "268435457",
            Warning,
            "queue-bytes",
        ),
        (
            "max.queue.size.in.bytes",
            "2000000000",
            Serious,
            "queue-bytes",
        ),
        ("max.batch.size", "8192", Serious, "batch-size"),
    ] {
        let report = review(&connector_with(&json!({key: value})), None, false);
        assert_eq!(found(&report), [(severity, check)], "{key}={value}");
    }
}

#[test]
fn other_sound_ways_to_set_a_connector_up_give_no_finding() {
    for changes in [
        json!({}),
        json!({BOOTSTRAP: "headgate:9192", "value.converter.schema.registry.url": "http://headgate:9191/"}),
        json!({BOOTSTRAP: "${env:KAFKA}", "producer.override.buffer.memory": "${file:/a:b}"}),
        json!({"producer.override.acks": -1, "event.processing.failure.handling.mode": "FAIL"}),
        json!({"exactly.once.support": "required", "producer.override.enable.idempotence": null}),
        json!({"connector.class": "io.debezium.connector.sqlserver.SqlServerConnector", "skipped.operations": null}),
        json!({"transforms": "cut", "transforms.cut.type": "org.apache.kafka.connect.transforms.ReplaceField$Value"}),
        json!({"connector.class": "com.example.Source", "heartbeat.interval.ms": null}),
        json!({"connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector", "topics": "a", "topic.prefix": null, BOOTSTRAP: null}),
    ] {
        assert_eq!(
            found(&review(&connector_with(&changes), None, false)),
            [],
            "{changes}"
        );
    }
}

#[test]
fn a_connector_with_no_address_of_its_own_is_judged_by_its_worker_or_by_evidence() {
    let connector =
        connector_with(&json!({BOOTSTRAP: null, "producer.override.max.request.size": null}));
    let route = |worker, is_judged| found(&review(&connector, worker, is_judged));
    let sound = "bootstrap.servers=localhost:9192\nproducer.max.request.size=140000000";
    assert_eq!(route(Some(sound), false), []);
    let past = format!("{sound}\nproducer.bootstrap.servers=kafka-1:29092");
    assert_eq!(route(Some(&past), true), [(Serious, "kafka-route")]);
    assert_eq!(
        route(None, true),
        [(Serious, "max-request-size"), (Warning, "kafka-route")]
    );
}

#[test]
fn no_password_of_a_url_or_a_trace_is_quoted() {
    for url in [
        "http://me:hunter2@r:8081",
        "http://hunter2:12/3@r:8081",
        "http://hunter2:1,x@r:8081",
    ] {
        let mut connector = connector_with(&json!({"value.converter.schema.registry.url": url}));
        connector.status = Some(ConnectorStatus {
            task: None,
            state: "FAILED".into(),
            trace:
                "a.ConnectException: hunter2\n\tat b\nCaused by: c.PSQLException: password=hunter2"
                    .into(),
        });
        let printed = serde_json::to_string(&review(&connector, None, false)).unwrap();
        assert!(printed.contains("at r:8081,") && printed.contains("with PSQLException,"));
        assert!(!printed.contains("hunter2"), "{printed}");
    }
}

fn configs(text: &str) -> Configs {
    let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn sound_cluster() -> Facts {
    let broker = |id| Broker {
        id,
        configs: configs(
            "message.max.bytes=1048588 replica.fetch.max.bytes=1048576 log.segment.bytes=1073741824",
        ),
        ..Broker::default()
    };
    let topic = |name: &str, own| TopicFacts {
        name: name.into(),
        own,
        rights: Rights(Some(-1)),
        partitions: vec![Partition {
            has_leader: true,
            replicas: 3,
            in_sync: 3,
        }],
        configs: configs(
            "cleanup.policy=delete retention.ms=-1 max.message.bytes=1048588 segment.bytes=1073741824 min.insync.replicas=2",
        ),
    };
    Facts {
        brokers: (1..=3).map(broker).collect(),
        topics: vec![
            topic("orders", None),
            topic("letters", Some(OwnTopic::DeadLetters)),
        ],
        cluster_rights: Rights(Some(0)),
    }
}

#[test]
fn each_flaw_of_a_cluster_gives_its_finding_alone() {
    fn set(facts: &mut Facts, topic: usize, text: &str) {
        facts.topics[topic].configs.extend(configs(text));
    }
    fn deny(facts: &mut Facts, topic: usize, operation: Operation) {
        facts.topics[topic].rights = Rights(Some(!(1 << operation as i32)));
    }
    let judge = |change: fn(&mut Facts), has_store| {
        let (mut facts, mut report) = (sound_cluster(), Report::default());
        change(&mut facts);
        kafka::judge(&facts, has_store, &mut report);
        found(&report)
    };
    assert_eq!(judge(|_| {}, false), []);
    assert_eq!(judge(|it| set(it, 0, "cleanup.policy=compact"), true), []);
    let cases: [Case<Facts>; _] = [
        (|it| it.brokers.truncate(2), Warning, "broker-count"),
        (
            |it| it.brokers[1].failure = Some("refused".into()),
            Serious,
            "unreachable",
        ),
        (
            |it| {
                it.brokers[1]
                    .configs
                    .extend(configs("message.max.bytes=1048589"))
            },
            Warning,
            "replica-fetch-size",
        ),
        (
            |it| {
                it.brokers[1]
                    .configs
                    .extend(configs("log.segment.bytes=1048576"))
            },
            Warning,
            "segment-size",
        ),
        (
            |it| set(it, 0, "max.message.bytes=5000000"),
            Warning,
            "replica-fetch-size",
        ),
        (
            |it| set(it, 0, "segment.bytes=1048576"),
            Warning,
            "segment-size",
        ),
        (
            |it| set(it, 0, "min.insync.replicas=1"),
            Warning,
            "min-insync-replicas",
        ),
        (
            |it| set(it, 0, "min.insync.replicas=3"),
            Warning,
            "min-insync-replicas",
        ),
        (
            |it| set(it, 0, "min.insync.replicas=4"),
            Serious,
            "min-insync-replicas",
        ),
        (
            |it| set(it, 0, "unclean.leader.election.enable=true"),
            Warning,
            "unclean-election",
        ),
        (
            |it| set(it, 0, "cleanup.policy=compact,delete"),
            Warning,
            "compacted-without-store",
        ),
        (|it| set(it, 1, "retention.ms=1000"), Serious, "own-topic"),
        (
            |it| it.topics[0].partitions[0].in_sync = 2,
            Warning,
            "in-sync-replicas",
        ),
        (
            |it| it.topics[0].partitions[0].in_sync = 1,
            Serious,
            "in-sync-replicas",
        ),
        (
            |it| it.topics[0].partitions[0].has_leader = false,
            Serious,
            "in-sync-replicas",
        ),
        (
            |it| it.topics[0].partitions.clear(),
            Warning,
            "missing-topic",
        ),
        (|it| it.topics[1].partitions.clear(), Advice, "own-topic"),
        (
            |it| {
                it.topics[1].partitions.clear();
                deny(it, 1, Operation::Create)
            },
            Serious,
            "own-topic",
        ),
        (
            |it| deny(it, 0, Operation::DescribeConfigs),
            Serious,
            "rights",
        ),
        (|it| deny(it, 0, Operation::Write), Advice, "rights"),
        (|it| deny(it, 1, Operation::Write), Serious, "rights"),
    ];
    for (place, (change, severity, check)) in cases.into_iter().enumerate() {
        assert_eq!(judge(change, false), [(severity, check)], "case {place}");
    }
}

#[test]
fn each_flaw_of_a_database_gives_its_finding_alone() {
    let judge = |change: fn(&mut PostgresCatalog)| {
        let mut catalog = PostgresCatalog {
            database: "shop".into(),
            wal_level: "logical".into(),
            max_slot_wal_keep_size: Some("50GB".into()),
            slots: vec![Slot {
                is_logical: true,
                is_active: true,
                retained_bytes: Some(900),
                ..Slot::default()
            }],
            tables: vec![PublishedTable {
                has_primary_key: true,
                publishes_truncates: true,
                ..PublishedTable::default()
            }],
            without_identity: Vec::new(),
        };
        change(&mut catalog);
        let mut report = Report::default();
        postgres::judge(&catalog, 1000, &[], &mut report);
        found(&report)
    };
    assert_eq!(judge(|_| {}), []);
    assert_eq!(
        judge(|it| (it.slots[0].is_active, it.slots[0].is_copy) = (false, true)),
        []
    );
    let cases: [Case<PostgresCatalog>; _] = [
        (|it| it.wal_level = "replica".into(), Serious, "wal-level"),
        (
            |it| it.max_slot_wal_keep_size = Some("-1".into()),
            Warning,
            "wal-keep-size",
        ),
        (
            |it| it.slots[0].safe_bytes = Some(200),
            Serious,
            "wal-keep-size",
        ),
        (|it| it.slots[0].is_active = false, Serious, "inactive-slot"),
        (
            |it| (it.slots[0].is_active, it.slots[0].is_logical) = (false, false),
            Warning,
            "inactive-slot",
        ),
        (
            |it| it.slots[0].retained_bytes = Some(1001),
            Warning,
            "retained-wal",
        ),
        (
            |it| it.slots[0].wal_status = Some("extended".into()),
            Warning,
            "wal-status",
        ),
        (
            |it| it.slots[0].wal_status = Some("unreserved".into()),
            Serious,
            "wal-status",
        ),
        (
            |it| it.slots[0].wal_status = Some("lost".into()),
            Serious,
            "wal-status",
        ),
        (
            |it| it.tables[0].has_primary_key = false,
            Warning,
            "primary-key",
        ),
        (
            |it| it.tables[0].publishes_truncates = false,
            Warning,
            "skipped-truncates",
        ),
        (
            |it| it.tables[0].generated = vec!["total".into()],
            Warning,
            "generated-column",
        ),
    ];
    for (place, (change, severity, check)) in cases.into_iter().enumerate() {
        assert_eq!(judge(change), [(severity, check)], "case {place}");
    }
}

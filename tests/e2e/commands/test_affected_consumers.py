"""Who reads a topic: groups with their lag, sinks, and whether they read through headgate."""

import json
import socket
import threading
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from harness.admin import Admin
from harness.doctor import Report
from harness.events import good, with_dropped_column, with_widened_id
from harness.operator import Operator
from harness.secured import PLAIN_PASSWORD, SecuredCluster
from harness.topics import unique
from rig.ports import HOST
from rig.process import PATIENCE_S, wait_for

TEXT = "org.apache.kafka.connect.storage.StringConverter"


@pytest.fixture
def join():
    """Adds a member to a group until the test ends, and waits until it has partitions."""
    with ExitStack() as members:

        def add(server, group, topic, protocol="classic"):
            settings = {"bootstrap.servers": server.bootstrap, "group.id": group, "log_level": 0}
            settings |= {"group.protocol": protocol, "enable.auto.commit": False}
            assigned, ended = threading.Event(), threading.Event()

            # A consumer serves one thread at a time, so this one makes every call.
            def consume():
                with closing(Consumer(settings)) as consumer:
                    consumer.subscribe([topic], on_assign=lambda *_: assigned.set())
                    while not ended.is_set():
                        consumer.poll(0.05)

            thread = threading.Thread(target=consume, daemon=True)
            thread.start()
            members.callback(thread.join, PATIENCE_S)
            members.callback(ended.set)
            assert assigned.wait(PATIENCE_S)

        yield add


def commit(kafka, group, topic, *offsets):
    settings = {"bootstrap.servers": kafka.bootstrap, "group.id": group, "log_level": 0}
    with closing(Consumer(settings)) as consumer:
        places = [TopicPartition(topic, *it) for it in enumerate(offsets)]
        consumer.commit(offsets=places, asynchronous=False)


def wait_for_routes(admin, topic, kind, expected):
    def found():
        consumers = admin.get(f"topics/{topic}/consumers")
        return {it["name"]: it["route"] for it in consumers[kind]} == expected and consumers

    return wait_for(f"the routes {expected}", found)


def subjects(report, check):
    return sorted(name for it in report.findings if it["check"] == check for name in it["subjects"])


def test_a_change_lists_its_topics_groups_with_their_lag(kafka, gate, name, raw):
    topic, elsewhere = kafka.create_topic(name, partitions=2), kafka.create_topic(unique("other"))
    raw(gate, topic).produce([good(1), good(2), good(3), with_dropped_column(4)])
    producer = Producer({"bootstrap.servers": gate.bootstrap, "log_level": 0})
    for number in (5, 6):
        producer.produce(topic, good(number).value, partition=1)
    assert producer.flush(PATIENCE_S) == 0
    commit(kafka, "behind", topic, 1, 1)
    commit(kafka, "current", topic, 3, 2)
    commit(kafka, "unrelated", elsewhere, 0)

    operator = Operator(gate)
    [shown] = operator.json("changes", "show", "--topic", topic)
    consumers = shown["consumers"]
    assert consumers == Admin(gate).get(f"topics/{topic}/consumers")
    assert [(it["name"], it["lag"]) for it in consumers["groups"]] == [
        ("behind", 3),
        ("current", 0),
    ]
    assert consumers["groups_unknown"] is None
    assert "--connect" in consumers["sinks_unknown"]

    with socket.socket() as deaf:
        deaf.bind((HOST, 0))
        closed = f"http://someone:hunter2@{HOST}:{deaf.getsockname()[1]}"
        text = operator.run("changes", "show", "--topic", topic, "--connect", closed)
    assert "behind: 0 members, lag 3" in text
    assert "not all known: Connect cannot be asked" in text
    assert "none" not in text
    assert "hunter2" not in text


def test_the_doctor_tells_direct_groups_from_those_of_any_sidecar(kafka, new_gate, name, join):
    first = new_gate(kafka)
    own_topics = {"state_topic": first.state_topic, "dead_letter_topic": first.dead_letter_topic}
    second, admin = new_gate(kafka, **own_topics), Admin(first)
    topic = kafka.create_topic(name, partitions=2)
    commit(kafka, "idle", topic, 0)
    join(first, "served", topic)
    join(second, "served-848", topic, "consumer")
    join(kafka, "direct-848", topic, "consumer")
    join(second, "mixed", topic)
    join(kafka, "mixed", topic)
    routes = {"served": "headgate", "served-848": "headgate", "idle": "unknown"}
    wait_for_routes(admin, topic, "groups", routes | {"direct-848": "direct", "mixed": "direct"})

    report = Report(first, "--topic", topic)
    assert subjects(report, "direct-consumer") == ["direct-848", "mixed"]
    assert "every sidecar: idle" in report.remarks("unchecked")

    admin.put_policy("whole", 201, topics=[topic], oversize="dead-letter")
    assert subjects(Report(first, "--topic", topic), "direct-consumer") == []
    admin.call("DELETE", "policies/whole", 204)

    # A silent sidecar's consumers must not pass for direct ones.
    second.process.kill()
    report = Report(first, "--topic", topic)
    assert subjects(report, "direct-consumer") == []
    assert "direct-848" in report.remarks("unchecked")
    # Its consumers leave their groups through it.
    second.start()


def test_sinks_are_listed_and_the_direct_ones_warned_of(
    kafka, new_gate, connect, topic, raw, tmp_path
):
    gate = new_gate(kafka, connect=connect.url)
    raw(gate, topic).produce([good(1), with_dropped_column(2)])
    sink = {
        "connector.class": "org.apache.kafka.connect.file.FileStreamSinkConnector",
        "file": str(tmp_path / "sink.txt"),
        "key.converter": TEXT,
        "value.converter": TEXT,
    }
    through = {"consumer.override.bootstrap.servers": gate.bootstrap}
    connect.start("direct", sink | {"topics": f"{topic} ", "errors.tolerance": "all"})
    connect.start("served", sink | through | {"topics.regex": f"{topic[:-1]}.*"})
    connect.start("unrelated", sink | {"topics.regex": topic[:-1]})

    admin = Admin(gate)
    consumers = wait_for_routes(admin, topic, "sinks", {"direct": "direct", "served": "headgate"})
    assert consumers["sinks_unknown"] is None
    assert [it["connector"] for it in consumers["groups"]] == ["direct", "served"]
    wait_for(
        "the sinks to commit",
        lambda: admin.get(f"topics/{topic}/consumers")["sinks"][0]["lag"] == 0,
    )
    text = Operator(gate).run("changes", "show", "--topic", topic, "--connect", connect.url)
    assert "direct: running, lag 0, reads the brokers directly" in text

    report = Report(gate, "--topic", topic, "--connect", connect.url)
    assert (subjects(report, "direct-sink"), subjects(report, "direct-consumer")) == (
        ["direct"],
        [],
    )
    assert "would skip the row" in report.problem("direct-sink")

    # One that does not run yet is known only by its worker's settings.
    planned = tmp_path / "planned.json"
    planned.write_text(json.dumps({"name": "planned", "config": sink | {"topics": topic}}))
    flags = ("--topic", topic, "--connector-file", planned)
    assert "whether the sink planned" in Report(gate, *flags).remarks("unchecked")
    report = Report(gate, *flags, "--worker-file", connect.properties)
    assert subjects(report, "direct-sink") == ["planned"]
    assert "its task would fail" in report.problem("direct-sink")


def test_missing_rights_are_said_and_keep_nobody_from_deciding(tmp_path, new_gate, raw, name):
    with closing(SecuredCluster(tmp_path / "secured")) as secured:
        topic, gate = secured.create_topic(name), new_gate(secured)
        for prefix in ("sidecar-*", "test-*"):
            secured.allow("least", "Topic", prefix, "All")
        secured.allow("least", "Group", "headgate", "Describe")
        raw(gate, topic).produce([good(1), with_dropped_column(2)])
        commit(secured, "billing", topic, 0)
        login = {"kafka_sasl": "plain", "kafka_user": "least", "kafka_password": PLAIN_PASSWORD}
        operator = Operator(gate, kafka=secured.sasl_ssl, kafka_ca=secured.authority.path, **login)

        def groups():
            [shown] = operator.json("changes", "show", "--topic", topic)
            found = shown["consumers"]
            return [(it["name"], it["lag"]) for it in found["groups"]], found["groups_unknown"]

        listed, unknown = groups()
        assert listed == []
        assert "Describe on the cluster" in unknown
        assert operator.json("changes", "reject", "--topic", topic)
        raw(gate, topic).produce([with_widened_id(3)])

        secured.allow("least", "Broker", "kafka-cluster", "Describe")
        assert "may not describe 1 group" in groups()[1]
        secured.allow("least", "Group", "billing", "Describe")
        assert groups() == ([("billing", 1)], None)

"""A sweep keeps every body that a record points to, whatever happens while it runs."""

import json
import os
import time
from dataclasses import replace
from datetime import timedelta
from math import inf

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.events import KIB, connect_json, good, noise, record, with_dropped_column
from harness.operator import Operator, finish
from harness.relay import Spoil
from rig.process import PATIENCE_S, wait_for

TOPIC_LIMIT = 64 * KIB
BODY_BYTES = 200 * KIB


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


@pytest.fixture
def gate(kafka, new_gate, store):
    return new_gate(kafka, {"oversize": "claim-check"}, store=store)


def age_past_the_grace_period(body):
    os.utime(body, (time.time() - 2 * 86_400,) * 2)


def unknown(described):
    return replace(described, error_code=ErrorCode.unknown_topic_or_partition, partitions=())


def before_it_grew(described):
    first = (it for it in described.partitions if it.partition_index == 0)
    return replace(described, partitions=tuple(first))


@pytest.mark.parametrize(
    ("stale", "times"),
    [(unknown, inf), (before_it_grew, 1)],
    ids=["unknown-topic", "too-few-partitions"],
)
def test_stale_metadata_costs_no_body(kafka, relay, gate, store, name, stale, times):
    topic = kafka.create_topic(name, partitions=2, max_message_bytes=TOPIC_LIMIT)
    request = wire.produce_request({(topic, 1): wire.batch([good(1, BODY_BYTES)])})
    with wire.Connection(gate.bootstrap) as producer:
        answer = producer.call("produce", 11, **request)
    assert answer.responses[0].partition_responses[0].error_code == ErrorCode.none
    [body] = (store / topic).iterdir()
    age_past_the_grace_period(body)

    with (
        relay.editing_metadata(topic, stale, times) as edit,
        Operator(gate, kafka=relay.bootstrap).start("sweep") as sweep,
    ):
        printed = sweep.communicate()
    assert edit.hits
    # It may find the topic after all, or say that it cannot.
    assert sweep.returncode in (0, 2), printed
    assert body.exists(), printed


def test_a_deleted_topics_bodies_are_swept(kafka, gate, store, name, raw):
    topic = kafka.create_topic(name, max_message_bytes=TOPIC_LIMIT)
    raw(gate, topic).produce([good(1, BODY_BYTES)])
    [body] = (store / topic).iterdir()
    age_past_the_grace_period(body)
    with wire.Connection(kafka.bootstrap) as broker:
        broker.call("delete_topics", 5, topic_names=[topic], timeout=timedelta(seconds=PATIENCE_S))
        wait_for("the topic to go", lambda: not broker.metadata(topic).topics[0].partitions)
    Operator(gate).run("sweep")
    assert not body.exists()


def test_a_replayed_copy_keeps_its_body_when_the_original_expires(
    kafka, relay, gate, store, name, raw
):
    topic = kafka.create_topic(name, max_message_bytes=TOPIC_LIMIT)
    operator, producer = Operator(gate), raw(gate, topic)
    producer.produce([good(1), with_dropped_column(2)])
    operator.approve(topic)
    row = {"id": 2, "extra": noise(2, BODY_BYTES)}
    newer = producer.produce([record(2, connect_json(row))])
    [body] = (store / topic).iterdir()
    age_past_the_grace_period(body)

    # The replay writes the letter, and then a copy of the pointer that is its key's newer record.
    with relay.fault(topic, Spoil.HOLD, skip=1) as fault:
        replay = Operator(gate, kafka=relay.bootstrap).start("replay")
        fault.wait_until_hit()
        kafka.expire(topic, before=newer.base_offset + 1)
        operator.run("sweep")
    finish(replay)

    copy = kafka.stored(topic)[-1]
    assert (store / topic / copy.header("headgate.claim.id")).exists()
    lines = operator.run("tail", topic, "--from-beginning", "--exit").splitlines()
    assert [json.loads(line)["value"] for line in lines] == [{"id": 2}, row]

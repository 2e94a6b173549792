"""Kafka without headgate: the problems are real, and the tools that look for them can see them."""

from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness.driver import MODES, ClientError
from harness.events import MIB, good
from harness.relay import Spoil


@pytest.mark.parametrize("mode", MODES)
def test_each_driver_writes_and_reads_records_exactly(kafka, topic, client, mode):
    sent = [good(1), replace(good(2), key=None), replace(good(3), value=None)]
    client.open(kafka.bootstrap, mode)
    client.produce(topic, sent)
    client.join(kafka.bootstrap, topic, group=topic)
    assert client.poll(3) == sent
    assert kafka.stored(topic) == sent


def test_a_broker_refuses_a_large_record(kafka, topic, client):
    client.open(kafka.bootstrap)
    with pytest.raises(ClientError, match=r"(?i)too.?large"):
        client.produce(topic, [good(1, 2 * MIB)])


@pytest.mark.parametrize(("mode", "copies"), [("plain", 2), ("idempotent", 1)])
def test_a_dropped_ack_duplicates_only_a_plain_batch(kafka, relay, topic, raw, mode, copies):
    producer = raw(relay, topic, mode)
    with relay.fault(topic, Spoil.DROP_ACK, times=1):
        producer.retry(producer.batch([good(1)]))
    assert kafka.stored(topic) == [good(1)] * copies


def test_a_batch_that_the_relay_refuses_is_not_written(kafka, relay, topic, raw):
    producer = raw(relay, topic)
    with relay.fault(topic, ErrorCode.not_enough_replicas, skip=1, times=1):
        answers = [producer.attempt(producer.batch([good(n)])).error_code for n in range(3)]
    assert answers == [ErrorCode.none, ErrorCode.not_enough_replicas, ErrorCode.none]
    assert kafka.stored(topic) == [good(0), good(2)]


def test_a_broker_acknowledges_new_content_under_an_old_sequence(kafka, topic, raw):
    producer = raw(kafka, topic, "idempotent")
    producer.produce([good(1)])
    producer.rewind(to=0)
    producer.produce([good(2)])
    assert kafka.stored(topic) == [good(1)]


def test_an_aborted_record_is_stored_but_not_committed(kafka, topic, raw):
    producer = raw(kafka, topic, "transactional")
    producer.begin()
    producer.produce([good(1)])
    assert producer.end(commit=False) == ErrorCode.none
    assert kafka.stored(topic) == []
    assert kafka.stored(topic, committed=False) == [good(1)]

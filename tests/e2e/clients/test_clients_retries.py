"""A stock client's retry is written once, through headgate as on Kafka alone.

The application sets no timestamp, so a client that encodes a retry anew sends other bytes.
"""

from contextlib import closing
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness.campaign.front import FRONT_HOST, Front
from harness.client_cases import each_client_in
from harness.driver import MODES
from harness.events import MIB, bad, good
from harness.records import first_copies, originals
from harness.relay import Spoil

PRODUCE = 0


@pytest.fixture(params=["headgate", "kafka-alone"])
def server(request, relay, relayed_gate, monkeypatch):
    if request.param == "headgate":
        return relayed_gate
    # The relay finds its topic by name, which later versions leave out.
    monkeypatch.setattr(relay, "max_versions", {PRODUCE: 12})
    return relay


def untimed(records):
    return [replace(record, timestamp=0) for record in records]


def assert_written(kafka, topic, sent, mode):
    written = untimed(kafka.records(topic))
    assert (first_copies(written) if mode == "plain" else written) == untimed(sent)


@each_client_in(*MODES)
def test_the_brokers_ack_is_dropped(kafka, relay, server, topic, any_client, mode):
    sent = any_client.writable(good(number) for number in range(3))
    any_client.open(server.bootstrap, mode)
    any_client.produce(topic, sent[:1], timestamps=False)
    with relay.fault(topic, Spoil.DROP_ACK, times=1) as fault:
        any_client.produce(topic, sent[1:2], timestamps=False)
    assert fault.hits == 1
    any_client.produce(topic, sent[2:], timestamps=False)
    assert_written(kafka, topic, sent, mode)


@each_client_in("idempotent", "transactional")
def test_headgates_ack_is_dropped(kafka, new_gate, topic, any_client, mode):
    """Only here does the client's own connection break, which some clients retry differently."""
    gate = new_gate(kafka, advertise=FRONT_HOST)
    sent = any_client.writable([good(1), bad(2), good(3), good(4)])
    with closing(Front(range(gate.port, gate.port + 2))) as front:
        any_client.open(f"{FRONT_HOST}:{gate.port}", mode)
        any_client.produce(topic, sent[:2], timestamps=False)
        with front.fault(Spoil.DROP_ACK) as dropped:
            any_client.produce(topic, sent[2:3], timestamps=False)
        assert dropped.is_set()
        any_client.produce(topic, sent[3:], timestamps=False)
    assert_written(kafka, topic, sent[:1] + sent[2:], mode)


@each_client_in(*MODES)
def test_one_of_two_partitions_is_refused(kafka, relay, server, name, any_client, mode):
    topic = kafka.create_topic(name, partitions=2)
    sent = any_client.writable(good(number, partition=number % 2) for number in range(6))
    any_client.open(server.bootstrap, mode)
    with relay.fault(topic, ErrorCode.not_enough_replicas, times=2, partition=1) as fault:
        any_client.produce(topic, sent[:4], timestamps=False)
    assert fault.hits == 2
    any_client.produce(topic, sent[4:], timestamps=False)
    assert_written(kafka, topic, sent[0::2] + sent[1::2], mode)


@each_client_in(*MODES)
def test_an_ack_is_dropped_among_a_records_chunks(
    kafka, relay, relayed_gate, topic, any_client, mode
):
    sent = any_client.writable([good(1), good(2, 7 * MIB // 2), bad(3), good(4)])
    any_client.open(relayed_gate.bootstrap, mode)
    with relay.fault(topic, Spoil.DROP_ACK, skip=2, times=1) as fault:
        any_client.produce(topic, sent, timestamps=False)
    assert fault.hits == 1
    letters = untimed(originals(kafka.dead_letters(relayed_gate, topic)))
    assert first_copies(letters) == untimed([sent.pop(2)])
    assert_written(kafka, topic, sent, mode)

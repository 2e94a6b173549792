"""Transactions stay atomic through headgate, and a kill costs a producer at most one abort."""

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.driver import ClientError
from harness.events import MIB, bad, good
from harness.records import join_chunks, originals
from harness.relay import Spoil

LARGE = good(2, 3 * MIB)
PRODUCE, END_TXN, TXN_OFFSET_COMMIT = 0, 26, 28


@pytest.mark.quick
def test_an_abort_hides_every_chunk_but_keeps_the_dead_letter(kafka, gate, topic, client):
    client.open(gate.bootstrap, "transactional")
    client.begin()
    client.send(topic, [good(1), LARGE, bad(3)])
    client.flush()
    client.abort()
    client.produce(topic, [good(4)])
    assert kafka.stored(topic) == [good(4)]
    assert join_chunks(kafka.stored(topic, committed=False)) == [good(1), LARGE, good(4)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(3)]


def test_a_dead_letter_names_its_transactions_producer(kafka, gate, topic, raw):
    producer = raw(gate, topic, "transactional")
    producer.begin()
    producer.produce([good(1)])
    producer.produce([bad(2)])
    assert producer.end(commit=True) == ErrorCode.none
    [letter] = kafka.dead_letters(gate, topic)
    assert int(letter["producer-id"]) == producer.identity.producer_id
    assert int(letter["producer-epoch"]) == producer.identity.epoch
    assert letter["position"] == "1"


def test_a_kill_between_two_writes_of_a_transaction_forces_one_abort(
    kafka, new_gate, topic, client
):
    gate = new_gate(kafka)
    client.open(gate.bootstrap, "transactional")
    client.produce(topic, [good(1)])
    client.begin()
    client.send(topic, [LARGE, bad(3)])
    client.flush()
    gate.crash_and_restart()
    client.send(topic, [good(4)])
    with pytest.raises(ClientError):
        client.flush()
    client.abort_after_refusal()
    client.produce(topic, [LARGE, bad(3), good(4)])
    client.produce(topic, [good(5)])
    assert kafka.records(topic) == [good(1), LARGE, good(4), good(5)]


def test_a_cut_connection_costs_no_abort_on_a_topic_with_a_low_limit(
    kafka, relay, new_gate, name, raw
):
    gate = new_gate(relay)
    topic = kafka.create_topic(name, max_message_bytes=50_000)
    producer = raw(gate, topic, "transactional")
    producer.begin()
    with relay.fault(topic, Spoil.CUT, times=1):
        producer.retry(producer.batch([good(1, 150_000)]))
    assert producer.end(commit=True) == ErrorCode.none
    assert kafka.records(topic) == [good(1, 150_000)]


@pytest.mark.parametrize("through", ["the-same-sidecar", "another-sidecar"])
def test_a_successor_fences_its_predecessor(kafka, gate, new_gate, topic, raw, through):
    zombie = raw(gate, topic, "transactional")
    zombie.begin()
    zombie.produce([good(1)])
    other = gate if through == "the-same-sidecar" else new_gate(kafka)
    successor = raw(other, topic, "transactional")
    successor.begin()
    successor.produce([good(2)])
    assert zombie.attempt(zombie.batch([good(3)])).error_code != ErrorCode.none
    assert zombie.end(commit=True) != ErrorCode.none
    assert successor.end(commit=True) == ErrorCode.none
    assert kafka.stored(topic) == [good(2)]


@pytest.mark.quick
def test_clients_are_kept_on_classic_transactions(kafka, gate):
    def offered_by(server):
        with wire.Connection(server.bootstrap) as connection:
            answer = connection.call(
                "api_versions", 3, client_software_name="tests", client_software_version="1"
            )
        features = {it.name: it.max_version_level for it in answer.finalized_features}
        newest = {api.api_key: api.max_version for api in answer.api_keys}
        return features, [newest[api] for api in (PRODUCE, END_TXN, TXN_OFFSET_COMMIT)]

    broker_features, _ = offered_by(kafka)
    assert broker_features["transaction.version"] == 2
    features, newest = offered_by(gate)
    assert "transaction.version" not in features
    assert newest == [11, 4, 4]

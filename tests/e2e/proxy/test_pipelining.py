"""Several writes of one connection are in flight at once, and every rule on order still holds.

The relay keeps a request back until others have come behind it. So each of these tests would time
out on a sidecar that waits for the broker's answer before it sends more.
"""

import time
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.driver import MODES
from harness.events import KIB, bad, good
from harness.raw_consumer import RawConsumer, contents
from harness.records import first_copies, originals
from harness.relay import Spoil

FIRST = [good(number) for number in range(100, 103)]
PRODUCER_ID = slice(43, 51)


def codes(producer, batches):
    producer.send_all(batches)
    return [producer.answer().error_code for _ in batches]


@pytest.fixture
def known(raw):
    """Gives a producer that the broker has seen, which is when its batches stop waiting."""

    def connect(gate, topic, mode):
        producer = raw(gate, topic, mode)
        if mode == "transactional":
            producer.begin()
        assert set(codes(producer, [producer.batch([it]) for it in FIRST])) == {ErrorCode.none}
        return producer

    return connect


def written(kafka, producer, topic):
    if producer.identity.transactional_id:
        assert producer.end(commit=True) == ErrorCode.none
    records = kafka.records(topic)
    assert records[: len(FIRST)] == FIRST
    return records[len(FIRST) :]


@pytest.mark.quick
@pytest.mark.parametrize("mode", MODES)
def test_five_batches_are_in_flight_and_answered_in_order(
    kafka, relay, relayed_gate, topic, known, mode
):
    producer, sent = known(relayed_gate, topic, mode), [good(number) for number in range(5)]
    with relay.fault(topic, Spoil.PASS, times=1, behind=4):
        producer.send_all([producer.batch([it]) for it in sent])
        assert [producer.answer().base_offset for _ in sent] == [3, 4, 5, 6, 7]
    assert written(kafka, producer, topic) == sent


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "error", [ErrorCode.not_enough_replicas, ErrorCode.not_leader_or_follower], ids=str
)
def test_nothing_overtakes_a_batch_that_the_broker_refuses(
    kafka, relay, relayed_gate, topic, known, mode, error
):
    producer, sent = known(relayed_gate, topic, mode), [good(number) for number in range(4)]
    batches = [producer.batch([it]) for it in sent]
    with relay.fault(topic, error, skip=1, times=1, behind=2):
        first, *others = codes(producer, batches)
    assert first == ErrorCode.none
    assert all(code.retriable for code in others)
    assert kafka.stored(topic, committed=False) == FIRST + sent[:1]
    assert set(codes(producer, batches[1:])) == {ErrorCode.none}
    assert written(kafka, producer, topic) == sent


@pytest.mark.parametrize("mode", MODES)
def test_lost_acks_of_all_in_flight_repeat_only_a_plain_producers_records(
    kafka, relay, relayed_gate, topic, known, mode
):
    producer, sent = known(relayed_gate, topic, mode), [good(number) for number in range(5)]
    batches = [producer.batch([it]) for it in sent]
    with relay.fault(topic, Spoil.DROP_ACK, times=1, behind=4):
        assert all(code.retriable for code in codes(producer, batches))
    assert kafka.stored(topic, committed=False) == FIRST + sent
    producer.reconnect()
    assert set(codes(producer, batches)) == {ErrorCode.none}
    assert written(kafka, producer, topic) == sent * (2 if mode == "plain" else 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", ["key", "strict"])
def test_a_record_that_the_broker_refuses_fails_none_of_the_batches_behind_it(
    kafka, relay, new_gate, name, known, mode, order
):
    gate = new_gate(relay, {"order": order})
    topic = kafka.create_topic(name, cleanup_policy="compact")
    producer = known(gate, topic, mode)
    sent = [good(0), replace(good(1), key=None), good(2), good(3), good(4)]
    batches = [producer.batch(it) for it in (sent[:1], sent[1:3], sent[3:4], sent[4:])]
    with relay.fault(topic, Spoil.PASS, times=1, behind=3):
        assert set(codes(producer, batches)) == {ErrorCode.none}
    refused = sent[1:] if order == "strict" else sent[1:2]
    assert written(kafka, producer, topic) == [it for it in sent if it not in refused]
    letters = kafka.dead_letters(gate, topic)
    assert originals(letters) == refused
    assert {letter["position"] for letter in letters} == {"4"}


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
@pytest.mark.parametrize("action", [Spoil.PASS, Spoil.DROP_ACK], ids=lambda it: it.name)
def test_dead_letters_in_flight_keep_their_order_and_positions(
    kafka, relay, relayed_gate, topic, known, mode, action
):
    producer = known(relayed_gate, topic, mode)
    producer.produce([bad(0)])
    # Letters that have queued together share a batch, which one of 600 KiB is too large for.
    sent = [[bad(number, 600 * KIB), good(number)] for number in (1, 2, 3)] + [[bad(4)], [good(5)]]
    with relay.fault(relayed_gate.dead_letter_topic, action, times=1, behind=2) as fault:
        assert set(codes(producer, [producer.batch(it) for it in sent])) == {ErrorCode.none}
    assert fault.hits == 1
    assert written(kafka, producer, topic) == [good(1), good(2), good(3), good(5)]
    letters = kafka.dead_letters(relayed_gate, topic)
    assert originals(letters) == [bad(0), *(batch[0] for batch in sent[:4])]
    assert [int(letter["position"]) for letter in letters] == [3, 3, 4, 5, 6]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("action", [Spoil.PASS, Spoil.DROP_ACK], ids=lambda it: it.name)
def test_more_chunks_are_in_flight_than_the_broker_remembers(
    kafka, relay, new_gate, name, known, mode, action
):
    gate, topic = new_gate(relay), kafka.create_topic(name, max_message_bytes=2 * KIB)
    producer, large = known(gate, topic, mode), good(1, 24 * KIB)
    batch = producer.batch([large, good(2)])
    with relay.fault(topic, action, skip=2, times=1, behind=8) as fault:
        producer.retry(batch)
    assert fault.hits == 1
    if mode == "transactional":
        assert producer.end(commit=True) == ErrorCode.none
    consumer = RawConsumer(gate.bootstrap, topic)
    received = [it for it in consumer.read_to_end() if not it.is_marker]
    consumer.close()
    assert contents(received) == contents([*FIRST, large, good(2)])
    assert gate.metric("headgate_sequence_resets_total") == 0


def test_a_plain_producer_with_one_batch_in_flight_stays_plain(kafka, gate, topic, raw):
    producer = raw(gate, topic)
    for number in range(3):
        producer.produce([good(number)])
    assert int.from_bytes(kafka.first_batch(topic, 2)[PRODUCER_ID], signed=True) == -1


@pytest.mark.parametrize(("most", "is_numbered"), [(1, False), (2, True)])
def test_max_in_flight_of_one_gives_no_producer_id(
    kafka, new_gate, topic, known, most, is_numbered
):
    known(new_gate(kafka, max_in_flight=most), topic, "plain")
    producer_id = int.from_bytes(kafka.first_batch(topic, 2)[PRODUCER_ID], signed=True)
    assert (producer_id >= 0) == is_numbered


def test_a_plain_producer_does_without_an_id_that_the_broker_refuses(
    kafka, relay, relayed_gate, topic, known
):
    producer, sent = known(relayed_gate, topic, "plain"), [good(number) for number in range(3)]
    with relay.fault(topic, ErrorCode.cluster_authorization_failed, times=1, behind=2):
        assert set(codes(producer, [producer.batch([it]) for it in sent])) == {ErrorCode.none}
    assert first_copies(written(kafka, producer, topic)) == sent
    assert int.from_bytes(kafka.first_batch(topic, 5)[PRODUCER_ID], signed=True) == -1


def test_requests_for_new_topics_share_their_questions_about_rights(
    kafka, relay, relayed_gate, name, raw
):
    first, denied, *others = (kafka.create_topic(f"{name}-{number}") for number in range(8))
    kafka.make_read_only(denied, user="ANONYMOUS")
    connection = raw(relayed_gate, first).connection
    targets = [topic for other in others for topic in (other, *[denied] * 5)]
    batch = wire.batch([good(1), bad(2)], wire.PLAIN, -1, False)
    requests = (wire.produce_request({(it, 0): batch}, -1, 60, None) for it in [first, *targets])
    frames = b"".join(connection.frame("produce", 11, **it) for it in requests)

    def slowly(entry):
        time.sleep(0.5)
        return entry

    with (
        relay.editing_metadata(first, slowly, times=1),
        relay.editing_metadata(denied, lambda entry: entry, times=100) as questions,
    ):
        connection.socket.sendall(frames)
        answers = [connection.receive().responses[0] for _ in [first, *targets]]
    assert [(it.name, it.partition_responses[0].error_code) for it in answers] == [
        (it, ErrorCode.topic_authorization_failed if it == denied else ErrorCode.none)
        for it in [first, *targets]
    ]
    assert 1 <= questions.hits < targets.count(denied) / 3
    assert kafka.dead_letters(relayed_gate, denied) == []
    for topic in others:
        assert kafka.records(topic) == [good(1)]
        assert originals(kafka.dead_letters(relayed_gate, topic)) == [bad(2)]

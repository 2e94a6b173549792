"""A bad record leaves for the dead-letter topic, the rest go on, and the producer sees success."""

import select
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.driver import MODES
from harness.events import bad, good, record, with_dropped_column
from harness.records import RECENTLY_MS, first_copies, originals
from harness.relay import Spoil
from rig.process import wait_for

DAY_MS = 24 * 3600 * 1000


@pytest.mark.parametrize("mode", MODES)
def test_the_producer_sees_success_even_when_every_record_is_bad(kafka, gate, topic, client, mode):
    client.open(gate.bootstrap, mode)
    for batch in ([bad(1), bad(2)], [good(3), bad(4), good(5)], [bad(6)], [good(7)]):
        client.produce(topic, batch)
    assert kafka.stored(topic) == [good(3), good(5), good(7)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(1), bad(2), bad(4), bad(6)]


@pytest.mark.quick
def test_a_dead_letter_says_where_it_came_from_and_why(kafka, gate, name, raw):
    topic = kafka.create_topic(name)
    raw(gate, topic).produce([good(1), with_dropped_column(2), with_dropped_column(3)])
    letter, other = kafka.dead_letters(gate, topic)
    assert letter.original == with_dropped_column(2)
    assert (letter["version"], letter["rule"]) == ("1", "field-removed")
    assert letter["policy"]
    assert "note" in letter["path"]
    assert "note" in letter["reason"]
    assert letter["id"] != other["id"]


@pytest.mark.parametrize(
    ("value", "rule"),
    [
        (b"plain text", "unknown-format"),
        (b'{"id": 1,', "malformed"),
        (b'{"id": "\xff"}', "malformed"),
        (b'{"schema": {"type": "nonsense"}, "payload": 1}', "malformed"),
        (b"[" * 100_000 + b"]" * 100_000, "malformed"),
    ],
    ids=["text", "cut-short", "not-utf-8", "broken-schema", "nested-too-deep"],
)
@pytest.mark.quick
def test_no_content_fails_its_producer(kafka, gate, topic, raw, value, rule):
    raw(gate, topic).produce([record(1, value), good(2)])
    assert kafka.stored(topic) == [good(2)]
    [letter] = kafka.dead_letters(gate, topic)
    assert (letter.original, letter["rule"]) == (record(1, value), rule)


def test_json_without_a_schema_only_has_to_be_well_formed(kafka, gate, topic, raw):
    sent = [
        record(n, value) for n, value in enumerate([b'{"a": 1}', b'{"b": []}', b'"c"', b"null"])
    ]
    raw(gate, topic).produce(sent)
    assert kafka.stored(topic) == sent


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
@pytest.mark.quick
def test_a_position_is_the_offset_of_the_next_record(kafka, gate, topic, raw, mode):
    producer = raw(gate, topic, mode)
    assert producer.produce([bad(1)]).base_offset == -1
    assert producer.produce([bad(2), good(3), bad(4), bad(5), good(6), bad(7)]).base_offset == 0
    raw(kafka, topic).produce([good(8)])
    producer.produce([bad(9)])
    assert producer.produce([bad(10), good(11)]).base_offset == 3
    positions = [int(letter["position"]) for letter in kafka.dead_letters(gate, topic)]
    assert positions == [0, 0, 1, 1, 2, 3, 3]


def test_partitions_of_one_request_fare_independently(kafka, gate, name, raw):
    topic = kafka.create_topic(name, partitions=3)
    batches = {
        (topic, 0): [good(1)],
        (topic, 1): [bad(2, partition=1), good(3, partition=1)],
        (topic, 2): [bad(4, partition=2)],
        (topic, 3): [bad(5, partition=3)],
    }
    request = wire.produce_request({place: wire.batch(it) for place, it in batches.items()})
    [answer] = raw(gate, topic).connection.call("produce", 11, **request).responses
    errors = {it.index: it.error_code for it in answer.partition_responses if it.error_code}
    assert errors.keys() == {3}
    assert kafka.stored(topic) == [good(1), good(3, partition=1)]
    letters = originals(kafka.dead_letters(gate, topic))
    assert set(letters) == {bad(2, partition=1), bad(4, partition=2)}


def test_one_source_partition_keeps_to_one_dead_letter_partition(kafka, new_gate, topic, raw):
    letters = kafka.create_topic(f"{topic}.letters", partitions=4, retention_ms=-1)
    gate = new_gate(kafka, dead_letter_topic=letters)
    sent = [bad(number) for number in range(20)]
    raw(gate, topic).produce(sent[:10])
    gate.crash_and_restart()
    raw(gate, topic).produce(sent[10:])
    assert originals(kafka.dead_letters(gate, topic)) == sent
    assert len({stored.partition for stored in kafka.stored(letters)}) == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("config", "unwelcome"),
    [
        ({"cleanup_policy": "compact"}, replace(good(2), key=None)),
        ({}, replace(good(2), timestamp=RECENTLY_MS + DAY_MS)),
        (
            {"message_timestamp_before_max_ms": DAY_MS},
            replace(good(2), timestamp=RECENTLY_MS - 2 * DAY_MS),
        ),
    ],
    ids=["null-key", "future", "past"],
)
@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_a_record_that_the_broker_would_refuse_is_a_dead_letter(
    kafka, gate, name, client, config, unwelcome, mode
):
    topic = kafka.create_topic(name, **config)
    client.open(gate.bootstrap, mode)
    client.produce(topic, [good(1), unwelcome, good(3)])
    assert kafka.stored(topic) == [good(1), good(3)]
    [letter] = kafka.dead_letters(gate, topic)
    assert (letter.original, letter["rule"]) == (unwelcome, "broker-refused")


def test_a_topic_that_turns_compacted_is_noticed(kafka, gate, topic, raw):
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(1)])
    kafka.configure(topic, "cleanup.policy", "compact")
    producer.retry(producer.batch([replace(good(2), key=None), good(3)]))
    assert kafka.stored(topic) == [good(1), good(3)]
    assert [letter["rule"] for letter in kafka.dead_letters(gate, topic)] == ["broker-refused"]


@pytest.mark.quick
def test_a_clients_headgate_headers_are_set_aside(kafka, gate, topic, raw):
    forged = (("headgate.rule", b"forged"), ("headgate.chunk.count", b"9"))
    renamed = (("headgate.client.rule", b"forged"), ("headgate.client.chunk.count", b"9"))
    raw(gate, topic).produce([replace(good(1), headers=forged), replace(bad(2), headers=forged)])
    assert kafka.stored(topic) == [replace(good(1), headers=renamed)]
    [letter] = kafka.dead_letters(gate, topic)
    assert letter["rule"] == "payload-mismatch"
    assert letter["client.rule"] == "forged"


@pytest.mark.quick
def test_the_ack_waits_for_the_dead_letter(kafka, relay, new_gate, topic, raw):
    gate = new_gate(relay)
    producer = raw(gate, topic, "idempotent")
    batch = producer.batch([good(1), bad(2)])
    with relay.fault(gate.dead_letter_topic, Spoil.CUT) as fault:
        producer.send(batch)
        fault.wait_until_hit(2)
        assert not select.select([producer.connection.socket], [], [], 0)[0]
        gate.process.kill()
    gate.start()
    producer.reconnect()
    producer.retry(batch)
    assert first_copies(kafka.stored(topic)) == [good(1)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(2)]


@pytest.mark.parametrize("spoil", [Spoil.DROP_ACK, Spoil.TEAR_ACK], ids=lambda it: it.name)
def test_a_lost_ack_repeats_no_dead_letter(kafka, relay, new_gate, topic, raw, spoil):
    gate = new_gate(relay)
    producer = raw(gate, topic)
    with relay.fault(gate.dead_letter_topic, spoil, skip=1, times=2) as fault:
        for number in range(3):
            producer.produce([bad(number)])
    assert fault.hits == 2
    assert originals(kafka.dead_letters(gate, topic)) == [bad(0), bad(1), bad(2)]


def test_a_write_that_was_given_up_cannot_land_after_later_ones(kafka, relay, new_gate, topic, raw):
    gate = new_gate(relay)
    producer = raw(gate, topic)
    with relay.fault(gate.dead_letter_topic, Spoil.HOLD, times=1):
        producer.retry(producer.batch([bad(1)]))
        producer.produce([bad(2)])
    fenced = (gate.dead_letter_topic, ErrorCode.invalid_producer_epoch)
    wait_for("the late write to be refused", lambda: relay.answers[fenced])
    assert originals(kafka.dead_letters(gate, topic)) == [bad(1), bad(1), bad(2)]


def test_letters_that_queue_share_batches_that_fit(kafka, relay, new_gate, name, raw):
    limits = {"retention_ms": -1, "max_message_bytes": 20_000, "compression_type": "uncompressed"}
    letters = kafka.create_topic(f"{name}.letters", **limits)
    topic = kafka.create_topic(name)
    gate = new_gate(relay, dead_letter_topic=letters)
    raw(gate, topic).produce([good(0)])
    sent = {raw(gate, topic): [good(number), bad(number, 3000)] for number in range(1, 21)}
    with relay.fault(letters, Spoil.HOLD, times=1):
        for producer, records in sent.items():
            producer.send(producer.batch(records))
        wait_for("the good records", lambda: len(kafka.stored(topic)) == 21)
    assert {producer.answer().error_code for producer in sent} == {ErrorCode.none}
    stored = originals(kafka.dead_letters(gate, topic))
    assert len(stored) == 20
    assert set(stored) == {letter for _, letter in sent.values()}
    assert 4 <= relay.answers[letters, ErrorCode.none] < 20
    assert relay.answers[letters, ErrorCode.message_too_large] == 0


@pytest.mark.parametrize(
    "outage",
    [ErrorCode.not_enough_replicas, ErrorCode.topic_authorization_failed, Spoil.HOLD],
    ids=lambda outage: outage.name,
)
def test_a_dead_letter_outage_is_backpressure(kafka, relay, new_gate, topic, raw, outage):
    gate = new_gate(relay)
    first, second, clean = (raw(gate, topic, "idempotent") for _ in range(3))
    clean.produce([good(1)])
    batches = {first: first.batch([good(2), bad(3)]), second: second.batch([good(4), bad(5)])}
    with relay.fault(gate.dead_letter_topic, outage):
        assert first.attempt(batches[first], timeout_s=3).error_code.retriable
        refusal = second.attempt(batches[second], timeout_s=3)
        assert refusal.error_code == ErrorCode.not_enough_replicas
        assert "dead" in refusal.error_message
        clean.produce([good(6)])
        assert good(4) not in kafka.stored(topic)
    for producer, batch in batches.items():
        producer.retry(batch)
    stored = sorted(kafka.stored(topic), key=lambda record: record.key)
    assert stored == [good(1), good(2), good(4), good(6)]
    assert first_copies(originals(kafka.dead_letters(gate, topic))) == [bad(3), bad(5)]


def test_a_client_waits_out_a_dead_letter_outage(kafka, relay, new_gate, topic, client, background):
    gate = new_gate(relay)
    client.open(gate.bootstrap, "idempotent")
    with relay.fault(gate.dead_letter_topic, ErrorCode.not_enough_replicas) as fault:
        delivery = background.submit(client.produce, topic, [good(1), bad(2), good(3)])
        fault.wait_until_hit(3)
        assert not delivery.done()
    delivery.result()
    assert kafka.stored(topic) == [good(1), good(3)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(2)]


@pytest.mark.quick
def test_no_dead_letter_precedes_its_batchs_data(kafka, relay, new_gate, topic, raw):
    gate = new_gate(relay)
    producer = raw(gate, topic)
    with relay.fault(topic, ErrorCode.not_enough_replicas):
        answer = producer.attempt(producer.batch([bad(1), good(2)]), timeout_s=3)
    assert answer.error_code.retriable
    assert kafka.dead_letters(gate, topic) == []

"""What exceeds a topic's limit is split, else compressed, else cut into chunks."""

import random
from dataclasses import replace

import pytest

from harness import wire
from harness.driver import MODES
from harness.events import KIB, MIB, bad, compressible, good, record
from harness.records import join_chunks, originals

DEFAULT_LIMIT = 1_048_588


def chunk_count(kafka, topic):
    return sum(stored.is_chunk for stored in kafka.stored(topic))


@pytest.mark.parametrize("mode", MODES)
def test_a_large_record_arrives_as_chunks_in_its_place(kafka, gate, name, client, mode):
    topic = kafka.create_topic(name, partitions=2)
    sent = [good(1, partition=1), good(2, 3 * MIB, partition=1), good(3, partition=1)]
    client.open(gate.bootstrap, mode)
    client.produce(topic, sent)
    client.produce(topic, [good(4, partition=1)])
    stored = kafka.stored(topic)
    assert join_chunks(stored) == [*sent, good(4, partition=1)]
    assert {chunk.key for chunk in stored if chunk.is_chunk} == {sent[1].key}
    assert gate.metric("headgate_records_total", topic=topic, verdict="chunked") == 1


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.quick
def test_a_large_batch_of_small_records_is_only_split(kafka, gate, topic, raw, mode, gzipped):
    sent = [good(number, 300 * KIB) for number in range(12)]
    producer = raw(gate, topic, mode)
    assert producer.retry(producer.batch(sent, gzipped)).base_offset == 0
    producer.produce([good(12)])
    assert kafka.stored(topic) == [*sent, good(12)]


def test_a_record_that_fits_once_compressed_reaches_any_consumer_whole(kafka, gate, topic, client):
    sent = [good(1), compressible(2, 5 * MIB), good(3)]
    client.open(gate.bootstrap, "idempotent")
    client.produce(topic, sent)
    client.join(kafka.bootstrap, topic, group=topic)
    assert client.poll(3) == sent
    assert gate.metric("headgate_records_total", topic=topic, verdict="compressed") == 1


@pytest.mark.parametrize("compression", ["uncompressed", "snappy"])
def test_a_topic_that_recompresses_still_gets_the_record(kafka, gate, name, raw, compression):
    topic = kafka.create_topic(name, compression_type=compression)
    sent = [compressible(1, 3 * MIB), good(2, 3 * MIB)]
    producer = raw(gate, topic, "idempotent")
    for event in sent:
        producer.retry(producer.batch([event], gzipped=True))
    assert kafka.records(topic) == sent


@pytest.mark.parametrize(
    ("limit", "size", "chunked"), [(8 * MIB, 3 * MIB, False), (20 * KIB, 90 * KIB, True)]
)
@pytest.mark.quick
def test_the_limit_is_the_topics_own(kafka, gate, name, raw, limit, size, chunked):
    topic = kafka.create_topic(name, max_message_bytes=limit)
    raw(gate, topic).produce([good(1, size)])
    assert kafka.records(topic) == [good(1, size)]
    assert bool(chunk_count(kafka, topic)) == chunked


def test_max_message_bytes_overrides_the_brokers_limit(kafka, new_gate, topic, raw):
    raw(new_gate(kafka, max_message_bytes=50_000), topic).produce([good(1, 200_000)])
    assert kafka.records(topic) == [good(1, 200_000)]
    assert max(len(chunk.value) for chunk in kafka.stored(topic)) < 50_000


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [500 * KIB, 2 * MIB], ids=["was-whole", "was-chunked"])
@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_a_limit_lowered_meanwhile_never_reaches_the_client(kafka, gate, topic, client, mode, size):
    client.open(gate.bootstrap, mode)
    client.produce(topic, [good(1, size)])
    kafka.configure(topic, "max.message.bytes", 100 * KIB)
    client.produce(topic, [good(2), good(3, size), good(4)])
    assert kafka.records(topic) == [good(1, size), good(2), good(3, size), good(4)]


def test_records_at_the_very_limit_are_neither_refused_nor_cut_early(kafka, new_gate, topic, raw):
    producer = raw(new_gate(kafka, {"format": "bytes"}), topic, "idempotent")
    noise = random.Random(1).randbytes(2 * MIB)
    overhead = len(wire.batch([record(1, noise[:1_000_000])])) - 1_000_000
    fits, too_large = (record(1, noise[: DEFAULT_LIMIT - overhead + extra]) for extra in (0, 1))
    producer.produce([fits])
    assert kafka.stored(topic) == [fits]
    producer.produce([too_large])
    assert kafka.records(topic) == [fits, too_large]


def test_a_record_whose_bulk_is_a_header_is_chunked_too(kafka, gate, topic, raw):
    headers = (("bulk", random.Random(1).randbytes(2 * MIB)),)
    sent = [replace(good(1), headers=headers), replace(good(2), value=None, headers=headers)]
    raw(gate, topic).produce(sent)
    assert kafka.records(topic) == sent


def test_a_key_that_no_chunk_could_carry_is_kept_in_a_dead_letter(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    sent = replace(good(1), key=b"k" + random.Random(1).randbytes(2 * MIB))
    raw(gate, topic).produce([sent])
    [letter] = kafka.dead_letters(gate, topic)
    assert (letter.original, letter["rule"]) == (sent, "oversize")


@pytest.mark.quick
def test_a_large_record_is_judged_whole_and_its_dead_letter_chunked(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(gate, topic, "idempotent").produce([good(1), bad(2, 5 * MIB), good(3)])
    assert kafka.stored(topic) == [good(1), good(3)]
    assert chunk_count(kafka, gate.dead_letter_topic) > 1
    [letter] = kafka.dead_letters(gate, topic)
    assert (letter.original, letter["position"]) == (bad(2, 5 * MIB), "1")


def test_a_dead_letter_obeys_its_own_topics_limit(kafka, new_gate, topic, raw):
    letters = kafka.create_topic(f"{topic}.letters", retention_ms=-1, max_message_bytes=50_000)
    gate = new_gate(kafka, dead_letter_topic=letters)
    sent = [bad(number, 30_000) for number in range(5)] + [bad(5, 300_000)]
    raw(gate, topic).produce(sent)
    assert originals(kafka.dead_letters(gate, topic)) == sent


@pytest.mark.parametrize(
    ("config", "policy"),
    [
        ({"cleanup_policy": "compact"}, None),
        ({"cleanup_policy": "compact,delete"}, None),
        ({}, {"oversize": "dead-letter"}),
    ],
    ids=["compacted", "compacted-and-deleted", "by-policy"],
)
def test_where_chunks_are_unsafe_or_unwanted_the_record_is_a_dead_letter(
    kafka, new_gate, name, raw, config, policy
):
    topic = kafka.create_topic(name, **config)
    gate = new_gate(kafka, policy)
    raw(gate, topic, "idempotent").produce([good(1), good(2, 2 * MIB), compressible(3, 2 * MIB)])
    assert kafka.stored(topic) == [good(1), compressible(3, 2 * MIB)]
    [letter] = kafka.dead_letters(gate, topic)
    assert (letter.original, letter["rule"]) == (good(2, 2 * MIB), "oversize")


def test_two_producers_chunks_do_not_mix(kafka, gate, topic, raw, background):
    sent = [good(number, 6 * MIB) for number in range(2)]
    for delivery in [background.submit(raw(gate, topic).produce, [event]) for event in sent]:
        delivery.result()
    assert sorted(kafka.records(topic), key=lambda record: record.key) == sent


def test_a_record_of_128_mib_passes_on_default_settings(kafka, new_gate, topic, raw):
    envelope = len(good(1, size=0).value)
    largest = good(1, 128 * MIB - envelope)
    producer = raw(new_gate(kafka), topic, "idempotent")
    producer.retry(producer.batch([largest]))
    assert kafka.records(topic) == [largest]

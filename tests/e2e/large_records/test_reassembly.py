"""A stock consumer that connects through headgate gets whole records, and never a chunk."""

import random
from contextlib import closing
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.driver import CODECS, Driver
from harness.events import KIB, MIB, bad, good, noise, record
from harness.records import DeadLetter, first_copies
from harness.relay import Spoil
from harness.topics import unique
from rig.process import wait_for

LARGE, OTHER_LARGE = good(2, 3 * MIB), good(3, 3 * MIB)


def offsets(records):
    return [record.offset for record in records]


@pytest.fixture
def write_directly(kafka, topic, raw):
    producer = raw(kafka, topic)
    return lambda records: [producer.produce([record]) for record in records]


@pytest.mark.quick
def test_a_record_comes_whole_at_its_last_chunks_offset(kafka, gate, topic, raw, client):
    bulky_header = replace(good(4), headers=(("bulk", noise(4, 2 * MIB).encode()),))
    sent = [good(1), LARGE, OTHER_LARGE, bulky_header, good(5)]
    raw(gate, topic, "idempotent").produce(sent)
    client.join(gate.bootstrap, topic, topic)
    received = client.poll(len(sent))
    assert received == sent
    assert offsets(received) == offsets(kafka.records(topic))
    assert gate.metric("headgate_restored_records_total", topic=topic) >= 3


def test_a_seek_to_any_chunk_gives_the_whole_record(gate, topic, raw, client):
    raw(gate, topic).produce([good(1), LARGE, good(3)])
    client.join(gate.bootstrap, topic, topic)
    last_chunk = client.poll(3)[1].offset
    for offset in range(last_chunk, 0, -1):
        client.seek(topic, offset)
        assert client.poll(2) == [LARGE, good(3)]


@pytest.mark.parametrize("event", ["consumer-restart", "sidecar-restart", "rebalance"])
def test_a_group_survives_a_commit_in_its_middle(
    kafka, new_gate, topic, client, chunks_of, write_directly, tmp_path, event
):
    first, second = chunks_of(LARGE), chunks_of(OTHER_LARGE)
    write_directly([first[0], second[0], first[1], good(1)])
    gate = new_gate(kafka)
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(1) == [good(1)]
    with closing(Driver("librdkafka", tmp_path / "successor.log")) as successor:
        if event == "sidecar-restart":
            gate.crash_and_restart()
        elif event == "consumer-restart":
            client.leave()
            client.join(gate.bootstrap, topic, topic)
        else:
            client.leave()
            successor.join(gate.bootstrap, topic, topic)
        write_directly([*second[1:], good(4), *first[2:]])
        reader = successor if event == "rebalance" else client
        received = reader.poll(3)
        if event == "sidecar-restart" and received[0] == good(1):
            # It was never committed, and the Java client rejoins after losing every broker.
            received = received[1:] + reader.poll(4 - len(received))
        assert received == [OTHER_LARGE, good(4), LARGE]


def test_interleaved_producers_on_several_partitions_all_arrive(
    kafka, gate, name, client, tmp_path, background
):
    topic = kafka.create_topic(name, partitions=3)
    sent = [good(n, 2 * MIB if n % 3 else 20, partition=n // 3 % 3) for n in range(18)]

    def produce(index):
        with closing(Driver("librdkafka", tmp_path / f"{index}.log")) as producer:
            producer.open(gate.bootstrap, "idempotent")
            producer.produce(topic, sent[index::3])

    writers = [background.submit(produce, index) for index in range(3)]
    client.join(gate.bootstrap, topic, topic)
    received = client.poll(len(sent))
    assert [writer.result() for writer in writers] == [None] * 3
    assert sorted(received, key=lambda it: (it.partition, it.offset)) == kafka.records(topic)
    assert set(received) == set(sent)


def test_read_committed_sees_a_committed_record_and_no_aborted_one(gate, topic, client):
    client.open(gate.bootstrap, "transactional")
    client.begin()
    client.send(topic, [good(1), LARGE])
    client.flush()
    client.abort()
    client.produce(topic, [OTHER_LARGE, good(4)])
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(2) == [OTHER_LARGE, good(4)]


def test_unfinished_groups_stay_hidden_and_block_nothing(
    gate, topic, client, chunks_of, write_directly
):
    # More responses' worth of chunks than librdkafka would bear of empty batches.
    write_directly([good(1), *chunks_of(good(9, 16 * MIB))[:-1], good(2)])
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(2) == [good(1), good(2)]
    assert gate.metric("headgate_damaged_records_total", topic=topic) == 0


@pytest.mark.parametrize("repeated", [0, 1, 2])
def test_a_chunk_that_comes_twice_counts_once(
    gate, topic, client, chunks_of, write_directly, repeated
):
    chunks = chunks_of(LARGE)
    assert len(chunks) == 4
    write_directly([*chunks[: repeated + 1], *chunks[repeated:], good(3)])
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(2) == [LARGE, good(3)]
    assert gate.metric("headgate_damaged_records_total", topic=topic) == 0


@pytest.mark.parametrize("codec", CODECS)
def test_chunks_that_the_broker_has_compressed_are_found(kafka, gate, name, raw, codec, client):
    topic = kafka.create_topic(name, compression_type=codec, max_message_bytes=100 * KIB)
    sent = [good(1), good(2), good(3, 400 * KIB), good(4)]
    raw(gate, topic).produce(sent)
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(4) == sent


@pytest.mark.parametrize("gzipped", [False, True], ids=["uncompressed", "gzip"])
def test_a_mirror_that_batches_anew_is_read_whole(kafka, new_gate, topic, raw, client, gzipped):
    gate = new_gate(kafka, chunk_bytes="4KiB", max_message_bytes="8KiB", reassemble="thorough")
    source, sent = kafka.create_topic(unique("source")), [good(1), good(2, 20 * KIB), good(3)]
    raw(gate, source).produce(sent)
    stored, mirror = [good(0), *kafka.stored(source)], raw(kafka, topic)
    assert len(stored) == 9
    for batch in (stored[:4], stored[4:]):
        assert mirror.attempt(mirror.batch(batch, gzipped)).error_code == ErrorCode.none
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(4) == [good(0), *sent]


def test_a_dead_letter_comes_whole_too(kafka, new_gate, topic, raw, client):
    gate, sent = new_gate(kafka), [bad(1), bad(2, 3 * MIB), bad(3), bad(4, 2 * MIB)]
    raw(gate, topic).produce(sent)
    client.join(gate.bootstrap, gate.dead_letter_topic, topic)
    assert [DeadLetter(letter).original for letter in client.poll(4)] == sent


def test_with_reassembly_off_a_consumer_gets_what_is_stored(kafka, new_gate, topic, raw, client):
    gate = new_gate(kafka, reassemble="off")
    raw(gate, topic).produce([LARGE])
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(4) == kafka.stored(topic)


def damage(cause, chunks):
    first, second, *rest = chunks
    if cause == "missing":
        return [first, *rest]
    if cause == "checksum":
        return [first, replace(second, value=second.value[::-1]), *rest]
    if cause == "label":
        return [*chunks[:-1], replace(chunks[-1], headers=chunks[-1].headers[:-1])]
    return chunks


def fetch(gate, topic, offset):
    with wire.Connection(gate.bootstrap) as connection:
        request = wire.fetch_request(connection.metadata(topic).topics[0].topic_id, offset=offset)
        return connection.call("fetch", 16, **request).responses[0].partitions[0]


@pytest.mark.parametrize("cause", ["expired", "missing", "checksum", "label"])
def test_a_damaged_group_is_reported_and_skipped(
    kafka, gate, topic, client, chunks_of, write_directly, cause
):
    write_directly([*damage(cause, chunks_of(LARGE)), good(3)])
    if cause == "expired":
        kafka.expire(topic, before=1)
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(1) == [good(3)]
    assert gate.metric("headgate_damaged_records_total", topic=topic, cause=cause) >= 1
    assert any("skipped a damaged" in line and topic in line for line in gate.log().splitlines())


def test_a_consumer_can_be_stopped_at_a_damaged_group(
    kafka, new_gate, topic, chunks_of, write_directly
):
    gate, chunks = new_gate(kafka, on_damage="stop"), damage("checksum", chunks_of(LARGE))
    write_directly([good(1), *chunks, good(3)])
    before = fetch(gate, topic, 0)
    assert (before.error_code, before.records) == (ErrorCode.none, kafka.first_batch(topic))
    for offset in (1, len(chunks)):
        at = fetch(gate, topic, offset)
        assert (at.error_code, at.records) == (ErrorCode.corrupt_message, b"")
    assert good(3).value in fetch(gate, topic, len(chunks) + 1).records
    assert "stopped at a damaged record" in gate.log()


def test_a_record_too_large_for_the_budget_is_waited_for_and_not_skipped(
    kafka, gate, new_gate, topic, raw
):
    raw(gate, topic).produce([good(1, 15 * MIB), good(2)])
    small = new_gate(kafka, memory_budget="32MiB")
    held = fetch(small, topic, kafka.records(topic)[0].offset)
    assert (held.error_code, held.records) == (ErrorCode.none, b"")
    assert small.metric("headgate_held_fetches_total", topic=topic) == 1
    assert "--memory-budget" in small.log()


def test_a_connect_sink_gets_whole_records(gate, connect, topic, raw, tmp_path):
    sent, output = [good(1), LARGE, good(3)], tmp_path / "sink.txt"
    raw(gate, topic).produce(sent)
    text = "org.apache.kafka.connect.storage.StringConverter"
    sink = {
        "connector.class": "org.apache.kafka.connect.file.FileStreamSinkConnector",
        "consumer.override.bootstrap.servers": gate.bootstrap,
        "topics": topic,
        "file": str(output),
        "key.converter": text,
        "value.converter": text,
    }
    connect.start("sink", sink)
    wait_for("three lines", lambda: output.exists() and output.read_bytes().count(b"\n") >= 3)
    assert output.read_bytes().splitlines() == [record.value for record in sent]


def test_up_to_100_mb_cross_while_both_sidecars_are_killed(
    kafka, relay, new_gate, topic, client, background
):
    chance = random.Random(client.client)
    sent = [record(size, chance.randbytes(size * 1_000_000)) for size in (2, 20, 100)]
    writing, reading = new_gate(relay, {"format": "bytes"}), new_gate(kafka)

    client.open(writing.bootstrap, "idempotent")
    written = None
    for _ in range(2):
        with relay.fault(topic, Spoil.HOLD_ACK, skip=chance.randrange(1, 50)) as fault:
            written = written or background.submit(client.produce, topic, sent)
            fault.wait_until_hit()
            writing.process.kill()
        writing.start()
    written.result()
    assert first_copies(kafka.records(topic)) == sent

    def read_all():
        received = []
        while sent[-1] not in received:
            received += client.poll(1)
        return received

    def joins_the_largest():
        return reading.metric("headgate_memory_free_bytes", pool="requests") < 224 * MIB - 10**8 + 1

    client.join(reading.bootstrap, topic, topic, {"session.timeout.ms": 10_000})
    read = background.submit(read_all)
    for moment in (lambda: reading.metric("headgate_restored_records_total"), joins_the_largest):
        wait_for("the moment to kill", lambda moment=moment: read.done() or moment())
        reading.crash_and_restart()
    assert first_copies(read.result()) == sent

"""Every stock client writes and reads through headgate exactly what it would without it."""

import os
import random
from dataclasses import replace

from kio.schema.errors import ErrorCode

from harness.client_cases import each_client_in, each_client_with
from harness.driver import MODES
from harness.events import KIB, MIB, bad, compressible, good, record
from harness.records import originals

CODEC_BITS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
# The low byte of a batch's attributes.
ATTRIBUTES = 22

# These give the application aborted records, and the brokers' own markers under these keys.
BLIND_TO_TRANSACTIONS = ("kafka-go", "kafka-python-2.0")
ABORT_MARKER, COMMIT_MARKER = b"\0\0\0\0", b"\0\0\0\1"

LARGEST_MIB = int(os.environ.get("LARGEST_RECORD_MIB", 8))

each_isolation = each_client_with(
    "isolation", lambda client: ["uncommitted", *["committed"] * client.reads_committed]
)


def large(number):
    """Three chunks at the default limit."""
    return good(number, 5 * MIB // 2)


@each_client_in(*MODES)
def test_good_records_arrive_unchanged_and_bad_ones_become_dead_letters(
    kafka, gate, topic, any_client, mode
):
    keyless, tombstone = replace(good(3), key=None), replace(good(6), value=None)
    passing = [good(1), keyless, large(4), tombstone, good(8)]
    violating = [bad(2), bad(5, 2 * MIB), bad(7)]
    passing, violating = any_client.writable(passing), any_client.writable(violating)
    sent = sorted(passing + violating, key=lambda it: it.timestamp)
    any_client.open(gate.bootstrap, mode)
    any_client.produce(topic, sent[:-2])
    # A batch of which nothing is left, and one after it.
    any_client.produce(topic, sent[-2:-1])
    any_client.produce(topic, sent[-1:])
    assert kafka.records(topic) == passing
    assert originals(kafka.dead_letters(gate, topic)) == violating


@each_client_with("codec", lambda client: client.codecs)
def test_a_batch_that_loses_a_record_keeps_its_codec(kafka, gate, topic, any_client, codec):
    # Some clients send a batch plain if the codec gains nothing.
    events = [bad(number) if number == 5 else compressible(number, KIB) for number in range(9)]
    sent = any_client.writable(events)
    any_client.open(gate.bootstrap, codec=codec)
    any_client.produce(topic, sent)
    assert originals(kafka.dead_letters(gate, topic)) == [sent.pop(5)]
    assert kafka.first_batch(topic)[ATTRIBUTES] & 7 == CODEC_BITS[codec]
    any_client.assign(gate.bootstrap, topic, committed=False)
    assert any_client.poll_through(sent[-1]) == sent


def test_a_client_reads_back_its_largest_record(kafka, new_gate, topic, any_client):
    gate = new_gate(kafka, {"format": "bytes"})
    sent = any_client.writable([record(1, random.Random(1).randbytes(LARGEST_MIB * MIB))])
    any_client.open(gate.bootstrap)
    any_client.produce(topic, sent)
    any_client.assign(gate.bootstrap, topic, committed=False)
    assert any_client.poll_through(sent[-1]) == sent


@each_isolation
def test_a_consumer_gets_large_records_whole_and_nothing_else(
    gate, topic, raw, any_client, isolation
):
    sent = [good(1), large(2), large(3), good(4), large(5)]
    raw(gate, topic).produce(sent)
    second_chunk = 2
    for offset, expected in ((0, sent), (second_chunk, sent[1:])):
        any_client.assign(gate.bootstrap, topic, offset, committed=isolation == "committed")
        assert any_client.poll_through(sent[-1]) == expected
        any_client.reset()


@each_isolation
def test_a_group_resumes_after_a_large_record(gate, topic, raw, any_client, isolation):
    producer = raw(gate, topic)
    for sent in ([good(1), large(2)], [large(3), good(4)]):
        producer.produce(sent)
        any_client.join(gate.bootstrap, topic, group=topic, committed=isolation == "committed")
        assert any_client.poll_through(sent[-1]) == sent
        any_client.leave()


@each_isolation
def test_a_consumer_sees_of_transactions_what_it_sees_without_headgate(
    kafka, gate, name, raw, any_client, isolation
):
    def keys_read(server, topic, event):
        producer = raw(server, kafka.create_topic(topic), "transactional")
        for number, commit in enumerate([True, False, True]):
            producer.begin()
            producer.retry(producer.batch([event(number)]))
            assert producer.end(commit=commit) == ErrorCode.none
        any_client.assign(server.bootstrap, topic, committed=isolation == "committed")
        keys = [it.key for it in any_client.poll_through(good(2))]
        any_client.reset()
        # The last marker may or may not have come with the last record.
        return keys[: keys.index(good(2).key)]

    if any_client.client in BLIND_TO_TRANSACTIONS:
        expected = [good(0).key, COMMIT_MARKER, good(1).key, ABORT_MARKER]
    else:
        expected = [good(0).key] if isolation == "committed" else [good(0).key, good(1).key]
    assert keys_read(kafka, f"{name}.control", good) == expected
    if (any_client.client, isolation) == ("kafka-go", "committed"):
        # headgate joins no aborted record for a consumer that has asked not to get it.
        expected.remove(good(1).key)
    assert keys_read(gate, name, large) == expected

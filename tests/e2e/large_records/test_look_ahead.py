"""A consumer gets nothing in place of earlier chunks, and still gets past any number of them."""

from contextlib import ExitStack, closing
from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.events import MIB, good
from harness.raw_consumer import RawConsumer, contents

LARGE, OTHER_LARGE = good(2, 3 * MIB), good(3, 3 * MIB)
READ_COMMITTED = 1


@pytest.fixture
def write(kafka, raw):
    """Writes each record to the broker in a batch of its own."""

    def each(topic, records):
        producer = raw(kafka, topic)
        for record in records:
            producer.produce([record])

    return each


@pytest.fixture
def consumer(gate):
    with ExitStack() as consumers:
        yield lambda *args, **options: consumers.enter_context(
            closing(RawConsumer(gate.bootstrap, *args, **options))
        )


@pytest.mark.quick
def test_every_version_gets_only_the_records_that_were_written(topic, chunks_of, write, consumer):
    first, second, orphans = chunks_of(LARGE), chunks_of(OTHER_LARGE), chunks_of(good(9, 6 * MIB))
    interleaved = [first[0], second[0], good(4), *second[1:], *first[1:]]
    write(topic, [good(1), *orphans[:-1], *interleaved, *orphans[:2]])
    expected = contents([good(1), good(4), OTHER_LARGE, LARGE])
    for version, session in [(4, False), (7, True), (10, False), (12, True), (16, True)]:
        reader = consumer(topic, version, session=session)
        assert contents(reader.read_to_end()) == expected, version


def test_one_request_gets_a_large_record_if_its_wait_allows(gate, topic, raw, consumer):
    raw(gate, topic).produce([LARGE])
    assert contents(consumer(topic, max_wait=timedelta(seconds=60)).fetch()) == contents([LARGE])


def test_a_request_that_waits_gets_a_group_that_ends_meanwhile(
    topic, chunks_of, write, consumer, background
):
    chunks = chunks_of(LARGE)
    write(topic, chunks[:1])
    fetched = background.submit(consumer(topic, max_wait=timedelta(seconds=60)).fetch)
    write(topic, chunks[1:])
    assert contents(fetched.result()) == contents([LARGE])


@pytest.mark.parametrize("session", [False, True], ids=["sessionless", "session"])
def test_an_unfinished_group_is_the_end_of_its_partition_and_holds_no_other_up(
    kafka, name, chunks_of, write, consumer, session
):
    topic, chunks = kafka.create_topic(name, partitions=2), chunks_of(LARGE)
    write(topic, [good(1), *chunks[:-1]])
    reader = consumer(topic, 16, {0: 0, 1: 0}, session)
    assert contents(reader.read_to_end()) == contents([good(1)])
    assert reader.answers[0].high_watermark == 1

    with wire.Connection(kafka.bootstrap) as broker:
        broker.call("produce", 11, **wire.produce_request({(topic, 1): wire.batch([good(5)])}))
    assert contents(reader.read(1)) == contents([good(5)])
    write(topic, chunks[-1:])
    assert contents(reader.read(1)) == contents([LARGE])
    reader.offsets[0] = 0
    assert contents(reader.read(2)) == contents([good(1), LARGE])


def test_a_session_starts_again_on_another_connection(topic, chunks_of, write, consumer):
    chunks = chunks_of(LARGE)
    write(topic, chunks[:-1])
    reader = consumer(topic, session=True)
    assert reader.read_to_end() == reader.fetch() == []
    reader.reconnect()
    assert reader.fetch() == []
    assert reader.response.error_code == ErrorCode.invalid_fetch_session_epoch
    write(topic, chunks[-1:])
    assert contents(reader.read(1)) == contents([LARGE])


def test_read_committed_stops_at_an_open_transaction_and_learns_of_an_aborted_one(
    gate, topic, raw, chunks_of, write, consumer
):
    write(topic, chunks_of(OTHER_LARGE)[:-1])
    producer = raw(gate, topic, "transactional")
    producer.begin()
    producer.retry(producer.batch([LARGE, good(4)]))
    reader = consumer(topic, isolation_level=READ_COMMITTED, max_wait=timedelta(seconds=1))
    assert reader.read_to_end() == []
    assert contents(consumer(topic).read(2)) == contents([LARGE, good(4)])

    assert producer.end(commit=False) == ErrorCode.none
    aborted, *_ = reader.read(1)
    assert aborted.key == good(4).key
    [listed] = reader.answers[0].aborted_transactions
    assert (listed.producer_id, listed.first_offset) == (producer.identity.producer_id, 3)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_what_was_passed_in_a_deleted_topic_is_not_passed_in_the_next(
    kafka, topic, chunks_of, write, consumer, count
):
    write(topic, chunks_of(LARGE)[:-1])
    assert consumer(topic).read_to_end() == []
    kafka.delete_topic(topic)
    sent = [good(number) for number in range(count)]
    write(kafka.create_topic(topic), sent)
    assert contents(consumer(topic).read(count)) == contents(sent)


def test_a_version_that_gives_no_log_start_gets_past_an_expired_group(
    kafka, gate, topic, raw, consumer
):
    raw(gate, topic).produce([LARGE, good(3)])
    kafka.expire(topic, before=1)
    assert contents(consumer(topic, 4, {0: 1}).read(1)) == contents([good(3)])
    assert gate.metric("headgate_damaged_records_total", topic=topic, cause="expired") == 1


def test_a_damaged_record_at_the_end_is_skipped_once(gate, topic, chunks_of, write, consumer):
    write(topic, chunks_of(LARGE)[1:])
    reader = consumer(topic)
    assert reader.read_to_end() == reader.fetch() == []
    write(topic, [good(3)])
    assert contents(reader.read(1)) == contents([good(3)])
    assert gate.metric("headgate_damaged_records_total", topic=topic) == 1

"""A large record reaches its consumer through quotas, slow links, empty answers and followers."""

import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode

from harness.events import KIB, MIB, good
from harness.fetch_relay import FetchRelay, RackedCluster
from harness.raw_consumer import RawConsumer, contents
from rig.process import wait_for

RAW = "raw-consumer"
LARGE, LAST_CHUNK = good(2, 5 * MIB + 500 * KIB), 5
# Longer than a raw consumer allows for an answer, so each request gets one read and no more.
SLOW_READ_S = 0.12
# A limit for a whole response, which leaves room for no second chunk.
ONE_CHUNK = {"max_bytes": MIB}


@pytest.fixture(scope="module")
def racks(tmp_path_factory):
    with closing(RackedCluster(tmp_path_factory.mktemp("racks"), brokers=2)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def link(racks):
    with closing(FetchRelay(racks)) as relay:
        yield relay


@pytest.fixture
def gate(link, new_gate):
    return new_gate(link)


@pytest.fixture
def topic(racks, gate, name, raw):
    """Holds `LARGE` alone, on both brokers."""
    raw(gate, racks.create_topic(name, replicas=[[1, 2]])).produce([LARGE])
    assert racks.stored(name)[-1].offset == LAST_CHUNK
    return name


@pytest.fixture
def consumer(gate, topic):
    with ExitStack() as consumers:
        yield lambda **options: consumers.enter_context(
            closing(RawConsumer(gate.bootstrap, topic, **options))
        )


def slowly(_):
    time.sleep(SLOW_READ_S)


SHORT_TIMEOUTS = {
    "java": {"request.timeout.ms": 2000},
    "librdkafka": {"socket.timeout.ms": 2000},
    # Its driver allows a second.
    "kafka-go": {},
}


@pytest.mark.parametrize("client", SHORT_TIMEOUTS, indirect=True)
def test_a_record_gets_through_a_quota_that_outlasts_the_clients_timeout(
    racks, new_gate, name, raw, client
):
    gate, sent = new_gate(racks, chunk_bytes="256KiB"), [good(1), good(2, 9 * MIB), good(3)]
    raw(gate, racks.create_topic(name, replicas=[[1]])).produce(sent)
    racks.limit_consumer(client.client, 2 * MIB)
    try:
        client.join(gate.bootstrap, name, name, SHORT_TIMEOUTS[client.client])
        assert client.poll(3) == sent
    finally:
        racks.limit_consumer(client.client, None)


def test_a_consumer_is_told_of_the_throttle_that_headgates_own_fetch_has_met(racks, consumer):
    racks.limit_consumer(RAW, 1100 * KIB)
    try:
        reader = consumer()

        def is_told():
            # The broker's own throttled answers name no partition.
            return not reader.fetch() and reader.answers and reader.response.throttle_time

        wait_for("a throttle time", is_told)
    finally:
        racks.limit_consumer(RAW, None)


@pytest.mark.parametrize("session", [False, True], ids=["sessionless", "session"])
def test_each_request_on_a_slow_link_is_answered_after_one_read(link, gate, consumer, session):
    reads, reader = link.watch(RAW, slowly), consumer(session=session)
    fetched = [contents(reader.fetch()) for _ in range(12)]
    assert fetched == [[]] * 11 + [contents([LARGE])]
    assert [read.offset for read in reads] == [0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5]
    free = "headgate_memory_free_bytes"
    wait_for("the record's memory", lambda: gate.metric(free, pool="requests") == 192 * MIB)


@pytest.mark.parametrize(("start", "offsets"), [(0, [0, 1]), (3, [3, 4, 0]), (5, [5, 0])])
def test_a_fast_link_brings_the_other_chunks_in_one_read(link, consumer, start, offsets):
    reads = link.watch(RAW)
    reader = consumer(offsets={0: start}, max_wait=timedelta(seconds=60))
    assert contents(reader.fetch()) == contents([LARGE])
    assert [read.offset for read in reads] == offsets


def test_a_consumer_that_reconnects_every_other_request_loses_no_progress(link, consumer):
    link.watch(RAW, slowly)
    reader, batches = consumer(), []
    for _ in range(12):
        reader.reconnect()
        batches += reader.fetch() + reader.fetch()
    assert contents(batches) == contents([LARGE])


def test_unfinished_chunks_at_the_end_are_read_once(racks, link, topic, raw, consumer):
    producer = raw(racks, topic)
    for chunk in racks.stored(topic)[:3]:
        producer.produce([replace(chunk, key=b"orphan")])
    reads, reader = link.watch(RAW), consumer(offsets={0: LAST_CHUNK + 1}, **ONE_CHUNK)
    assert reader.read_to_end() + reader.fetch() + reader.fetch() == []
    assert [read.offset - LAST_CHUNK for read in reads if read.size] == [1, 2, 3]


def test_an_empty_answer_for_a_chunk_costs_only_that_read(link, gate, consumer):
    """Tiered storage gives one when a read takes longer than `remote.fetch.max.wait.ms`."""

    def every_other(_):
        return {"records": b""} if len(reads) % 2 else None

    reads = link.watch(RAW, every_other)
    reader = consumer(offsets={0: LAST_CHUNK}, **ONE_CHUNK)
    assert contents(reader.read(1)) == contents([LARGE])
    given = Counter(read.offset for read in reads[1::2])
    assert [given[offset] for offset in range(LAST_CHUNK)] == [1] * LAST_CHUNK
    assert gate.metric("headgate_damaged_records_total") == 0


@pytest.mark.parametrize(
    "error", [ErrorCode.none, ErrorCode.not_leader_or_follower, ErrorCode.offset_out_of_range]
)
def test_an_earlier_chunk_that_is_out_of_reach_is_reported_and_waited_for(
    link, gate, consumer, error
):
    link.watch(RAW, lambda read: read.offset == 2 and {"records": b"", "error_code": error})
    reader, errors = consumer(offsets={0: LAST_CHUNK}, **ONE_CHUNK), set()

    def is_reported():
        assert reader.fetch() == []
        errors.add(reader.answers[0].error_code)
        return "a consumer waits for a large record" in gate.log() or error in errors - {0}

    wait_for("a report", is_reported)
    is_reported()
    # A consumer would take `offset_out_of_range` to be about its own offset, and reset that.
    assert errors - {ErrorCode.none} == {error} & {ErrorCode.not_leader_or_follower}
    link.watch(RAW)
    assert contents(reader.read(1)) == contents([LARGE])


@pytest.mark.parametrize("loss", ["right", "first-chunk"])
def test_kept_chunks_go_to_nobody_who_cannot_read_them(racks, link, gate, topic, consumer, loss):
    reads, reader = link.watch(RAW, slowly), consumer(offsets={0: LAST_CHUNK})
    assert [reader.fetch() for _ in range(6)] == [[]] * 6
    assert [read.offset for read in reads] == [5, 0, 1, 2, 3, 4]
    other = consumer(offsets={0: LAST_CHUNK})
    if loss == "right":
        racks.forbid_reading(topic)
        for each in (reader, other):
            assert each.fetch() == []
            assert each.answers[0].error_code == ErrorCode.topic_authorization_failed
    else:
        racks.expire(topic, before=1)
        assert reader.read_to_end() == other.read_to_end() == []
        assert gate.metric("headgate_damaged_records_total", cause="expired") == 2


@pytest.mark.parametrize("client", ["java", "librdkafka"], indirect=True)
def test_a_consumer_in_a_followers_rack_gets_every_chunk_from_the_follower(
    link, gate, topic, client
):
    reads = link.watch(client.client)
    client.join(gate.bootstrap, topic, topic, {"client.rack": "rack-2"})
    assert client.poll(1) == [LARGE]
    assert {read.rack for read in reads} == {"rack-2"}
    assert {read.node for read in reads if read.size} == {2}
    assert sum(read.size for read in reads) > len(LARGE.value)

"""Many producers at once, which offer ten times the budget while the broker is paused."""

import json
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from crc32c import crc32c

from harness.events import KIB, bad, compressible, good
from harness.raw_producer import RawProducer
from harness.records import Record
from harness.topics import Cluster
from rig.headgate import Headgate
from rig.process import PATIENCE_S, wait_for

# A record's key, and its value's checksum.
Mark = tuple[bytes, int]


@dataclass(frozen=True)
class Load:
    """What each of some connections sends, again and again: values, and whether each is good."""

    connections: int
    values: list[tuple[bytes | None, bool]]
    gzipped: bool = False


def _loads(budget_bytes: int) -> list[Load]:
    large = budget_bytes // 16
    fine, broken = (good(1, 9 * KIB).value, True), (bad(1, 9 * KIB).value, False)
    return [
        Load(48, [fine] * 100),
        Load(32, [fine, broken] * 50),
        Load(16, [broken] * 100, gzipped=True),
        Load(16, [(compressible(1, large).value, True)], gzipped=True),
        Load(12, [(good(1, large).value, True)]),
        Load(4, [(bad(1, large).value, False)]),
    ]


def offer(kafka: Cluster, gate: Headgate, topic: str, budget_bytes: int, hold_s: float = 0) -> int:
    """Returns the bytes offered, once each record has been found where it belongs.

    The broker stays paused until the budget is full, and for `hold_s` more.
    """
    loads = [load for load in _loads(budget_bytes) for _ in range(load.connections)]
    round_bytes = sum(len(value or b"") for load in loads for value, _ in load.values)
    rounds = math.ceil(10 * budget_bytes / round_bytes)

    def records(sender: int, turn: int) -> Iterator[tuple[Record, bool]]:
        for index, (value, is_good) in enumerate(loads[sender].values):
            yield Record(json.dumps([sender, turn, index]).encode(), value), is_good

    def send(sender: int, producer: RawProducer) -> None:
        for turn in range(rounds):
            batch = [record for record, _ in records(sender, turn)]
            producer.retry(producer.batch(batch, loads[sender].gzipped))

    def free_bytes() -> float:
        return gate.metric("headgate_memory_free_bytes", pool="requests")

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(len(loads)))
        producers = [
            stack.enter_context(closing(RawProducer(gate.bootstrap, topic, "idempotent")))
            for _ in loads
        ]
        # With its rights and its sequencer in hand, a batch gets as far as it can in the pause.
        for producer in producers:
            producer.retry(producer.batch([Record(b"[-1]", None)]))
        idle = free_bytes()
        with kafka.brokers[1].process.paused():
            sending = [pool.submit(send, *each) for each in enumerate(producers)]
            wait_for("the budget to fill", lambda: free_bytes() < idle / 4)
            time.sleep(hold_s)
            assert gate.probe("/healthz")[0] == 200
        for sent in sending:
            sent.result()

    expected: dict[bool, list[Mark]] = {True: [], False: []}
    for sender in range(len(loads)):
        for turn in range(rounds):
            for record, is_good in records(sender, turn):
                expected[is_good].append((record.key or b"", crc32c(record.value or b"")))
    # The sort is stable, so this holds each producer to its order, and to one copy.
    arrived = sorted(_read(gate, topic), key=lambda mark: json.loads(mark[0])[0])
    assert arrived[len(loads) :] == expected[True]
    assert set(_read(gate, gate.dead_letter_topic)) >= set(expected[False])
    return rounds * round_bytes


def _read(gate: Headgate, topic: str) -> Iterator[Mark]:
    """Reads through headgate, so that its memory for consumers is used too."""
    settings = {
        "bootstrap.servers": gate.bootstrap,
        "group.id": "burst",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "fetch.queue.backoff.ms": 5,
    }
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        while True:
            record = consumer.poll(PATIENCE_S)
            assert record is not None, f"{topic} stopped short of its end"
            if error := record.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                return
            yield record.key() or b"", crc32c(record.value() or b"")

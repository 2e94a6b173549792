"""The way back from a hold while a producer goes on: a release, beside approval and then replay."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

from harness.operator import Operator
from rig.headgate import Headgate
from rig.process import PATIENCE_S
from scenarios.figures import Row, alternate, compare, duration, rate
from scenarios.stage import BULK, Stage

PACE_S = 0.01
# A registry's frame is five bytes, and this is -1 in Avro. No held event has that key.
LIVE_KEY = b"\x01"


class Drain(NamedTuple):
    letters_a_second: float
    longest_wait_s: float


def in_one_step(operator: Operator, topic: str) -> int:
    return int(operator.release(topic)["replayed"])


def in_two_steps(operator: Operator, topic: str) -> int:
    operator.approve(topic)
    return int(operator.replay("--topic", topic)["replayed"])


def drain(stage: Stage, letters: int, way: Callable[[Operator, str], int]) -> Drain:
    """Holds a backlog, and times `way`, which says how many letters it has replayed."""
    with stage.case() as case, ThreadPoolExecutor(1) as pool:
        gate = case.sidecar()
        case.load(gate, format="avro", topics=1, events=1).run(gate, "produce")
        refused = case.load(gate, format="avro", topics=1, violating=1, events=letters, **BULK)
        count = refused.run(gate, "produce").events
        case.confirm()
        operator, [topic], stop = Operator(gate), refused.topics, threading.Event()
        # The probe's broken event would stay waiting.
        operator.run("dead-letters", "discard", "--rule", "payload-mismatch", "--why", "a probe")
        producing = pool.submit(_longest_wait, gate, topic, *_live_event(stage, gate), stop)
        try:
            started = time.monotonic()
            replayed = way(operator, topic)
            seconds = time.monotonic() - started
        finally:
            stop.set()
        longest_wait_s = producing.result()
        assert replayed > count
        assert operator.waiting() == 0
    return Drain(count / seconds, longest_wait_s)


def _live_event(stage: Stage, gate: Headgate) -> tuple[bytes, bytes]:
    """A key and a value under the new schema."""
    consumer = Consumer({"bootstrap.servers": stage.kafka.bootstrap, "group.id": "inspector"})
    consumer.assign([TopicPartition(gate.dead_letter_topic, 0, 0)])
    letter = consumer.poll(PATIENCE_S)
    consumer.close()
    assert letter is not None
    key, value = letter.key(), letter.value()
    assert key
    assert value
    return key[:5] + LIVE_KEY, value


def _longest_wait(
    gate: Headgate, topic: str, key: bytes, value: bytes, stop: threading.Event
) -> float:
    """Of a stock producer, which retries as it sees fit, from sending an event to its ack."""
    settings = {"bootstrap.servers": gate.bootstrap, "enable.idempotence": True, "linger.ms": 0}
    producer, waits = Producer(settings), []

    def acknowledged(sent: float, error: object, _: object) -> None:
        assert error is None, error
        waits.append(time.monotonic() - sent)

    # The first event also waits for the connection and for a producer id.
    while not (stop.wait(PACE_S) and waits[1:]):
        producer.produce(topic, value, key, on_delivery=partial(acknowledged, time.monotonic()))
        assert producer.flush(PATIENCE_S) == 0
    return max(waits[1:])


def rows(letters: int, ours: list[Drain], beside: list[Drain]) -> Iterator[Row]:
    rates = ([it.letters_a_second for it in side] for side in (ours, beside))
    yield compare(f"{letters:,} Avro dead letters", next(rates), next(rates), rate, at_least=1)
    longest, usual = (max(it.longest_wait_s for it in side) for side in (ours, beside))
    measure = "A producer's longest wait, in seconds"
    yield Row(measure, duration(longest), duration(usual), longest, at_most=5)


def release(stage: Stage) -> Iterator[Row]:
    letters = stage.scaled(1_000_000, 5000)
    sides = (partial(drain, stage, letters, way) for way in (in_one_step, in_two_steps))
    ours, beside = alternate(stage.rounds(3), *sides, warm_up=0)
    yield from rows(letters, ours, beside)

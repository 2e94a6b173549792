"""Stock clients far from their broker: through headgate, and direct on the same path."""

import hashlib
import itertools
import random
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from harness.driver import MODES
from harness.topics import unique
from scenarios import large_records
from scenarios.figures import Row, alternate, compare, duration, rate
from scenarios.stage import Stage, Way
from scenarios.stock import CLIENTS, Events, StockClient, Topics, stock_client

ROUND_TRIPS_MS = (5, 20)
PARTITIONS = (1, 24)
FIRST_COUNT = 1000


def distance(stage: Stage) -> Iterator[Row]:
    violating: list[Row] = []
    for name, round_trip_ms in itertools.product(CLIENTS, stage.scaled(ROUND_TRIPS_MS, (5,))):
        with stage.delayed(round_trip_ms) as far, stock_client(name) as client:
            for mode, partitions in itertools.product(MODES, PARTITIONS):
                direct, good, some_bad = _rates(stage, far, client, mode, partitions)
                measure = f"{name}, {round_trip_ms} ms, {mode}, {_partitions(partitions)}"
                yield compare(measure, good, direct, rate, at_least=0.9)
                measure += ", 1% violating"
                violating.append(compare(measure, some_bad, direct, rate, at_least=0.7))
    yield from violating


def _rates(
    stage: Stage, far: Way, client: StockClient, mode: str, partitions: int
) -> list[list[float]]:
    """Each round's rate: direct, through headgate, and through it with some events violating."""
    with stage.case() as case:
        gate, topics = case.sidecar(far), Topics.create(case, 1, partitions)
        good, some_bad = (
            Events.of(case.load(gate, 0, format="avro", topics=1, violating=share), stage.home)
            for share in (0, 0.01)
        )
        counted: Counter[str] = Counter()

        def run(bootstrap: str, events: Events, count: int) -> float:
            if bootstrap == gate.bootstrap:
                counted["dead-lettered"] += events.violating_among(count)
                counted["forwarded"] += count - events.violating_among(count)
            return count / client.send(bootstrap, mode, events, topics, count)

        run(gate.bootstrap, good, FIRST_COUNT)
        count = _count_for_a_round(stage, partial(run, far.bootstrap, good))
        sides = ((far.bootstrap, good), (gate.bootstrap, good), (gate.bootstrap, some_bad))
        rates = alternate(stage.rounds(5), *(partial(run, *side, count) for side in sides))
        client.close_producers()
        for verdict, sent in counted.items():
            assert gate.metric("headgate_records_total", verdict=verdict) == sent, counted
        assert stage.kafka.count([gate.dead_letter_topic]) == counted["dead-lettered"]
    return rates


def _count_for_a_round(stage: Stage, rate_of: Callable[[int], float]) -> int:
    """About half a second's worth of events. A small count gives too low a rate, so it grows."""
    count = FIRST_COUNT
    for _ in range(stage.scaled(3, 1)):
        count = int(rate_of(count) * stage.scaled(0.5, 0.05)) + 1
    return count


def far_record(stage: Stage) -> Iterator[Row]:
    size_mb = stage.scaled(20, 3)
    value = random.Random(1).randbytes(size_mb * large_records.MB)
    checksum_s = min(timeit.repeat(lambda: hashlib.sha256(value), number=1))

    def move(bootstrap: str, **config: object) -> tuple[float, float]:
        topic = stage.kafka.create_topic(unique("bench"), 1, (), **config)
        wrote = large_records.write(bootstrap, topic, value)
        return wrote, large_records.read(bootstrap, topic, value)

    for round_trip_ms in ROUND_TRIPS_MS:
        with stage.delayed(round_trip_ms) as far, stage.case() as case:
            gate, rounds = case.sidecar(far, format="bytes"), stage.rounds(9)
            direct = partial(move, far.bootstrap, max_message_bytes=2 * len(value))
            sides = alternate(rounds, partial(move, gate.bootstrap), direct)
            assert gate.metric("headgate_records_total", verdict="chunked") == rounds + 1
        for index, (what, more_round_trips) in enumerate((("written", 3), ("read", 1))):
            ours, beside = ([it[index] for it in side] for side in sides)
            measure = f"{size_mb} MB {what}, {round_trip_ms} ms"
            yield compare(measure, ours, beside, duration, inverse=True, at_least=0.6)
            least = [it + checksum_s + more_round_trips * round_trip_ms / 1000 for it in beside]
            measure = f"Floor: direct, the checksum and {more_round_trips + 1} round trips"
            yield compare(measure, least, beside, duration, inverse=True)


def distance_floor(stage: Stage) -> Iterator[Row]:
    """What headgate cannot beat: one more process on the way, and a second round trip."""
    floors = {
        "the relay, at 5 ms": ((5, True), (5, False)),
        "two round trips of 20 ms for one": ((40, False), (20, False)),
    }
    for name, partitions in itertools.product(CLIENTS, PARTITIONS):
        with stock_client(name) as client, stage.case() as case:
            topics = Topics.create(case, 1, partitions)
            events = Events.of(case.load(case.sidecar(), 0, format="avro", topics=1), stage.home)
            rate_on = partial(_direct_rate, stage, client, events, topics)
            for floor, (slower, usual) in floors.items():
                count = _count_for_a_round(stage, partial(rate_on, usual))
                sides = (partial(rate_on, it, count) for it in (slower, usual))
                ours, beside = alternate(stage.rounds(5), *sides)
                measure = f"{name}, idempotent, {_partitions(partitions)}: {floor}"
                yield compare(measure, ours, beside, rate)


def _direct_rate(
    stage: Stage,
    client: StockClient,
    events: Events,
    topics: Topics,
    path: tuple[int, bool],
    count: int,
) -> float:
    with stage.delayed(*path) as far:
        send = partial(client.send, far.bootstrap, "idempotent", events, topics)
        # This one also waits for the connections and for a producer id.
        send(FIRST_COUNT)
        seconds = send(count)
        client.close_producers()
    return count / seconds


def _partitions(count: int) -> str:
    return f"{count} partition{'s' * (count > 1)}"

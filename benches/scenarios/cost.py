"""What an event costs in CPU time."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

from rig.kroxylicious import Kroxylicious
from scenarios.figures import Row, alternate, compare, duration, mebibytes, number, rate
from scenarios.stage import BULK, CONNECT, FORMATS, Load, Side, Stage, measure_binary, resident_mib

JUDGING_GOALS = {"avro": 12, "json-schema": 6, "connect-json": 20, "protobuf": 5}
CPU_GOALS = {"avro": 2.5, "json-schema": 3, "connect-json": 1.75, "plain-json": 3}
KROXYLICIOUS_GOALS = {"16 KB": 1, "bulk": 0.6}
PRODUCERS = {
    "bulk": BULK,
    "bulk, not idempotent": BULK | {"idempotent": False},
    "bulk, lz4": BULK | {"codec": "lz4"},
    "bulk, zstd": BULK | {"codec": "zstd"},
    "16 KB": CONNECT,
    "16 KB, not idempotent": CONNECT | {"idempotent": False},
}
# For loads that last long enough to fill a disk.
_SHORT_LIVED: dict[str, object] = {"retention_bytes": 128 << 20, "segment_bytes": 128 << 20}


def judge(stage: Stage) -> Iterator[Row]:
    scale = stage.scaled([], ["--rounds=2", "--batches=8", "--seconds=0.05"])
    for format_, goal in JUDGING_GOALS.items():
        times = json.loads(subprocess.check_output([measure_binary(), "judge", format_, *scale]))
        measure = f"{FORMATS[format_]}, {times['event_bytes']:,} B"
        yield compare(
            measure, times["gate"], times["library"], duration, inverse=True, at_least=goal
        )


def cpu(stage: Stage) -> Iterator[Row]:
    _warm_broker(stage)
    for format_, goal in CPU_GOALS.items():
        for name, producer in PRODUCERS.items():
            with stage.case() as case:
                gate = case.sidecar()
                load = case.load(gate, format=format_, **producer)
                sides = [partial(load.cost, gate, 0.15), partial(load.cost, stage.relay, 0.15)]
                if "codec" in producer:
                    uncompressed = case.load(gate, format=format_, **BULK)
                    sides[1] = partial(_relayed_and_inflated, stage, uncompressed, load)
                ours, relay = alternate(stage.rounds(9), *sides)
                case.confirm()
            # Small batches of Avro have a goal of their own.
            most = 4 if format_ == "avro" and name.startswith("16 KB") else goal
            yield compare(f"{FORMATS[format_]}, {name}", ours, relay, duration, at_most=most)
        yield _unjudged(stage, format_)


def _unjudged(stage: Stage, format_: str) -> Row:
    """What is left with no event judged: the sockets, the checksum and the records' bounds."""
    with stage.case() as case:
        gate = case.sidecar(format="bytes")
        load = case.load(gate, format=format_, **BULK)
        sides = (partial(load.cost, side, 0.15) for side in (gate, stage.relay))
        ours, relay = alternate(stage.rounds(9), *sides)
    return compare(f"Floor: {FORMATS[format_]}, bulk, taken as bytes", ours, relay, duration)


def _relayed_and_inflated(stage: Stage, uncompressed: Load, compressed: Load) -> float:
    return uncompressed.cost(stage.relay, 0.15) + compressed.inflating(0.05)


def _warm_broker(stage: Stage) -> None:
    with stage.case() as case:
        case.load(case.sidecar(), format="avro", **CONNECT).rate(stage.relay, stage.scaled(3, 0.1))


def fetch(stage: Stage) -> Iterator[Row]:
    for format_ in ("avro", "connect-json"):
        for codec in ("none", "lz4", "zstd"):
            with stage.case() as case:
                gate = case.sidecar()
                load = case.load(gate, format=format_, codec=codec, **BULK | {"batch_bytes": 16384})
                load.rate(gate, 1)
                sides = (partial(load.cost, side, 0.25, "fetch") for side in (gate, stage.relay))
                ours, relay = alternate(stage.rounds(9), *sides)
                case.confirm()
            measure = FORMATS[format_] + ("" if codec == "none" else f", {codec}")
            yield compare(measure, ours, relay, duration, at_most=1.5)


def kroxylicious(stage: Stage) -> Iterator[Row]:
    memory = []
    with closing(Kroxylicious(stage.home / "kroxylicious", stage.kafka.bootstrap)) as theirs:
        for name, goal in KROXYLICIOUS_GOALS.items():
            for format_ in ("avro", "connect-json"):
                with stage.case() as case:
                    case.topic_config = _SHORT_LIVED
                    gate = case.sidecar()
                    load = case.load(gate, format=format_, **PRODUCERS[name])
                    _warm_until_steady(stage, load, theirs)
                    sides = (partial(load.cost, side, 0.3) for side in (gate, theirs))
                    ours, beside = alternate(stage.rounds(7), *sides)
                    memory.append((resident_mib(gate.process), resident_mib(theirs.process)))
                    case.confirm()
                measure = f"CPU for an event: {FORMATS[format_]}, {name}"
                yield compare(measure, ours, beside, duration, at_most=goal)
    ours, beside = ([max(side)] for side in zip(*memory, strict=True))
    yield compare("Most resident memory after a load", ours, beside, mebibytes, at_most=0.1)


def _warm_until_steady(stage: Stage, load: Load, side: Side) -> None:
    """Until three spans of five seconds in a row cost within 15% of each other."""
    costs: list[float] = []
    for _ in range(stage.scaled(36, 1)):
        costs.append(statistics.median(load.cost(side, stage.scaled(1, 0.1)) for _ in range(5)))
        if len(costs) >= 3 and max(costs[-3:]) < 1.15 * min(costs[-3:]):
            return
    assert stage.scaled(False, True), f"its cost never became steady: {costs}"


def hold(stage: Stage, seconds: float, task: str, flags: dict[str, Any]) -> None:
    """Keeps one load on a sidecar for a profiler, and prints what it costs."""
    with stage.case() as case:
        case.topic_config = _SHORT_LIVED
        gate = case.sidecar()
        flags = {"format": "avro"} | flags
        case.load(gate, **flags | {"violating": 0}).run(gate, "produce")
        load = case.load(gate, **flags)
        print(f"perf record -g -p {gate.process.pid}", flush=True)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            ours = load.run(gate, task, seconds=2)
            cost, relay = ours.cpu_s / ours.events, load.cost(stage.relay, 0.3, task)
            words = f"{duration(cost)} an event, {number(cost / relay)} times the relay's"
            print(f"{rate(ours.events / ours.seconds)}, {words}", flush=True)
        case.confirm()

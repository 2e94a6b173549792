"""How fast events get through: latency, violations, adapting, large records, and replay."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.operator import Operator
from harness.topics import unique
from scenarios.figures import Row, alternate, compare, duration, rate
from scenarios.stage import BULK, CONNECT, FORMATS, Side, Stage, measure_binary

# About ten events, so that a batch leaves each millisecond.
PACED_BATCH_BYTES = {"avro": 6 << 10, "connect-json": 48 << 10}


def latency(stage: Stage) -> Iterator[Row]:
    pace = {"seconds": 0.5, "events_a_second": stage.scaled(10_000, 1000)}
    for format_, batch_bytes in PACED_BATCH_BYTES.items():
        with stage.case() as case:
            gate = case.sidecar()
            load = case.load(gate, format=format_, batch_bytes=batch_bytes)
            sides = (gate, stage.relay, stage.direct)
            for side in sides:
                load.rate(side, stage.scaled(0.7, 0.1))
            runs = (partial(load.run, side, "pace", **pace) for side in sides)
            reports = alternate(stage.rounds(17), *runs)
            case.confirm()
        for percent in (50, 99):
            ours, relay, direct = (
                statistics.median(statistics.quantiles(it.waits, n=100)[percent - 1] for it in side)
                for side in reports
            )
            ours, relay = ours - direct, relay - direct
            measure = f"{FORMATS[format_]}, p{percent}, over {duration(direct)}"
            # Noise can leave a side with less than no added latency.
            figure = ours / relay if min(ours, relay) > 0 else None
            yield Row(measure, duration(ours), duration(relay), figure, at_most=2)


def violations(stage: Stage) -> Iterator[Row]:
    for format_ in ("avro", "connect-json"):
        for name, producer in (("bulk", BULK), ("16 KB", CONNECT)):
            with stage.case() as case:
                gate = case.sidecar()
                loads = [
                    case.load(gate, format=format_, violating=share, **producer)
                    for share in (0, 0.01, 1)
                ]
                loads[0].run(gate, "produce")
                sides = (partial(load.rate, gate, 0.35) for load in loads)
                none, some, every = alternate(stage.rounds(7), *sides)
                case.confirm()
            measure = f"{FORMATS[format_]}, {name}"
            yield compare(f"{measure}, 1% violating", some, none, rate, at_least=0.8)
            yield compare(f"{measure}, all violating", every, none, rate, at_least=0.33)


def adapting(stage: Stage) -> Iterator[Row]:
    # A proto3 field has no null.
    fills = {"protobuf": {"words": [], "phone": "", "note": "", "decline_reason": ""}}
    for format_, title in FORMATS.items():
        for name, producer in (("bulk", BULK), ("16 KB", CONNECT)):
            with stage.case() as case:
                gate = case.sidecar(mode="adapt", fill=fills.get(format_, {}))
                alike = {"format": format_, "widened": True, **producer}
                loads = [case.load(gate, violating=share, **alike) for share in (0, 1)]
                loads[0].run(gate, "produce")
                sides = (partial(load.rate, gate, 0.35) for load in loads)
                ordinary, adapted = alternate(stage.rounds(7), *sides)
                case.confirm_adapted(gate)
            yield compare(f"{title}, {name}", adapted, ordinary, rate, at_least=0.5)


def bystander(stage: Stage) -> Iterator[Row]:
    size_mb, rounds = stage.scaled(100, 10), stage.rounds(7)
    with stage.case() as case, ThreadPoolExecutor(1) as pool:
        gate = case.sidecar()
        small = case.load(gate, format="connect-json", batch_bytes=16 << 10)
        one = {"topics": 1, "events": 1, "padding_bytes": size_mb * 1_000_000}
        large = case.load(gate, format="connect-json", prefix=unique("large"), **one)
        for side in (gate, stage.relay):
            small.rate(side, stage.scaled(2, 0.1))
        case.confirm()

        def beside_large_record(side: Side) -> tuple[float, float]:
            """The longest wait of the small batches, and the large record's."""
            writing = pool.submit(large.run, gate, "produce")
            waits: list[float] = []
            while not (waits and writing.done()):
                waits += small.run(side, "pace", seconds=0.05, events_a_second=1000).waits
            return max(waits), writing.result().seconds

        sides = (partial(beside_large_record, side) for side in (gate, stage.relay))
        ours, relay = alternate(rounds, *sides)
        assert gate.metric("headgate_records_total", verdict="chunked") == 2 * (rounds + 1)
    longest, writes, longest_by_relay = (
        [it[index] for it in side] for side, index in ((ours, 0), (ours, 1), (relay, 0))
    )
    measure = f"Longest wait, beside the {size_mb} MB record's own"
    yield compare(measure, longest, writes, duration, at_most=0.1)
    yield compare(
        "Longest wait, beside that through the relay", longest, longest_by_relay, duration
    )


def replay(stage: Stage) -> Iterator[Row]:
    letters = stage.scaled(1_000_000, 5000)
    ours, beside = [], []
    for round_ in range(stage.rounds(3)):
        with stage.case() as case:
            gate = case.sidecar()
            case.load(gate, format="avro", events=1).run(gate, "produce")
            refused = case.load(gate, format="avro", violating=1, events=letters, **BULK)
            # The last is the probe's.
            count = refused.run(gate, "produce").events + 1
            case.confirm()
            operator = Operator(gate)
            for topic in refused.topics:
                operator.approve(topic)
            copy = stage.kafka.create_topic(unique("copy"))
            for side in ("replay", "copy") if round_ % 2 else ("copy", "replay"):
                started = time.monotonic()
                if side == "replay":
                    summary = operator.replay("--rule", "field-removed")
                    ours.append(count / (time.monotonic() - started))
                    assert summary["replayed"] == count, summary
                else:
                    route = [stage.kafka.bootstrap, gate.dead_letter_topic, copy]
                    subprocess.run([measure_binary(), "copy", *route, str(count)], check=True)
                    beside.append(count / (time.monotonic() - started))
            assert stage.kafka.count([copy]) == count <= stage.kafka.count(refused.topics)
            case.topics.append(copy)
    yield compare(f"{letters:,} Avro dead letters", ours, beside, rate, at_least=0.5)

"""What must not grow: cost with topics and connections, start-up with the state, idle memory."""

import json
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.admin import Admin
from harness.events import avro_schema
from harness.state_topic import Edit, append, compact, kinds
from rig.headgate import Headgate
from rig.process import PATIENCE_S, wait_for
from scenarios.figures import Row, alternate, compare, duration, mebibytes
from scenarios.stage import CONNECT, FORMATS, Case, Load, Stage, cpu_s, resident_mib
from scenarios.stock import Events, Topics, stock_client

# The most that counts as flat.
FLAT = 1.25
# Longer than a sidecar takes to notice that a snapshot is due.
SNAPSHOT_CHECK_S = 5


def _seeded(stage: Stage, case: Case, gate: Headgate, create: int, **flags: object) -> Load:
    """A load, whose sidecar's state has the baselines of all its topics."""
    load = case.load(gate, create, **flags)
    load.run(stage.direct, "seed", state_topic=gate.state_topic)
    return load


def _await_rest(stage: Stage, gates: Iterable[Headgate]) -> None:
    """Until none writes a snapshot, whose CPU time and memory would count in a figure."""
    processes, span_s = [it.process for it in gates], stage.scaled(SNAPSHOT_CHECK_S, 0.5)

    def are_resting() -> bool:
        before_s = [cpu_s(it) for it in processes]
        time.sleep(span_s)
        spent_s = (cpu_s(it) - before for it, before in zip(processes, before_s, strict=True))
        return max(spent_s) < span_s / 10

    wait_for("the sidecars to rest", are_resting, 600)


def topics(stage: Stage) -> Iterator[Row]:
    few, many = stage.scaled((100, 10_000), (10, 100))
    with stage.case() as case:
        loads = _loads_by_topics(stage, case, (many, few))
        for format_, title in FORMATS.items():
            sides = (partial(it.cost, it.gate, 0.5) for it in loads[format_])
            ours, beside = alternate(stage.rounds(7), *sides)
            measure = f"{many:,} topics beside {few}: {title}, a schema each"
            yield compare(measure, ours, beside, duration, at_most=FLAT)
        loads["avro"][0].run(stage.relay, "produce")
        sides = (partial(it.cost, stage.relay, 0.5) for it in loads["avro"])
        ours, beside = alternate(stage.rounds(7), *sides)
        yield compare("Floor: the relay, with Avro", ours, beside, duration)
        case.confirm()


def _loads_by_topics(stage: Stage, case: Case, counts: Sequence[int]) -> dict[str, list[Load]]:
    """For each format and count, a load with a sidecar of its own that has met every topic."""

    def seeded(gate: Headgate, format_: str, count: int) -> Load:
        flags = {"format": format_, "topics": count, "tables": count, "events": 1}
        return _seeded(stage, case, gate, 0, **flags | CONNECT)

    # A registry takes one schema at a time, which is minutes for each format.
    with ThreadPoolExecutor(len(FORMATS) * len(counts)) as pool:
        seeding = {
            format_: [pool.submit(seeded, case.sidecar(), format_, it) for it in counts]
            for format_ in FORMATS
        }
        case.create_topics(seeding["plain-json"][0].result().topics)
    loads = {format_: [it.result() for it in each] for format_, each in seeding.items()}
    for load in case.loads:
        load.gate.crash_and_restart()
        load.run(load.gate, "produce")
    _await_rest(stage, (it.gate for it in case.loads))
    return loads


def first_events(stage: Stage) -> Iterator[Row]:
    count = stage.scaled(5000, 50)
    # The Java client's own time grows with the square of its topics, and hides all else.
    with stage.case() as case, stock_client("librdkafka") as client:
        topics = Topics.create(case, count)
        one = case.load(case.sidecar(), 0, format="connect-json", topics=1, events=100)
        events = Events.of(one, stage.home)

        def send(bootstrap: str) -> list[float]:
            seconds = client.send(bootstrap, "idempotent", events, topics, count)
            client.close_producers()
            return [seconds]

        def through_new_sidecar() -> list[float]:
            """With no baselines, and then from a new producer with all of them."""
            gate = case.sidecar()
            seconds = send(gate.bootstrap) + send(gate.bootstrap)
            assert gate.metric("headgate_records_total", verdict="forwarded") == 2 * count
            assert kinds(stage.kafka, gate.state_topic)["baseline"] >= count
            gate.close()
            return seconds

        others = (partial(send, it.bootstrap) for it in (stage.relay, stage.direct))
        sides = alternate(stage.rounds(5), through_new_sidecar, *others)
    first, again, relayed, direct = (it for side in sides for it in zip(*side, strict=True))
    yield compare(f"librdkafka, {count:,} topics", first, direct, duration, at_most=1.5)
    yield compare("The same once the baselines are stored", again, direct, duration)
    yield compare("Floor: the relay", relayed, direct, duration)


def connections(stage: Stage) -> Iterator[Row]:
    few, many = 10, stage.scaled(1000, 50)
    for format_ in ("avro", "connect-json"):
        with stage.case() as case:
            loads = [
                case.load(case.sidecar(), format=format_, connections=count, **CONNECT)
                for count in (many, few)
            ]
            sides = (partial(load.cost, load.gate, 0.7) for load in loads)
            ours, beside = alternate(stage.rounds(7), *sides, warm_up=2)
            case.confirm()
        measure = f"{many:,} connections beside {few}: {FORMATS[format_]}"
        yield compare(measure, ours, beside, duration, at_most=FLAT)


def _restart(gate: Headgate) -> float:
    """Seconds from starting the process until it is ready."""
    gate.process.kill()
    started = time.monotonic()
    gate.launch()
    while gate.probe("/readyz")[0] != 200:
        assert time.monotonic() < started + PATIENCE_S, gate.log()
        time.sleep(0.005)
    return time.monotonic() - started


def startup(stage: Stage) -> Iterator[Row]:
    few, many = stage.scaled((2000, 20_000), (20, 200))
    with stage.case() as case:
        tiny = {"format": "connect-json", "events": 1, "batch_bytes": 1}
        gates = [
            _seeded(stage, case, case.sidecar(), 1, topics=it, tables=it, **tiny).gate
            for it in (many, few)
        ]
        gates.append(case.sidecar())
        large, small, empty = alternate(stage.rounds(5), *(partial(_restart, it) for it in gates))
        # The probe's dropped column shows only against the state's last record.
        case.confirm()
        _await_rest(stage, gates)
        loaded_mib, _, idle_mib = (resident_mib(gate.process) for gate in gates)
    measure = f"Until ready: {many:,} topics' baselines beside {few:,}"
    yield compare(measure, large, small, duration, at_most=many / few)
    yield Row("Until ready: no state", duration(statistics.median(empty)))
    yield Row("Idle memory in MiB: no state", mebibytes(idle_mib), figure=idle_mib, at_most=32)
    yield Row(f"Idle memory: {many:,} topics' baselines", mebibytes(loaded_mib))


def _edits(count: int) -> Iterator[Edit]:
    """Edits of each kind that leave the live state as it was, but for the policies' history."""
    schema = {"format": "avro", "text": json.dumps(avro_schema(id="int", note="string"))}
    moves = [{"side": "value", "revision": 0, "schema": schema}]
    opened = {"topic": "t", "side": "value", "schema": {"format": "avro", "text": '"int"'}}
    pause = {"optional": True, "topic": "t"}
    for turn in range(count // 8):
        yield "baseline", {"topic": "t", "moves": moves}
        yield "change", {"id": f"{turn:012x}", **opened}
        yield "decision", {"id": f"{turn:012x}", "topic": "t", "approved": True, "by": "ada"}
        yield "pause", {**pause, "id": str(turn)}
        yield "resume", {**pause, "pause": str(turn)}
        yield "forget", {"topic": "t", "by": "ada"}
        yield "registry", {"revision": turn, "edit": "level", "subject": None, "level": "FULL"}
        yield "policy", {"revision": turn + 1, "name": "p", "text": 'topics = ["t"]', "by": "ada"}


def edits(stage: Stage) -> Iterator[Row]:
    few, many = 1000, stage.scaled(1_000_000, 40_000)
    kafka = stage.kafka
    with stage.case() as case:
        edited, young = case.sidecar(), case.sidecar()
        append(kafka, young.state_topic, _edits(few))
        edited.process.kill()
        append(kafka, edited.state_topic, _edits(many))
        unpruned_s = _restart(edited)
        # The second snapshot comes after the first one's tombstones.
        wait_for("two snapshots", lambda: edited.log().count("wrote a snapshot") >= 2, 600)
        restarts = [partial(_restart, it) for it in (edited, young)]
        pruned, beside_pruned = alternate(stage.rounds(5), *restarts)
        compact(kafka, edited.state_topic)
        compacted, beside = alternate(stage.rounds(5), *restarts)
        left = kinds(kafka, edited.state_topic).total()
        assert Admin(edited).get("policies/p")["revision"] == many // 8
    yield Row(f"Until ready: {many:,} edits that no sidecar has read", duration(unpruned_s))
    measure = f"The same with a snapshot, beside {few:,} edits"
    yield compare(measure, pruned, beside_pruned, duration)
    yield compare("The same once Kafka has compacted the topic", compacted, beside, duration)
    yield Row("Records that the topic then holds", f"{left:,}")

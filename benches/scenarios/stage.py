"""What the parts run on: a broker, the relay, sidecars and load generators.

Linux only, since CPU time and memory are read from its kernel.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from kio.schema.errors import ErrorCode

from harness.topics import Cluster, unique
from rig.headgate import Headgate
from rig.kafka import Broker
from rig.ports import HOST, Ports, accepts
from rig.process import PATIENCE_S, Process

T = TypeVar("T")

# How producers batch: Connect's defaults, and a producer that is tuned for throughput.
CONNECT: dict[str, Any] = {"batch_bytes": 16 << 10, "in_flight": 1}
BULK: dict[str, Any] = {"batch_bytes": 256 << 10, "in_flight": 5}

FORMATS = {
    "avro": "Avro",
    "json-schema": "JSON Schema",
    "connect-json": "Connect JSON",
    "protobuf": "Protobuf",
    "plain-json": "Plain JSON",
}


def measure_binary() -> str:
    return os.environ["MEASURE_BIN"]


def cpu_s(process: Process | subprocess.Popen[str]) -> float:
    """User and system time of all its threads, to the nanosecond, as by clock_getcpuclockid."""
    return time.clock_gettime(~process.pid << 3 | 2)


def resident_mib(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


class Side(Protocol):
    """A way to the broker, and the process at its near end."""

    bootstrap: str
    process: Process


@dataclass
class Way:
    bootstrap: str
    process: Process


@dataclass(frozen=True)
class Report:
    broker: str
    events: int
    violating: int
    violating_places: list[int]
    bytes: int
    seconds: float
    waits: list[float]
    cpu_s: float


class Load:
    """A load generator. Each keyword is a flag of `measure load`."""

    def __init__(self, gate: Headgate, **flags: object) -> None:
        self.gate = gate
        self.good: Counter[str] = Counter()
        self.violating: Counter[str] = Counter()
        flags["registry"] = f"http://{gate.flags['registry_listen']}"
        words = [f"--{name.replace('_', '-')}={str(it).lower()}" for name, it in flags.items()]
        self._child = subprocess.Popen(
            [measure_binary(), "load", *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.topics: list[str] = self._answer()

    def run(self, side: Side, task: str, **details: object) -> Report:
        order = {"bootstrap": side.bootstrap, "task": task, **details}
        before_s = cpu_s(side.process)
        print(json.dumps(order), file=self._child.stdin, flush=True)
        report = Report(**self._answer(), cpu_s=cpu_s(side.process) - before_s)
        # A proxy gives its one broker the next port. Any other address would lead around it.
        ports = [int(address.split(":")[1]) for address in (side.bootstrap, report.broker)]
        assert ports[1] - ports[0] == (0 if isinstance(side, Way) else 1), ports
        if task in ("produce", "pace"):
            refused = report.violating if side is self.gate else 0
            self.good[side.bootstrap] += report.events - refused
            self.violating[side.bootstrap] += refused
        return report

    def cost(self, side: Side, seconds: float, task: str = "produce") -> float:
        """The side's CPU seconds for an event."""
        report = self.run(side, task, seconds=seconds)
        return report.cpu_s / report.events

    def inflating(self, seconds: float) -> float:
        """The codec's own CPU seconds for an event."""
        before_s = cpu_s(self._child)
        report = self.run(self.gate, "inflate", seconds=seconds)
        return (cpu_s(self._child) - before_s) / report.events

    def rate(self, side: Side, seconds: float) -> float:
        report = self.run(side, "produce", seconds=seconds)
        return report.events / report.seconds

    def close(self) -> None:
        with self._child:
            self._child.kill()

    def _answer(self) -> Any:
        assert self._child.stdout
        if not (line := self._child.stdout.readline()):
            raise RuntimeError(f"the load generator ended with {self._child.wait()}")
        return json.loads(line)


class BulkCluster(Cluster):
    """A cluster that handles many topics at once, and frees their disk space promptly."""

    def create_topics(self, names: Sequence[str], partitions: int = 1, **config: object) -> None:
        configs = [{"name": k.replace("_", "."), "value": str(v)} for k, v in config.items()]
        alike = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
        for start in range(0, len(names), 1000):
            topics = [{"name": name, **alike} for name in names[start : start + 1000]]
            answer = self._call("create_topics", 7, topics=topics)
            assert {topic.error_code for topic in answer.topics} == {ErrorCode.none}, answer
            self._wait_for_metadata()

    def delete_topics(self, names: Sequence[str]) -> None:
        self._call("delete_topics", 5, topic_names=names, timeout=timedelta(seconds=PATIENCE_S))
        self._wait_for_metadata()

    def count(self, names: Sequence[str]) -> int:
        """The sum of these topics' end offsets."""
        latest = [{"partition_index": 0, "timestamp": -1}]
        topics = [{"name": name, "partitions": latest} for name in names]
        answer = self._call("list_offsets", 7, replica_id=-1, isolation_level=0, topics=topics)
        return sum(max(topic.partitions[0].offset, 0) for topic in answer.topics)

    def _settings_of(self, broker: Broker) -> dict[str, object]:
        return super()._settings_of(broker) | {
            "log.segment.delete.delay.ms": 100,
            "log.initial.task.delay.ms": 0,
            "log.retention.check.interval.ms": 5000,
            # A load never reconnects, and can wait longer than the default for its last check.
            "connections.max.idle.ms": 3_600_000,
        }


class Stage:
    """One part's broker and relay, which start when first used."""

    def __init__(self, home: Path, quick: bool, parts: ExitStack) -> None:
        self.home = home
        self._quick = quick
        self._parts = parts
        self._spent_topics: list[str] = []

    def scaled(self, full: T, quick: T) -> T:
        return quick if self._quick else full

    def rounds(self, full: int) -> int:
        return self.scaled(full, 2)

    @cached_property
    def kafka(self) -> BulkCluster:
        return self._parts.enter_context(closing(BulkCluster(self.home / "kafka")))

    @cached_property
    def direct(self) -> Way:
        return Way(self.kafka.bootstrap, self.kafka.brokers[1].process)

    @cached_property
    def relay(self) -> Way:
        broker = self.kafka.brokers[1]
        relay = self._forwarding("relay", broker.relay_port, broker.relayed_port)
        return self._parts.enter_context(relay)

    @contextmanager
    def delayed(self, round_trip_ms: int, is_relayed: bool = False) -> Iterator[Way]:
        """A way to a distant broker, at times with a relay at its near end.

        It takes the port of `relay`, so a part has one or the other.
        """
        broker = self.kafka.brokers[1]
        with ExitStack() as parts:
            port = broker.relay_port
            if is_relayed:
                spare = Ports()
                parts.callback(spare.release)
                port = spare[0]
            delay = self._forwarding("delay", port, broker.relayed_port, str(round_trip_ms))
            way = parts.enter_context(delay)
            if is_relayed:
                way = parts.enter_context(self._forwarding("relay", broker.relay_port, port))
            yield way

    @contextmanager
    def _forwarding(self, program: str, port: int, to: int, *arguments: str) -> Iterator[Way]:
        command = [measure_binary(), program, f"{HOST}:{port}", f"{HOST}:{to}", *arguments]
        process = Process(command, self.home / f"{program}.log")
        try:
            process.wait_for(f"the {program} listens", lambda: accepts(port))
            yield Way(f"{HOST}:{port}", process)
        finally:
            process.kill()

    @contextmanager
    def case(self) -> Iterator["Case"]:
        if self._spent_topics:
            self.kafka.delete_topics(self._spent_topics)
        with ExitStack() as parts:
            case = Case(self, parts)
            yield case
        self._spent_topics = case.topics + [it.gate.dead_letter_topic for it in case.loads[:1]]


@contextmanager
def staged(quick: bool) -> Iterator[Stage]:
    """A failure leaves the logs behind, but never the broker's data."""
    home = Path(tempfile.mkdtemp(prefix="headgate-benchmark-"))
    try:
        with ExitStack() as parts:
            yield Stage(home, quick, parts)
    except Exception as error:
        error.add_note(f"The logs are in {home}")
        raise
    finally:
        shutil.rmtree(home / "kafka/broker-1/data", ignore_errors=True)
    shutil.rmtree(home)


class Case:
    """Sidecars and loads on topics of their own, with the count of what was sent to them."""

    def __init__(self, stage: Stage, parts: ExitStack) -> None:
        self.topics: list[str] = []
        self.topic_config: dict[str, object] = {}
        self.loads: list[Load] = []
        self._stage = stage
        self._parts = parts
        self._prefix = unique("shop")

    def sidecar(self, way: Way | None = None, **policy: object) -> Headgate:
        """With default settings, so with full validation, and the additive policy or this one."""
        name = unique("gate")
        own = {"state_topic": f"{name}.state", "dead_letter_topic": f"{name}.dead-letters"}
        gate = Headgate(self._stage.home / name, (way or self._stage.direct).bootstrap, **own)
        if policy:
            gate.write_policy("all", {"topics": ["*"], **policy})
        self._parts.enter_context(closing(gate)).start()
        return gate

    def load(self, gate: Headgate, create: int | None = None, **flags: object) -> Load:
        """Creates the load's topics, or only the first `create` of them."""
        defaults = {"prefix": self._prefix, "events": self._stage.scaled(20_000, 1000)}
        load = self._parts.enter_context(closing(Load(gate, **defaults | flags)))
        self.loads.append(load)
        self.create_topics(sorted(set(load.topics[:create]) - set(self.topics)))
        return load

    def create_topics(self, names: Sequence[str], partitions: int = 1) -> None:
        self._stage.kafka.create_topics(names, partitions, **self.topic_config)
        self.topics += names

    def confirm(self) -> None:
        """Asserts that every event got the verdict meant, and that the checks were on."""
        kafka = self._stage.kafka
        assert kafka.count(self.topics) == sum(load.good.total() for load in self.loads)
        for gate in {load.gate for load in self.loads}:
            loads = [load for load in self.loads if load.gate is gate]
            loads[0].run(gate, "probe")
            good = sum(load.good[gate.bootstrap] for load in loads)
            violating = sum(load.violating[gate.bootstrap] for load in loads)
            counted = [
                gate.metric("headgate_records_total", verdict="forwarded"),
                gate.metric("headgate_records_total", rule="field-removed"),
                gate.metric("headgate_records_total", verdict="dead-lettered"),
                kafka.count([gate.dead_letter_topic]),
            ]
            assert counted == [good, violating + 1, violating + 2, violating + 2], counted

    def confirm_adapted(self, gate: Headgate) -> None:
        """Asserts that every violating event was adapted and stored, and no other adapted."""
        good = sum(load.good.total() for load in self.loads)
        violating = sum(load.violating.total() for load in self.loads)
        counted = [
            self._stage.kafka.count(self.topics),
            gate.metric("headgate_records_total", verdict="adapted"),
            gate.metric("headgate_records_total", verdict="dead-lettered"),
        ]
        assert counted == [good + violating, violating, 0], (counted, good, violating)

"""The Java client and librdkafka with their default settings, as programs that take orders."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.topics import unique
from rig import downloads
from scenarios.stage import Case, Load, measure_binary

CLIENTS = ("Java", "librdkafka")


@dataclass(frozen=True)
class Events:
    """A file of one table's events, in the form that benches/Produce.java describes."""

    file: Path
    count: int
    # The places of those whose table has lost a column.
    violating: list[int]

    @classmethod
    def of(cls, load: Load, home: Path) -> "Events":
        file = home / unique("events")
        report = load.run(load.gate, "dump", file=str(file))
        return cls(file, report.events, report.violating_places)

    def violating_among(self, count: int) -> int:
        rounds, rest = divmod(count, self.count)
        return rounds * len(self.violating) + sum(place < rest for place in self.violating)


@dataclass(frozen=True)
class Topics:
    prefix: str
    count: int

    @classmethod
    def create(cls, case: Case, count: int, partitions: int = 1) -> "Topics":
        topics = cls(unique("stock"), count)
        case.create_topics(topics.names, partitions)
        return topics

    @property
    def names(self) -> list[str]:
        return [f"{self.prefix}-{index}" for index in range(self.count)]


class StockClient:
    def __init__(self, child: subprocess.Popen[str]) -> None:
        self._child = child

    def send(self, bootstrap: str, mode: str, events: Events, topics: Topics, count: int) -> float:
        """Seconds until `count` events are acknowledged."""
        return self._order(
            f"{bootstrap} {mode} {events.file} {topics.prefix} {topics.count} {count}"
        )

    def close_producers(self) -> None:
        self._order("")

    def _order(self, line: str) -> float:
        assert self._child.stdout
        print(line, file=self._child.stdin, flush=True)
        if not (answer := self._child.stdout.readline()):
            raise RuntimeError(f"the producer ended with {self._child.wait()}")
        return float(answer)


@contextmanager
def stock_client(name: str) -> Iterator[StockClient]:
    # This JVM is part of what is measured, so it keeps its default compilers.
    java = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    java += ["-cp", downloads.java_driver_class_path(downloads.JAVA_PRODUCER), "Produce"]
    command = java if name == "Java" else [measure_binary(), "librdkafka"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield StockClient(child)
        finally:
            child.kill()

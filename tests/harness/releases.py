"""What tests of releases and strict order share: held events, and the records of a pause."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event, Thread
from typing import Any

from harness.driver import Driver
from harness.events import good, with_dropped_column
from harness.operator import Operator
from harness.records import Record
from harness.topics import Cluster
from rig.headgate import Headgate


def held(number: int, partition: int = 0) -> Record:
    """An event that waits for an approval, on a topic that began with `good` ones."""
    return replace(with_dropped_column(number), partition=partition)


def start_release(gate: Headgate, topic: str, **flags: object) -> subprocess.Popen[str]:
    words = ("changes", "approve", "--replay", "--topic", topic, "--json")
    return Operator(gate, **flags).start(*words)


def state_records(kafka: Cluster, gate: Headgate, kind: str) -> list[Any]:
    stored = kafka.stored(gate.state_topic, committed=False)
    found = (it for it in stored if (it.key or b"").startswith(f"{kind}/".encode()))
    return [json.loads(it.value or b"null") for it in found]


def pause_record(topic: str) -> Record:
    """What a release leaves behind if it is killed as soon as it has paused its topic."""
    value = {"version": 1, "optional": True, "id": "abandoned", "topic": topic}
    return replace(good(0), key=b"pause/1", value=json.dumps(value).encode(), headers=())


@contextmanager
def writing(client: Driver, topic: str, sent: list[Record], partitions: int) -> Iterator[None]:
    """Sends held events of a few keys all the while, and adds the acknowledged ones to `sent`."""
    stop, failures = Event(), []

    def write() -> None:
        try:
            while not stop.wait(0.01):
                numbers = range(len(sent), len(sent) + 12)
                batch = [
                    replace(held(it, it % partitions), key=b"row-%d" % (it % (5 * partitions)))
                    for it in numbers
                ]
                client.produce(topic, batch)
                sent.extend(batch)
        except Exception as failure:
            failures.append(failure)

    thread = Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures, failures

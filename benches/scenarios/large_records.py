"""Measures large records: throughput by chunk size, time by record size, and peak memory.

Prints the tables of docs/performance.md, or those whose functions are named as arguments. Linux
only, since peak memory is read from /proc.
"""

import hashlib
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from harness.topics import Cluster, unique
from rig.headgate import Headgate
from rig.process import PATIENCE_S

MB = 1_000_000
RUNS = 5


def write(bootstrap: str, topic: str, value: bytes) -> float:
    """Seconds from handing one record to a connected producer until its acknowledgement."""
    errors: list[object] = []
    producer = Producer(
        {
            "bootstrap.servers": bootstrap,
            "enable.idempotence": True,
            "message.max.bytes": 150 * MB,
        }
    )
    for payload in (b"warm-up", value):
        started = time.monotonic()
        producer.produce(topic, payload, on_delivery=lambda error, _: errors.append(error))
        producer.flush()
    assert errors == [None, None], errors
    return time.monotonic() - started


def read(bootstrap: str, topic: str, value: bytes) -> float:
    """Seconds from a consumer's receiving the record before this one until it has this one."""
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": "bench",
            "enable.auto.commit": False,
            "receive.message.max.bytes": 250 * MB,
            # The default rests for a second whenever the consumer's queue is full.
            "fetch.queue.backoff.ms": 1,
        }
    )
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    consumer.poll(PATIENCE_S)
    started = time.monotonic()
    record: Any = consumer.poll(PATIENCE_S)
    seconds = time.monotonic() - started
    assert hashlib.sha256(record.value()).digest() == hashlib.sha256(value).digest()
    consumer.close()
    return seconds


@contextmanager
def sidecar(kafka: Cluster, home: Path, **flags: object) -> Iterator[Headgate]:
    with closing(Headgate(home / unique("gate"), kafka.bootstrap, **flags)) as gate:
        gate.write_policy("bytes", {"topics": ["bench-*"], "format": "bytes"})
        gate.start()
        yield gate


def round_trip(kafka: Cluster, gate: Headgate, value: bytes) -> tuple[float, float]:
    """The median seconds to write a record, and to read it."""
    topics = [kafka.create_topic(unique("bench")) for _ in range(RUNS)]
    writes = [write(gate.bootstrap, topic, value) for topic in topics]
    return statistics.median(writes), statistics.median(
        read(gate.bootstrap, it, value) for it in topics
    )


def peak_mib(gate: Headgate) -> float:
    status = Path(f"/proc/{gate.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def by_record_size(kafka: Cluster, home: Path, noise: bytes) -> None:
    with sidecar(kafka, home) as gate:
        round_trip(kafka, gate, noise)
        print("| Record | Write | Read |\n|--:|--:|--:|")
        for size in (2, 20, 100):
            wrote, got = round_trip(kafka, gate, noise[: size * MB])
            print(f"| {size} MB | {wrote * 1000:.0f} ms | {got * 1000:.0f} ms |")


def by_chunk_size(kafka: Cluster, home: Path, noise: bytes) -> None:
    print("| `--chunk-bytes` | Write | Read |\n|--:|--:|--:|")
    for chunk_bytes in ("10KB", "32KiB", "128KiB", "256KiB", "512KiB", "1MiB"):
        with sidecar(kafka, home, chunk_bytes=chunk_bytes) as gate:
            wrote, got = round_trip(kafka, gate, noise[: 20 * MB])
            print(f"| {chunk_bytes} | {20 / wrote:.0f} MB/s | {20 / got:.0f} MB/s |")


def peak_memory(kafka: Cluster, home: Path, noise: bytes) -> None:
    print("| `--memory-budget` | Clients at once | Peak resident memory |\n|--:|---|--:|")
    for budget_mib, size, clients in ((32, 2, 32), (64, 20, 8), (256, 100, 4), (512, 100, 4)):
        value, topics = noise[: size * MB], [unique("bench") for _ in range(clients)]
        with (
            sidecar(kafka, home, memory_budget=f"{budget_mib}MiB") as gate,
            ThreadPoolExecutor(clients) as pool,
        ):
            for work in [
                pool.submit(write, gate.bootstrap, kafka.create_topic(it), value) for it in topics
            ]:
                work.result()
            for work in [pool.submit(read, gate.bootstrap, it, value) for it in topics]:
                work.result()
            load = f"{clients} write, then read, {size} MB each"
            print(f"| {budget_mib}MiB | {load} | {peak_mib(gate):.0f} MiB |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(Cluster(Path(scratch))) as cluster:
        for table in (by_record_size, by_chunk_size, peak_memory):
            if table.__name__ in sys.argv or len(sys.argv) == 1:
                table(cluster, Path(scratch), random.Random(1).randbytes(100 * MB))
                print()

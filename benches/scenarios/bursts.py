"""Measures peak resident memory in a burst, with every cache filled first.

Prints the table of docs/performance.md, for the budgets in MiB that are given as arguments, and
exits with 1 if a peak passes its budget by more than 48 MiB. Linux only, since it reads /proc.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from kio.schema.errors import ErrorCode

from harness import burst, wire
from harness.events import MIB, avro_schema, connect_json, framed
from harness.fake_registry import Registry
from harness.raw_producer import RawProducer
from harness.records import Record
from harness.topics import Cluster, unique
from rig.headgate import Headgate

ALLOWANCE_MIB = 48
# Longer than headgate's own producers wait for a write.
PAUSE_S = 15
# Together, about what the caches of the default budget hold.
SCHEMAS = 2000
PRODUCERS, PARTITIONS = 300, 100


def status_mib(gate: Headgate, field: str) -> float:
    status = Path(f"/proc/{gate.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def fill_schema_caches(kafka: Cluster, gate: Headgate, registry: Registry) -> None:
    def columns(number: int) -> list[str]:
        return [f"column_{number}_{index}" for index in range(50)]

    def embedded(number: int) -> bytes:
        names = columns(number)
        return connect_json(dict.fromkeys(names), **dict.fromkeys(names, "string"))

    def registered(number: int) -> bytes:
        schema = avro_schema("Row", **dict.fromkeys(columns(number), "int"))
        return framed(registry.register(unique("subject"), schema), bytes(50))

    def learned(number: int) -> bytes:
        row = dict.fromkeys(columns(number), 1)
        return json.dumps({"before": None, "after": row, "source": {}, "op": "c"}).encode()

    kinds: list[tuple[str, Callable[[int], bytes]]]
    kinds = [("loose", embedded), ("loose", registered), ("strict", learned)]
    for stem, value in kinds:
        with closing(RawProducer(gate.bootstrap, kafka.create_topic(unique(stem)))) as producer:
            for start in range(0, SCHEMAS, 100):
                records = [Record(None, value(number)) for number in range(start, start + 100)]
                producer.retry(producer.batch(records))


def fill_lanes(kafka: Cluster, gate: Headgate) -> None:
    topic = kafka.create_topic(unique("sequencers"), PARTITIONS)
    for _ in range(PRODUCERS):
        with closing(RawProducer(gate.bootstrap, topic, "idempotent")) as producer:
            batch = producer.batch([Record(None, None)])
            request = wire.produce_request({(topic, index): batch for index in range(PARTITIONS)})
            answers = producer.connection.call("produce", 11, **request).responses[0]
            assert {it.error_code for it in answers.partition_responses} == {ErrorCode.none}


def measure(kafka: Cluster, registry: Registry, home: Path, budget_mib: int) -> bool:
    name = unique("gate")
    flags = {
        "memory_budget": f"{budget_mib}MiB",
        "registry": registry.url,
        "state_topic": f"{name}.state",
        "dead_letter_topic": f"{name}.dead-letters",
    }
    with closing(Headgate(home / name, kafka.bootstrap, **flags)) as gate:
        gate.write_policy("loose", {"topics": ["loose-*"], "evolution": "none"})
        gate.start()
        idle = status_mib(gate, "VmRSS")
        fill_schema_caches(kafka, gate, registry)
        fill_lanes(kafka, gate)
        warm = status_mib(gate, "VmRSS")
        topic = kafka.create_topic(unique("burst"))
        offered = burst.offer(kafka, gate, topic, budget_mib * MIB, PAUSE_S) / MIB
        peak, code = status_mib(gate, "VmHWM"), status_mib(gate, "RssFile")
    bound = budget_mib + ALLOWANCE_MIB
    cells = (budget_mib, offered, idle, warm, peak, code, bound)
    print("".join(f"| {cell:,.0f} MiB " for cell in cells) + "|", flush=True)
    return peak <= bound


if __name__ == "__main__":
    print("| Budget | Offered | Idle | Caches filled | Peak | Of that, code | Bound |")
    print("|--:" * 7 + "|")
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Cluster(Path(scratch))) as cluster,
        closing(Registry()) as stand_in,
    ):
        budgets = [int(budget) for budget in sys.argv[1:]] or [32, 128, 512]
        within = [measure(cluster, stand_in, Path(scratch), budget) for budget in budgets]
    sys.exit(0 if all(within) else 1)

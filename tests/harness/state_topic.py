"""A state topic: what was done to it, and as time leaves it, grown and compacted."""

import json
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator

from confluent_kafka import Producer

from harness.records import Record
from harness.topics import Cluster
from rig.headgate import Headgate
from rig.process import wait_for

Edit = tuple[str, dict[str, object]]


def beside(gate: Headgate) -> dict[str, str]:
    """The flags of another sidecar of the same pipeline."""
    return {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}


def edits(kafka: Cluster, gate: Headgate) -> list[Record]:
    """All records but those about a sidecar and its files, which it writes in its own time."""
    own = (b"sidecar/", b"heartbeat", b"traffic/", b"sender/", b"policy-files/")
    others = (it for it in kafka.stored(gate.state_topic) if not (it.key or b"").startswith(own))
    return [it for it in others if b'"action":"policy-file-' not in (it.value or b"")]


def append(kafka: Cluster, topic: str, records: Iterable[Edit]) -> None:
    """Writes records as a sidecar would, each under a key of its own."""
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "compression.type": "zstd"})
    for count, (kind, fields) in enumerate(records, 1):
        value = json.dumps({"version": 1, **fields})
        producer.produce(topic, value, f"{kind}/{uuid.uuid4()}", partition=0)
        if count % 20_000 == 0:
            producer.flush()
    producer.flush()


def without_effect(count: int = 1500) -> Iterator[Edit]:
    """Enough for a snapshot to be due, and for the topic to be searched for it."""
    fields = {"optional": True, "pause": "over", "topic": "t", "sidecar": str(uuid.UUID(int=7))}
    return (("paused", {**fields, "padding": "x" * 3000}) for _ in range(count))


def kinds(kafka: Cluster, topic: str) -> Counter[str]:
    """How many records of each kind the topic holds, without its tombstones."""
    held = (it for it in kafka.stored(topic) if it.value is not None)
    return Counter((it.key or b"").decode().partition("/")[0] for it in held)


def grow_until_pruned(kafka: Cluster, topic: str, gate: Headgate) -> None:
    """`gate` must be the only sidecar of the topic that runs."""
    said = "wrote a snapshot of the state"
    before = gate.log().count(said)
    append(kafka, topic, without_effect())
    gate.process.wait_for("a snapshot is written", lambda: gate.log().count(said) > before)


def compact(kafka: Cluster, topic: str) -> None:
    """Returns once Kafka has removed every record that has a later one, and every tombstone."""
    soon = {"segment.ms": 1, "min.cleanable.dirty.ratio": 0.0, "delete.retention.ms": 0}
    before = kafka.config(topic)
    for key, value in soon.items():
        kafka.configure(topic, key, value)
    producer = Producer({"bootstrap.servers": kafka.bootstrap})

    def is_compacted() -> bool:
        # The newest segment is never compacted, and only a write ends it.
        producer.produce(topic, '{"version":1,"optional":true}', "roll/1", partition=0)
        producer.flush()
        return all(it.value is not None for it in kafka.stored(topic))

    wait_for(f"{topic} to be compacted", is_compacted)
    kafka.configure(topic, "segment.ms", before["segment.ms"])

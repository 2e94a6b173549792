"""The state topic shrinks to a snapshot and what follows it, and nothing that counts is lost."""

import json
import signal
import uuid

from harness.admin import Admin
from harness.events import avro_schema, bad, good, with_dropped_column, with_widened_id
from harness.operator import Operator
from harness.registry_port import RegistryPort
from harness.state_topic import append, beside, compact, grow_until_pruned, kinds, without_effect
from rig.process import wait_for

ROW = avro_schema(id="int")


def seen_by(gate):
    admin = Admin(gate)
    changes = [(it["id"], it["topic"]) for it in admin.get("changes")["changes"]]
    history = admin.get("policies/stored/history")
    return changes, history, RegistryPort(gate).get("schemas")


def make_state(gate, topic, raw):
    admin, operator = Admin(gate), Operator(gate)
    admin.put_policy("stored", 201, topics=["other"])
    admin.put_policy("stored", 200, "*", topics=["another"])
    RegistryPort(gate).register("row-value", ROW)
    producer = raw(gate, topic)
    producer.produce([good(0), bad(1), bad(2), with_widened_id(3)])
    operator.run("dead-letters", "discard", "--key", "key-1", "--why", "test data")


def test_after_compaction_the_state_and_the_trail_are_the_same(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    make_state(gate, topic, raw)
    before, trail = seen_by(gate), Admin(gate).get("audit")
    for _ in range(2):
        grow_until_pruned(kafka, gate.state_topic, gate)
    compact(kafka, gate.state_topic)
    left = kinds(kafka, gate.state_topic)
    assert [left[it] for it in ("paused", "baseline", "change", "registry")] == [0] * 4
    assert [left[it] for it in ("snapshot-begin", "snapshot-end", "resolved")] == [1] * 3

    gate.crash_and_restart()
    assert (seen_by(gate), Admin(gate).get("audit")) == (before, trail)
    raw(gate, topic).produce([good(4), with_dropped_column(5)])
    assert Operator(gate).waiting() == 3
    assert RegistryPort(gate).register("next-value", avro_schema("Next", id="int")) == 2
    assert kafka.stored(topic) == [good(0), good(4)]


def test_a_start_reads_nothing_from_before_the_newest_snapshot(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    make_state(gate, topic, raw)
    # Every reader of this record logs it.
    raw(kafka, gate.state_topic).produce([good(9)])
    before = seen_by(gate)
    grow_until_pruned(kafka, gate.state_topic, gate)
    assert "skipped a record" in gate.log()
    # A sidecar that was killed while it wrote a snapshot leaves this.
    unfinished = {"optional": True, "id": str(uuid.uuid4())}
    part = unfinished | {"index": 0, "text": "{"}
    append(kafka, gate.state_topic, [("snapshot-begin", unfinished), ("snapshot-part", part)])

    other = new_gate(kafka, **beside(gate))
    assert seen_by(other) == before
    assert "skipped a record" not in other.log()


def test_a_sidecar_that_slept_through_a_compaction_catches_up(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    sleeper = new_gate(kafka, **beside(gate))
    sleeper.process.send(signal.SIGSTOP)
    # Answers the fetch that it has under way.
    append(kafka, gate.state_topic, without_effect(1))
    make_state(gate, topic, raw)
    grow_until_pruned(kafka, gate.state_topic, gate)
    compact(kafka, gate.state_topic)
    assert kinds(kafka, gate.state_topic)["baseline"] == 0

    sleeper.process.send(signal.SIGCONT)
    producer = raw(sleeper, topic)
    producer.retry(producer.batch([with_dropped_column(4)]))
    assert kafka.stored(topic) == [good(0)]
    sleeper.wait_until_ready()
    wait_for("the two to agree", lambda: seen_by(sleeper) == seen_by(gate))


def test_a_record_that_was_removed_after_a_snapshot_does_not_come_back(kafka, new_gate, raw):
    """Its tombstone is compacted away too, while the snapshot still holds it."""
    gate = new_gate(kafka)
    gone = new_gate(kafka, **beside(gate))
    gone.process.send(signal.SIGSTOP)
    grow_until_pruned(kafka, gate.state_topic, gate)
    gone.process.send(signal.SIGCONT)
    assert gone.process.stop() == 0

    def last_records():
        stored = {it.key: it.value for it in kafka.stored(gate.state_topic)}
        return [json.loads(v) for k, v in stored.items() if k.startswith(b"sidecar/") and v]

    wait_for("its record to be removed", lambda: len(last_records()) == 1)
    compact(kafka, gate.state_topic)
    new = new_gate(kafka, **beside(gate))
    listed = {it["name"].rpartition(":")[2] for it in Admin(new).get("sidecars")["sidecars"]}
    assert listed == {str(gate.port), str(new.port)}

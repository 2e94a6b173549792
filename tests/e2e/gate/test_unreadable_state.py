"""Nothing is judged by a state topic of which one of headgate's records cannot be read."""

import json
import re
import uuid

import pytest

from harness.events import good
from harness.operator import Operator
from harness.records import Record

KINDS = (
    "baseline",
    "broker",
    "change",
    "decision",
    "lift",
    "policy",
    "quarantine",
    "registry",
    "release",
    "store",
)
UNREADABLE = {"newer-version": {"version": 2}, "missing-fields": {"version": 1}}
# Records that another program could leave in the topic.
FOREIGN = [Record(b"probe", b"not JSON"), Record(b"probe", None), Record(b"probe", b'{"id": 1}')]


def state_record(kind, value):
    return Record(f"{kind}/{uuid.uuid4()}".encode(), json.dumps(value).encode())


def names_offset(text, offset):
    return re.search(rf"\boffset\W{{1,3}}{offset}\b", text)


@pytest.mark.parametrize("value", UNREADABLE.values(), ids=UNREADABLE)
def test_a_sidecar_turns_unready_and_holds_producers_back(kafka, new_gate, topic, raw, value):
    gate = new_gate(kafka)
    producer = raw(gate, topic)
    producer.produce([good(1)])
    written = raw(kafka, gate.state_topic).produce([state_record("baseline", value)])

    def says_why():
        status, reason = gate.probe("/readyz")
        return status == 503 and names_offset(reason, written.base_offset)

    gate.process.wait_for("readiness to be withdrawn", says_why)
    assert producer.attempt(producer.batch([good(2)]), timeout_s=3).error_code.retriable
    assert (kafka.stored(topic), kafka.dead_letters(gate, topic)) == ([good(1)], [])

    gate.process.kill()
    gate.launch()
    gate.process.wait_for("the restarted sidecar to say the same", says_why)


@pytest.mark.parametrize("kind", KINDS)
def test_a_newer_record_of_any_kind_is_refused(kafka, new_gate, raw, kind):
    gate = new_gate(kafka, start=False)
    kafka.create_topic(gate.state_topic, cleanup_policy="compact")
    raw(kafka, gate.state_topic).produce([*FOREIGN, state_record(kind, {"version": 2})])
    assert names_offset(Operator(gate).run("changes", "list", code=2), len(FOREIGN))


def test_every_command_refuses_and_names_the_offset(kafka, new_gate, topic, raw, tmp_path):
    (store := tmp_path / "store").mkdir()
    gate = new_gate(kafka, store=store)
    unreadable = state_record("baseline", UNREADABLE["missing-fields"])
    offset = raw(kafka, gate.state_topic).produce([unreadable]).base_offset
    for command in [
        ("changes", "approve", "--topic", topic),
        ("dead-letters", "list"),
        ("replay",),
        ("sweep",),
        ("tail", topic, "--exit"),
    ]:
        assert names_offset(Operator(gate).run(*command, code=2), offset), command


def test_records_that_headgate_did_not_write_are_skipped(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(kafka, gate.state_topic).produce(FOREIGN)
    # A first baseline is read back from the state topic, after those records.
    raw(gate, topic).produce([good(1)])
    gate.crash_and_restart()
    raw(gate, topic).produce([good(2)])
    assert kafka.stored(topic) == [good(1), good(2)]
    assert Operator(gate).json("changes", "list") == []

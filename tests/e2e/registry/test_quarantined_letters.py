"""A schema in quarantine holds its events back from a replay as it does from a producer.

A subject that is named after a record type does not say which side of the topic it is for, so its
pending change is opened only when an event with that schema is judged.
"""

import pytest

from harness.admin import Admin
from harness.events import avro, avro_schema, record
from harness.operator import Operator, unranked
from harness.registry_port import RegistryPort
from harness.state_topic import edits

FIRST = avro_schema(id="int")
RETYPED = avro_schema(id="string")


@pytest.fixture
def gate(kafka, new_gate):
    return new_gate(kafka, {"evolution": "none", "framing": "apicurio-2"})


@pytest.fixture
def letter(kafka, gate, topic, raw):
    """An event that a wrong framing refused. With that mended, only the registry objects."""
    registry, subject = RegistryPort(gate), f"{topic}-Row"
    registry.register(subject, FIRST)
    registry.set_level(subject, "BACKWARD")
    event = record(1, avro(registry.register(subject, RETYPED), RETYPED, {"id": "1"}))
    assert registry.versions(subject) == [1]
    raw(gate, topic).produce([event])
    assert len(kafka.dead_letters(gate, topic)) == 1
    assert Operator(gate).json("changes", "list") == []
    gate.write_policy("tests", {"topics": ["test-*"], "evolution": "none"})
    gate.reload_policies()
    return event


def test_the_proxy_refuses_such_an_event(kafka, gate, topic, raw, letter):
    raw(gate, topic).produce([letter])
    assert kafka.dead_letters(gate, topic)[-1]["rule"] == "registry-refused"


def test_a_replay_leaves_it_until_its_schema_is_approved(kafka, gate, topic, letter):
    operator = Operator(gate)
    assert operator.replay(code=1) == {"left": {"registry-refused": 1}}
    assert kafka.stored(topic) == []
    operator.approve(topic)
    assert RegistryPort(gate).versions(f"{topic}-Row") == [1, 2]
    assert operator.replay() == {"replayed": 1}
    assert unranked(kafka.stored(topic)) == [letter]


def test_a_release_registers_its_schema_and_drains_it(kafka, gate, topic, raw, letter):
    later = record(2, letter.value)
    raw(gate, topic).produce([later])
    Operator(gate).release(topic)
    assert RegistryPort(gate).versions(f"{topic}-Row") == [1, 2]
    assert unranked(kafka.stored(topic)) == [letter, later]


@pytest.mark.usefixtures("letter")
def test_a_replays_dry_run_foretells_that_and_opens_no_change(kafka, gate):
    state = edits(kafka, gate)
    summary = Operator(gate).replay("--dry-run", code=1)
    assert (list(summary), sum(summary["left"].values())) == (["left"], 1)
    assert edits(kafka, gate) == state


@pytest.mark.usefixtures("letter")
def test_a_policys_dry_run_foretells_that_and_opens_no_change(kafka, gate, topic):
    state = edits(kafka, gate)
    letters = Admin(gate).post(f"topics/{topic}/dry-run")["dead_letters"]
    findings = [(it["rule"], it["count"]) for it in letters["findings"]]
    assert (letters["passed"], findings) == (0, [("registry-refused", 1)])
    assert edits(kafka, gate) == state

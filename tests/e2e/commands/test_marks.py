"""What is resolved stays resolved in a copy of headgate's topics, and junk marks have a way on."""

import json
import time
from dataclasses import replace

import pytest

from harness.copies import start_on_a_copy, unchanged
from harness.events import MIB, bad, connect_json, good, noise, record
from harness.laptop import Laptop
from harness.operator import Operator, fold
from harness.records import Record


def held(number, key=None, size=0):
    event = record(number, connect_json({"id": number, "extra": noise(number, size)}))
    return replace(event, key=b"key-%d" % (number if key is None else key))


def restamped(stored):
    return replace(stored, timestamp=int(time.time() * 1000))


def without_serial(letter):
    return replace(letter, headers=tuple(h for h in letter.headers if h[0] != "headgate.serial"))


def without_serials(state):
    """A mark as releases before serials wrote it."""
    if not state.key.startswith(b"resolved/"):
        return state
    mark = {name: value for name, value in json.loads(state.value).items() if name != "serials"}
    return replace(state, value=json.dumps(mark).encode())


def statuses(gate):
    letters = Operator(gate).show("--status", "all", "--limit", 100)
    return [letter["status"] for letter in letters]


def replay_nth(gate, *indexes):
    letters = Operator(gate).show("--status", "all", "--limit", 100)
    return Operator(gate).replay(*(letters[index]["id"] for index in indexes))


@pytest.fixture
def original(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(0)])
    return gate


@pytest.fixture
def copy(kafka, new_gate):
    return lambda gate, *edits: start_on_a_copy(kafka, gate, new_gate(kafka, start=False), *edits)


@pytest.mark.parametrize("letter", [unchanged, restamped])
def test_resolved_letters_stay_resolved_in_a_copy(kafka, original, copy, topic, raw, letter):
    operator, producer = Operator(original), raw(original, topic)
    producer.produce([held(1), held(2), bad(3), held(4, size=2 * MIB), bad(5), held(6)])
    operator.approve(topic)
    assert replay_nth(original, 0, 1, 3) == {"replayed": 3}
    operator.run("dead-letters", "discard", "--key", "key-5", "--why", "test data")
    assert operator.json("dead-letters", "trim")["trimmed"] == 2
    # The same record again, which has the discarded letter's id.
    producer.produce([bad(5)])
    expected = ["waiting", "replayed", "discarded", "waiting"]
    assert statuses(original) == expected

    first = copy(original, letter)
    assert statuses(first) == expected
    assert Operator(first).waiting("--key", "key-5") == 1
    assert Operator(first).replay(code=1) == {"replayed": 1, "left": {"payload-mismatch": 2}}

    second = copy(first, letter)
    assert statuses(second) == ["waiting", "replayed", "discarded", "replayed"]
    assert Operator(second).replay(code=1) == {"left": {"payload-mismatch": 2}}
    assert len(kafka.records(topic)) == 5


def test_a_dead_letter_topic_made_anew_inherits_no_mark(kafka, original, new_gate, topic, raw):
    raw(original, topic).produce([held(1)])
    [first] = Operator(original).show()
    Operator(original).run("dead-letters", "discard", "--all", "--why", "test data")
    assert original.process.stop() == 0

    anew = new_gate(kafka, state_topic=original.state_topic)
    raw(anew, topic).produce([held(1)])
    assert [(it["id"], it["reason"]) for it in Operator(anew).show()] == [
        (first["id"], first["reason"])
    ]
    Operator(anew).approve(topic)
    assert Operator(anew).replay() == {"replayed": 1}


def test_a_letter_that_a_copy_renumbered_still_ends_on_top(kafka, original, copy, topic, raw):
    history = [held(number, key=1) for number in range(1, 5)]
    raw(original, topic).produce(history)
    Operator(original).approve(topic)
    assert replay_nth(original, 0, 1, 2) == {"replayed": 3}
    Operator(original).run("dead-letters", "trim")
    assert Operator(copy(original)).replay() == {"replayed": 1}
    assert fold(kafka.records(topic))[0, b"key-1"] == history[-1]


def test_a_letter_is_not_written_on_top_of_a_later_one(kafka, original, copy, topic, raw):
    raw(original, topic).produce([held(1, key=1), held(2), held(3, key=1)])
    Operator(original).approve(topic)
    assert replay_nth(original, 2) == {"replayed": 1}
    assert Operator(copy(original)).replay(code=1) == {"replayed": 1, "left": {"copied": 1}}
    assert fold(kafka.records(topic))[0, b"key-1"] == held(3, key=1)


def uncommitted(state):
    """A copy that cannot show whether a mark's transaction was committed or aborted."""
    return None if state.key.startswith(b"committed/") else state


@pytest.mark.parametrize(
    ("letter", "state", "unproved"),
    [(without_serial, without_serials, 2), (unchanged, uncommitted, 1)],
    ids=["earlier-release", "unfinished-job"],
)
def test_what_a_copy_cannot_prove_waits_and_says_why(
    kafka, original, copy, topic, raw, letter, state, unproved
):
    raw(original, topic).produce([held(1), held(2)])
    Operator(original).approve(topic)
    assert replay_nth(original, 0) == {"replayed": 1}

    operator = Operator(copy(original, letter, state))
    assert "may have been resolved" in operator.run("dead-letters", "list")
    assert operator.replay(code=1)["left"] == {"copied": unproved}
    operator.run("dead-letters", "discard", "--key", "key-1", "--why", "was replayed")
    operator.replay("--force")
    assert [it.key for it in kafka.records(topic)] == [b"key-0", b"key-1", b"key-2"]


def test_letters_with_no_serial_stay_resolved_in_a_copy(original, copy, topic, raw):
    raw(original, topic).produce([held(1), held(2)])
    upgraded = copy(original, without_serial)
    Operator(upgraded).approve(topic)
    assert replay_nth(upgraded, 0) == {"replayed": 1}
    copied = copy(upgraded)
    assert statuses(copied) == ["replayed", "waiting"]
    assert Operator(copied).replay() == {"replayed": 1}


COMMANDS = [("dead-letters", "list"), ("dead-letters", "trim"), ("replay",)]


@pytest.mark.parametrize(
    ("value", "stops"),
    [(b"junk \xff", False), (b'{"version":1}', True), (b'{"version":2}', True)],
    ids=["foreign", "broken", "newer"],
)
def test_a_mark_that_cannot_be_read_is_reported_until_its_tombstone(
    kafka, original, topic, raw, tmp_path, value, stops
):
    laptop, state = Laptop(original, tmp_path), raw(kafka, original.state_topic)
    offset = state.produce([Record(b"resolved/x", value)]).base_offset
    for command in COMMANDS:
        laptop.run(*command, code=2 if stops else 0)
        assert f"offset {offset}" in laptop.warnings
        assert "tombstone with its key `resolved/x`" in laptop.warnings
    [finding] = laptop.findings("unreadable-state")
    assert finding["severity"] == ("serious" if stops else "warning")
    assert "`resolved/x`" in finding["fix"]
    raw(original, topic).produce([good(1)])

    state.produce([Record(b"resolved/x", None)])
    for command in COMMANDS:
        laptop.run(*command)
        assert laptop.warnings == ""
    assert laptop.findings("unreadable-state") == []

"""`headgate dead-letters`, and correcting a record through the export file."""

import json
from dataclasses import replace

import pytest

from harness.events import (
    MIB,
    avro,
    avro_schema,
    bad,
    connect_json,
    good,
    record,
    with_dropped_column,
)
from harness.operator import Operator, unranked


@pytest.fixture
def operator(gate):
    return Operator(gate)


def test_letters_are_grouped_and_filtered(kafka, gate, operator, topic, raw):
    other = kafka.create_topic(f"{topic}-other")
    raw(gate, topic).produce([good(1), bad(2), with_dropped_column(3), with_dropped_column(4)])
    raw(gate, other).produce([replace(bad(5), key=connect_json({"id": 5}))])
    ours = ("--topic", f"{topic}*")
    groups = operator.json("dead-letters", "list", *ours)["groups"]
    assert [(it["topic"], it["rule"], it["count"]) for it in groups] == [
        (topic, "field-removed", 2),
        (topic, "payload-mismatch", 1),
        (other, "payload-mismatch", 1),
    ]
    for choice, count in [
        (("--rule", "payload-mismatch"), 2),
        (("--change", groups[0]["change"]), 2),
        (("--key", "key-3"), 1),
        (("--key", "5"), 1),
        (("--since", "1day"), 4),
        (("--until", "1day"), 0),
    ]:
        assert operator.waiting(*ours, *choice) == count, choice
    assert "`note`" in operator.run("dead-letters", "list", *ours)


def test_show_decodes_and_points_at_the_fault(gate, operator, registry, topic, raw):
    old, new = avro_schema(id="int", note="string"), avro_schema(id="int", extra="string")
    hostile = "\x1b[2J\x9b"
    raw(gate, topic).produce(
        [
            record(1, avro(registry.register(topic, old), old, {"id": 1, "note": "n"})),
            record(2, avro(registry.register(topic, new), new, {"id": 2, "extra": hostile})),
            replace(bad(3), key=hostile.encode()),
            record(4, b"\xff\x00"),
        ]
    )
    values = [letter["value"] for letter in operator.show("--topic", topic)]
    assert values[0] == {"json": {"id": 2, "extra": hostile}}
    assert values[2] == {"base64": "/wA="}
    text = operator.run("dead-letters", "show", "--topic", topic)
    assert "<-- no `note` here" in text
    assert '"id": "text 3"  <-- here' in text
    assert not {"\x1b", "\x9b"} & set(text)


def test_json_output_keeps_its_fields(gate, operator, topic, raw):
    raw(gate, topic).produce([bad(1)])
    listing = operator.json("dead-letters", "list", "--topic", topic)
    summary = operator.json("replay", "--topic", topic, code=1)
    for printed, fields in [
        (listing, "version groups unreadable"),
        (listing["groups"][0], "topic rule change count first_ms last_ms reason"),
        (
            operator.show("--topic", topic)[0],
            "version id topic partition position dead_lettered_ms policy rule path reason change "
            "status resolved_ms resolved_by resolved_why damage timestamp key value headers",
        ),
        (
            summary,
            "version dry_run total replayed rewritten discarded repeated aborted outranked "
            "resolved_elsewhere not_waiting left stopped",
        ),
        (summary["left"][0], "topic cause count reason"),
    ]:
        assert set(fields.split()) <= printed.keys()
        assert printed.get("version", 1) == 1


@pytest.mark.quick
def test_a_corrected_record_takes_its_letters_place(kafka, gate, operator, topic, raw, tmp_path):
    newer = replace(good(3), key=bad(1).key)
    raw(gate, topic).produce([bad(1), bad(2), newer])
    exported = operator.run("dead-letters", "export", "--topic", topic)
    file = tmp_path / "corrected.jsonl"
    file.write_text(exported.replace('"text 1"', "1"), encoding="utf-8-sig", newline="\r\n")

    summary = operator.replay("--file", file, code=1)
    assert summary == {"replayed": 1, "rewritten": 1, "left": {"payload-mismatch": 1}}
    assert unranked(kafka.records(topic)) == [newer, good(1), newer]
    summary = operator.replay("--file", file, code=1)
    assert summary == {"not_waiting": 1, "left": {"payload-mismatch": 1}}

    file.write_text(exported[:-10])
    assert "corrected.jsonl: EOF while parsing" in operator.run("replay", "--file", file, code=2)


def test_a_discard_records_who_and_why_and_is_never_replayed(kafka, gate, operator, topic, raw):
    raw(gate, topic).produce([good(1), with_dropped_column(2), with_dropped_column(3)])
    discard = ("dead-letters", "discard", "--why", "test data")
    assert "say which to discard" in operator.run(*discard, code=2)
    discard += ("--topic", topic, "--key", "key-2")
    assert operator.json(*discard, "--dry-run")["discarded"] == 1
    assert operator.waiting("--topic", topic) == 2
    assert operator.json(*discard)["discarded"] == 1

    [letter] = operator.show("--topic", topic, "--status", "discarded")
    assert (letter["resolved_by"], letter["resolved_why"]) == ("ada", "test data")
    operator.approve(topic)
    assert operator.replay("--topic", topic) == {"replayed": 1}
    assert unranked(kafka.records(topic)) == [good(1), with_dropped_column(3)]


def test_a_trim_stops_at_the_first_letter_that_waits(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    operator, letters = Operator(gate), [bad(1, 2 * MIB), bad(2, 2 * MIB), bad(3)]
    raw(gate, topic).produce(letters)

    def trim_after(key):
        operator.run("dead-letters", "discard", "--key", key, "--why", "test data")
        done = operator.json("dead-letters", "trim")
        return done["trimmed"], done["held_back"]

    assert trim_after("key-3") == (0, 1)
    assert trim_after("key-1") == (1, 1)
    assert [it.original for it in kafka.dead_letters(gate, topic)] == letters[1:]
    assert operator.waiting() == 1

    raw(kafka, gate.dead_letter_topic).produce([good(4)])
    assert trim_after("key-2") == (2, 0)
    assert kafka.stored(gate.dead_letter_topic) == [good(4)]
    assert json.loads(operator.run("dead-letters", "list", "--json"))["unreadable"] == 1

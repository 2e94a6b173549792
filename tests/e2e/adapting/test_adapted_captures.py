"""Every captured migration under `mode = "adapt"`, which makes the manual's table of them.

After a change of verdicts, `UPDATE_MANUAL=1` writes the table in place of comparing it.
"""

import json
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from harness import captures, meaning
from harness.events import framed
from harness.registry_port import RegistryPort
from harness.topics import unique
from rig.downloads import CHECKOUT, TESTS

PAGE = CHECKOUT / "docs/reference/adapting.md"
FOLDERS = {"PostgreSQL": "evolution", "MySQL": "mysql"}
FORMATS = {"avro": "Avro", "schemas": "Connect JSON", "plain": "Plain JSON"}
# These get a second row, with what an operator would declare.
DECLARED = {
    "evolution/rename_column": {"c": "d"},
    "mysql/rename_column": {"old": "fresh"},
}
# The only causes for which an event may be held, each with what its dead letter's reason says.
CAUSES = {
    "undeclared rename": "may be a rename",
    "no `fill`": "was required and is gone",
    "value does not fit": "the event cannot be adapted",
}


def cause_of(letter):
    if letter["rule"] == "key-changed":
        return "key changed"
    causes = [cause for cause, words in CAUSES.items() if words in letter["reason"]]
    assert causes, letter["reason"]
    return causes[0]


def events_of(file, port, prefix):
    """Each topic's records. As a converter does, it registers a schema at its first use."""
    schemas = {it["id"]: it for it in captures.read_schemas(file)} if ".avro." in file else {}
    ids = {}

    def reframed(data):
        if data is None or not schemas:
            return data
        schema = schemas[int.from_bytes(data[1:5])]
        if schema["id"] not in ids:
            subject = f"{prefix}.{schema['subject']}"
            ids[schema["id"]] = port.register(subject, json.loads(schema["schema"]))
        return framed(ids[schema["id"]], data[5:])

    for topic, it in captures.read_events(file):
        record = replace(it, key=reframed(it.key), value=reframed(it.value))
        yield f"{prefix}.{topic}", record


def assert_same_meaning(sent, written, first, renamed):
    """`first` is the event that consumers were built for."""
    assert written.rest == sent.rest
    assert written.columns.items() >= first.columns.items()
    for ours, theirs in ((written.before, sent.before), (written.after, sent.after)):
        assert (ours is None) == (theirs is None)
        theirs = dict(theirs or {})
        for column, value in (ours or {}).items():
            source = theirs.pop(renamed.get(column, column), None)
            assert value == source or str(value) == source, column
        assert theirs == {}


def outcome(kafka, gate, raw, file, renamed):
    prefix, port = unique("renamed" if renamed else "test"), RegistryPort(gate)
    if renamed:
        policy = {"topics": [f"{prefix}.*"], "mode": "adapt", "renamed": renamed}
        gate.write_policy("renamed", policy)
        gate.reload_policies()
    sent, producers = defaultdict(list), {}
    for topic, record in events_of(file, port, prefix):
        if topic not in producers:
            producers[topic] = raw(gate, kafka.create_topic(topic), "idempotent")
        producers[topic].produce([record])
        sent[topic].append(record)

    adapted, held = 0, Counter()
    for topic, records in sent.items():
        producers[topic].close()
        letters, stored = kafka.dead_letters(gate, topic), kafka.stored(topic)
        held.update(map(cause_of, letters))
        delivered = [it for it in records if it not in [letter.original for letter in letters]]
        assert len(delivered) + len(letters) == len(records)
        for original, record in zip(delivered, stored, strict=True):
            if not meaning.is_adapted(record):
                assert record == original
                continue
            adapted += 1
            assert meaning.without_value(record) == meaning.without_value(original)
            events = (meaning.read(it.value, port) for it in (original, record, stored[0]))
            assert_same_meaning(*events, renamed)
    words = [f"{adapted} adapted"] * bool(adapted)
    words += [f"**{count} held**: {cause}" for cause, count in held.items()]
    return ", ".join(words) or "flowed"


@pytest.mark.parametrize("database", FOLDERS)
def test_the_manual_says_what_becomes_of_each(kafka, new_gate, raw, database):
    gate, folder = new_gate(kafka, {"mode": "adapt"}), FOLDERS[database]
    home = TESTS / "captures"
    names = sorted(it.name.split(".")[0] for it in (home / folder).glob("*.schemas.jsonl"))
    lines = [["Migration", *FORMATS.values()], ["---"] * (1 + len(FORMATS))]
    for name in names:
        declared = DECLARED.get(f"{folder}/{name}")
        for renamed in [{}, declared] if declared else [{}]:
            files = (f"{folder}/{name}.{suffix}.jsonl" for suffix in FORMATS)
            cells = [
                outcome(kafka, gate, raw, it, renamed) if (home / it).exists() else ""
                for it in files
            ]
            lines.append([f"`{name}`" + ", with `renamed`" * bool(renamed), *cells])
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)

    between = re.compile(rf"(?s)(?<=<!-- {database} -->\n).*(?=<!-- /{database} -->)")
    if os.environ.get("UPDATE_MANUAL"):
        PAGE.write_text(between.sub(lambda _: table, PAGE.read_text()))
    assert between.search(PAGE.read_text())[0] == table

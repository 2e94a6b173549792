"""`check database` says of each captured migration what the gate says of the connector's events.

A capture's SQL runs on a real database. After each run of DDL, the baselines are those that the
events so far leave, and the command must name the rule of the first event that is refused from
there to the next DDL.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.check_database import empty_database, findings, judge_events, verdicts
from rig.downloads import TESTS

CAPTURES = TESTS / "captures"
FOLDERS = {"postgres": "evolution", "mysql": "mysql"}
NO_MIGRATIONS = {
    # The first has no DDL, and the events of the second end with it. Both have a test below.
    *("types", "rename_table"),
    # These are of what a snapshot or a truncate writes, or have no migration.
    *("boolean_blocking_snapshot", "snapshot_past_hold", "truncate_plain", "no_pk"),
}
MIGRATIONS = [
    pytest.param(kind, script, id=f"{kind}-{script.stem}")
    for kind, folder in FOLDERS.items()
    for script in sorted((CAPTURES / folder).glob("*.sql"))
    if script.stem not in NO_MIGRATIONS
]
# What the gate and the command say, by capture and step, where they cannot agree.
DISAGREEMENTS = {
    # Debezium reads a renamed label only when it starts again, and this capture ends before that.
    ("rename_enum_value.avro.jsonl", 1): ("flows", "enum-value-removed"),
}
# A database shows where a migration ended, and not which of its steps had a write after it.
ONLY_THE_END_IS_SEEN = {
    # With no write between the steps, the column is simply a new required one.
    "backfill_not_null": ("made-required", "required-field-added"),
    "django_add_busy": ("flows", "required-field-added"),
    # With no write between the steps, nothing has changed.
    "add_then_rollback": ("field-removed", "flows"),
}
# One database stands for those that these captures had.
OWN_NAMES = {"fo.t": "t", "shard1.orders": "orders", "shard2.orders": "other_shard"}


@dataclass
class Step:
    events_before: int
    said: dict[Path, dict[str, str]]


def statements(script):
    text = re.sub(r"(?m)--.*$", "", script.read_text())
    for theirs, ours in OWN_NAMES.items():
        text = text.replace(theirs, ours)
    return [it.strip() for it in text.split(";") if it.strip() and "SLEEP" not in it]


def is_ddl(statement):
    return statement.startswith(("CREATE", "ALTER", "DROP", "RENAME"))


def captures_of(script):
    suffixes = (".schemas.jsonl", ".avro.jsonl", ".plain.jsonl")
    return [it for suffix in suffixes if (it := script.with_suffix(suffix)).exists()]


def events_of(capture):
    """Its lines, without the tombstones, which no statement counts as a row."""
    lines = capture.read_text().splitlines()
    return [it for it in lines if any(json.loads(it).get(k) for k in ("value", "value_base64"))]


def held(found):
    return {topic: rule for topic, rule in verdicts(found).items() if rule not in ("new", "gone")}


def first_refusals(events, refused, start, end):
    """What the gate says of the events from one place to another, by topic."""
    rules = {}
    for line in sorted(refused):
        if start < line <= end:
            rules.setdefault(json.loads(events[line - 1])["topic"], refused[line])
    return rules


@pytest.mark.parametrize(("kind", "script"), MIGRATIONS)
def test_each_step_gets_the_verdict_of_the_connectors_events(request, tmp_path, kind, script):
    server, name = request.getfixturevalue(kind), f"ci_{script.stem}"
    captures = {it: events_of(it) for it in captures_of(script)}
    baselines = tmp_path / "baselines.json"
    steps, event_count, is_migrated = [], 0, False

    def check(capture):
        judge_events(capture, captures[capture][:event_count], baselines)
        return held(findings(server, name, "--baselines", baselines))

    with empty_database(server, name) as sql:
        for statement in statements(script):
            if is_ddl(statement):
                sql.execute(statement)
                is_migrated = event_count > 0
                continue
            if is_migrated:
                steps.append(Step(event_count, {it: check(it) for it in captures}))
            rows = sql.execute(statement).rowcount
            event_count += 1 if statement.startswith("TRUNCATE") else rows
            is_migrated = False

    assert steps
    ends = [it.events_before for it in steps[1:]] + [event_count]
    for capture, events in captures.items():
        # The Avro captures of PostgreSQL lack the event that follows the connector's restart.
        assert len(events) == event_count - (kind == "postgres" and ".avro." in capture.name)
        refused = judge_events(capture, events, baselines)
        for number, (step, end) in enumerate(zip(steps, ends, strict=True), start=1):
            said = step.said[capture]
            of_gate = dict.fromkeys(said, "flows")
            of_gate |= first_refusals(events, refused, step.events_before, end)
            if known := DISAGREEMENTS.get((capture.name, number)):
                assert (*of_gate.values(), *said.values()) == known
            else:
                assert said
                assert said == of_gate, f"step {number} of {capture.name}"


@pytest.mark.parametrize("migration", ONLY_THE_END_IS_SEEN)
def test_a_migration_of_several_steps_is_judged_as_one(mysql, tmp_path, migration):
    script = CAPTURES / "mysql" / f"{migration}.sql"
    capture, baselines = script.with_suffix(".schemas.jsonl"), tmp_path / "baselines.json"
    events = events_of(capture)
    of_events = next(iter(judge_events(capture, events, baselines).values()), "flows")
    judge_events(capture, events[:1], baselines)
    with empty_database(mysql, "ci_whole") as sql:
        for statement in statements(script):
            sql.execute(statement)
        [of_database] = held(findings(mysql, "ci_whole", "--baselines", baselines)).values()
    assert (of_events, of_database) == ONLY_THE_END_IS_SEEN[migration]


@pytest.mark.parametrize("suffix", ["schemas", "avro", "plain"])
def test_a_renamed_table_is_one_that_is_gone_and_one_that_is_new(mysql, tmp_path, suffix):
    capture, baselines = CAPTURES / f"mysql/rename_table.{suffix}.jsonl", tmp_path / "file.json"
    # A database in which no table has a baseline is refused, so this one has a second table.
    other = CAPTURES / f"mysql/varchar_widen.{suffix}.jsonl"
    exported = []
    for each in (other, capture):
        judge_events(each, events_of(each), baselines)
        exported += (file := json.loads(baselines.read_text()))["baselines"]
    baselines.write_text(json.dumps(file | {"baselines": exported}))
    with empty_database(mysql, "ci_renamed") as sql:
        for name in ("rename_table", "varchar_widen"):
            sql.execute((CAPTURES / f"mysql/{name}.sql").read_text())
        found = findings(mysql, "ci_renamed", "--baselines", baselines)
    assert [(it["table"], it["verdict"]) for it in found] == [
        ("ci_renamed.varchar_widen", "flows"),
        ("ci_renamed.rename_table_v2", "new"),
        (None, "gone"),
    ]


@pytest.mark.parametrize(("kind", "name"), [("postgres", "shop"), ("mysql", "mysql/types")])
def test_tables_that_have_not_changed_show_no_change(request, tmp_path, kind, name):
    server, script = request.getfixturevalue(kind), CAPTURES / f"{name}.sql"
    baselines = tmp_path / "baselines.json"
    with empty_database(server, "ci_same") as sql:
        sql.execute(script.read_text().split("\nINSERT")[0])
        for capture in captures_of(script):
            assert not judge_events(capture, events_of(capture), baselines)
            found = findings(server, "ci_same", "--baselines", baselines)
            outcomes = [(it["verdict"], it["changes"], it["notes"]) for it in found]
            assert outcomes == [("flows", [], [])] * (9 if kind == "postgres" else 1), found

"""`headgate baselines list`, `seed` and `forget`."""

import json
from dataclasses import replace

import pytest

from harness import captures
from harness.admin import Admin
from harness.envelopes import Database
from harness.events import (
    MIB,
    avro,
    avro_schema,
    bad,
    connect_json,
    good,
    record,
    with_added_column,
    with_dropped_column,
)
from harness.operator import Operator, changes, unranked
from harness.records import Record
from harness.registry_port import RegistryPort
from harness.state_topic import edits
from rig.process import wait_for


def rules(kafka, gate, topic):
    return [letter["rule"] for letter in kafka.dead_letters(gate, topic)]


def seed(gate, topic, *flags, code=0):
    """What it says of the one topic."""
    [outcome] = Operator(gate).json("baselines", "seed", "--topic", topic, *flags, code=code)[
        "topics"
    ]
    return outcome


def baselines(gate, topic):
    """By side, the names of the columns and the source tables."""
    listed = Operator(gate).json("baselines", "list", "--topic", topic)["baselines"]
    return {it["side"]: ([c["name"] for c in it["columns"]], it["tables"]) for it in listed}


@pytest.mark.quick
def test_a_first_event_after_a_dropped_column_is_caught_once_the_topic_is_seeded(
    kafka, new_gate, topic, name, raw
):
    gate, unseeded = new_gate(kafka, start=False), kafka.create_topic(f"{name}-unseeded")
    for each in (topic, unseeded):
        raw(kafka, each).produce([good(1)])
    [would] = seed(gate, topic, "--dry-run")["seeded"]
    assert kafka.config(gate.state_topic) == {}, "a dry run makes no topic"
    assert seed(gate, topic)["seeded"] == [would]

    gate.start()
    for each in (topic, unseeded):
        raw(gate, each).produce([with_dropped_column(2)])
    assert (rules(kafka, gate, topic), rules(kafka, gate, unseeded)) == (["field-removed"], [])
    line = Admin(gate).get("audit", action="baselines-seeded")["entries"][0]
    assert (line["by"], line["topic"]) == ("ada", topic)
    listing = Operator(gate).run("baselines", "list", "--topic", topic).splitlines()
    assert listing[1].split()[1:2] + listing[1].split()[-2:] == ["value", "2", "1"]


@pytest.mark.parametrize("form", ["avro", "plain", "schemas"])
@pytest.mark.parametrize("migration", ["drop_nullable", "int_to_text"])
def test_debeziums_events_get_the_verdicts_that_they_would_have_had(
    kafka, registry, gate, topic, raw, migration, form
):
    [capture] = captures.with_verdicts(f"evolution/{migration}.{form}.jsonl")
    first, *later = (event for _, event in capture.events(registry))
    raw(kafka, topic).produce([first])
    assert [it["side"] for it in seed(gate, topic)["seeded"]] == ["key", "value"]
    raw(gate, topic).produce(later)
    letters = kafka.dead_letters(gate, topic)
    assert {captures.line_of(it.original): it["rule"] for it in letters} == capture.rule_by_line
    assert letters


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
def test_each_table_gets_its_newest_schema_whichever_partition_has_it(
    kafka, gate, name, raw, client
):
    topic, database = kafka.create_topic(name, 3), Database()
    history = [database.row(1, "moved_on", 2), database.row(2, "behind", 1)]
    # Written late, as a replay would write it.
    late = replace(database.row(3, "moved_on", 2), timestamp=database.now_ms + 5000)
    history += [database.held(4, "moved_on", 0), late]
    tombstones = [replace(history[2], value=None)] * 300
    client.open(kafka.bootstrap)
    client.produce(topic, history + tombstones)
    seed(gate, topic)
    assert baselines(gate, topic)["value"] == (["id"], ["behind", "moved_on"])

    raw(gate, topic).produce([database.held(5, "moved_on"), database.row(6, "behind")])
    assert rules(kafka, gate, topic) == []
    raw(gate, topic).produce([database.held(7, "behind")])
    assert rules(kafka, gate, topic) == ["field-removed"]


def test_a_column_that_went_long_ago_is_not_expected(kafka, gate, topic, raw):
    raw(kafka, topic).produce([good(1), with_added_column(2), good(3), bad(4)])
    seed(gate, topic)
    assert baselines(gate, topic)["value"][0] == ["id", "note"]
    assert changes(gate, "list", "--topic", topic) == []


def test_older_rows_in_plain_json_show_what_the_newest_ones_nulls_hide(kafka, gate, topic, raw):
    def row(number, total):
        source = {"connector": "postgresql", "table": "t", "lsn": number, "ts_ms": number}
        event = {"before": None, "after": {"id": number, "total": total}, "source": source}
        return record(number, json.dumps(event | {"op": "c"}).encode())

    raw(kafka, topic).produce([row(1, 12), row(2, None)])
    seed(gate, topic)
    raw(gate, topic).produce([row(3, "twelve"), row(4, 13)])
    assert [it.original for it in kafka.dead_letters(gate, topic)] == [row(3, "twelve")]


@pytest.mark.parametrize("oversize", ["chunk", "claim-check"])
def test_a_large_record_is_read_whole(kafka, new_gate, topic, raw, tmp_path, oversize):
    (store := tmp_path / "store").mkdir()
    earlier = new_gate(kafka, {"oversize": oversize}, store=store)
    large = record(2, connect_json({"id": 2, "note": "n", "extra": good(2, 3 * MIB).value.hex()}))
    raw(earlier, topic).produce([good(1), large])
    gate = new_gate(kafka, start=False, store=store)
    seed(gate, topic, "--records=2")
    assert baselines(gate, topic)["value"][0] == ["id", "note", "extra"]


def test_a_baseline_that_exists_is_never_replaced(kafka, gate, topic, raw):
    raw(gate, topic).produce([good(1)])
    raw(kafka, topic).produce([with_added_column(2)])
    before, outcome = edits(kafka, gate), seed(gate, topic)
    assert (outcome["seeded"], len(outcome["kept"])) == ([], 1)
    assert edits(kafka, gate) == before


def test_a_topic_that_gives_no_baseline_says_why(kafka, gate, name, topic, raw):
    assert seed(gate, topic)["reason"] == "it has no records"
    raw(kafka, topic).produce([bad(1)])
    assert "`id`" in seed(gate, topic, code=1)["reason"]
    said = Operator(gate).run("baselines", "seed", "--topic", f"{name}-missing", code=2)
    assert "no topic" in said


def test_the_registry_gives_baselines_to_a_topic_whose_records_have_expired(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    port, old, new = RegistryPort(gate), avro_schema(id="int", note="string"), avro_schema(id="int")
    outside = new_gate(kafka, start=False, registry=port.url)
    gate.write_policy("any", {"topics": [topic], "evolution": "none"})
    gate.reload_policies()
    port.register(f"{topic}-key", avro_schema("Key", id="int"))
    port.register(f"{topic}-value", old)
    assert [it["side"] for it in seed(outside, topic, "--from=registry")["seeded"]] == [
        "key",
        "value",
    ]
    outside.start()
    event = Record(None, avro(port.register(f"{topic}-value", new), new, {"id": 1}))
    raw(outside, topic).produce([event])
    assert rules(kafka, outside, topic) == ["field-removed"]


def test_a_new_table_of_an_old_name_flows_once_the_old_one_is_forgotten(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    own = {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}
    other, operator = new_gate(kafka, **own), Operator(gate)
    raw(gate, topic).produce([good(1), with_dropped_column(2)])
    [change] = changes(gate, "list")
    forget = ("baselines", "forget", "--topic", topic)
    [would] = operator.json(*forget, "--dry-run")["topics"]
    assert (would["dropped_changes"], would["waiting_dead_letters"]) == ([change["id"]], 1)
    assert len(changes(gate, "list")) == 1

    said = operator.run(*forget)
    assert "forgot 1 baseline, 1 pending change" in said
    assert f"headgate replay --topic {topic}" in said
    assert (baselines(gate, topic), changes(gate, "list")) == ({}, [])
    wait_for("the other sidecar", lambda: not Admin(other).get("changes")["changes"])
    raw(other, topic).produce([with_dropped_column(3)])
    assert operator.replay() == {"replayed": 1}
    assert unranked(kafka.records(topic)) == [good(1), *map(with_dropped_column, (3, 2))]
    [line] = Admin(gate).get("audit", action="baselines-forgotten")["entries"]
    assert (line["by"], line["topic"], line["events"]) == ("ada", topic, 1)
    assert "has a baseline" in operator.run("baselines", "forget", "--topic", "none", code=2)


def test_one_table_of_a_shared_topic_is_forgotten_alone(kafka, new_gate, topic, raw):
    def named(event, table):
        value = json.loads(event.value)
        value["schema"]["name"] = f"{table}.Envelope"
        return replace(event, value=json.dumps(value).encode())

    gate, database = new_gate(kafka, {"several-types": True}), Database()
    operator, producer = Operator(gate), raw(gate, topic)
    for event in (database.row, database.held):
        producer.produce([named(event(1, table), table) for table in ("a", "b")])
    assert len(changes(gate, "list")) == 2
    forget = ("baselines", "forget", "--topic", topic, "--table")
    assert "source table `c`" in operator.run(*forget, "c", code=2)

    [done] = operator.json(*forget, "a")["topics"]
    assert [it["record_type"] for it in done["dropped"]] == ["a.Key", "a.Envelope"]
    assert (len(done["dropped_changes"]), len(done["kept_changes"])) == (1, 1)
    wait_for("the sidecar", lambda: len(Admin(gate).get("changes")["changes"]) == 1)
    later = [named(database.held(2, table), table) for table in ("a", "b")]
    producer.produce(later)
    assert kafka.stored(topic)[2:] == later[:1]

"""`state export` and `state import`."""

import json
from contextlib import closing

import pytest

from harness.admin import Admin
from harness.events import avro, avro_schema, bad, good, record, with_dropped_column
from harness.importing_registry import ImportingRegistry
from harness.operator import Operator
from harness.records import Record
from harness.registry_port import RegistryPort
from harness.state_topic import grow_until_pruned, kinds
from rig.process import wait_for

ROW = avro_schema(id="int")
WIDER = avro_schema(id="int", note=["null", "string"])
WIDER["fields"][1]["default"] = None


def export(gate):
    file = gate.home / "state.json"
    file.write_text(Operator(gate).run("state", "export"))
    return file


def actions(gate):
    return [(it["action"], it["at"]) for it in Admin(gate).get("audit")["entries"]]


@pytest.mark.parametrize("has_snapshot", [False, True], ids=["young", "with a snapshot"])
def test_a_backup_brings_all_back_to_sidecars_that_keep_running(
    kafka, new_gate, topic, raw, has_snapshot
):
    gate = new_gate(kafka, {"order": "strict"})
    operator, port, producer = Operator(gate), RegistryPort(gate), raw(gate, topic)
    Admin(gate).put_policy("stored", 201, topics=["other"])
    first = port.register("row-value", ROW)
    producer.produce([good(0), bad(1)])
    operator.run("dead-letters", "discard", "--all", "--why", "test data")
    producer.produce([with_dropped_column(2)])
    if has_snapshot:
        grow_until_pruned(kafka, gate.state_topic, gate)
    changes, trail, file = operator.json("changes", "list"), actions(gate), export(gate)
    after_the_backup = port.register("row-value", WIDER)
    assert "is in use" in operator.run("state", "import", file, code=2)

    kafka.delete_topic(gate.state_topic)
    gate.process.wait_for("it is unready", lambda: gate.probe("/readyz")[0] == 503)
    imported = operator.json("state", "import", file)
    counts = [imported[it] for it in ("pending_changes", "stored_policies", "schemas", "marks")]
    assert (counts, imported["warnings"]) == ([1, 1, 1, 1], [])
    gate.wait_until_ready()
    assert operator.json("changes", "list") == changes
    assert [it for it in actions(gate) if it[0] != "state-imported"] == trail
    assert Admin(gate).get("policies/stored")["text"].count("other") == 1
    assert port.register("row-value", ROW) == first
    assert port.register("new-value", avro_schema("New", id="int")) > after_the_backup

    # The partition is still held, and the discarded letter stays discarded.
    producer.retry(producer.batch([good(3)]))
    assert kafka.stored(topic) == [good(0)]
    gate.crash_and_restart()
    assert operator.release(topic)["replayed"] == 2
    assert [it.key for it in kafka.stored(topic)] == [b"key-0", b"key-2", b"key-3"]


def test_saved_sequence_numbers_and_aborted_marks_are_no_part_of_a_backup(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    raw(gate, topic).produce([bad(1)])
    writer = raw(gate, topic, "transactional")
    writer.begin()
    writer.produce([good(2)])
    assert gate.process.stop() == 0
    assert kinds(kafka, gate.state_topic)["sequencers"] == 1
    for key, ending in [(b"resolved/aborted", False), (b"resolved/open", None)]:
        marker = raw(kafka, gate.state_topic, "transactional")
        marker.begin()
        marker.produce([Record(key, b"{}")])
        if ending is not None:
            marker.end(ending)
    text = export(gate).read_text()
    assert [it in text for it in ("sequencers/", "resolved/", "own-topic/")] == [False, False, True]


def test_a_backup_on_another_cluster_says_that_the_dead_letters_are_missing(kafka, new_gate):
    gate = new_gate(kafka)
    file = export(gate)
    gate.process.kill()
    kafka.delete_topic(gate.dead_letter_topic)
    new = new_gate(kafka, start=False, dead_letter_topic=gate.dead_letter_topic)
    # As PowerShell redirects it, and as an editor saves it.
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2), "utf-16", newline="\r\n")
    [warning] = Operator(new).json("state", "import", file)["warnings"]
    assert "state accept-loss" in warning
    Operator(new).run("state", "accept-loss", "--why", "moved")
    new.start()


def test_a_file_that_is_no_whole_backup_is_refused_before_anything_is_written(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(0)])
    text, new = export(gate).read_text(), new_gate(kafka, start=False)
    without_schemas = json.loads(text)
    without_schemas["snapshot"]["baselines"]["schemas"] = []
    for content, cause in [
        (text[: len(text) // 2], "cut short"),
        ("", "cut short"),
        (text.replace('"version":1', '"version":2', 1), "needs a newer headgate"),
        (Operator(gate).run("baselines", "export"), "`state export` did not write it"),
        (json.dumps(without_schemas), "names a schema that it does not hold"),
    ]:
        (file := new.home / "file").write_text(content)
        assert cause in Operator(new).run("state", "import", file, code=2)
    assert kafka.stored(new.state_topic) == []


@pytest.fixture
def outside():
    with closing(ImportingRegistry()) as registry:
        yield registry


@pytest.fixture
def with_schemas(kafka, new_gate, topic):
    gate = new_gate(kafka)
    port = RegistryPort(gate)
    port.register("z-money", avro_schema("Money", cents="long"))
    link = {"name": "Money", "subject": "z-money", "version": 1}
    port.register("a-order", avro_schema("Order", total="Money"), references=[link])
    for subject in (f"{topic}-value", "shared"):
        assert [port.register(subject, it) for it in (ROW, WIDER)] == [3, 4]
    port.call("DELETE", "subjects", "shared", "versions", 1).raise_for_status()
    port.set_level("shared", "FULL")
    return gate


@pytest.mark.parametrize("is_in_place", [True, False], ids=["in place", "into a new topic"])
def test_schemas_move_to_an_outside_registry_under_the_same_ids_even_in_two_goes(
    kafka, new_gate, with_schemas, outside, topic, raw, is_in_place
):
    gate = with_schemas
    event = record(1, avro(4, WIDER, {"id": 1, "note": None}))
    raw(gate, topic).produce([event])
    file = export(gate)
    topics = {"dead_letter_topic": gate.dead_letter_topic}
    topics |= {"state_topic": gate.state_topic} if is_in_place else {}
    new = new_gate(kafka, start=False, registry=outside.url, **topics)

    outside.writes_left = 5
    assert "500" in Operator(new).run("state", "import", file, "--move-schemas", code=2)
    assert RegistryPort(gate).versions("shared") == [2]
    outside.writes_left = 100
    moved = Operator(new).json("state", "import", file, "--move-schemas")
    assert (moved["restored"], moved["next_schema_id"]) == (not is_in_place, None)
    both = {1: 3, 2: 4}
    wanted = {"z-money": {1: 1}, "a-order": {1: 2}, f"{topic}-value": both, "shared": both}
    assert (outside.subjects, outside.deleted) == (wanted, {("shared", 1)})
    assert outside.settings == {"mode": {}, "config": {"shared": {"compatibility": "FULL"}}}
    if is_in_place:
        port = RegistryPort(gate)
        wait_for("the old sidecar to give no id", lambda: port.offer("x", ROW).status_code >= 500)

    new.start()
    raw(new, topic).produce([event, record(2, avro(3, ROW, {"id": 2}))])
    assert kafka.stored(topic)[:2] == [event, event]
    assert "schemas-moved" in dict(actions(new))


def test_schemas_are_not_moved_over_others_or_from_an_old_backup(
    kafka, new_gate, with_schemas, outside
):
    gate, file = with_schemas, export(with_schemas)

    def refusal(registry=outside.url):
        operator = Operator(gate, registry=registry)
        return operator.run("state", "import", file, "--move-schemas", code=2)

    assert "needs --registry" in refusal(None)
    assert "no IMPORT mode" in refusal(RegistryPort(new_gate(kafka)).url)
    outside.schemas[4] = {"schema": '"int"'}
    assert "another schema under id 4" in refusal()
    outside.subjects["shared"] = {2: 4}
    assert "other versions of `shared`" in refusal()
    RegistryPort(gate).register("late", avro_schema("Late", id="int"))
    assert "export the state again" in refusal()
    assert (list(outside.schemas), outside.settings["mode"]) == ([4], {})
    assert RegistryPort(gate).versions("shared") == [2]

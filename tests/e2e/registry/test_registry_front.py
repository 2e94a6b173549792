"""A refused schema costs its producer nothing, and an approval lets its events flow."""

import json
from contextlib import closing
from unittest.mock import ANY

import pytest

from harness.events import avro, avro_schema, framed, record
from harness.operator import changes, launch, run
from harness.records import Record, originals
from harness.registry_port import RegistryPort, outside_registry
from harness.registry_relay import RegistryRelay
from rig.process import wait_for

FIRST = avro_schema(id="int", note="string")
RETYPED = avro_schema(id="string", note="string")
DROPPED = avro_schema(id="int")


@pytest.fixture(scope="module")
def outside(kafka, tmp_path_factory):
    with outside_registry(kafka, tmp_path_factory.mktemp("outside")) as port:
        yield port


@pytest.fixture
def gate(kafka, new_gate, outside):
    return new_gate(kafka, registry=outside.url)


@pytest.fixture
def send(raw, topic):
    """Registers a schema as a serializer would, and produces one event under it."""

    def send(gate, schema, number, subject=f"{topic}-value"):
        schema_id = RegistryPort(gate).register(subject, schema)
        row = {it["name"]: number if it["type"] == "int" else "text" for it in schema["fields"]}
        event = record(number, avro(schema_id, schema, row))
        raw(gate, topic).produce([event])
        return event

    return send


def with_optional(schema, name):
    column = {"name": name, "type": ["null", "string"], "default": None}
    return schema | {"fields": [*schema["fields"], column]}


@pytest.mark.quick
def test_a_change_that_the_registry_would_take_is_kept_from_its_subject(
    kafka, gate, outside, topic, send
):
    sent = [send(gate, FIRST, 1), send(gate, DROPPED, 2), send(gate, DROPPED, 3)]
    assert outside.versions(f"{topic}-value") == [1]
    letters = kafka.dead_letters(gate, topic)
    assert originals(letters) == sent[1:]
    assert {letter["rule"] for letter in letters} == {"field-removed"}

    [change] = changes(gate, "list")
    assert change == {
        "id": letters[0]["change"],
        "status": "waiting",
        "releasing": False,
        "allowed": False,
        "observed": False,
        "after": [],
        "adapting": False,
        "not_adapted": [],
        "adapted_events": 0,
        "refused_events": 0,
        "topic": topic,
        "side": "value",
        "record_type": None,
        "source_table": None,
        "format": "avro",
        "since": change["since"],
        "differences": ["`note` was removed (it was string)"],
        "summary": ["`note` was removed (it was text)"],
        "quarantines": [
            {
                "subject": f"{topic}-value",
                "quarantine_subject": change["quarantines"][0]["quarantine_subject"],
                "id": int.from_bytes(sent[1].value[1:5]),
                "topic": topic,
                "side": "value",
                "reason": "headgate quarantined it under policy `default`",
            }
        ],
    }
    assert changes(gate, "show", change["id"]) == change | {"waiting_events": 2, "consumers": ANY}
    assert change["id"] in run(gate, "changes", "list")
    shown = run(gate, "changes", "show", change["id"])
    assert all(it in shown for it in ("`note` was removed", change["since"], "2 in the dead"))


def test_an_event_counts_once_however_it_was_chunked_or_retried(kafka, gate, topic, send, raw):
    send(gate, FIRST, 1)
    schema_id = RegistryPort(gate).register(f"{topic}-value", RETYPED)
    large = record(2, avro(schema_id, RETYPED, {"id": "2", "note": "n" * 3_000_000}))
    for _ in range(2):
        raw(gate, topic).produce([large])
    assert len(kafka.stored(gate.dead_letter_topic)) > 4
    assert [it["waiting_events"] for it in changes(gate, "show", topic=topic)] == [1]


def test_an_approval_reaches_every_sidecar(kafka, new_gate, gate, outside, topic, send):
    shared = {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}
    other = new_gate(kafka, registry=outside.url, **shared)
    first, held = send(gate, FIRST, 1), send(other, RETYPED, 2)
    [approval] = changes(gate, "approve", topic=topic)
    quarantined_id = int.from_bytes(held.value[1:5])
    assert approval["registered"] == [{"subject": f"{topic}-value", "id": quarantined_id}]
    assert outside.level(f"{topic}-value") is None
    later = [send(gate, RETYPED, 3), send(other, RETYPED, 4)]
    assert kafka.stored(topic) == [first, *later]
    assert outside.versions(f"{topic}-value") == [1, 2]
    assert changes(gate, "list", "--all") == []
    assert "already approved" in run(gate, "changes", "approve", approval["id"])


def test_a_chain_of_changes_is_approved_in_order(kafka, gate, outside, topic, send):
    built_on_it = with_optional(RETYPED, "extra")
    first = send(gate, FIRST, 1)
    ids = [int.from_bytes(send(gate, schema, 2).value[1:5]) for schema in (RETYPED, built_on_it)]
    earlier, later = (change["id"] for change in changes(gate, "list"))
    assert f"{earlier} came before {later}" in run(gate, "changes", "approve", later, status=2)

    # Additive now, but not yet under its subject, where a sink's converter would look for it.
    changes(gate, "approve", earlier)
    send(gate, built_on_it, 3)
    assert kafka.stored(topic) == [first]

    changes(gate, "approve", topic=topic)
    last = send(gate, built_on_it, 4)
    assert kafka.stored(topic) == [first, last]
    assert [outside.get("subjects", f"{topic}-value", "versions", n)["id"] for n in (2, 3)] == ids


def test_a_rejected_change_stays_refused_and_undoing_it_heals(kafka, gate, topic, send):
    first, _ = send(gate, FIRST, 1), send(gate, RETYPED, 2)
    [rejected] = changes(gate, "reject", topic=topic)
    assert (changes(gate, "list"), changes(gate, "list", "--all")) == ([], [rejected])
    send(gate, RETYPED, 3)
    assert "was rejected" in kafka.dead_letters(gate, topic)[-1]["reason"]
    undone = send(gate, FIRST, 4)
    assert kafka.stored(topic) == [first, undone]


def test_a_topic_with_no_baseline_is_judged_by_its_subject(kafka, gate, outside, topic, send):
    outside.register(f"{topic}-value", FIRST)
    send(gate, DROPPED, 1)
    assert outside.versions(f"{topic}-value") == [1]
    [letter] = kafka.dead_letters(gate, topic)
    assert "`note` was removed" in letter["reason"]


@pytest.mark.parametrize("override", [False, True])
def test_an_additive_change_that_the_registry_refuses_waits_unless_overridden(
    kafka, new_gate, outside, topic, send, override
):
    gate = new_gate(kafka, {"override-registry": override}, registry=outside.url)
    subject, added = f"{topic}-value", with_optional(RETYPED, "extra")
    outside.register(subject, FIRST)
    outside.set_level(subject, "NONE")
    outside.register(subject, RETYPED)
    outside.set_level(subject, "BACKWARD_TRANSITIVE")
    sent = [send(gate, RETYPED, 1), send(gate, added, 2)]

    rules = [letter["rule"] for letter in kafka.dead_letters(gate, topic)]
    assert (kafka.stored(topic), rules, outside.versions(subject)) == (
        (sent, [], [1, 2, 3]) if override else (sent[:1], ["registry-refused"], [1, 2])
    )
    assert outside.level(subject) == "BACKWARD_TRANSITIVE"


def test_observing_quarantines_nothing(kafka, new_gate, outside, topic, send):
    gate = new_gate(kafka, {"mode": "observe"}, registry=outside.url)
    sent = [send(gate, FIRST, 1), send(gate, DROPPED, 2)]
    assert RegistryPort(gate).offer(f"{topic}-value", RETYPED).status_code == 409
    assert kafka.stored(topic) == sent
    assert [it for it in outside.get("subjects") if it.startswith(topic)] == [f"{topic}-value"]


@pytest.mark.parametrize("strategy", ["record", "topic-record", "context"])
def test_other_subject_names_go_through_the_same_cycle(
    kafka, new_gate, outside, topic, send, strategy
):
    # With no evolution rules, only the registry has anything against the change.
    gate = new_gate(kafka, {"evolution": "none"}, registry=outside.url)
    subject = {"record": "Row", "topic-record": f"{topic}-Row", "context": f":.eu:{topic}-value"}
    subject = subject[strategy]
    first, _ = send(gate, FIRST, 1, subject), send(gate, RETYPED, 2, subject)
    assert [letter["rule"] for letter in kafka.dead_letters(gate, topic)] == ["registry-refused"]
    assert outside.versions(subject) == [1]
    changes(gate, "approve", topic=topic)
    last = send(gate, RETYPED, 3, subject)
    assert (kafka.stored(topic), outside.versions(subject)) == ([first, last], [1, 2])


def test_a_new_key_is_quarantined_and_its_approval_warns(kafka, gate, topic, raw):
    def keyed(schema, payload):
        key = framed(RegistryPort(gate).register(f"{topic}-key", schema), payload)
        raw(gate, topic).produce([Record(key, None)])

    keyed(avro_schema("Key", id="int"), b"\x02")
    keyed(avro_schema("Key", id="int", region="string"), b"\x02\x04NZ")
    assert [letter["rule"] for letter in kafka.dead_letters(gate, topic)] == ["key-changed"]
    assert "old keys stay" in run(gate, "changes", "approve", topic=topic)


def kill_an_approval(gate, outside, topic, at_request):
    """False if the approval ended before it had made that many requests."""
    with (
        closing(RegistryRelay(outside.url, hold=at_request)) as relay,
        launch(gate, "changes", "approve", topic=topic, registry=relay.url) as approval,
    ):
        wait_for("the request", lambda: relay.holding.is_set() or approval.poll() is not None)
        approval.kill()
        return relay.holding.is_set()


@pytest.mark.parametrize(("level", "requests"), [(None, 8), ("FULL", 7)])
def test_an_approval_killed_at_any_request_is_finished_by_the_next(
    kafka, gate, outside, name, level, requests
):
    front = RegistryPort(gate)
    topics = [f"{name}-{step}" for step in range(1, requests + 2)]
    for topic in topics:
        front.register(f"{topic}-value", FIRST)
        if level:
            outside.set_level(f"{topic}-value", level)
        front.register(f"{topic}-value", RETYPED)
    gate.process.stop()

    killed, left_lifted = [], 0
    for step, topic in enumerate(topics, 1):
        killed.append(kill_an_approval(gate, outside, topic, step))
        left_lifted += outside.level(f"{topic}-value") == "NONE"
        changes(gate, "approve", topic=topic)
        assert outside.versions(f"{topic}-value") == [1, 2]
        assert outside.level(f"{topic}-value") == level
    assert killed == [True] * requests + [False]
    assert left_lifted == 2
    assert changes(gate, "list") == []


def test_a_sidecar_puts_back_the_level_that_a_killed_approval_lifted(gate, outside, topic, send):
    send(gate, FIRST, 1)
    send(gate, RETYPED, 2)
    gate.process.stop()
    assert kill_an_approval(gate, outside, topic, at_request=5)
    assert outside.level(f"{topic}-value") == "NONE"
    gate.start()
    wait_for("the repair", lambda: outside.level(f"{topic}-value") is None)
    assert len(changes(gate, "list")) == 1


def test_nothing_is_approved_unless_it_can_be_registered(gate, outside, topic, send):
    send(gate, FIRST, 1)
    send(gate, RETYPED, 2)
    approve = ("changes", "approve", f"--topic={topic}")
    outside.call("PUT", "mode", f"{topic}-value", json={"mode": "READONLY"}).raise_for_status()
    assert "read-only" in run(gate, *approve, registry=None, status=2)
    # A command cannot take a registry with a login from the sidecar.
    gate.flags["registry"] = outside.url.replace("//", "//ada:secret@")
    gate.crash_and_restart()
    assert "belongs to an outside schema registry" in run(gate, *approve, registry=None, status=2)
    assert len(changes(gate, "list")) == 1


def test_a_mistaken_command_says_what_is_wrong_and_creates_nothing(kafka, gate, name):
    assert "no pending change `\\u{1b}x`" in run(gate, "changes", "show", "\x1bx", status=2)
    assert "missing" in run(gate, "changes", "list", state_topic=name, status=2)
    assert kafka.config(name) == {}


@pytest.mark.parametrize("outage", ["429", "500", "502", "520", "hangs-up"])
def test_a_registry_that_is_down_or_busy_is_a_503(kafka, new_gate, registry, outage):
    front = RegistryPort(new_gate(kafka, registry=registry.url))
    with registry.down(outage):
        for answer in (front.call("GET", "subjects"), front.offer("a-value", FIRST)):
            assert (answer.status_code, answer.json()["error_code"]) == (503, 503)


def test_a_page_on_another_origin_registers_nothing(gate, outside, name):
    body = json.dumps({"schema": json.dumps(FIRST)})
    for headers in ({"Origin": "http://page.test"}, {"Host": "page.test"}):
        path = ("subjects", name, "versions")
        answer = RegistryPort(gate).call("POST", *path, content=body, headers=headers)
        assert answer.status_code == 403
    assert name not in outside.get("subjects")


def test_a_sidecar_is_not_its_own_outside_registry(kafka, new_gate):
    gate = new_gate(kafka, start=False)
    gate.flags["registry"] = RegistryPort(gate).url
    gate.launch()
    assert gate.process.wait() == 2
    assert "own --registry-listen" in gate.log()


@pytest.mark.parametrize("kind", ["outside", "built-in"])
def test_with_an_override_a_column_added_to_an_open_json_object_flows(
    kafka, new_gate, outside, topic, raw, kind
):
    flags = {"registry": outside.url} if kind == "outside" else {}
    gate = new_gate(kafka, {"override-registry": True}, **flags)
    front, subject, sent = RegistryPort(gate), f"{topic}-value", []
    front.call("PUT", "config", json={"compatibility": "BACKWARD"}).raise_for_status()
    for row in ({"name": "Ada"}, {"name": "Ada", "phone": "555 0100"}):
        schema = {"type": "object", "properties": {column: {"type": "string"} for column in row}}
        schema_id = front.register(subject, schema, schemaType="JSON")
        sent.append(record(len(sent), framed(schema_id, json.dumps(row).encode())))
        raw(gate, topic).produce(sent[-1:])
    assert kafka.stored(topic) == sent
    assert (front.versions(subject), front.level(subject)) == ([1, 2], None)

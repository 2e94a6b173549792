"""Changes that a policy accepts and BACKWARD does not: Debezium's upgrades, and an added column."""

import json
from base64 import b64decode

import pytest

from harness.events import avro, avro_schema, framed, record
from harness.records import Record, originals
from harness.registry_port import RegistryPort, outside_registry
from rig.downloads import TESTS

CAPTURES = [
    "upgrade_envelope.avro",
    "upgrade_own_topics.avro",
    "json_schema_added_column.jsonschema",
]


def lines(file):
    path = TESTS / "captures/field" / file
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def play(kafka, raw, name):
    """Registers each schema just before its first event. Returns the topic and what was sent."""

    def play(gate, capture, level=None):
        topic, port = (
            kafka.create_topic(f"{name[:200]}-{CAPTURES.index(capture)}"),
            RegistryPort(gate),
        )
        schemas = {it["id"]: it for it in lines(f"{capture}-schemas.jsonl")}
        if level:
            port.set_level(f"{topic}-value", level)

        def reframed(event, side):
            data = b64decode(event[f"{side}_base64"])
            entry = schemas[int.from_bytes(data[1:5])]
            schema, kind = json.loads(entry["schema"]), entry.get("schemaType", "AVRO")
            return framed(port.register(f"{topic}-{side}", schema, schemaType=kind), data[5:])

        sent = []
        for event in lines(f"{capture}.jsonl"):
            sent.append(Record(reframed(event, "key"), reframed(event, "value")))
            raw(gate, topic).produce(sent[-1:])
        return topic, sent

    return play


@pytest.mark.parametrize("policy", [None, {"mode": "observe"}, {"format": "bytes"}], ids=str)
def test_with_no_level_set_the_built_in_registry_takes_them(kafka, new_gate, play, policy):
    gate = new_gate(kafka, policy)
    for capture in CAPTURES:
        topic, sent = play(gate, capture)
        assert kafka.stored(topic) == sent, capture
        assert RegistryPort(gate).versions(f"{topic}-value") == [1, 2]


@pytest.mark.parametrize("refuser", ["outside", "subject-level", "global-level"])
def test_where_a_level_refuses_them_the_reason_names_the_override(
    kafka, new_gate, play, tmp_path, refuser
):
    with outside_registry(kafka, tmp_path / "outside") as outside:
        gate = new_gate(kafka, **({"registry": outside.url} if refuser == "outside" else {}))
        if refuser == "global-level":
            RegistryPort(gate).call("PUT", "config", json={"compatibility": "BACKWARD"})
        for capture in CAPTURES:
            topic, sent = play(gate, capture, "BACKWARD" if refuser == "subject-level" else None)
            [letter] = kafka.dead_letters(gate, topic)
            assert (originals([letter]), letter["rule"]) == (sent[1:], "registry-refused")
            assert "override-registry = true" in letter["reason"], capture


def test_the_default_level_stands_only_where_no_policy_has_accepted_a_change(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka, {"evolution": "none"})
    gate.write_policy("watched", {"topics": ["watched"], "mode": "observe"})
    gate.reload_policies()
    port = RegistryPort(gate)
    first, retyped = avro_schema(id="int"), avro_schema(id="string")
    statuses = {
        "__debezium-heartbeat.shop-value": 200,
        "Row": 200,
        "watched-value": 409,
        "x y": 409,
    }
    for subject, status in statuses.items():
        port.register(subject, first)
        assert port.offer(subject, retyped).status_code == status, subject

    # The subject's name tells no topic, so this topic's policy has the last word.
    event = record(1, avro(port.register("Row", retyped), retyped, {"id": "1"}))
    raw(gate, topic).produce([event])
    assert kafka.stored(topic) == [event]


def test_a_schema_file_can_gain_a_column(kafka, new_gate, tmp_path):
    file = tmp_path / "schemas/orders-value.json"
    file.parent.mkdir()
    gate = new_gate(kafka, start=False, schemas=file.parent)
    for versions, columns in [([1], ["name"]), ([1, 2], ["name", "phone"])]:
        properties = {column: {"type": "string"} for column in columns}
        file.write_text(json.dumps({"type": "object", "properties": properties}))
        gate.start()
        assert RegistryPort(gate).versions("orders-value") == versions
        gate.process.kill()

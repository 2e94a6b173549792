"""What converters, Apicurio's serializers and encrypting serializers write, and compatibility."""

import json
import random
from dataclasses import replace

import pytest

from harness.captures import read_events, read_schemas
from harness.events import avro, avro_schema, framed, record
from harness.operator import Operator
from harness.registry_port import RegistryPort
from rig.downloads import TESTS

CAPTURES = TESTS / "captures"


def register(gate, subject, text, schema_type):
    body = {"schema": text, "schemaType": schema_type}
    answer = RegistryPort(gate).call("POST", "subjects", subject, "versions", json=body)
    return answer.raise_for_status().json()["id"]


def load(gate, stem):
    """Gives a new sidecar's built-in registry a capture's schemas, and returns its records."""
    for it in read_schemas(f"{stem}.jsonl"):
        schema_type = it.get("schemaType", "AVRO")
        assert register(gate, f"import-{it['id']}", it["schema"], schema_type) == it["id"]
    return [it for _, it in read_events(f"{stem}.jsonl")]


def pair(name):
    """The old and the new text of a change, with their type."""
    [new] = (CAPTURES / "field").glob(f"{name}.new.*")
    old = new.with_name(new.name.replace(".new.", ".old."))
    return old.read_text(), new.read_text(), "PROTOBUF" if new.suffix == ".proto" else "JSON"


@pytest.mark.parametrize(
    ("capture", "passing", "columns"),
    [
        ("converter_decimal", 0, ["after.price"]),
        ("converter_nan", 1, ["after.v", "after.v"]),
        ("half_an_emoji", 2, []),
    ],
)
def test_a_converters_value_is_refused_only_with_its_column(
    kafka, new_gate, raw, topic, capture, passing, columns
):
    gate = new_gate(kafka)
    records = load(gate, f"field/{capture}.jsonschema")
    raw(gate, topic).produce(records)
    assert kafka.stored(topic) == records[:passing]
    assert [it["reason"].split("`")[1] for it in kafka.dead_letters(gate, topic)] == columns


def test_half_a_surrogate_pair_passes_in_connect_json_and_plain_json(kafka, gate, raw, name):
    row = {"note": "abc\ud83d"}
    column = {"field": "note", "type": "string", "default": "\ud83d"}
    for kind, value in {
        "connect": {"schema": {"type": "struct", "fields": [column]}, "payload": row},
        "plain": {"before": None, "after": row, "source": {}, "op": "c"},
    }.items():
        topic = kafka.create_topic(f"{name}-{kind}")
        records = [record(number, json.dumps(value).encode()) for number in range(2)]
        raw(gate, topic).produce(records)
        assert kafka.stored(topic) == records


def test_ids_in_apicurios_headers_pass_under_the_framing_that_the_reason_names(
    kafka, new_gate, raw, name
):
    gate = new_gate(kafka, start=False)
    told, untold = (kafka.create_topic(f"{name}-{it}") for it in ("told", "untold"))
    gate.write_policy("told", {"topics": [told], "framing": "apicurio"})
    gate.write_policy("untold", {"topics": [untold]})
    gate.start()

    def moved(it):
        sides = {"key": it.key, "value": it.value}
        ids = [(f"apicurio.{k}.globalId", bytes(4) + v[1:5]) for k, v in sides.items() if v]
        return replace(it, key=it.key[5:], value=it.value and it.value[5:], headers=tuple(ids))

    records = [moved(it) for it in load(gate, "field/apicurio_headers.avro")]
    for topic in told, untold:
        raw(gate, topic).produce(records)
    assert (kafka.stored(told), kafka.stored(untold)) == (records, records[2:])
    letters = kafka.dead_letters(gate, untold)
    assert ['framing = "apicurio"' in it["reason"] for it in letters] == [True, True]


@pytest.mark.parametrize(
    ("framing", "lines"), [("apicurio-2", slice(2)), ("apicurio", slice(2, None))]
)
def test_apicurios_protobuf_is_checked_in_each_of_its_modes(
    kafka, new_gate, raw, topic, framing, lines
):
    gate = new_gate(kafka, {"framing": framing})
    records = load(gate, "apicurio/notes.protobuf")[lines]
    not_text = [replace(it, value=it.value[:-1] + b"\xff") for it in records]
    raw(gate, topic).produce(records + not_text)
    assert kafka.stored(topic) == records
    assert [
        (it.original, it["reason"].split("`")[1]) for it in kafka.dead_letters(gate, topic)
    ] == [(it, "t") for it in not_text]


def test_an_encrypted_payload_flows_unread_and_its_schema_is_still_judged(
    kafka, registry, gate, raw, topic
):
    def version(schema, phase, kind):
        rule = {"name": "secret", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": kind}
        return registry.register(f"{topic}-value", schema, ruleSet={phase: [rule]})

    row = avro_schema(id="int", note="string")
    by_field = version(row, "domainRules", "ENCRYPT")
    whole = version(row, "encodingRules", "ENCRYPT_PAYLOAD")
    dropped = version(avro_schema(id="int"), "encodingRules", "ENCRYPT_PAYLOAD")
    ciphertext = random.Random(0).randbytes(60)
    flowing = [
        record(1, avro(by_field, row, {"id": 1, "note": "c2VjcmV0"})),
        record(2, framed(whole, ciphertext)),
    ]
    # Read as Avro, the last one's bytes would be a row.
    refused = [record(3, framed(by_field, ciphertext)), record(4, framed(dropped, b"\x02"))]
    raw(gate, topic).produce(flowing + refused)
    assert kafka.stored(topic) == flowing
    rules = [it["rule"] for it in kafka.dead_letters(gate, topic)]
    assert rules == ["payload-mismatch", "field-removed"]

    operator = Operator(gate)
    [shown] = operator.show("--topic", topic, "--rule", "field-removed")
    assert (shown["readable_value"], list(shown["value"])) == (None, ["base64"])
    operator.approve(topic)
    assert operator.replay("--topic", topic, "--rule", "field-removed")["replayed"] == 1
    assert kafka.stored(topic)[-1].value == refused[1].value


def test_the_gate_holds_the_changes_that_break_a_reader(kafka, new_gate, raw, name):
    gate = new_gate(kafka)
    for change, rules in {
        "oneof_merge": ["type-narrowed"],
        "typed_extras": ["type-changed"],
        "envelope_renumbered": ["type-changed"],
        "all_of": [],
    }.items():
        topic = kafka.create_topic(f"{name}-{change.replace('_', '-')}")
        *texts, schema_type = pair(change)
        ids = [register(gate, f"{change}-{n}", it, schema_type) for n, it in enumerate(texts)]
        empty = b"{}" if schema_type == "JSON" else b"\0"
        raw(gate, topic).produce([record(it, framed(it, empty)) for it in ids])
        assert [it["rule"] for it in kafka.dead_letters(gate, topic)] == rules, change
        assert len(kafka.stored(topic)) == 2 - len(rules)


def test_the_built_in_registry_answers_as_confluents_does(kafka, new_gate):
    gate = new_gate(kafka, {"evolution": "none"})
    for change, is_compatible in {
        "registry_json": True,
        "all_of": True,
        "registry_proto_strict": True,
        "registry_proto_lax": False,
        "oneof_merge": False,
        "typed_extras": False,
    }.items():
        old, new, schema_type = pair(change)
        subject = f"test-{change}-value"
        register(gate, subject, old, schema_type)
        port, body = RegistryPort(gate), {"schema": new, "schemaType": schema_type}
        port.set_level(subject, "BACKWARD")
        answer = port.call("POST", "compatibility", "subjects", subject, "versions", json=body)
        assert answer.json() == {"is_compatible": is_compatible}, change
        # A refused schema goes to quarantine, and not to its subject.
        register(gate, subject, new, schema_type)
        assert port.versions(subject) == ([1, 2] if is_compatible else [1]), change

"""Decimals, dates and times as people write them, and correcting rows that have a schema id."""

import json
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from playwright.sync_api import expect

from harness.admin import Admin
from harness.browser import open_page
from harness.events import avro, avro_schema, framed, record
from harness.operator import Operator, unranked
from harness.registry_port import RegistryPort

DAY = {"type": "int", "logicalType": "date"}
COLUMNS = {
    "id": "long",
    "total": {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
    "due": ["null", DAY],
    "paid": {"type": "long", "logicalType": "timestamp-micros"},
}
ROW = {
    "id": 2**60 + 1,
    "total": Decimal("12.30"),
    "due": date(2025, 3, 9),
    "paid": datetime(2025, 3, 2, 9, 30, 0, 500_000, UTC),
}
READABLE = {
    "id": str(2**60 + 1),
    "total": "12.30",
    "due": "2025-03-09",
    "paid": "2025-03-02T09:30:00.5Z",
}


@pytest.fixture
def operator(gate):
    return Operator(gate)


@pytest.fixture
def order(gate, registry, topic, raw):
    """Makes Avro records under a schema that the topic holds, since it lacks a column."""
    key, old, new = (
        avro_schema("Key", day=DAY),
        avro_schema(**COLUMNS, note="string"),
        avro_schema(**COLUMNS),
    )
    key_id, old_id, new_id = (registry.register(topic, it) for it in (key, old, new))

    def make(number, day=None, **changed):
        framed_key = avro(key_id, key, {"day": date(2025, 1, day or number)})
        return replace(record(number, avro(new_id, new, ROW | changed)), key=framed_key)

    first = replace(make(1), value=avro(old_id, old, ROW | {"note": ""}))
    raw(gate, topic).produce([first])
    return make


def export(operator, topic):
    lines = operator.run("dead-letters", "export", "--topic", topic).splitlines()
    return [json.loads(line) for line in lines]


def save(file, lines, **style):
    file.write_text("".join(json.dumps(line, **style) + "\n" for line in lines))
    return file


def test_values_are_readable_wherever_a_record_is_shown(gate, operator, order, topic, raw):
    raw(gate, topic).produce([order(2)])
    written = {"id": 2**60 + 1, "total": "12.30", "due": 20156, "paid": 1740907800500000}

    [letter] = operator.show("--topic", topic, "--key", "2025-01-02")
    [served] = Admin(gate).get("dead-letters", topic=topic)["dead_letters"]
    for shown in (letter, served["record"]):
        assert (shown["key"], shown["value"]) == ({"json": {"day": 20090}}, {"json": written})
        assert (shown["readable_key"], shown["readable_value"]) == ({"day": "2025-01-02"}, READABLE)
    assert '"due": "2025-03-09"' in operator.run("dead-letters", "show", "--topic", topic)

    line = json.loads(operator.run("tail", topic, "--from-beginning", "--exit"))
    assert line["value"] == written | {"note": ""}
    assert line["readable_value"] == READABLE | {"note": ""}

    with open_page() as page:
        page.goto(f"{gate.admin_url}/#/topics/{topic}")
        page.locator("a.key").click()
        expect(page.locator(".event td:last-child")).to_have_text([*READABLE.values(), "missing"])


@pytest.mark.quick
def test_avro_is_corrected_as_json_and_the_rest_keeps_its_bytes(
    kafka, gate, operator, order, topic, raw, tmp_path
):
    # No encoder would pad a decimal like this, so only its own bytes can bring it back.
    padded = replace(order(2), value=order(2).value.replace(b"\x04\x04\xce", b"\x06\x00\x04\xce"))
    assert padded != order(2)
    raw(gate, topic).produce([padded, *map(order, range(3, 7))])
    lines = export(operator, topic)
    assert [line["value"]["row"] for line in lines] == [READABLE] * 5

    lines[1]["value"]["row"] |= {"total": "-0.5", "due": None, "paid": "2025-03-02 12:00+02:00"}
    lines[2]["key"]["row"]["day"] = "2025-01-31"
    lines[3]["value"]["base64"] = b64encode(order(5, id=5).value).decode()
    lines[4]["value"] = {"base64": lines[4]["value"]["base64"]}
    file = save(tmp_path / "edited.jsonl", lines, indent=2, sort_keys=True)
    operator.approve(topic)
    assert operator.replay("--file", file) == {"replayed": 5}
    assert unranked(kafka.records(topic))[1:] == [
        padded,
        order(3, total=Decimal("-0.50"), due=None, paid=datetime(2025, 3, 2, 10, tzinfo=UTC)),
        order(4, day=31),
        order(5, id=5),
        order(6),
    ]


def test_a_wrong_edit_names_its_line_and_column_and_nothing_is_replayed(
    gate, operator, order, topic, raw, tmp_path
):
    raw(gate, topic).produce([order(2), order(3)])
    good, bad = export(operator, topic)
    operator.approve(topic)
    for edit, cause in [
        ({"total": "12.345"}, "column `total` of its value does not fit a decimal of scale 2"),
        ({"due": "09/03/2025"}, "column `due` of its value is not a date such as 2024-12-31"),
        ({"id": None}, "column `id` of its value is null, and the schema requires a value"),
        ({"note": "n"}, "column `note` of its value is not in the schema"),
    ]:
        edited = bad | {"value": bad["value"] | {"row": READABLE | edit}}
        file = save(tmp_path / "wrong.jsonl", [good, edited])
        error = operator.run("replay", "--file", file, code=2)
        assert f"wrong.jsonl: line 2, record 2: {cause}" in error
    assert operator.waiting("--topic", topic) == 2


def test_an_export_needs_no_registry(gate, operator, order, registry, topic, raw):
    raw(gate, topic).produce([order(2)])
    with registry.down("503"):
        [line] = export(operator, topic)
    assert line["value"] == {"base64": b64encode(order(2).value).decode()}


def message(**fields):
    """The second message of its file, so that a record has to name it."""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(
        name="row.proto", syntax="proto3", dependency=[timestamp_pb2.DESCRIPTOR.name]
    )
    file.message_type.add(name="Other")
    row = file.message_type.add(name="Row")
    row.field.add(name="paid", number=1, type_name=".google.protobuf.Timestamp")
    for number, (name, kind) in enumerate(fields.items(), 2):
        row.field.add(name=name, number=number, type=kind)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Row"))


@pytest.mark.parametrize("settings", [{}, {"schema.id.serializer": header_schema_id_serializer}])
def test_protobuf_is_corrected_as_json(kafka, new_gate, topic, raw, tmp_path, settings):
    gate = new_gate(kafka)
    operator, client = Operator(gate), SchemaRegistryClient({"url": RegistryPort(gate).url})

    def serialized(row):
        context = SerializationContext(topic, MessageField.VALUE, [])
        value = ProtobufSerializer(type(row), client, settings)(row, context)
        return replace(record(2, value), headers=tuple(context.headers))

    old, new = message(age="TYPE_SINT32", note="TYPE_STRING"), message(age="TYPE_SINT32")
    raw(gate, topic).produce([serialized(old(age=1)), serialized(new(paid=ROW["paid"]))])
    [line] = export(operator, topic)
    assert line["value"]["row"] == {"paid": READABLE["paid"], "age": 0}

    line["value"]["row"] = {"paid": "1969-12-31T23:59:59.25Z", "age": -3}
    operator.approve(topic)
    assert operator.replay("--file", save(tmp_path / "edited.jsonl", [line])) == {"replayed": 1}
    corrected = new(paid=datetime(1969, 12, 31, 23, 59, 59, 250_000, UTC), age=-3)
    assert unranked(kafka.records(topic))[1:] == [serialized(corrected)]


def test_a_value_that_breaks_its_json_schema_is_corrected(kafka, new_gate, topic, raw, tmp_path):
    gate = new_gate(kafka)
    schema = {"type": "object", "properties": {"age": {"type": "integer"}}}
    registration = {"schemaType": "JSON", "schema": json.dumps(schema)}
    answer = RegistryPort(gate).call("POST", "subjects", "s", "versions", json=registration)
    operator, schema_id = Operator(gate), answer.json()["id"]
    raw(gate, topic).produce([record(1, framed(schema_id, b'{"age": "forty"}'))])

    [line] = export(operator, topic)
    assert line["value"]["row"] == {"age": "forty"}
    line["value"]["row"]["age"] = 40
    assert operator.replay("--file", save(tmp_path / "edited.jsonl", [line])) == {"replayed": 1}
    assert unranked(kafka.records(topic)) == [record(1, framed(schema_id, b'{"age":40}'))]

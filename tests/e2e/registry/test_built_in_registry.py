"""With no `--registry`, the sidecars of one state topic are one registry."""

import json
from base64 import b64decode

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from harness.events import avro, avro_schema, record
from harness.registry_port import RegistryPort

ROW = avro_schema(id="int")


def beside(gate):
    return {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}


def test_every_sidecar_gives_the_same_ids_before_and_after_a_crash(kafka, new_gate, background):
    gate = new_gate(kafka)
    ports = [RegistryPort(gate), RegistryPort(new_gate(kafka, **beside(gate)))]
    schemas = {f"s{n}-value": avro_schema(f"Row{n}", id="int") for n in range(12)}
    # From opposite ends, so that the two race for each id with different schemas.
    orders = [list(schemas), list(reversed(schemas))]
    asked = [
        {subject: background.submit(port.register, subject, schemas[subject]) for subject in order}
        for port, order in zip(ports, orders, strict=True)
    ]
    ids, others = ({subject: it.result() for subject, it in each.items()} for each in asked)
    assert ids == others
    assert sorted(ids.values()) == list(range(1, 13))

    gate.crash_and_restart()
    for subject, schema_id in ids.items():
        assert json.loads(ports[0].get("schemas", "ids", schema_id)["schema"]) == schemas[subject]
        assert ports[0].versions(subject) == [1]


@pytest.mark.quick
def test_an_id_from_one_sidecar_is_known_to_another_at_once(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    producer = raw(new_gate(kafka, **beside(gate)), topic)
    event = record(1, avro(RegistryPort(gate).register(f"{topic}-value", ROW), ROW, {"id": 1}))
    producer.produce([event])
    assert kafka.stored(topic) == [event]


def test_an_unknown_id_hints_at_a_forgotten_flag_only_while_nothing_is_registered(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    raw(gate, topic).produce([record(1, avro(77, ROW, {"id": 1}))])
    RegistryPort(gate).register("other-value", ROW)
    raw(gate, topic).produce([record(2, avro(77, ROW, {"id": 1}))])
    letters = kafka.dead_letters(gate, topic)
    assert [("--registry" in it["reason"], it["rule"]) for it in letters] == [
        (True, "unknown-schema"),
        (False, "unknown-schema"),
    ]


@pytest.mark.parametrize("first", ["built-in", "outside"])
def test_a_state_topic_never_serves_both_kinds_of_registry(
    kafka, new_gate, registry, topic, raw, first
):
    outside = {"registry": registry.url}
    gate = new_gate(kafka, **(outside if first == "outside" else {}))
    source = registry if first == "outside" else RegistryPort(gate)
    raw(gate, topic).produce(
        [record(1, avro(source.register(f"{topic}-value", ROW), ROW, {"id": 1}))]
    )
    other = new_gate(kafka, start=False, **beside(gate), **({} if first == "outside" else outside))
    other.launch()
    assert other.process.wait() == 2
    assert ("pass --registry" if first == "outside" else "leave --registry out") in other.log()


def test_the_schemas_folder_is_served_with_its_references(kafka, new_gate, tmp_path):
    folder = tmp_path / "schemas"
    (folder / "shop").mkdir(parents=True)
    order = avro_schema("Order", total="Money")
    for path, text in {
        "orders-value.avsc": json.dumps(order),
        "money.avsc": json.dumps(avro_schema("Money", cents="long")),
        "shop/place.proto": 'syntax = "proto3"; message Place { string city = 1; }',
        "trips-value.proto": 'syntax = "proto3"; import "shop/place.proto"; '
        "message Trip { Place to = 1; }",
    }.items():
        (folder / path).write_text(text)
    gate = new_gate(kafka, schemas=folder)
    port = RegistryPort(gate)
    latest = port.get("subjects", "orders-value", "versions", "latest")
    assert json.loads(latest["schema"]) == order
    assert latest["references"] == [{"name": "Money", "subject": "Money", "version": 1}]

    client = SchemaRegistryClient({"url": port.url})
    serialized = client.get_latest_version("trips-value", fmt="serialized").schema
    file = FileDescriptorProto.FromString(b64decode(serialized.schema_str))
    assert (file.message_type[0].name, file.dependency) == ("Trip", ["shop/place.proto"])
    assert client.lookup_schema("trips-value", serialized).version == 1

    gate.crash_and_restart()
    assert port.versions("orders-value") == [1]

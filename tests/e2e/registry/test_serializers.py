"""confluent-kafka's stock serializers and deserializers, through a quarantine and its approval."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

from harness.events import avro_schema
from harness.operator import changes
from harness.records import originals
from harness.registry_port import RegistryPort, outside_registry
from rig.process import PATIENCE_S

NOTE = "long enough for a deserializer"


class Avro:
    def __init__(self, kind):
        self.schema = json.dumps(avro_schema(age={int: "int", str: "string"}[kind], note="string"))

    def write(self, registry, settings, age, context):
        serializer = AvroSerializer(registry, self.schema, conf=settings)
        return serializer({"age": age, "note": NOTE}, context)

    def read(self, registry, value, context):
        return AvroDeserializer(registry)(value, context)["age"]


class JsonSchema:
    def __init__(self, kind):
        age = {"type": {int: "integer", str: "string"}[kind]}
        properties = {"age": age, "note": {"type": "string"}}
        self.schema = json.dumps({"title": "Row", "type": "object", "properties": properties})

    def write(self, registry, settings, age, context):
        serializer = JSONSerializer(self.schema, registry, conf=settings)
        return serializer({"age": age, "note": NOTE}, context)

    def read(self, registry, value, context):
        return JSONDeserializer(None, schema_registry_client=registry)(value, context)["age"]


class Protobuf:
    """The second message of a file that imports another and a well-known type."""

    def __init__(self, kind):
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)

        def add(name, messages, imports=()):
            file = descriptor_pb2.FileDescriptorProto(
                name=name, package="shop", syntax="proto3", dependency=imports
            )
            for message, fields in messages.items():
                declared = file.message_type.add(name=message)
                for number, (field, of) in enumerate(fields.items(), 1):
                    typed = (
                        {"type": "TYPE_MESSAGE", "type_name": of}
                        if isinstance(of, str)
                        else {"type": {int: "TYPE_INT32", str: "TYPE_STRING"}[of]}
                    )
                    declared.field.add(name=field, number=number, label="LABEL_OPTIONAL", **typed)
            pool.Add(file)

        add("shop/place.proto", {"Place": {"city": str}})
        row = {"age": kind, "note": str, "at": ".shop.Place", "on": ".google.protobuf.Timestamp"}
        imports = ["shop/place.proto", "google/protobuf/timestamp.proto"]
        add("row.proto", {"Other": {"id": int}, "Row": row}, imports)
        self.message = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Row"))

    def write(self, registry, settings, age, context):
        serializer = ProtobufSerializer(self.message, registry, settings)
        return serializer(self.message(age=age, note=NOTE, at={"city": "Oslo"}), context)

    def read(self, registry, value, context):
        return ProtobufDeserializer(self.message, {}, registry)(value, context).age


@pytest.fixture(scope="module")
def outside(kafka, tmp_path_factory):
    with outside_registry(kafka, tmp_path_factory.mktemp("outside")) as port:
        yield port


@pytest.mark.parametrize("kind", ["outside", "built-in", "built-in-with-guids"])
@pytest.mark.parametrize("language", [Avro, JsonSchema, Protobuf])
def test_a_retyped_field_is_held_until_it_is_approved(
    kafka, new_gate, outside, topic, language, kind
):
    gate = new_gate(kafka, **({"registry": outside.url} if kind == "outside" else {}))
    real = outside if kind == "outside" else RegistryPort(gate)
    settings = {"schema.id.serializer": header_schema_id_serializer} if "guids" in kind else {}
    # One client throughout, which keeps the quarantined id as a live producer does.
    front = SchemaRegistryClient({"url": RegistryPort(gate).url})
    producer = Producer({"bootstrap.servers": gate.bootstrap})
    old, new = language(int), language(str)

    def produce(version, age):
        context, errors = SerializationContext(topic, MessageField.VALUE, []), []
        value = version.write(front, settings, age, context)
        producer.produce(
            topic, value, headers=context.headers, on_delivery=lambda error, _: errors.append(error)
        )
        producer.flush(PATIENCE_S)
        assert errors == [None]

    def read(version, record):
        context = SerializationContext(topic, MessageField.VALUE, list(record.headers))
        return version.read(SchemaRegistryClient({"url": real.url}), record.value, context)

    produce(old, 30)
    produce(new, "forty")
    [letter] = kafka.dead_letters(gate, topic)
    assert (letter["rule"], read(new, *originals([letter]))) == ("type-changed", "forty")
    assert real.versions(f"{topic}-value") == [1]

    approval = changes(gate, "approve", letter["change"])
    assert approval["warnings"] == []
    produce(new, "fifty")
    before, after = kafka.stored(topic)
    assert (read(old, before), read(new, after)) == (30, "fifty")
    assert real.versions(f"{topic}-value") == [1, 2]

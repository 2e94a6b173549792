"""confluent-kafka's stock serializers and deserializers, with a field whose type changes."""

import json
from contextlib import ExitStack, closing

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


class Pipeline:
    """A producer behind a sidecar's registry port, and consumers that know only the real one."""

    def __init__(self, gate, real, topic, settings):
        self.gate, self.real, self.topic, self.settings = gate, real, topic, settings
        # One client throughout, which keeps a quarantined id as a live producer does.
        self._front = SchemaRegistryClient({"url": RegistryPort(gate).url})
        self._producer = Producer({"bootstrap.servers": gate.bootstrap})

    def register(self, version, age):
        context = SerializationContext(self.topic, MessageField.VALUE, [])
        return version.write(self._front, self.settings, age, context), context.headers

    def produce(self, version, age):
        (value, headers), errors = self.register(version, age), []
        self._producer.produce(
            self.topic, value, headers=headers, on_delivery=lambda error, _: errors.append(error)
        )
        self._producer.flush(PATIENCE_S)
        assert errors == [None]

    def read(self, version, record):
        context = SerializationContext(self.topic, MessageField.VALUE, list(record.headers))
        return version.read(SchemaRegistryClient({"url": self.real.url}), record.value, context)

    def close(self):
        del self._producer

    def versions(self):
        return self.real.versions(f"{self.topic}-value")


@pytest.fixture(params=["outside", "built-in", "built-in-with-guids"])
def new_pipeline(request, kafka, new_gate, outside, topic):
    is_outside, in_headers = request.param == "outside", "guids" in request.param
    settings = {"schema.id.serializer": header_schema_id_serializer} if in_headers else {}
    with ExitStack() as pipelines:

        def start(policy=None):
            gate = new_gate(kafka, policy, **({"registry": outside.url} if is_outside else {}))
            real = outside if is_outside else RegistryPort(gate)
            return pipelines.enter_context(closing(Pipeline(gate, real, topic, settings)))

        yield start


LANGUAGES = pytest.mark.parametrize("language", [Avro, JsonSchema, Protobuf])


@LANGUAGES
def test_a_retyped_field_is_held_until_it_is_approved(kafka, new_pipeline, topic, language):
    pipeline, old, new = new_pipeline(), language(int), language(str)
    pipeline.produce(old, 30)
    pipeline.produce(new, "forty")
    [letter] = kafka.dead_letters(pipeline.gate, topic)
    assert (letter["rule"], pipeline.read(new, letter.original)) == ("type-changed", "forty")
    assert pipeline.versions() == [1]

    approval = changes(pipeline.gate, "approve", letter["change"])
    assert approval["warnings"] == []
    pipeline.produce(new, "fifty")
    before, after = kafka.stored(topic)
    assert (pipeline.read(old, before), pipeline.read(new, after)) == (30, "fifty")
    assert pipeline.versions() == [1, 2]


@LANGUAGES
def test_a_retyped_field_is_adapted_also_after_a_restart(kafka, new_pipeline, topic, language):
    pipeline, old, new = new_pipeline({"mode": "adapt"}), language(int), language(str)
    pipeline.produce(old, 30)
    pipeline.produce(new, "40")
    pipeline.gate.crash_and_restart()
    for age in ("41", "forty-two"):
        pipeline.produce(new, age)
    assert [pipeline.read(old, it) for it in kafka.stored(topic)] == [30, 40, 41]
    [letter] = kafka.dead_letters(pipeline.gate, topic)
    assert (letter["path"], pipeline.read(new, letter.original)) == ("age", "forty-two")
    assert pipeline.versions() == [1]

    changes(pipeline.gate, "approve", letter["change"])
    pipeline.produce(new, "50")
    assert pipeline.read(new, kafka.stored(topic)[-1]) == "50"
    assert pipeline.versions() == [1, 2]


@pytest.mark.parametrize("language", [Avro, JsonSchema])
def test_a_topic_whose_first_event_has_the_new_schema_is_adapted_to_its_subject(
    kafka, new_pipeline, topic, language
):
    """As when headgate is put in front of a table that is quiet until its next migration."""
    pipeline, old, new = new_pipeline({"mode": "adapt"}), language(int), language(str)
    pipeline.register(old, 30)
    pipeline.produce(new, "40")
    assert [pipeline.read(old, it) for it in kafka.stored(topic)] == [40]
    assert pipeline.versions() == [1]


@LANGUAGES
def test_a_permit_covers_the_registrys_refusal(kafka, new_pipeline, topic, language):
    pipeline, old, new = new_pipeline(), language(int), language(str)
    pipeline.produce(old, 30)
    changes(pipeline.gate, "expect", "--topic", topic, "--rule", "type-changed", "--column", "age")
    pipeline.produce(new, "forty")
    before, after = kafka.stored(topic)
    assert (pipeline.read(old, before), pipeline.read(new, after)) == (30, "forty")
    assert pipeline.versions() == [1, 2]
    assert changes(pipeline.gate, "list") == changes(pipeline.gate, "permits") == []

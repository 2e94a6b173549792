"""`verify` and its repair under each converter, with envelopes and with flattened rows."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import IntegerSerializer, MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from harness.registry_port import RegistryPort
from harness.verifying import Captured, differences, transforms
from rig.headgate import Headgate

FLATTEN = {"type": "io.debezium.transforms.ExtractNewRecordState"}
BARE_KEY = {"type": "org.apache.kafka.connect.transforms.ExtractField$Key", "field": "id"}
REWRITE = FLATTEN | {"delete.tombstone.handling.mode": "rewrite", "add.fields": "op,table,lsn"}
# Each table's key type, the SQL that makes a key of the number `n`, and its transforms.
TABLES = {
    "t_envelope": ("int", "n", []),
    "t_flat": ("text", "'k,id=' || n", [FLATTEN | {"add.headers": "op,db,table,lsn"}]),
    "t_rewritten": ("int", "n", [REWRITE]),
    "t_text": ("text", "'é\"' || n", [FLATTEN, BARE_KEY]),
    "t_date": ("date", "date '2024-01-01' + n", [FLATTEN, BARE_KEY]),
}


def converters(kind, registry):
    if kind == "string_keys":
        return {"key.converter": "org.apache.kafka.connect.storage.StringConverter"}
    settings = {
        "avro": {"": "io.confluent.connect.avro.AvroConverter", ".schema.registry.url": registry},
        "plain": {"": "org.apache.kafka.connect.json.JsonConverter", ".schemas.enable": "false"},
    }[kind]
    return {f"{side}.converter{k}": v for side in ("key", "value") for k, v in settings.items()}


@pytest.fixture(scope="module")
def sidecar(kafka, tmp_path_factory):
    """With its built-in registry."""
    own = {"state_topic": "formats.state", "dead_letter_topic": "formats.dead-letters"}
    with closing(Headgate(tmp_path_factory.mktemp("formats"), kafka.bootstrap, **own)) as gate:
        gate.start()
        yield gate


@pytest.fixture
def new_database(kafka, sidecar, _worker, postgres):
    return lambda name: closing(Captured(kafka, sidecar, _worker, postgres, name))


@pytest.mark.parametrize(
    ("kind", "tables"),
    [
        ("avro", ["t_envelope", "t_rewritten"]),
        ("plain", ["t_envelope", "t_text"]),
        ("string_keys", ["t_date", "t_flat"]),
    ],
)
def test_each_converter_and_flattening_is_compared_and_repaired(
    kafka, sidecar, new_database, kind, tables
):
    registry = RegistryPort(sidecar).url
    read = {
        "avro": AvroDeserializer(SchemaRegistryClient({"url": registry})),
        "plain": lambda value, _: json.loads(value),
    }.get(kind)
    with new_database(f"format_{kind}") as db:
        for table in tables:
            key_type, key, _ = TABLES[table]
            columns = f"id {key_type} PRIMARY KEY, n int, total numeric(10,2), at timestamp"
            db.sql.execute(f"CREATE TABLE {table} ({columns})")
            rows = f"SELECT {key}, n, n + 0.5, now() FROM generate_series(1, 4) n"
            db.sql.execute(f"INSERT INTO {table} {rows}")
        db.capture(converters(kind, registry) | transforms({it: TABLES[it][2] for it in tables}))
        for table in tables:
            db.sql.execute(f"DELETE FROM {table} WHERE n = 1")
            db.unlogged(f"DELETE FROM {table} WHERE n = 3")
        if "t_envelope" in tables:
            db.unlogged("UPDATE t_envelope SET total = total + 0.01 WHERE n = 4")
            report = db.verify("t_envelope", code=1, connect=False)
            assert differences(report) == [("extra", 3), ("different", 4, "total")]

        for table, report in zip(tables, db.reports("t_*", "--repair"), strict=True):
            found = {"missing": 0, "extra": 1, "different": int(table == "t_envelope")}
            assert (report["repair"]["found"], report["in_topic"]["rows"]) == (found, 2)
            records = kafka.stored(db.topic(table))
            own = [it for it in records if "headgate.repair.version" in dict(it.headers)]
            assert {it.key for it in own} == {records[2].key}
            context = SerializationContext(db.topic(table), MessageField.VALUE)
            written = [it.value and read(it.value, context) for it in own]
            if table == "t_envelope":
                delete, tombstone = written
                assert (delete["op"], delete["before"]["id"]) == ("d", 3)
                assert delete["after"] is tombstone is None
            elif table == "t_rewritten":
                [delete] = written
                assert (delete["id"], delete["__deleted"], delete["__op"]) == (3, "true", "d")
            else:
                assert written == [None]


def json_schema(registry, settings):
    def struct(**properties):
        return {"type": "object", "properties": properties}

    text, number = {"type": "string"}, {"type": "integer"}
    row = {"oneOf": [{"type": "null"}, struct(id=number, note={"oneOf": [{"type": "null"}, text]})]}
    source = struct(db=text, schema=text, table=text)
    schema = json.dumps(struct(before=row, after=row, source=source, op=text) | {"title": "Event"})
    return JSONSerializer(schema, registry, conf=settings), JSONDeserializer(schema, None, registry)


def protobuf(registry, settings):
    file = descriptor_pb2.FileDescriptorProto(name="event.proto", syntax="proto3")
    for message, fields in {
        "Row": {"id": "INT32", "note": "STRING"},
        "Source": {"db": "STRING", "schema": "STRING", "table": "STRING"},
        "Envelope": {"before": ".Row", "after": ".Row", "source": ".Source", "op": "STRING"},
    }.items():
        declared = file.message_type.add(name=message)
        for number, (field, of) in enumerate(fields.items(), 1):
            typed = {"type_name": of} if of[0] == "." else {"type": f"TYPE_{of}"}
            declared.field.add(name=field, number=number, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    envelope = message_factory.GetMessageClass(pool.FindMessageTypeByName("Envelope"))
    write = ProtobufSerializer(envelope, registry, settings)
    read = ProtobufDeserializer(envelope, {}, registry)
    return (
        lambda event, context: write(envelope(**event), context),
        lambda value, context: json_format.MessageToDict(read(value, context)),
    )


@pytest.mark.parametrize(
    ("language", "settings"),
    [(json_schema, {}), (protobuf, {"schema.id.serializer": header_schema_id_serializer})],
)
def test_a_stock_deserializer_reads_a_repairs_delete(
    kafka, sidecar, new_database, topic, language, settings
):
    """No converter of these formats is at hand, so the test writes Debezium's envelopes."""
    write, read = language(SchemaRegistryClient({"url": RegistryPort(sidecar).url}), settings)
    with new_database("serialized") as db:
        db.sql.execute("CREATE TABLE notes (id int PRIMARY KEY, note text)")
        db.sql.execute("INSERT INTO notes VALUES (0, ''), (1, 'a'), (2, 'b')")
        db.sql.execute("SELECT pg_create_logical_replication_slot('serialized', 'pgoutput')")
        producer = Producer({"bootstrap.servers": sidecar.bootstrap})
        source = {"db": db.name, "schema": "public", "table": "notes"}
        for row_id, note in db.sql.execute("SELECT * FROM notes"):
            event = {"after": {"id": row_id, "note": note}, "source": source, "op": "c"}
            context = SerializationContext(topic, MessageField.VALUE, [])
            value = write(event | {"before": None}, context)
            producer.produce(topic, value, IntegerSerializer()(row_id), headers=context.headers)
        assert producer.flush(30) == 0
        db.sql.execute("UPDATE notes SET note = 'c' WHERE id = 1; DELETE FROM notes WHERE id = 2")
        words = ["--topic", topic, "--settle", "0s", "--repair"]
        report = db.operator.json("verify", *db.source, *words, code=1)
        assert differences(report) == [("different", 1, "note")]
        assert "give --connect or --signal-topic" in report["repair"]["left"][0]["reason"]
        *_, last, delete, tombstone = kafka.stored(topic)
        event = read(
            delete.value, SerializationContext(topic, MessageField.VALUE, list(delete.headers))
        )
        assert (event["op"], event["before"], event.get("after")) == (
            "d",
            {"id": 2, "note": "b"},
            None,
        )
        assert (delete.key, tombstone.key, tombstone.value) == (last.key, last.key, None)

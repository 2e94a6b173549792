"""Debezium with Confluent's AvroConverter, and a column that changes from integer to text."""

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness.operator import changes
from harness.records import originals
from harness.registry_port import RegistryPort, outside_registry
from rig.connect import through
from rig.process import wait_for


@pytest.fixture(scope="module")
def outside(kafka, tmp_path_factory):
    with outside_registry(kafka, tmp_path_factory.mktemp("outside")) as port:
        yield port


@pytest.fixture
def retyped_shop(kafka, postgres, connect, new_shop):
    """Captures a shop, and after its snapshot changes `age` to text and inserts a customer."""

    def start(name, bootstrap, registry_url):
        shop = new_shop(name)
        shop.sql.execute("ALTER TABLE customers ADD COLUMN age integer")
        settings = through(bootstrap)
        for side in ("key", "value"):
            settings[f"{side}.converter"] = "io.confluent.connect.avro.AvroConverter"
            settings[f"{side}.converter.schema.registry.url"] = registry_url
        connect.capture(postgres, name, settings)

        def snapshot_is_stored():
            assert connect.task(name)["state"] != "FAILED", connect.task(name)["trace"]
            return len(kafka.stored(shop.topic("orders"))) == 2

        wait_for("the snapshot", snapshot_is_stored)
        shop.sql.execute("ALTER TABLE customers ALTER COLUMN age TYPE text")
        shop.insert("customers", age="forty")
        return shop

    return start


def test_straight_against_the_registry_the_task_fails(kafka, connect, outside, retyped_shop):
    assert outside.get("config")["compatibilityLevel"] == "BACKWARD"
    shop = retyped_shop("avro_control", kafka.bootstrap, outside.url)
    trace = wait_for("the task to fail", lambda: connect.task(shop.name).get("trace"))
    assert "error code: 409" in trace
    assert connect.task(shop.name)["state"] == "FAILED"


@pytest.mark.parametrize("kind", ["outside", "built_in"])
def test_through_headgate_the_task_runs_on_and_an_approval_frees_the_table(
    kafka, connect, outside, new_gate, retyped_shop, kind
):
    gate = new_gate(kafka, **({"registry": outside.url} if kind == "outside" else {}))
    registry = outside if kind == "outside" else RegistryPort(gate)
    shop = retyped_shop(f"avro_{kind}", gate.bootstrap, RegistryPort(gate).url)
    customers = shop.topic("customers")
    deserializer = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))

    def ages(records):
        context = SerializationContext(customers, MessageField.VALUE)
        return [deserializer(record.value, context)["after"]["age"] for record in records]

    shop.insert("orders")
    wait_for("the other table", lambda: len(kafka.stored(shop.topic("orders"))) == 3)
    [letter] = wait_for("the dead letter", lambda: kafka.dead_letters(gate, customers))
    assert (letter["rule"], ages(originals([letter]))) == ("type-changed", ["forty"])
    assert ages(kafka.stored(customers)) == [None, None]
    assert registry.versions(f"{customers}-value") == [1]
    assert connect.task(shop.name)["state"] == "RUNNING"

    shown = changes(gate, "show", letter["change"])
    [difference] = shown["differences"]
    assert "age" in difference
    assert shown["waiting_events"] == 1
    changes(gate, "approve", letter["change"])
    shop.insert("customers", age="fifty")
    wait_for("the next event", lambda: len(kafka.stored(customers)) == 3)
    assert ages(kafka.stored(customers)) == [None, None, "fifty"]
    assert registry.versions(f"{customers}-value") == [1, 2]
    assert connect.task(shop.name)["state"] == "RUNNING"

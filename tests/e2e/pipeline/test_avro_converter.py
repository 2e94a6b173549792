"""Debezium with Confluent's AvroConverter, against a registry that refuses, is busy or is away."""

from contextlib import closing

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness.operator import changes
from harness.records import originals
from harness.registry_port import RegistryPort, outside_registry
from harness.registry_relay import RegistryRelay
from rig.connect import through
from rig.process import wait_for


@pytest.fixture(scope="module")
def outside(kafka, tmp_path_factory):
    with outside_registry(kafka, tmp_path_factory.mktemp("outside")) as port:
        yield port


def while_running(connect, shop, what, has_happened):
    def check():
        task = connect.task(shop.name)
        assert task["state"] != "FAILED", task["trace"]
        return has_happened()

    wait_for(what, check)


@pytest.fixture
def captured_shop(kafka, postgres, connect, new_shop):
    """Captures a shop whose customers have an `age`, and waits for its snapshot."""

    def start(name, bootstrap, registry_url):
        shop = new_shop(name)
        shop.sql.execute("ALTER TABLE customers ADD COLUMN age integer")
        settings = through(bootstrap)
        for side in ("key", "value"):
            settings[f"{side}.converter"] = "io.confluent.connect.avro.AvroConverter"
            settings[f"{side}.converter.schema.registry.url"] = registry_url
        connect.capture(postgres, name, settings)
        orders = shop.topic("orders")
        while_running(connect, shop, "the snapshot", lambda: len(kafka.stored(orders)) == 2)
        return shop

    return start


@pytest.fixture
def retyped_shop(captured_shop):
    """After the snapshot, changes `age` to text and inserts a customer."""

    def start(name, bootstrap, registry_url):
        shop = captured_shop(name, bootstrap, registry_url)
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


def need_a_new_schema(shop, column):
    shop.sql.execute(f"ALTER TABLE customers ADD COLUMN {column} text")
    shop.insert("customers")


def test_straight_against_a_busy_registry_the_task_fails(kafka, connect, outside, captured_shop):
    with closing(RegistryRelay(outside.url)) as relay:
        shop = captured_shop("avro_busy_control", kafka.bootstrap, relay.url)
        relay.refusing = 429
        need_a_new_schema(shop, "extra")
        trace = wait_for("the task to fail", lambda: connect.task(shop.name).get("trace"))
    assert "ThrottlingQuotaExceededException" in trace


def test_the_task_outlasts_a_busy_registry_and_with_a_second_sidecar_a_restart(
    kafka, connect, outside, new_gate, captured_shop
):
    with closing(RegistryRelay(outside.url)) as relay:
        gate = new_gate(kafka, registry=relay.url)
        shared = {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}
        ports = [RegistryPort(gate), RegistryPort(new_gate(kafka, registry=relay.url, **shared))]
        shop = captured_shop("avro_busy", gate.bootstrap, ",".join(it.url for it in ports))
        customers = shop.topic("customers")

        def until_stored(count):
            while_running(connect, shop, "the event", lambda: len(kafka.stored(customers)) == count)

        for stored, code in enumerate([429, 50003, 502], start=3):
            relay.refusing, relay.refused = code, 0
            need_a_new_schema(shop, f"after_{code}")
            # Each try of the converter is one request through each sidecar.
            while_running(connect, shop, "Connect's retry", lambda: relay.refused > len(ports))
            relay.refusing = None
            until_stored(stored)

        gate.process.kill()
        need_a_new_schema(shop, "after_restart")
        subject = f"{customers}-value"
        while_running(connect, shop, "the schema", lambda: len(outside.versions(subject)) == 5)
        gate.start()
        until_stored(6)
        assert kafka.dead_letters(gate, customers) == []

"""The console over live Debezium."""

import re
from contextlib import closing
from decimal import Decimal

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from playwright.sync_api import expect

from harness.console import click, confirm, discard, follow, line_of, question
from harness.consumers import folds, rows
from harness.operator import Operator
from harness.registry_port import RegistryPort, outside_registry
from harness.relay import Spoil
from harness.releases import state_records
from harness.tables import ITEMS
from rig.connect import through
from rig.process import wait_for


def test_approve_replay_and_discard_with_an_outside_registry_and_two_sidecars(
    kafka, postgres, connect, new_gate, new_shop, page, tmp_path
):
    with outside_registry(kafka, tmp_path / "outside") as registry:
        # Debezium writes through one sidecar, and the page is served by the other.
        gate = new_gate(kafka, registry=registry.url)
        shared = {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}
        other = new_gate(kafka, registry=registry.url, connect=connect.url, **shared)
        shop, settings = new_shop("console_avro"), through(gate.bootstrap)
        for side in ("key", "value"):
            settings[f"{side}.converter"] = "io.confluent.connect.avro.AvroConverter"
            settings[f"{side}.converter.schema.registry.url"] = RegistryPort(gate).url
        connect.capture(postgres, shop.name, settings)
        orders, customers = shop.topic("orders"), shop.topic("customers")
        deserializer = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))

        def stored(topic, column):
            context = SerializationContext(topic, MessageField.VALUE)
            return [deserializer(it.value, context)["after"][column] for it in kafka.stored(topic)]

        wait_for("the snapshot", lambda: len(kafka.stored(orders)) == 2)
        group = {"bootstrap.servers": kafka.bootstrap, "group.id": "billing"}
        with closing(Consumer(group)) as billing:
            billing.commit(offsets=[TopicPartition(orders, 0, 1)], asynchronous=False)
        as_bytes = "org.apache.kafka.connect.converters.ByteArrayConverter"
        sink = {
            "connector.class": "org.apache.kafka.connect.file.FileStreamSinkConnector",
            "topics": orders,
            "file": str(tmp_path / "warehouse"),
        }
        connect.start("warehouse", sink | {"key.converter": as_bytes, "value.converter": as_bytes})
        page.goto(other.admin_url)
        expect(page.get_by_role("link", name="2 of 2 sidecars ready")).to_be_visible()

        shop.sql.execute("ALTER TABLE orders ALTER COLUMN total TYPE numeric(12, 4)")
        shop.insert("orders", total=Decimal("12.34"))
        line_of(page, orders).click()
        expect(page.locator("tr.refused")).to_contain_text("scale 2 to 4")
        expect(page.locator(".letters mark")).to_have_text("12.3400")
        readers = ["warehouse", "Sink connector", "running", "billing", "Consumer group"]
        expect(page.locator(".consumers td")).to_contain_text(readers)
        expect(page.locator("td[data-heading=Lag]").last).to_have_text("1")
        click(page, "Approve and replay…")
        expect(question(page)).to_contain_text("Its readers include warehouse, billing.")
        confirm(page, "Approve 1 change")
        expect(page.get_by_role("status")).to_have_text("Replayed 1 event.")
        assert stored(orders, "total") == [Decimal("24.5"), 18, Decimal("12.34")]
        assert registry.versions(f"{orders}-value") == [1, 2]

        shop.sql.execute("ALTER TABLE customers DROP COLUMN email")
        unwanted, wanted = shop.insert("customers"), shop.insert("customers")
        follow(page, "Topics")
        expect(line_of(page, customers)).to_contain_text("2 dead letters")
        follow(page, "Dead letters")
        page.get_by_label("Key").fill(str(unwanted.row_id))
        click(page, "Search")
        follow(page, f"id: {unwanted.row_id}")
        expect(page.locator(".event")).to_contain_text(unwanted.label)
        click(page, "Discard…")
        discard(page, "Discard 1 event", "a test customer")
        expect(page.get_by_role("status")).to_have_text("Discarded 1 event.")

        follow(page, customers)
        expect(page.get_by_text("The schema is in quarantine")).to_be_visible()
        Operator(gate).approve(customers)
        click(page, "Replay…")
        confirm(page, "Replay 1 event")
        expect(page.get_by_role("status")).to_have_text("Replayed 1 event.")
        assert stored(customers, "name") == ["customer 1", "customer 2", wanted.label]
        assert connect.task(shop.name)["state"] == "RUNNING"


def test_a_release_that_a_kill_cut_short_is_finished_and_the_table_is_correct(
    kafka, relay, new_gate, new_migration, page
):
    gate, migration = new_gate(relay), new_migration("console", [ITEMS])
    topic = migration.topic(ITEMS)
    migration.create_tables()
    migration.capture(gate)
    migration.write(300)
    page.goto(gate.admin_url)
    expect(page.get_by_role("heading", name="Nothing is held")).to_be_visible()

    held = migration.drop_columns()
    expect(line_of(page, topic)).to_contain_text(f"{held:,} dead letters")
    line_of(page, topic).click()
    expect(page.locator("tr.refused")).to_have_text(re.compile("doomed.*field-removed"))

    def is_approved():
        return state_records(kafka, gate, "after-backlog")

    with migration.writing():
        # The sidecar is killed before the release's first commit.
        with relay.fault(topic, Spoil.HOLD_ACK, once=is_approved) as fault:
            click(page, "Approve and replay…")
            confirm(page, "Approve 1 change")
            expect(page.get_by_role("progressbar")).to_be_visible()
            fault.wait_until_hit()
            gate.process.kill()
            expect(page.locator(".flow")).to_have_text("does not answer")
            expect(page.get_by_role("button", name="Stop…")).to_be_disabled()
        gate.start()
        page.reload()
        expect(page.get_by_role("status")).to_contain_text("Interrupted.")
        expect(page.get_by_text("The release has not finished")).to_be_visible()
        expect(page.locator(".flow")).to_have_text("held")
        expect(page.locator("main").get_by_role("button")).to_have_text(["Finish the release…"])
        click(page, "Finish the release…")
        confirm(page, "Approve 1 change")
        expect(page.get_by_role("status")).to_have_text(re.compile("^Replayed"))
        expect(page.locator(".flow")).to_have_text("flowing")
    migration.wait_for_connectors()
    table = {id_: (n, doc) for id_, n, doc in rows(migration.shop.sql, ITEMS)}
    assert folds(kafka.stored(topic)) == (table, table)

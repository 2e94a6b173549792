"""The manual's recipe for ClickHouse, whose own Kafka engine consumes through headgate."""

import hashlib
import random
import threading
from contextlib import closing, contextmanager
from decimal import Decimal

import pytest

from harness import manual
from harness.operator import Operator
from rig.clickhouse import ClickHouse
from rig.connect import through
from rig.downloads import CHECKOUT
from rig.process import wait_for

RECIPE = CHECKOUT / "docs/tasks/clickhouse.md"
ATTACHMENT_BYTES = 3_000_000
# Random writes reuse these few ids, so an event out of order leaves a wrong row.
BUSY_IDS = range(1000, 1040)


@pytest.fixture
def clickhouse(tmp_path):
    with closing(ClickHouse(tmp_path / "clickhouse")) as engine:
        yield engine


def connector_settings():
    [block] = manual.blocks(RECIPE, "properties")
    return dict(line.split("=") for line in block.splitlines())


def create_tables(clickhouse, bootstrap, topic):
    [script] = manual.blocks(RECIPE, "sql")
    script = script.replace("127.0.0.1:9192", bootstrap).replace("shop.public.orders", topic)
    for statement in script.replace("clickhouse-orders", topic).strip().rstrip(";").split(";"):
        clickhouse.query(statement)


def write_at_random(shop, stop):
    rng, present = random.Random(7), set()
    with shop.server.connect(shop.name) as sql:
        while not stop.wait(0.01):
            row_id, total = rng.choice(BUSY_IDS), Decimal(rng.randrange(100_000)) / 100
            if rng.random() < 0.2:
                sql.execute("DELETE FROM orders WHERE id = %s", [row_id])
                present.discard(row_id)
            elif row_id in present:
                sql.execute("UPDATE orders SET total = %s WHERE id = %s", [total, row_id])
            else:
                row = [row_id, f"café '{total}'", total]
                sql.execute("INSERT INTO orders (id, item, total) VALUES (%s, %s, %s)", row)
                present.add(row_id)


@contextmanager
def writing(shop, background):
    stop = threading.Event()
    writes = background.submit(write_at_random, shop, stop)
    try:
        yield
    finally:
        stop.set()
    writes.result()


def source_rows(shop):
    rows = shop.sql.execute("SELECT id, item, total, attachment FROM orders")
    return {
        row_id: (item, total, attachment and hashlib.sha256(attachment).hexdigest())
        for row_id, item, total, attachment in rows
    }


def copied_rows(clickhouse):
    assert clickhouse.query("SELECT arrayJoin(exceptions.text) FROM system.kafka_consumers") == []
    query = "SELECT id, item, toString(total), lower(hex(SHA256(attachment))) FROM orders FINAL"
    return {
        row_id: (item, Decimal(total), digest)
        for row_id, item, total, digest in clickhouse.query(query)
    }


def test_clickhouse_ends_equal_to_the_source(
    kafka, database, new_gate, new_shop, connect, clickhouse, background
):
    gate, shop = new_gate(kafka), new_shop(f"clickhouse_{database.kind}", database)
    operator, topic = Operator(gate), kafka.create_topic(shop.topic("orders"), partitions=3)
    shop.sql.execute("ALTER TABLE orders ADD note text")
    if database.kind == "postgres":
        shop.sql.execute("ALTER TABLE orders REPLICA IDENTITY FULL")
    create_tables(clickhouse, gate.bootstrap, topic)
    connect.capture(database, shop.name, through(gate.bootstrap) | connector_settings())
    wait_for("the snapshot", lambda: copied_rows(clickhouse) == source_rows(shop))

    def insert_large_row(seed):
        attachment = random.Random(seed).randbytes(ATTACHMENT_BYTES)
        return shop.insert("orders", id=seed, attachment=attachment).row_id

    with writing(shop, background):
        live = insert_large_row(10)
        wait_for("the large row", lambda: live in copied_rows(clickhouse))

        shop.sql.execute("ALTER TABLE orders DROP note")
        held = insert_large_row(11)
        shop.sql.execute("UPDATE orders SET total = 0.01 WHERE id = %s", [live])
        shop.sql.execute("DELETE FROM orders WHERE id = 1")
        wait_for("a backlog", lambda: operator.waiting("--rule", "field-removed") >= 150)
        during_the_hold = copied_rows(clickhouse)
        assert held not in during_the_hold
        assert 1 in during_the_hold

        assert operator.release(topic)["replayed"] >= 150
        after = shop.insert("orders", id=12).row_id
        wait_for("a row from after the release", lambda: after in copied_rows(clickhouse))

    expected = source_rows(shop)
    wait_for("ClickHouse to equal the source", lambda: copied_rows(clickhouse) == expected)
    assert operator.waiting() == 0
    assert {live, held} <= expected.keys()
    assert sum(record.is_chunk for record in kafka.stored(topic)) >= 3 * 4

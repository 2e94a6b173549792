"""A real connector's table adapts while something else goes on: misfits, a repair, or shards."""

from contextlib import ExitStack, closing

import pytest

from harness.meaning import is_adapted
from harness.topics import unique
from harness.verifying import Captured, converters, transforms
from rig.process import wait_for

FLATTEN = {
    "type": "io.debezium.transforms.ExtractNewRecordState",
    "add.fields": "op,table,source.ts_ms",
    "delete.tombstone.handling.mode": "rewrite-with-tombstone",
}


@pytest.fixture
def new_shop_of(kafka, new_gate, connect):
    """Captures tables of 30 rows. Those but `t` are routed to its topic."""
    with ExitStack() as shops:

        def start(server, form, tables=("t",), steps=(), **policy):
            name, gate = unique("mishap").replace("-", "_"), new_gate(kafka, start=False)
            adapt = {"topics": [f"{name}.*"], "mode": "adapt", "renamed": {"a": "b"}}
            gate.write_policy("all", adapt | policy)
            gate.start()
            shop = shops.enter_context(closing(Captured(kafka, gate, connect, server, name)))
            topic = kafka.create_topic(shop.topic("t"), partitions=3)
            rows = ", ".join(f"({it}, 0, 1, 2, 0)" for it in range(30))
            for table in tables:
                columns = "id int PRIMARY KEY, n int, a int, d int, m int"
                shop.sql.execute(f"CREATE TABLE {table} ({columns})")
                shop.sql.execute(f"INSERT INTO {table} VALUES {rows}")
            route = {
                "type": "io.debezium.transforms.ByLogicalTableRouter",
                "topic.regex": ".*",
                "topic.replacement": topic,
            }
            shop.capture(converters(gate, form) | transforms({"t": steps, r"t\d": [route]}))
            return shop, topic

        yield start


def migrate(shop, table, change):
    """An event follows each step, as under load."""
    shop.sql.execute(f"ALTER TABLE {table} {change}")
    shop.sql.execute(f"UPDATE {table} SET m = m + 1 WHERE id < 10")


@pytest.mark.parametrize(
    ("form", "steps", "order"), [("avro", [], "key"), ("connect_json", [FLATTEN], "strict")]
)
def test_misfits_under_three_changes_are_released_while_writes_go_on(
    kafka, new_shop_of, database, form, steps, order
):
    shop, topic = new_shop_of(database, form, steps=steps, order=order)
    with shop.writing(["UPDATE t SET m = {number} WHERE id = {key}"], keys=28):
        migrate(shop, "t", "ALTER n TYPE bigint" if shop.is_postgres else "MODIFY n bigint")
        shop.sql.execute("UPDATE t SET n = 5000000000 WHERE id IN (1, 2, 3)")
        migrate(shop, "t", "DROP d")
        shop.sql.execute("UPDATE t SET n = 7 WHERE id = 1")
        shop.sql.execute("DELETE FROM t WHERE id IN (2, 29)")
        migrate(shop, "t", "RENAME COLUMN a TO b")
        wait_for("the changes", lambda: len(shop.operator.json("changes", "list")) == 3)
        assert any(map(is_adapted, kafka.stored(topic)))
        assert shop.operator.release(topic)["replayed"] >= 3
    assert shop.operator.waiting() == 0
    assert shop.verify("t", settle="1m")["in_topic"]["rows"] == 28


def test_a_repair_is_adapted_too(kafka, new_shop_of, postgres):
    shop, topic = new_shop_of(postgres, "avro")
    for change in ("DROP d", "RENAME COLUMN a TO b"):
        migrate(shop, "t", change)
    shop.drain()
    shop.unlogged("UPDATE t SET b = 9 WHERE id IN (1, 20)", "DELETE FROM t WHERE id IN (2, 21)")
    report = shop.verify("t", "--repair", settle="5s")
    assert report["repair"]["found"] == {"missing": 0, "extra": 2, "different": 2}
    assert kafka.dead_letters(shop.gate, topic) == []


def test_two_shards_make_the_same_changes_in_another_order(kafka, new_shop_of, mysql):
    shop, topic = new_shop_of(mysql, "avro", tables=["t1", "t2"])
    changes = ["DROP d", "ADD q int NOT NULL", "MODIFY n bigint"]
    for number, change in enumerate(changes):
        migrate(shop, "t1", change)
        migrate(shop, "t2", changes[number - 1])
    wait_for("the events", lambda: len(kafka.stored(topic)) == 60 + 60)
    assert sum(map(is_adapted, kafka.stored(topic))) == 60

    shop.operator.approve(topic)
    for table in ("t1", "t2"):
        shop.sql.execute(f"UPDATE {table} SET n = 5000000000 WHERE id = 0")
    wait_for("the next events", lambda: len(kafka.stored(topic)) == 122)
    assert shop.operator.json("changes", "list") == kafka.dead_letters(shop.gate, topic) == []

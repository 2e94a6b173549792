"""Real connectors whose tables share a topic, span partitions, or are written in other dialects."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from harness.doctor import Report
from harness.operator import changes
from harness.verifying import Captured, converters, transforms
from rig.connect import through
from rig.process import wait_for

ROWS = 60
JSON = "org.apache.kafka.connect.json.JsonConverter"


def create(sql, table):
    sql.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, n int)")
    sql.execute(f"INSERT INTO {table} VALUES {', '.join(f'({it}, 0)' for it in range(ROWS))}")


@contextmanager
def updating(shop, tables):
    """Updates ten rows of each table in turn, without a pause. Yields a count of the rounds."""
    stop, rounds = threading.Event(), [0]

    def write():
        with shop.server.connect(shop.name) as sql:
            while not stop.wait(0.002):
                for table in tables:
                    sql.execute(f"UPDATE {table} SET n = n + 1 WHERE MOD(id, 6) = {rounds[0] % 6}")
                rounds[0] += 1

    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(write)
        try:
            yield rounds
        finally:
            stop.set()
        writes.result()


def after_a_round(rounds):
    then = rounds[0]
    wait_for("more writes", lambda: rounds[0] > then + 2)


def changes_made(shop, tables):
    """Each row has had one event more than it has had updates."""
    counts = [shop.sql.execute(f"SELECT SUM(n + 1) FROM {it}").fetchall()[0][0] for it in tables]
    return int(sum(counts))


@pytest.mark.parametrize(
    ("form", "router"),
    [("connect_json", "logical"), ("avro", "logical"), ("plain", "logical"), ("avro", "regex")],
)
def test_two_shards_gain_columns_one_by_one_and_are_held_when_one_loses_a_column(
    kafka, new_gate, connect, mysql, form, router
):
    gate, name = new_gate(kafka), f"shards_{form}_{router}"
    topic = kafka.create_topic(f"{name}.all.orders", partitions=6)
    first, second = shards = [f"{name}_{number}.orders" for number in (1, 2)]
    pattern = rf"{name}\.{name}_\d\.orders"
    route = {
        "logical": {
            "type": "io.debezium.transforms.ByLogicalTableRouter",
            "topic.regex": pattern,
            "topic.replacement": topic,
        },
        # It leaves each shard's name in its schemas.
        "regex": {
            "type": "org.apache.kafka.connect.transforms.RegexRouter",
            "regex": pattern,
            "replacement": topic,
        },
    }[router]
    with ExitStack() as stack:
        shop = stack.enter_context(closing(Captured(kafka, gate, connect, mysql, name)))
        for shard in shards:
            database = shard.removesuffix(".orders")
            shop.sql.execute(f"CREATE DATABASE {database}")
            stack.callback(mysql.drop, database)
            create(shop.sql, shard)
        shop.capture(
            {"database.include.list": f"{name}.*", "transforms": "route"}
            | {f"transforms.route.{key}": value for key, value in route.items()}
            | converters(gate, form)
        )

        def arrived():
            return len(kafka.stored(topic)), len(kafka.dead_letters(gate, topic))

        def settle():
            made = changes_made(shop, shards)
            wait_for("every event", lambda: sum(arrived()) == made)
            return arrived()[1]

        with updating(shop, shards) as rounds:
            for shard in shards:
                for column in ("note", "coupon"):
                    shop.sql.execute(f"ALTER TABLE {shard} ADD {column} varchar(9)")
                    after_a_round(rounds)
        assert settle() == 0
        assert len({it.partition for it in kafka.stored(topic)}) == 6

        before = changes_made(shop, [second])
        shop.sql.execute(f"ALTER TABLE {second} DROP coupon")
        with updating(shop, shards) as rounds:
            after_a_round(rounds)
        assert settle() == changes_made(shop, [second]) - before > 0
        letters = kafka.dead_letters(gate, topic)
        assert {it["rule"] for it in letters} == {"field-removed"}
        assert f"The table is `{second}`" in letters[0]["reason"]
        [change] = changes(gate, "list")
        assert change["source_table"] == second
        assert change["differences"][0].startswith("`coupon` was removed")

        released = shop.operator.release(topic)
        assert "left" not in released
        # Only the logical router keeps the shards' equal ids apart. Under the other, replay writes
        # a newer record of the first shard again if it has a held row's key.
        rewritten = released.get("rewritten", 0)
        assert router == "regex" or rewritten == 0
        shop.sql.execute(f"ALTER TABLE {first} DROP coupon")
        with updating(shop, shards) as rounds:
            after_a_round(rounds)
        made = changes_made(shop, shards) + rewritten
        wait_for("every event", lambda: arrived()[0] >= made)
        assert arrived() == (made, len(letters))
        assert changes(gate, "list") == []


def test_shards_on_two_servers_have_their_own_connectors_and_sidecars(
    kafka, new_gate, connect, mysql, mariadb
):
    gate = new_gate(kafka)
    other = new_gate(kafka, state_topic=gate.state_topic, dead_letter_topic=gate.dead_letter_topic)
    topic = kafka.create_topic("servers.all.orders", partitions=6)
    route = {
        "transforms": "route",
        "transforms.route.type": "io.debezium.transforms.ByLogicalTableRouter",
        "transforms.route.topic.regex": r".*\.orders",
        "transforms.route.topic.replacement": topic,
    }
    with (
        closing(Captured(kafka, gate, connect, mysql, "server_one")) as first,
        closing(Captured(kafka, other, connect, mariadb, "server_two")) as second,
    ):
        for shop in (first, second):
            create(shop.sql, "orders")
            shop.capture(route)

        def letters_after(shop, change):
            with updating(first, ["orders"]) as one, updating(second, ["orders"]) as two:
                shop.sql.execute(f"ALTER TABLE orders {change}")
                after_a_round(one)
                after_a_round(two)
            made = changes_made(first, ["orders"]) + changes_made(second, ["orders"])
            wait_for(
                "every event",
                lambda: len(kafka.stored(topic)) + len(kafka.dead_letters(gate, topic)) == made,
            )
            return kafka.dead_letters(gate, topic)

        for shop, column in (
            (first, "note"),
            (second, "coupon"),
            (first, "coupon"),
            (second, "note"),
        ):
            assert letters_after(shop, f"ADD {column} varchar(9)") == []
        assert {it["rule"] for it in letters_after(second, "DROP note")} == {"field-removed"}
        assert [it["source_table"] for it in changes(gate, "list")] == ["server_two.orders"]


def test_ten_tables_of_six_partitions_gain_two_columns_in_quick_succession(
    kafka, new_gate, connect, postgres
):
    gate, tables = new_gate(kafka), [f"t{number}" for number in range(10)]
    with closing(Captured(kafka, gate, connect, postgres, "quick")) as shop:
        for table in tables:
            kafka.create_topic(shop.topic(table), partitions=6)
            create(shop.sql, table)
        shop.capture({"producer.override.linger.ms": "200"})
        for number, table in enumerate(tables):
            shop.sql.execute(
                f"ALTER TABLE {table} ADD b text; UPDATE {table} SET n = 1 WHERE id = {number};"
                f"ALTER TABLE {table} ADD c text; UPDATE {table} SET n = n + 1"
            )
        for topic in map(shop.topic, tables):

            def has_all(topic=topic):
                assert gate.metric("headgate_records_total", verdict="dead_lettered") == 0
                return len(kafka.stored(topic)) == 2 * ROWS + 1

            wait_for("every event", has_all)
        assert changes(gate, "list") == []


FLATTEN = {"type": "io.debezium.transforms.ExtractNewRecordState"}
CLOUD_EVENTS = {"value.converter": "io.debezium.converters.CloudEventsConverter"}
PLAIN = {"value.converter": JSON, "value.converter.schemas.enable": "false"}
DIALECTS = {
    "cloud_events": CLOUD_EVENTS,
    "cloud_events_plain": CLOUD_EVENTS | {"value.converter.json.schemas.enable": "false"},
    "flat_fields": PLAIN | transforms({"t": [FLATTEN | {"add.fields": "op,table,lsn"}]}),
    "flat_headers": transforms({"t": [FLATTEN | {"add.headers": "op,table,source.ts_ms"}]}),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_column_that_is_added_flows_and_is_held_when_it_is_dropped_again(
    kafka, new_gate, connect, postgres, dialect
):
    gate = new_gate(kafka)
    with closing(Captured(kafka, gate, connect, postgres, dialect)) as shop:
        topic = shop.topic("t")
        shop.sql.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        shop.capture(DIALECTS[dialect])
        shop.sql.execute("ALTER TABLE t ADD note text; INSERT INTO t VALUES (2, 'new')")
        shop.drain()
        shop.sql.execute("ALTER TABLE t DROP note; INSERT INTO t VALUES (3)")
        [letter] = wait_for("the dead letter", lambda: kafka.dead_letters(gate, topic))
        assert (letter["rule"], letter["path"]) == ("field-removed", "note")
        assert len(kafka.stored(topic)) == 2
        assert shop.operator.release(topic) == {"replayed": 1, "released": [topic]}


def test_the_doctors_cure_keeps_a_boolean_one_through_a_snapshot(kafka, new_gate, connect, mysql):
    gate = new_gate(kafka)
    with closing(Captured(kafka, gate, connect, mysql, "booleans")) as shop:
        topic = shop.topic("t")

        def findings():
            report = Report(gate, "--connect", connect.url, "--mysql", mysql.url("booleans"))
            return [it for it in report.findings if it["check"] == "boolean-columns"]

        shop.sql.execute("CREATE TABLE t (id int PRIMARY KEY)")
        shop.capture()
        assert findings() == []
        shop.sql.execute("ALTER TABLE t ADD is_paid bool")
        [finding] = findings()
        assert finding["subjects"] == ["booleans.t"]
        connect.delete_connectors()
        cure = [word.rstrip(".").split("=") for word in finding["fix"].split() if "=" in word]

        shop.unlogged("INSERT INTO t VALUES (1, true)")
        settings = through(gate.bootstrap) | dict(cure) | {"snapshot.mode": "always"}
        connect.capture(mysql, "booleans", settings)
        wait_for("the snapshot", lambda: kafka.stored(topic))
        shop.sql.execute("INSERT INTO t VALUES (2, true)")
        wait_for("the stream", lambda: len(kafka.stored(topic)) == 2)
        payloads = [json.loads(it.value)["payload"] for it in kafka.stored(topic)]
        assert [(it["op"], repr(it["after"]["is_paid"])) for it in payloads] == [
            ("r", "True"),
            ("c", "True"),
        ]
        assert findings() == []
